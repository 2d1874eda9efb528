//! A worker's last message, sent from a signal handler when a kernel faults.
//!
//! The kernel may have damaged the heap, so nothing here allocates or locks.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferricl_ipc::frame;
use ferricl_proto::CHUNK_BYTES;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, uint64};

static CONTROL: OnceLock<UnixStream> = OnceLock::new();
static EVENT: AtomicU64 = AtomicU64::new(0);
static QUEUE: AtomicU64 = AtomicU64::new(0);
static REPORTING: AtomicBool = AtomicBool::new(false);

pub(crate) fn report_to(control: UnixStream) {
    CONTROL.get_or_init(|| control);
}

/// Names the launch that a fault would fail. Event zero means that none is running.
pub(crate) fn set_running((event, queue, _): (u64, u64, &str)) {
    EVENT.store(event, Relaxed);
    QUEUE.store(queue, Relaxed);
}

/// Has `handler` run for each of `signals`, on the thread's alternate stack if it has one.
///
/// # Safety
///
/// The handler must do only what is safe in a signal handler.
pub unsafe fn catch_signals(
    signals: &[c_int],
    handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void),
) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
    // SAFETY: the handler has the signature that `SA_SIGINFO` calls for, and the rest is the caller's promise.
    let install = |&signal: &c_int| unsafe { libc::sigaction(signal, &raw const action, std::ptr::null_mut()) } == 0;
    if signals.iter().all(install) { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Fails the running launch with `reason` (cut at 1 KiB), and ends the worker. `printed` is
/// `printf` output that has not been sent yet, and may be empty.
///
/// It may be called from a signal handler, on any thread, and from several at once.
pub fn report_fault(reason: fmt::Arguments<'_>, printed: &[u8]) -> ! {
    report_fault_of([EVENT.load(Relaxed), QUEUE.load(Relaxed)], reason, printed)
}

/// The same, for the launch with this event and queue. It need not be the one that has run longest.
pub fn report_fault_of([event, queue]: [u64; 2], reason: fmt::Arguments<'_>, printed: &[u8]) -> ! {
    while REPORTING.swap(true, Relaxed) {
        std::thread::sleep(Duration::from_secs(1));
    }
    let mut text = [0; 1024];
    let text = fill(&mut text, |space| drop(space.write_fmt(reason)));
    let printed = &printed[..printed.len().min(CHUNK_BYTES)];

    // `FromWorker.fault`, with the bytes of `Fault.printed` left to follow.
    let mut fields = [0; 1100];
    let fields = fill(&mut fields, |space| {
        uint64::encode(1, &event, space);
        uint64::encode(2, &queue, space);
        encode_key(3, WireType::LengthDelimited, space);
        encode_varint(text.len() as u64, space);
        drop(space.write_all(text));
        encode_key(4, WireType::LengthDelimited, space);
        encode_varint(printed.len() as u64, space);
    });
    let length = fields.len() + printed.len();
    let mut head = [0; 16];
    let head = fill(&mut head, |space| {
        drop(space.write_all(&frame::header(1 + encoded_len_varint(length as u64) + length)));
        encode_key(3, WireType::LengthDelimited, space);
        encode_varint(length as u64, space);
    });
    if let Some(mut control) = CONTROL.get() {
        drop([head, fields, printed].iter().try_for_each(|part| control.write_all(part)));
    }
    // SAFETY: `_exit` has no preconditions, and is async-signal-safe.
    unsafe { libc::_exit(1) }
}

/// The part of `buffer` that `write` filled.
fn fill(buffer: &mut [u8], write: impl FnOnce(&mut &mut [u8])) -> &[u8] {
    let mut space = &mut *buffer;
    write(&mut space);
    let unused = space.len();
    &buffer[..buffer.len() - unused]
}
