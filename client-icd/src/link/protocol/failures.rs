//! Tracks which of a queue's failures the program has seen. The device fails every command behind an unseen one.

use std::collections::BTreeMap;

use crate::error::{Error, Result};

/// Past this many, each new failure replaces the last one.
const MAX_UNREPORTED: usize = 1024;

#[derive(Default)]
pub struct Failures {
    /// By event.
    unreported: BTreeMap<u64, Error>,
    newest_reported: u64,
}

impl Failures {
    pub fn add(&mut self, event: u64, error: &Error) {
        if error.is_cancelled {
            return;
        }
        if self.unreported.len() >= MAX_UNREPORTED {
            self.unreported.pop_last();
        }
        self.unreported.insert(event, error.clone());
    }

    /// Notes that the program has seen `event` fail. With `in_order`, the earlier failures count as seen too.
    pub fn acknowledge(&mut self, event: u64, in_order: bool) {
        self.newest_reported = self.newest_reported.max(event);
        self.unreported.remove(&event);
        if in_order {
            self.unreported = self.unreported.split_off(&event);
        }
    }

    /// Returns the first failure, and marks them all as seen.
    pub fn take(&mut self) -> Result {
        let mut unreported = std::mem::take(&mut self.unreported);
        self.newest_reported = unreported.last_key_value().map_or(0, |(&event, _)| event).max(self.newest_reported);
        unreported.pop_first().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The value for `Enqueue.acknowledged`.
    pub fn acknowledged(&self) -> u64 {
        self.unreported
            .first_key_value()
            .map_or(u64::MAX, |(&event, _)| event.saturating_sub(1))
            .min(self.newest_reported)
    }
}
