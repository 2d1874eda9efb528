//! Which of a queue's failures the program has been told of. The device fails the commands behind any other.

use std::collections::BTreeMap;

use crate::error::{Error, Result};

/// Past this many, the newest stands for those just before it.
const MOST_UNTOLD: usize = 1024;

#[derive(Default)]
pub struct Failures {
    /// By event.
    untold: BTreeMap<u64, Error>,
    newest_told: u64,
}

impl Failures {
    pub fn add(&mut self, event: u64, error: &Error) {
        if error.is_cancelled {
            return;
        }
        if self.untold.len() >= MOST_UNTOLD {
            self.untold.pop_last();
        }
        self.untold.insert(event, error.clone());
    }

    /// Notes that the program has seen `event` fail. With `in_order`, that tells of the failures before it too.
    pub fn acknowledge(&mut self, event: u64, in_order: bool) {
        self.newest_told = self.newest_told.max(event);
        self.untold.remove(&event);
        if in_order {
            self.untold = self.untold.split_off(&event);
        }
    }

    /// Tells the program of them all, by the first.
    pub fn take(&mut self) -> Result {
        let mut untold = std::mem::take(&mut self.untold);
        self.newest_told = untold.last_key_value().map_or(0, |(&event, _)| event).max(self.newest_told);
        untold.pop_first().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// As `Enqueue.acknowledged`.
    pub fn acknowledged(&self) -> u64 {
        self.untold.first_key_value().map_or(u64::MAX, |(&event, _)| event.saturating_sub(1)).min(self.newest_told)
    }
}
