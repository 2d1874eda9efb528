//! A worker's last message, sent from a signal handler when a kernel faults.
//!
//! The kernel may have damaged the heap, so nothing here allocates or locks.

use std::fmt;
use std::io::Write;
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
pub fn set_running(event: u64, queue: u64) {
    EVENT.store(event, Relaxed);
    QUEUE.store(queue, Relaxed);
}

/// Fails the running launch with `reason` (cut at 1 KiB), and ends the worker. `printed` is
/// `printf` output that has not been sent yet, and may be empty.
///
/// It may be called from a signal handler, on any thread, and from several at once.
pub fn report_fault(reason: fmt::Arguments<'_>, printed: &[u8]) -> ! {
    while REPORTING.swap(true, Relaxed) {
        std::thread::sleep(Duration::from_secs(1));
    }
    let mut text = [0; 1024];
    let text = fill(&mut text, |space| drop(space.write_fmt(reason)));
    let printed = &printed[..printed.len().min(CHUNK_BYTES)];

    // `FromWorker.fault`, with the bytes of `Fault.printed` left to follow.
    let mut fields = [0; 1100];
    let fields = fill(&mut fields, |space| {
        uint64::encode(1, &EVENT.load(Relaxed), space);
        uint64::encode(2, &QUEUE.load(Relaxed), space);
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
