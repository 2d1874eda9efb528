//! What the library counts in each process for `ferricl run --stats`.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

/// The variable that names the directory in which each process leaves its [`Stats`], in a file of its own.
pub const VARIABLE: &str = "FERRICL_STATS_DIR";

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Tally {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(uint64, tag = "2")]
    pub nanoseconds: u64,
}

pub type Tallies = BTreeMap<String, Tally>;

#[derive(Message)]
pub struct Stats {
    /// By kernel, with the time that the device reported.
    #[prost(btree_map = "string, message", tag = "1")]
    pub kernels: Tallies,
    /// By device.
    #[prost(btree_map = "string, message", tag = "2")]
    pub builds: Tallies,
    /// The round trips that the program asked for by waiting, by call.
    #[prost(btree_map = "string, message", tag = "3")]
    pub asked: Tallies,
    /// The others, by call or by cause. One that falls within a wait of the program's has no time of its own.
    #[prost(btree_map = "string, message", tag = "4")]
    pub unasked: Tallies,
    /// The bytes of transfers to devices, and from them.
    #[prost(uint64, tag = "5")]
    pub written: u64,
    #[prost(uint64, tag = "6")]
    pub read: u64,
    /// The bytes on the program's connections.
    #[prost(uint64, tag = "7")]
    pub sent: u64,
    #[prost(uint64, tag = "8")]
    pub received: u64,
}

impl Tally {
    pub fn new(count: u64, time: Duration) -> Self {
        Self { count, nanoseconds: time.as_nanos().try_into().unwrap_or(u64::MAX) }
    }

    pub fn plus(self, other: &Self) -> Self {
        let (count, nanoseconds) =
            (self.count.saturating_add(other.count), self.nanoseconds.saturating_add(other.nanoseconds));
        Self { count, nanoseconds }
    }

    pub fn add_to(self, tallies: &mut Tallies, name: &str) {
        match tallies.get_mut(name) {
            Some(total) => *total = self.plus(total),
            None => _ = tallies.insert(name.to_owned(), self),
        }
    }
}

impl Stats {
    pub fn add(&mut self, other: Self) {
        let Self { kernels, builds, asked, unasked, written, read, sent, received } = self;
        for (total, more) in
            [(kernels, other.kernels), (builds, other.builds), (asked, other.asked), (unasked, other.unasked)]
        {
            more.into_iter().for_each(|(name, tally)| tally.add_to(total, &name));
        }
        for (total, more) in
            [(written, other.written), (read, other.read), (sent, other.sent), (received, other.received)]
        {
            *total = total.saturating_add(more);
        }
    }
}
