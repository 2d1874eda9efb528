//! Calling the C API: the context, and conversions of text, counts and lists.

use llvm_sys::prelude::{LLVMContextRef, LLVMMemoryBufferRef};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};

/// Calls a function of `llvm_sys::core`, or of the module named before it.
macro_rules! ffi {
    ($function:ident($($argument:expr),* $(,)?)) => { ffi!(core::$function($($argument),*)) };
    ($module:ident $(::$path:ident)+($($argument:expr),* $(,)?)) => {
        // SAFETY: the handles passed are live and of the right kind, by the crate's rules.
        unsafe { llvm_sys::$module$(::$path)+($($argument),*) }
    };
}

/// The name of a value that needs none.
pub const UNNAMED: *const c_char = c"".as_ptr();

thread_local!(static CONTEXT: Cell<LLVMContextRef> = Cell::new(ffi!(LLVMContextCreate())));

/// This thread's context.
pub fn context() -> LLVMContextRef {
    CONTEXT.get()
}

/// Frees this thread's types, constants and modules, which ends the life of every handle.
pub fn renew_context() {
    let old = CONTEXT.replace(ffi!(LLVMContextCreate()));
    ffi!(LLVMContextDispose(old));
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names given to LLVM hold no NUL")
}

/// Copies text that LLVM keeps.
pub fn borrowed_text(text: *const c_char, length: usize) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: LLVM returned this pointer together with its length.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) }).into_owned()
}

/// Copies and frees a message that LLVM handed over.
pub fn owned_text(message: *mut c_char) -> String {
    // SAFETY: LLVM's messages end in NUL.
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}

/// A length or an index, as the C API takes it.
pub fn count(number: usize) -> u32 {
    u32::try_from(number).expect("LLVM counts in 32 bits")
}

/// Walks one of LLVM's linked lists. It is copied first, so that the caller may change it.
pub fn list<T>(first: *mut T, next: impl Fn(*mut T) -> *mut T) -> Vec<*mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), |&item| present(next(item))).collect()
}

/// Copies and frees a buffer that LLVM handed over.
pub fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    let (start, size) = (ffi!(LLVMGetBufferStart(buffer)), ffi!(LLVMGetBufferSize(buffer)));
    // SAFETY: that is the buffer's extent, and it is freed only afterwards.
    let bytes = unsafe { std::slice::from_raw_parts(start.cast(), size) }.to_vec();
    ffi!(LLVMDisposeMemoryBuffer(buffer));
    bytes
}
