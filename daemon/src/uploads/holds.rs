//! How much of the file each user's open sessions hold. Nothing can be taken from a session, so one that stayed open could
//! otherwise keep the whole file from everyone else.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::file::space_for;
use super::index::Entry;

#[derive(Default)]
pub struct Holds {
    pub limit: u64,
    by_owner: HashMap<String, u64>,
    total: u64,
}

impl Holds {
    /// The most that a user's sessions may hold together: three quarters of what other users' do not.
    pub fn allowance(&self, owner: &str) -> u64 {
        self.limit.saturating_sub(self.total - self.held(owner)) / 4 * 3
    }

    pub fn has_room(&self, owner: &str, space: u64) -> bool {
        self.held(owner) + space <= self.allowance(owner)
    }

    /// False if the user holds too much. A content counts once, however many sessions hold it.
    pub fn take(&mut self, owner: &str, entry: &Entry) -> bool {
        let space = space_for(entry.extent.size);
        if entry.sessions.load(Relaxed) == 0 {
            if !self.has_room(owner, space) {
                return false;
            }
            *self.by_owner.entry(owner.to_owned()).or_default() += space;
            self.total += space;
        }
        entry.sessions.fetch_add(1, Relaxed);
        true
    }

    pub fn release(&mut self, owner: &str, entry: &Entry) {
        if entry.sessions.fetch_sub(1, Relaxed) == 1 {
            let space = space_for(entry.extent.size);
            match self.held(owner) - space {
                0 => self.by_owner.remove(owner),
                left => self.by_owner.insert(owner.to_owned(), left),
            };
            self.total -= space;
        }
    }

    fn held(&self, owner: &str) -> u64 {
        self.by_owner.get(owner).copied().unwrap_or(0)
    }
}
