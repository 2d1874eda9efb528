//! A two-way byte stream between two processes, in shared memory.
//!
//! Neither side trusts the other. Each keeps its own positions privately, checks the peer's before
//! using them, and copies bytes out before looking at them. A side with nothing to do says so in
//! the shared memory and sleeps on a socket, the doorbell, which also tells when the peer has gone.

mod shared;
mod spin;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use bytes::BufMut;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

pub use self::shared::CAPACITY;
use self::shared::{Shared, Side};
pub use self::spin::Spin;

/// A long write is published in steps of this size, so that the peer copies while it goes on.
const STEP: usize = CAPACITY / 4;

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug)]
pub struct Wants {
    pub data: bool,
    pub space: bool,
}

const DATA: u32 = 1;
const SPACE: u32 = 2;

/// One end of a ring. `&Ring` is a blocking [`Read`] and [`Write`]; the other methods never block.
pub struct Ring {
    shared: Shared,
    side: Side,
    doorbell: UnixStream,
    written: Cell<u64>,
    read: Cell<u64>,
    spin: Cell<Spin>,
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

    fn new(shared: Shared, side: Side, doorbell: UnixStream) -> Self {
        let (written, read, spin) = Default::default();
        Self { shared, side, doorbell, written, read, spin }
    }

    /// How many bytes the peer has published that are still unread.
    pub fn readable(&self) -> io::Result<usize> {
        distance(self.read.get(), self.shared.state(self.side.peer()).written.load(Acquire))
    }

    pub fn writable(&self) -> io::Result<usize> {
        let read = self.shared.state(self.side.peer()).read.load(Acquire);
        Ok(CAPACITY - distance(read, self.written.get())?)
    }

    /// Moves as many bytes as there are, and as `target` has room for.
    pub fn try_read(&self, target: &mut impl BufMut) -> io::Result<usize> {
        let readable = self.readable()?;
        let count = readable.min(target.remaining_mut());
        if count > 0 {
            self.shared.copy_out(self.side.peer(), self.read.get(), count, target);
            self.read.set(self.read.get() + count as u64);
            self.shared.state(self.side).read.store(self.read.get(), Release);
            // A writer woken for a few bytes would only go back to sleep.
            if readable - count <= CAPACITY / 2 {
                self.wake_peer(SPACE);
            }
        }
        Ok(count)
    }

    /// Copies in as many bytes as fit. The peer sees them after [`publish`](Self::publish).
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.writable()?).min(STEP);
        self.shared.copy_in(self.side, self.written.get(), &bytes[..count]);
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
        let gone =
            matches!(recv(&self.doorbell, &mut [0; 64], RecvFlags::DONTWAIT), Ok((0, _)) | Err(Errno::CONNRESET));
        Ok((!gone && self.prepare_to_sleep(Wants { data: true, space: false })?).then_some(&self.doorbell))
    }

    /// Sleeps until it rings. False if the peer has gone.
    fn answer_doorbell(&self) -> io::Result<bool> {
        match retry_on_intr(|| recv(&self.doorbell, &mut [0; 64], RecvFlags::empty())) {
            Ok((count, _)) => Ok(count > 0),
            Err(Errno::CONNRESET) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn has(&self, wants: Wants) -> io::Result<bool> {
        let closed = || self.shared.state(self.side.peer()).closed.load(Acquire) != 0;
        Ok((wants.data && (closed() || self.readable()? > 0)) || (wants.space && self.writable()? > 0))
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
            if !spin.turn() && self.prepare_to_sleep(wants)? && !self.answer_doorbell()? {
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
