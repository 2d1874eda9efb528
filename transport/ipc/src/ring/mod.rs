//! A two-way byte stream between two processes, in shared memory.
//!
//! Neither side trusts the other. Each keeps its own positions privately, checks the peer's before
//! using them, and copies bytes out before looking at them. A side with nothing to do says so in
//! the shared memory and sleeps on a socket, the doorbell, which also tells when the peer has gone.

mod shared;
mod spin;
mod status_page;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use bytes::BufMut;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

pub use self::shared::CAPACITY;
use self::shared::{Shared, Side};
pub use self::spin::{DISCRETE_SPIN_TIME, Spin};
pub use self::status_page::{StatusPage, Usage};
use crate::{descriptors, streaming};

/// The version of the shared memory's layout. A client of another release may hold one end.
pub const VERSION: u32 = 1;

/// A long write is published in steps of this size, so that the peer copies while it goes on.
pub const STEP: usize = CAPACITY / 4;

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug)]
pub struct Wants {
    pub data: bool,
    /// Room for a [`STEP`].
    pub space: bool,
}

const DATA: u32 = 1;
const SPACE: u32 = 2;

/// One end of a ring. `&Ring` is a blocking [`Read`] and [`Write`]; the other methods never block.
pub struct Ring {
    shared: Arc<Shared>,
    side: Side,
    doorbell: UnixStream,
    written: Cell<u64>,
    read: Cell<u64>,
    spin: Cell<Spin>,
    streaming: Cell<bool>,
    /// Those that have come through the doorbell, if any are wanted.
    files: Option<RefCell<VecDeque<OwnedFd>>>,
}

