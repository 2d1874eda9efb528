//! The C boundary: the symbols that a loader looks up, the dispatch table, and the program's pointers.

mod adapters;
mod dispatch;
pub mod entry;
pub mod info;
pub mod pointer;

use std::ffi::{c_char, c_void};

use opencl_sys::{cl_int, cl_platform_id, cl_platform_info, cl_uint};

/// # Safety
///
/// The arguments must follow `cl_khr_icd`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clIcdGetPlatformIDsKHR(
    entries: cl_uint,
    platforms: *mut cl_platform_id,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the caller's promise is passed on.
    let call = |function: unsafe extern "C" fn(_, _, _) -> _| unsafe { function(entries, platforms, count) };
    dispatch::table().clGetPlatformIDs.map_or(opencl_sys::CL_INVALID_OPERATION, call)
}

/// # Safety
///
/// The arguments must follow the OpenCL specification.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetPlatformInfo(
    platform: cl_platform_id,
    name: cl_platform_info,
    size: usize,
    value: *mut c_void,
    size_ret: *mut usize,
) -> cl_int {
    // SAFETY: the caller's promise is passed on.
    let call = |get: unsafe extern "C" fn(_, _, _, _, _) -> _| unsafe { get(platform, name, size, value, size_ret) };
    dispatch::table().clGetPlatformInfo.map_or(opencl_sys::CL_INVALID_OPERATION, call)
}

/// # Safety
///
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise is passed on.
    let call = |function: unsafe extern "C" fn(_) -> _| unsafe { function(name) };
    dispatch::table().clGetExtensionFunctionAddress.map_or(std::ptr::null_mut(), call)
}
