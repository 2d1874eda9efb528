//! A vendor's driver, behind types that own its handles.
//!
//! The library is loaded by itself and called through its dispatch table, as `cl_khr_icd` lays down. With no ICD loader
//! in the process, no other driver can get in, ferricl's own included.

/// Calls the function of the dispatch table that `$handle` begins with. `$handle` must be a live object of the driver.
macro_rules! call {
    ($handle:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let table = *$handle.cast::<*const opencl_sys::cl_icd::cl_icd_dispatch>();
        (*table).$function.expect(concat!("the driver lacks ", stringify!($function)))($($argument),*)
    }};
}

/// A type that owns one reference to an object of the driver.
macro_rules! owner {
    ($(#[$attribute:meta])* $name:ident, $release:ident) => {
        $(#[$attribute])*
        pub struct $name(pub(super) *mut std::ffi::c_void);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value owns a reference, and nothing uses the handle afterwards.
                unsafe { call!(self.0, $release(self.0)) };
            }
        }
    };
}

mod block;
mod context;
mod memory;
mod pages;
mod program;
mod queue;

pub use self::block::Block;
pub use self::context::{Answer, Context, Device, Platforms};
pub use self::memory::{Mem, Sampler};
pub use self::pages::HostPages;
pub use self::program::{Attempt, Kernel, KernelArgument, Program};
pub use self::queue::{Event, EventFd, Queue};
