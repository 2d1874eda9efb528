//! The process, on Windows. It has no `fork` and no signals.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::mem::transmute;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{LazyLock, Once};
use std::time::Instant;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleA, GetModuleHandleExA,
    GetProcAddress,
};

use crate::lock::Lock;

#[cfg(target_arch = "x86")]
compile_error!("on 32-bit Windows, OpenCL's functions have another calling convention than C's");

type Function = unsafe extern "system" fn() -> isize;

/// The function `name`, if the program has loaded that library.
fn loaded(library: &CStr, name: &CStr) -> Option<Function> {
    // SAFETY: both are C strings.
    unsafe {
        let library = GetModuleHandleA(library.as_ptr().cast());
        (!library.is_null()).then(|| GetProcAddress(library, name.as_ptr().cast()))?
    }
}

pub fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The library's threads outlive `FreeLibrary`, so its code must too.
pub fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: the address lies within this library.
    unsafe { GetModuleHandleExA(flags, stay_loaded as *const u8, &mut null_mut()) };
}

/// A library's own exit handlers run after Windows has killed its threads. So `handler` is given to the program's C runtime.
pub fn at_exit(handler: extern "C" fn()) {
    static HANDLERS: Lock<Vec<extern "C" fn()>> = Lock::new(Vec::new());
    static REGISTERED: Once = Once::new();
    extern "C" fn run_handlers() {
        // SAFETY: that function takes nothing, and returns a `BOOLEAN`.
        let is_too_late = loaded(c"ntdll", c"RtlDllShutdownInProgress")
            .is_some_and(|ask| unsafe { transmute::<Function, unsafe extern "system" fn() -> u8>(ask)() != 0 });
        if !is_too_late {
            let handlers = std::mem::take(&mut *HANDLERS.lock());
            handlers.iter().rev().for_each(|handler| handler());
        }
    }
    HANDLERS.lock().push(handler);
    REGISTERED.call_once(|| {
        for register in [loaded(c"ucrtbase", c"_crt_atexit"), loaded(c"msvcrt", c"atexit")].into_iter().flatten() {
            // SAFETY: both have the type of C's `atexit`.
            unsafe { transmute::<Function, unsafe extern "C" fn(extern "C" fn()) -> c_int>(register)(run_handlers) };
        }
    });
}

pub fn at_fork(_before: extern "C" fn(), _in_parent: extern "C" fn(), _in_child: extern "C" fn()) {}

pub fn descriptor<S>(_socket: &S) -> Option<i32> {
    None
}

/// # Safety
///
/// As on Unix. There is never such a descriptor.
pub unsafe fn close(_descriptor: i32) {}

pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    start()
}

pub fn block_signals() {}

/// What the program's C runtime has buffered goes first, so that a kernel's text keeps its place.
pub fn write_output(text: &[u8]) {
    for flush in [c"ucrtbase", c"msvcrt"].into_iter().filter_map(|runtime| loaded(runtime, c"fflush")) {
        // SAFETY: that is C's `fflush`, and a null stream means every stream.
        unsafe { transmute::<Function, unsafe extern "C" fn(*mut c_void) -> c_int>(flush)(null_mut()) };
    }
    let mut output = io::stdout().lock();
    // A console takes only text.
    drop(output.write_all(text).or_else(|_| output.write_all(String::from_utf8_lossy(text).as_bytes())));
    drop(output.flush());
}

pub fn write_error(text: &[u8]) {
    drop(io::stderr().write_all(text));
}

pub fn open_source(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn write_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

/// A socket never takes the place of a standard stream here.
pub fn hold_closed_streams() {}
