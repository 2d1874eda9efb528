//! The pointers that a program passes.
//!
//! Only a C caller can make one of these. It promises that each is null, or as large as the specification says for
//! that call. The lengths given to these methods are those of the specification.

use std::ffi::{CStr, c_char};

use crate::error::Result;
use crate::host::region::HostMemory;

/// A pointer to arguments.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Option<T> {
        // SAFETY: the caller's promise.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// The value of the argument `name`, which must not be null.
    pub fn require(self, name: &str) -> Result<T> {
        self.get().ok_or_else(|| error!(CL_INVALID_VALUE, "{name} is NULL"))
    }

    /// The elements of an array, read as they are taken. A null pointer has none.
    pub fn items(self) -> impl Iterator<Item = T> {
        (0..).map_while(move |index| if self.is_null() { None } else { Self(self.0.wrapping_add(index)).get() })
    }

    /// The array `name`, which must be there and have elements.
    pub fn list(self, count: u32, name: &str) -> Result<Vec<T>> {
        ensure!(!self.is_null(), CL_INVALID_VALUE, "{name} is NULL");
        ensure!(count > 0, CL_INVALID_VALUE, "the length of {name} is 0");
        Ok(self.items().take(count as usize).collect())
    }

    /// The array `name`, which is null if and only if it is empty.
    pub fn optional_list(self, count: u32, name: &str) -> Result<Vec<T>> {
        if self.is_null() && count == 0 { Ok(Vec::new()) } else { self.list(count, name) }
    }
}

impl<T: Copy + Default + PartialEq> In<T> {
    /// A list of names and values with its closing zero, or nothing for a null pointer.
    pub fn properties(self) -> Vec<T> {
        let (mut list, mut items) = (Vec::new(), self.items());
        while let Some(name) = items.next() {
            list.push(name);
            if name == T::default() {
                break;
            }
            list.extend(items.next());
        }
        list
    }
}

impl In<u8> {
    /// The next `size` bytes, unless the pointer is null.
    pub fn bytes(&self, size: usize) -> Option<&[u8]> {
        // SAFETY: the caller's promise.
        (!self.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, size) })
    }

    /// The bytes of a C string, unless the pointer is null.
    pub fn c_string(&self) -> Option<&[u8]> {
        // SAFETY: the caller's promise.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_bytes())
    }

    pub fn text(self) -> Option<String> {
        self.c_string().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// What a `void *` points to, when another argument tells its type.
    pub fn cast<T>(self) -> In<T> {
        In(self.0.cast())
    }
}

/// A pointer to results. Writing through a null one does nothing.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) {
        self.set_all(&[value]);
    }

    pub fn set_all(self, values: &[T]) {
        if !self.is_null() {
            // SAFETY: the caller's promise.
            unsafe { std::ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), size_of_val(values)) };
        }
    }
}

impl Out<u8> {
    /// What the program has put there beforehand.
    pub fn input<T>(self) -> In<T> {
        In(self.0.cast())
    }
}

/// The program's memory, for a transfer that may outlast the call.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct HostPointer(*mut u8);

impl HostPointer {
    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }

    pub fn get(self) -> Option<HostMemory> {
        // SAFETY: the caller's promise.
        (!self.0.is_null()).then(|| unsafe { HostMemory::borrowed(self.address()) })
    }

    pub fn require(self, name: &str) -> Result<HostMemory> {
        self.get().ok_or_else(|| error!(CL_INVALID_VALUE, "{name} is NULL"))
    }
}

/// A pointer that the library passes on and never follows, such as `user_data`.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Opaque(pub usize);
