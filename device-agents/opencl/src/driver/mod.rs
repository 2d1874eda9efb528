//! A vendor's driver, behind types that own its handles.
//!
//! The library is loaded directly and called through its dispatch table, as `cl_khr_icd` specifies. With no ICD loader
//! in the process, no other driver can get in, ferricl's own included.

/// Calls a function from the dispatch table of `$handle`, which must be a live object of the driver.
macro_rules! dispatch {
    ($handle:expr, $function:ident($($argument:expr),*)) => {{
        let table = *$handle.cast::<*const opencl_sys::cl_icd::cl_icd_dispatch>();
        (*table).$function.expect(concat!("the driver lacks ", stringify!($function)))($($argument),*)
    }};
}

/// Calls a function whose first argument is `$handle`, and checks its status.
macro_rules! call {
    ($handle:expr, $function:ident($($argument:expr),*)) => {
        $crate::driver::context::check(dispatch!($handle, $function($handle $(, $argument)*)), stringify!($function))
    };
}

/// The same, for a function that returns a new object. Its last argument, `errcode_ret`, is supplied here.
macro_rules! create {
    ($handle:expr, $function:ident($($argument:expr),*)) => {
        $crate::driver::context::create(stringify!($function), |status| {
            dispatch!($handle, $function($handle, $($argument,)* status))
        })
    };
}

/// The same, for a `clGet*Info` function. Its last three arguments are supplied here, and are valid.
macro_rules! query {
    ($handle:expr, $function:ident($($argument:expr),*)) => {
        $crate::driver::context::Answer::of(|size, value, size_out| {
            call!($handle, $function($($argument,)* size, value, size_out))
        })
    };
}

/// Declares a type that owns one reference to an object of the driver.
macro_rules! owner {
    ($name:ident, $release:ident) => {
        pub struct $name(pub(super) *mut std::ffi::c_void);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value owns a reference, and nothing uses the handle afterwards.
                unsafe { dispatch!(self.0, $release(self.0)) };
            }
        }
    };
}

mod block;
mod context;
mod memory;
mod program;
mod queue;

pub use self::block::Block;
pub use self::context::{Answer, Context, Device, Platforms};
pub use self::memory::{Mem, Sampler, SvmAllocation};
pub use self::program::{Attempt, Kernel, KernelArgument, Program};
pub use self::queue::{Direction, Event, EventFd, Queue};
