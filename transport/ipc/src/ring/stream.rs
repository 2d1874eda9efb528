//! The ring's protocol: how the two sides publish their positions, and how each sleeps without missing a wake-up.
//!
//! `tests/loom.rs` compiles this file against loom's model of the three modules that it imports from `super`.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use bytes::BufMut;

use super::doorbell::Doorbell;
use super::shared::{CAPACITY, STEP, Shared, Side, fence};
use crate::spin::Spin;

/// What a sleeping side wants to be woken for.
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
    pub(super) shared: Arc<Shared>,
    pub(super) side: Side,
    pub(super) doorbell: Doorbell,
    pub(super) written: Cell<u64>,
    pub(super) read: Cell<u64>,
    pub(super) spin: Cell<Spin>,
    streaming: Cell<bool>,
}

impl Ring {
    pub(super) fn new(shared: Shared, side: Side, doorbell: Doorbell) -> Self {
        let (written, read, spin, streaming) = Default::default();
        Self { shared: Arc::new(shared), side, doorbell, written, read, spin, streaming }
    }

    /// How many bytes the peer has published that are still unread.
    pub fn readable(&self) -> io::Result<usize> {
        distance(self.read.get(), self.shared.state(self.side.peer()).written.load(Acquire))
    }

    pub fn writable(&self) -> io::Result<usize> {
        let read = self.shared.state(self.side.peer()).read.load(Acquire);
        Ok(CAPACITY - distance(read, self.written.get())?)
    }

    /// Sets whether later reads bypass the cache.
    pub fn set_streaming(&self, streaming: bool) {
        self.streaming.set(streaming);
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

    /// Frees the first `count` of the `readable` bytes for the peer to write to.
    pub(super) fn release(&self, count: usize, readable: usize) {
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

    /// Like [`Self::try_write`]. With `streaming` the copy bypasses the cache, which suits bytes that a device will fetch.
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

    /// Asks to be woken through the doorbell. Returns false if the wanted data or space is there already.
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

    /// Tells the peer that it need not ring the doorbell.
    pub fn stay_awake(&self) {
        self.shared.state(self.side).asleep.store(0, Relaxed);
    }

    fn has(&self, wants: Wants) -> io::Result<bool> {
        let closed = || self.shared.state(self.side.peer()).closed.load(Acquire) != 0;
        Ok((wants.data && (closed() || self.readable()? > 0)) || (wants.space && self.writable()? >= STEP))
    }

    fn wake_peer(&self, bit: u32) {
        fence(SeqCst);
        let asleep = &self.shared.state(self.side.peer()).asleep;
        if asleep.load(Relaxed) & bit != 0 && asleep.swap(0, Relaxed) != 0 {
            self.doorbell.ring();
        }
    }

    /// Waits until what is wanted is there, or the peer has gone.
    pub(super) fn wait(&self, wants: Wants) -> io::Result<()> {
        let mut spin = self.spin.get();
        spin.restart();
        while !self.has(wants)? {
            if !spin.turn() && self.prepare_to_sleep(wants)? && !self.doorbell.receive(true)? {
                break;
            }
        }
        self.spin.set(spin);
        Ok(())
    }
}

/// The number of bytes between two positions. One of them comes from the peer, and may be any value.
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
