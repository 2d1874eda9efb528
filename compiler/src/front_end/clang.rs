//! The Rust side of `clang.cpp`.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::slice;

use bytes::Bytes;
use ferricl_llvm::Module;

use super::files::as_path;

/// Clang's diagnostics past this many bytes are dropped.
const MAX_LOG_BYTES: usize = 1 << 20;

#[repr(C)]
struct Caller {
    state: *mut c_void,
    read: unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut usize) -> *const u8,
    log: unsafe extern "C" fn(*mut c_void, *const u8, usize),
}

unsafe extern "C" {
    fn ferricl_run_clang(
        context: *mut c_void,
        arguments: *const *const c_char,
        count: usize,
        caller: *const Caller,
    ) -> *mut c_void;
}

struct State<'a> {
    read: &'a mut dyn FnMut(&Path) -> Option<Bytes>,
    lent: Vec<Bytes>,
    log: Vec<u8>,
}

/// Runs `clang -cc1`, for the module (unless there were errors) and the diagnostics.
pub fn run(arguments: &[CString], read: &mut dyn FnMut(&Path) -> Option<Bytes>) -> (Option<Module>, String) {
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    let mut state = State { read, lent: Vec::new(), log: Vec::new() };
    let caller = Caller { state: (&raw mut state).cast(), read: read_file, log: append_to_log };
    let context = ferricl_llvm::context().cast();
    // SAFETY: the arguments, the caller and its state outlive the call.
    let module = unsafe { ferricl_run_clang(context, arguments.as_ptr(), arguments.len(), &raw const caller) };
    let log = String::from_utf8_lossy(&state.log).into_owned();
    ((!module.is_null()).then(|| Module(module.cast())), log)
}

unsafe extern "C" fn read_file(
    state: *mut c_void,
    path: *const u8,
    path_length: usize,
    length: *mut usize,
) -> *const u8 {
    // SAFETY: the bridge passes the state that `run` gave it, a string, and a place for the length.
    let (state, path, length) =
        unsafe { (&mut *state.cast::<State<'_>>(), slice::from_raw_parts(path, path_length), &mut *length) };
    let Some(contents) = (state.read)(as_path(path)) else {
        return std::ptr::null();
    };
    let start = contents.as_ptr();
    *length = contents.len();
    state.lent.push(contents);
    start
}

unsafe extern "C" fn append_to_log(state: *mut c_void, text: *const u8, length: usize) {
    // SAFETY: the bridge passes the state that `run` gave it.
    let state = unsafe { &mut *state.cast::<State<'_>>() };
    if length > 0 && state.log.len() < MAX_LOG_BYTES {
        // SAFETY: that is the text's extent.
        state.log.extend(unsafe { slice::from_raw_parts(text, length.min(MAX_LOG_BYTES)) });
    }
}