impl Ring {
    /// Makes a ring, and the descriptors with which the peer can [`attach`](Self::attach).
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let memory = Shared::allocate()?;
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::new(Shared::map(&memory)?, Side::Creator, ours), [memory, theirs.into()]))
    }

    pub fn attach([memory, doorbell]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self::new(Shared::map(&memory)?, Side::Attacher, doorbell.into()))
    }

    /// Takes the place of a ring's creator, which must have moved no bytes, given the memory and its doorbell.
    pub fn adopt([memory, doorbell]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self::new(Shared::map(&memory)?, Side::Creator, doorbell.into()))
    }

    fn new(shared: Shared, side: Side, doorbell: UnixStream) -> Self {
        let (written, read, spin, streaming) = Default::default();
        Self { shared: Arc::new(shared), side, doorbell, written, read, spin, streaming, files: None }
    }

    pub fn status_page(&self) -> StatusPage {
        StatusPage::on(Arc::clone(&self.shared))
    }

    /// Keeps the files that the peer sends, for [`take_file`](Self::take_file).
    pub fn accept_files(&mut self) {
        self.files = Some(RefCell::default());
    }

    /// Fails, and sends nothing, if the peer has too many still to take.
    pub fn send_file(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        descriptors::send_with(&self.doorbell, &[file], SendFlags::DONTWAIT)
    }

    /// The oldest file that the peer has sent.
    pub fn take_file(&self) -> Option<OwnedFd> {
        let files = self.files.as_ref()?;
        while files.borrow().is_empty() && self.hear(RecvFlags::DONTWAIT) == Ok(true) {}
        files.borrow_mut().pop_front()
    }

    /// How many bytes the peer has published that are still unread.
    pub fn readable(&self) -> io::Result<usize> {
        distance(self.read.get(), self.shared.state(self.side.peer()).written.load(Acquire))
    }

    pub fn writable(&self) -> io::Result<usize> {
        let read = self.shared.state(self.side.peer()).read.load(Acquire);
        Ok(CAPACITY - distance(read, self.written.get())?)
    }

    /// Says how large the transfer is that the next bytes belong to.
    pub fn expect(&self, bytes: usize) {
        self.set_streaming(bytes >= streaming::WORTHWHILE_BYTES);
    }

    /// Whether the bytes that are read from now on should be left out of the cache.
    pub fn set_streaming(&self, streaming: bool) {
        self.streaming.set(streaming);
    }

    /// The start of the [`CAPACITY`] bytes that this side writes to.
    pub fn outgoing(&self) -> *mut u8 {
        self.shared.run_at(self.side, 0).0
    }

    /// The start of those that it reads from.
    pub fn incoming(&self) -> *mut u8 {
        self.shared.run_at(self.side.peer(), 0).0
    }

    /// Reads `count` bytes, which must be readable, by showing them to `take` where they lie, a run at a time.
    pub fn read_in_place<E: From<io::Error>>(
        &self,
        mut count: usize,
        mut take: impl FnMut(*const u8, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        while count > 0 {
            let (start, room) = self.shared.run_at(self.side.peer(), self.read.get());
            let now = count.min(room);
            take(start, now)?;
            self.release(now, self.readable()?);
            count -= now;
        }
        Ok(())
    }

    /// Writes `count` bytes by having `fill` put them in place, a run at a time. It waits for room.
    pub fn write_in_place(&self, mut count: usize, mut fill: impl FnMut(*mut u8, usize)) -> io::Result<()> {
        while count > 0 {
            if self.writable()? < count.min(STEP) {
                self.publish();
                self.wait(Wants { data: false, space: true })?;
            }
            let (start, room) = self.shared.run_at(self.side, self.written.get());
            let now = count.min(room).min(self.writable()?);
            if now == 0 {
                return Err(ErrorKind::BrokenPipe.into());
            }
            fill(start, now);
            self.written.set(self.written.get() + now as u64);
            count -= now;
        }
        Ok(())
    }

    /// Moves as many bytes as there are, and as `target` has room for.
    pub fn try_read(&self, target: &mut impl BufMut) -> io::Result<usize> {
        let readable = self.readable()?;
        let count = readable.min(target.remaining_mut());
        if count > 0 {
            self.shared.copy_out(self.side.peer(), self.read.get(), count, target, self.streaming.get());
            self.release(count, readable);
        }
        Ok(count)
    }

    /// Gives the peer back the first `count` of the `readable` bytes.
    fn release(&self, count: usize, readable: usize) {
        self.read.set(self.read.get() + count as u64);
        self.shared.state(self.side).read.store(self.read.get(), Release);
        // A writer woken for a few bytes would only go back to sleep.
        if readable.saturating_sub(count) <= CAPACITY / 2 {
            self.wake_peer(SPACE);
        }
    }

    /// Copies in as many bytes as fit. The peer sees them after [`publish`](Self::publish).
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.try_write_with(bytes, false)
    }

    /// The same. With `streaming` they are left out of the cache, for a device to fetch.
    pub fn try_write_with(&self, bytes: &[u8], streaming: bool) -> io::Result<usize> {
        let count = bytes.len().min(self.writable()?).min(STEP);
        self.shared.copy_in(self.side, self.written.get(), &bytes[..count], streaming);
        self.written.set(self.written.get() + count as u64);
        if count == STEP || count < bytes.len() {
            self.publish();
        }
        Ok(count)
    }

    pub fn publish(&self) {
        self.shared.state(self.side).written.store(self.written.get(), Release);
        self.wake_peer(DATA);
    }

    /// Ends this side's stream. The other direction stays open.
    pub fn close(&self) {
        self.publish();
        self.shared.state(self.side).closed.store(1, Release);
        self.wake_peer(DATA);
    }

    /// Asks to be woken through the doorbell. False if what is wanted is there already.
    pub fn prepare_to_sleep(&self, wants: Wants) -> io::Result<bool> {
        let bits = (u32::from(wants.data) * DATA) | (u32::from(wants.space) * SPACE);
        self.shared.state(self.side).asleep.store(bits, Relaxed);
        // Pairs with the fence in `wake_peer`: one side or the other sees the change.
        fence(SeqCst);
        let ready = self.has(wants)?;
        if ready {
            self.stay_awake();
        }
        Ok(!ready)
    }

    /// Spares the peer from ringing the doorbell.
    pub fn stay_awake(&self) {
        self.shared.state(self.side).asleep.store(0, Relaxed);
    }

    /// For an event loop to read in place of blocking. Its bytes mean nothing, and it ends when the
    /// peer has gone.
    pub fn doorbell(&self) -> &UnixStream {
        &self.doorbell
    }

    /// For a reader that has other things to wait for: `None` if a read would not block, and otherwise the doorbell,
    /// which will ring when that changes.
    pub fn doorbell_if_empty(&self) -> io::Result<Option<&UnixStream>> {
        if self.readable()? > 0 {
            return Ok(None);
        }
        let gone = self.hear(RecvFlags::DONTWAIT) == Ok(false);
        Ok((!gone && self.prepare_to_sleep(Wants { data: true, space: false })?).then_some(&self.doorbell))
    }

    /// Takes some of the doorbell's rings. False if the peer has gone.
    fn hear(&self, flags: RecvFlags) -> rustix::io::Result<bool> {
        let mut rings = [0; 64];
        let heard = match &self.files {
            None => retry_on_intr(|| recv(&self.doorbell, &mut rings, flags)).map(|(count, _)| count),
            Some(files) => descriptors::receive_with(&self.doorbell, &mut rings, flags).map(|(count, sent)| {
                files.borrow_mut().extend(sent);
                count
            }),
        };
        heard.map(|count| count > 0).or_else(|error| if error == Errno::CONNRESET { Ok(false) } else { Err(error) })
    }

    fn has(&self, wants: Wants) -> io::Result<bool> {
        let closed = || self.shared.state(self.side.peer()).closed.load(Acquire) != 0;
        Ok((wants.data && (closed() || self.readable()? > 0)) || (wants.space && self.writable()? >= STEP))
    }

    fn wake_peer(&self, bit: u32) {
        fence(SeqCst);
        let asleep = &self.shared.state(self.side.peer()).asleep;
        if asleep.load(Relaxed) & bit != 0 && asleep.swap(0, Relaxed) != 0 {
            // A full socket wakes the peer too, and one that has gone is noticed on sleeping.
            let _ = send(&self.doorbell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    /// Waits until what is wanted is there, or the peer has gone.
    fn wait(&self, wants: Wants) -> io::Result<()> {
        let mut spin = self.spin.get();
        spin.restart();
        while !self.has(wants)? {
            if !spin.turn() && self.prepare_to_sleep(wants)? && !self.hear(RecvFlags::empty())? {
                break;
            }
        }
        self.spin.set(spin);
        Ok(())
    }
}

/// The bytes between two positions, one of which the peer may have made up.
fn distance(from: u64, to: u64) -> io::Result<usize> {
    let bytes = usize::try_from(to.wrapping_sub(from)).ok().filter(|&bytes| bytes <= CAPACITY);
    bytes.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "the ring's positions are corrupt"))
}

impl Read for &Ring {
    fn read(&mut self, mut target: &mut [u8]) -> io::Result<usize> {
        if !target.is_empty() && self.readable()? == 0 {
            self.wait(Wants { data: true, space: false })?;
        }
        self.try_read(&mut BufMut::limit(&mut target, STEP))
    }
}

impl Write for &Ring {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.writable()? == 0 {
            self.publish();
            self.wait(Wants { data: false, space: true })?;
        }
        match self.try_write(bytes)? {
            0 if !bytes.is_empty() => Err(ErrorKind::BrokenPipe.into()),
            count => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.publish();
        Ok(())
    }
}
