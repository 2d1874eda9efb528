//! OpenCL C's `printf`. What a launch prints is collected, and sent when it ends.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, PoisonError};

use ferricl_abi::print;
use ferricl_core::printf::{BUFFER_BYTES, render};

static UNSENT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// What has been printed so far, by any launch.
pub fn take() -> Vec<u8> {
    std::mem::take(&mut *UNSENT.lock().unwrap_or_else(PoisonError::into_inner))
}

/// For a signal handler: it waits only briefly for another thread's `printf`.
pub fn with_unsent<T>(look: impl FnOnce(&[u8]) -> T) -> T {
    let text = (0..1000).find_map(|_| UNSENT.try_lock().inspect_err(|_| std::thread::yield_now()).ok());
    look(text.as_deref().map_or(&[], Vec::as_slice))
}

/// The [`print::Printf`] that kernels call.
pub unsafe extern "C" fn printf(format: *const c_char, arguments: *const u8, size: u32) -> i32 {
    // SAFETY: the compiler passes a string and a block of that size. A kernel that breaks this faults.
    let (format, arguments) = unsafe { (CStr::from_ptr(format), std::slice::from_raw_parts(arguments, size as usize)) };
    let string_at = |address: u64| {
        let start: *const c_char = std::ptr::with_exposed_provenance(address.try_into().ok()?);
        // SAFETY: a string that the kernel made up faults.
        Some(if start.is_null() { c"(null)" } else { unsafe { CStr::from_ptr(start) } }.to_owned())
    };
    let Some(text) = render(format.to_bytes(), print::arguments(arguments), &string_at) else { return -1 };
    let mut unsent = UNSENT.lock().unwrap_or_else(PoisonError::into_inner);
    if unsent.len() + text.len() > BUFFER_BYTES {
        return -1;
    }
    unsent.extend(text);
    0
}
