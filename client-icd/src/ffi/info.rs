//! The answer to any `clGet*Info`, laid out as C expects it.

use ferricl_proto::v1::NameVersion;
use opencl_sys::CL_NAME_VERSION_MAX_NAME_SIZE;

use super::pointer::Out;
use crate::error::{Error, Result};
use crate::object::handle::Handle;

pub struct Info(Vec<u8>);

/// A value that a query can return, alone or in an array.
pub trait Answer {
    fn append(&self, bytes: &mut Vec<u8>);
}

impl Info {
    pub fn of(value: impl Answer) -> Self {
        Self::list(&[value])
    }

    pub fn list(values: &[impl Answer]) -> Self {
        let mut bytes = Vec::new();
        values.iter().for_each(|value| value.append(&mut bytes));
        Self(bytes)
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self([text.as_ref(), b"\0"].concat())
    }

    pub fn unknown(name: u32) -> Error {
        error!(CL_INVALID_VALUE, "param_name {name:#x} is not a query that this object answers")
    }

    /// Hands the answer over through the last three arguments of a query.
    pub fn give(self, size: usize, value: Out<u8>, size_ret: Out<usize>) -> Result {
        let needed = self.0.len();
        ensure!(
            value.is_null() || size >= needed,
            CL_INVALID_VALUE,
            "param_value_size is {size}, and the answer takes {needed} bytes"
        );
        value.set_all(&self.0);
        size_ret.set(needed);
        Ok(())
    }
}

macro_rules! numbers {
    ($($number:ty)+) => {$(
        impl Answer for $number {
            fn append(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_ne_bytes());
            }
        }
    )+};
}
numbers!(i32 u32 u64 isize usize);

impl Answer for bool {
    fn append(&self, bytes: &mut Vec<u8>) {
        u32::from(*self).append(bytes);
    }
}

impl<T> Answer for Handle<T> {
    fn append(&self, bytes: &mut Vec<u8>) {
        self.address().append(bytes);
    }
}

impl Answer for NameVersion {
    fn append(&self, bytes: &mut Vec<u8>) {
        self.version.append(bytes);
        let end = bytes.len() + CL_NAME_VERSION_MAX_NAME_SIZE;
        bytes.extend(self.name.bytes().take(CL_NAME_VERSION_MAX_NAME_SIZE - 1));
        bytes.resize(end, 0);
    }
}
