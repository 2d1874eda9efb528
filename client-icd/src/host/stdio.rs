//! The program's standard streams, written without Rust's locks, which a forked child may find held.

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// Writes through C's `stdout`, so that a kernel's text keeps its place among the program's own.
pub fn write_output(text: &[u8]) {
    // SAFETY: `text` is valid for its length, and `stdout` is the C library's stream.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}

pub fn write_error(text: &[u8]) {
    // SAFETY: `text` is valid for its length.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}
