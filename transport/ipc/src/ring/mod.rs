//! A two-way byte stream between two processes, in shared memory.
//!
//! Neither side trusts the other. Each keeps a private copy of its own positions, checks the peer's before using them,
//! and copies bytes out before looking at them. An idle side sets a flag in the shared memory, and sleeps on a socket
//! called the doorbell. This file has set-up, file passing and in-place access, and `stream` has the protocol.

mod doorbell;
mod shared;
mod status_page;
mod stream;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;

use self::doorbell::Doorbell;
pub use self::shared::{CAPACITY, STEP};
use self::shared::{Shared, Side};
pub use self::status_page::{StatusPage, Usage};
pub use self::stream::{Ring, Wants};
pub use crate::spin::{DISCRETE_SPIN_TIME, Spin};
use crate::{descriptors, streaming};

impl Ring {
    /// Makes a ring, and the descriptors with which the peer can [`attach`](Self::attach).
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let (memory, (ours, theirs)) = (Shared::allocate()?, UnixStream::pair()?);
        Ok((Self::open(&memory, Side::Creator, ours)?, [memory, theirs.into()]))
    }

    pub fn attach([memory, doorbell]: [OwnedFd; 2]) -> io::Result<Self> {
        Self::open(&memory, Side::Attacher, doorbell.into())
    }

    /// Takes over the creator's end of a ring. The creator must not have read or written any byte.
    pub fn adopt([memory, doorbell]: [OwnedFd; 2]) -> io::Result<Self> {
        Self::open(&memory, Side::Creator, doorbell.into())
    }

    fn open(memory: &OwnedFd, side: Side, socket: UnixStream) -> io::Result<Self> {
        Ok(Self::new(Shared::map(memory)?, side, Doorbell { socket, files: None }))
    }

    pub fn status_page(&self) -> StatusPage {
        StatusPage(self.shared.clone())
    }

    /// Keeps the files that the peer sends, for [`take_file`](Self::take_file).
    pub fn accept_files(&mut self) {
        self.doorbell.files = Some(Default::default());
    }

    /// Fails, and sends nothing, if too many earlier files are still waiting for the peer.
    pub fn send_file(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        descriptors::send_with(self.doorbell(), &[file], SendFlags::DONTWAIT)
    }

    /// The oldest file that the peer has sent.
    pub fn take_file(&self) -> Option<OwnedFd> {
        let files = self.doorbell.files.as_ref()?;
        while files.borrow().is_empty() && self.doorbell.receive(false).unwrap_or(false) {}
        files.borrow_mut().pop_front()
    }

    /// Announces the size of the transfer that the next bytes belong to. A large one bypasses the cache.
    pub fn expect(&self, bytes: usize) {
        self.set_streaming(bytes >= streaming::WORTHWHILE_BYTES);
    }

    /// Has reads and writes poll for as long as suits the device that this side drives.
    pub fn poll_for_device(&self, is_discrete: bool) {
        self.spin.set(self.spin.get().for_device(is_discrete));
    }

    /// The start of the [`CAPACITY`] bytes that this side writes to.
    pub fn outgoing(&self) -> *mut u8 {
        self.shared.run_at(self.side, 0).0
    }

    /// The start of the bytes that this side reads from.
    pub fn incoming(&self) -> *mut u8 {
        self.shared.run_at(self.side.peer(), 0).0
    }

    /// Reads `count` bytes, which must be readable, without copying: `take` gets each contiguous run in the ring.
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

    /// The socket for an event loop to wait on. Its bytes mean nothing, and it closes when the peer exits.
    pub fn doorbell(&self) -> &UnixStream {
        &self.doorbell.socket
    }

    /// For a reader that waits for other things too. Returns `None` if a read would not block, and otherwise the
    /// doorbell, which becomes readable when there is data.
    pub fn doorbell_if_empty(&self) -> io::Result<Option<&UnixStream>> {
        if self.readable()? > 0 || matches!(self.doorbell.receive(false), Ok(false)) {
            return Ok(None);
        }
        Ok(self.prepare_to_sleep(Wants { data: true, space: false })?.then_some(self.doorbell()))
    }
}
