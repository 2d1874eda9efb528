//! The C boundary: the symbols that a loader looks up, the dispatch table, and the program's pointers.

mod adapters;
mod dispatch;
pub mod entry;
pub mod info;
pub mod pointer;

use std::ffi::{c_char, c_void};

use opencl_sys::{cl_int, cl_platform_id};

/// Exports a function of the dispatch table as a symbol, for a loader to look up.
macro_rules! export {
    ($symbol:ident = $slot:ident($($argument:ident: $type:ty),+) -> $result:ty) => {
        /// # Safety
        ///
        /// The arguments must follow the OpenCL specification.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $symbol($($argument: $type),+) -> $result {
            // SAFETY: the caller's promise is passed on.
            unsafe { dispatch::table().$slot.expect("every slot is filled")($($argument),+) }
        }
    };
}

export!(clIcdGetPlatformIDsKHR = clGetPlatformIDs(entries: u32, ids: *mut cl_platform_id, count: *mut u32) -> cl_int);
export!(clGetPlatformInfo = clGetPlatformInfo(
    platform: cl_platform_id, name: u32, size: usize, value: *mut c_void, size_ret: *mut usize
) -> cl_int);
export!(clGetExtensionFunctionAddress = clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void);
