//! Small `Copy` handles over LLVM's C API, for writing passes.
//!
//! Each thread has one LLVM context, which lasts as long as the process, so types and constants are
//! always valid. Other handles follow LLVM's own rules, which nothing here checks: a handle is not
//! used after its object is erased or its [`Module`] dropped, and a method for one kind of value is
//! called on that kind only. The compiler process, which does one job in a sandbox, bounds the cost
//! of a mistake.

/// Calls a function of `llvm_sys::core`, or of the module named before it.
macro_rules! ffi {
    ($function:ident($($argument:expr),* $(,)?)) => { ffi!(core::$function($($argument),*)) };
    ($module:ident $(::$path:ident)+($($argument:expr),* $(,)?)) => {
        // SAFETY: the handles passed are live and of the right kind, by the crate's rules.
        unsafe { llvm_sys::$module$(::$path)+($($argument),*) }
    };
}

mod block;
mod builder;
mod debug;
mod define;
mod global;
mod inspect;
mod instruction;
mod link;
mod machine;
mod module;
mod types;
mod value;

pub use block::Block;
pub use builder::Builder;
pub use global::{Function, Global, Place};
pub use llvm_sys::{
    LLVMAtomicOrdering as Ordering, LLVMAtomicRMWBinOp as AtomicOperation, LLVMIntPredicate as IntPredicate,
    LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMRealPredicate as RealPredicate,
};
pub use machine::{Machine, set_options};
pub use module::{Layout, Module};
pub use types::Type;
pub use value::Value;

use llvm_sys::prelude::LLVMContextRef;
use std::ffi::{CStr, CString, c_char};

/// The name of a value that needs none.
const UNNAMED: *const c_char = c"".as_ptr();

/// This thread's context.
pub fn context() -> LLVMContextRef {
    thread_local!(static CONTEXT: LLVMContextRef = ffi!(LLVMContextCreate()));
    CONTEXT.with(|context| *context)
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("names given to LLVM hold no NUL")
}

/// Copies text that LLVM keeps.
fn borrowed_text(text: *const c_char, length: usize) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: LLVM returned this pointer together with its length.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) }).into_owned()
}

/// Copies and frees a message that LLVM handed over.
fn owned_text(message: *mut c_char) -> String {
    // SAFETY: LLVM's messages end in NUL.
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}

/// A length or an index, as the C API takes it.
fn count(number: usize) -> u32 {
    u32::try_from(number).expect("LLVM counts in 32 bits")
}

/// Walks one of LLVM's linked lists. It is copied first, so that the caller may change it.
fn list<T>(first: *mut T, next: impl Fn(*mut T) -> *mut T) -> Vec<*mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), |&item| present(next(item))).collect()
}
