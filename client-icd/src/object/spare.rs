//! Released buffers whose memory the device shares, kept for the program's next buffers of their size.
//!
//! Giving a buffer a shared file costs several transfers, so a program that makes a buffer for each transfer would never
//! gain by it. The device still counts a spare buffer as the session's, so few are kept, and only for a moment.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::last_uses::LastUses;
use super::replica::Replicas;
use crate::host::fork::PerProcess;
use crate::host::region::HostMemory;
use crate::link::Session;
use crate::lock::Lock;

const LIFETIME: Duration = Duration::from_millis(500);
const MOST_SPARES: usize = 64;

/// They may take a 16th of the device's memory, but no more than this.
const MOST_BYTES: u64 = 256 << 20;

/// A buffer on a device, and its file as this process has mapped it.
pub struct SharedBuffer {
    pub replicas: Replicas,
    pub memory: HostMemory,
    pub last_uses: LastUses,
}

/// What a released buffer leaves for the next of its size.
pub enum Spare {
    Buffer(SharedBuffer),
    /// Its bytes went through the ring, so the next one had better be shared from its start.
    Hint,
}

struct Entry {
    spare: Spare,
    session: Arc<Session>,
    size: usize,
    since: Instant,
}

#[derive(Default)]
struct Spares {
    /// The oldest is first.
    by_age: VecDeque<Entry>,
    /// The size of all the process's other memory objects, on any device.
    live_bytes: u64,
    /// The task that frees old ones is running.
    is_expiring: bool,
}

fn spares() -> &'static Lock<Spares> {
    static SPARES: PerProcess<Lock<Spares>> = PerProcess::new();
    SPARES.get_or_init(Lock::default)
}

impl Spares {
    /// Frees the oldest until the rest are within bounds. None is kept by a program that has half filled its device, so
    /// they never make one of its own allocations fail.
    fn trim(&mut self) {
        while let Some(oldest) = self.by_age.front() {
            let buffers = self.by_age.iter().filter(|entry| matches!(entry.spare, Spare::Buffer(_)));
            let (bytes, all) = (
                buffers.map(|entry| entry.size as u64).sum::<u64>(),
                oldest.session.device.description.global_memory_bytes,
            );
            let fits = bytes <= MOST_BYTES.min(all / 16) && self.live_bytes <= all / 2;
            if fits && self.by_age.len() <= MOST_SPARES && oldest.since.elapsed() < LIFETIME {
                return;
            }
            self.by_age.pop_front();
        }
    }
}

/// Notes a new memory object. If it could use a spare on some `session`, this returns one that no command still uses.
pub fn note_created(size: usize, session: Option<&Arc<Session>>) -> Option<Spare> {
    let mut spares = spares().lock();
    let is_free = |entry: &Entry| match &entry.spare {
        Spare::Buffer(buffer) => buffer.last_uses.have_ended(),
        Spare::Hint => true,
    };
    let suits = |entry: &Entry| entry.size == size && Some(&entry.session) == session && is_free(entry);
    let taken = spares.by_age.iter().rposition(suits).and_then(|index| spares.by_age.remove(index));
    spares.live_bytes += size as u64;
    spares.trim();
    taken.map(|entry| entry.spare)
}

pub fn note_released(size: usize, spare: Option<(Arc<Session>, Spare)>) {
    let mut spares = spares().lock();
    spares.live_bytes = spares.live_bytes.saturating_sub(size as u64);
    let Some((session, spare)) = spare else { return };
    if !std::mem::replace(&mut spares.is_expiring, true) {
        session.event_loop.spawn(expire());
    }
    spares.by_age.push_back(Entry { spare, session, size, since: Instant::now() });
    spares.trim();
}

/// Runs until there are none.
async fn expire() {
    loop {
        tokio::time::sleep(LIFETIME / 2).await;
        let mut spares = spares().lock();
        spares.trim();
        if spares.by_age.is_empty() {
            spares.is_expiring = false;
            return;
        }
    }
}
