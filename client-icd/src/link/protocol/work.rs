//! What goes into a session, and the actions that come out of it.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Region, Times};

use crate::error::{Error, Result};
use crate::host::region::HostRegion;
use crate::trace::DeviceSpan;

/// Is told when one command starts and ends.
pub trait Listener: Send + Sync {
    fn start(&self) {}

    fn complete(&self, outcome: Result<Option<Times>>);
}

/// Is told of the failures that a context's error callback should report.
pub trait Watcher: Send + Sync {
    fn failed(&self, error: &Error);
}

/// Receives each piece of a fetch, with its offset.
pub type Sink = Arc<dyn Fn(usize, &[u8]) + Send + Sync>;

#[derive(Default)]
pub enum Work {
    /// An operation that involves no host memory.
    Device(Operation),
    Write(Region, HostRegion),
    Read(Region, HostRegion),
    /// An operation that returns this many bytes to `sink`. The device may skip those that have not changed.
    Fetch {
        operation: Operation,
        bytes: usize,
        sink: Sink,
    },
    /// A read into the buffer's shared file. The host region is the part of that file which it fills.
    ReadToFile(Region, HostRegion),
    /// A copy to or from the buffer's shared file, which the client makes while the device grants it access.
    HostAccess {
        region: Region,
        source: HostRegion,
        target: HostRegion,
    },
    /// Only waits. Unlike a marker, it never waits for the rest of an out-of-order queue.
    #[default]
    Nothing,
}

#[derive(Default)]
pub struct Submission {
    /// Zero for a command outside any queue.
    pub queue: u64,
    pub wait_for: Vec<u64>,
    pub work: Work,
    pub listener: Option<Arc<dyn Listener>>,
}

/// Where the bytes of a read go.
#[derive(Clone)]
pub enum Destination {
    Host(HostRegion),
    Sink(Sink),
}

/// What the caller must do about a report, once it has unlocked the session.
pub enum Action {
    /// Store these bytes at this offset.
    Store(Destination, usize, Bytes),
    /// Store copies of this block over this range.
    Repeat(Destination, Range<usize>, Bytes),
    Print(Bytes),
    Start(Arc<dyn Listener>),
    /// Make the copy, and then call `release_host_access`.
    Copy {
        event: u64,
        source: HostRegion,
        target: HostRegion,
    },
    Complete(Completed),
}

pub struct Completed {
    pub outcome: Result<Option<Times>>,
    /// To be dropped before the listener is told.
    pub transfer: Option<Transfer>,
    pub listener: Option<Arc<dyn Listener>>,
    pub watcher: Option<Weak<dyn Watcher>>,
    pub span: Option<DeviceSpan>,
}

/// The host memory that an unfinished command uses.
pub enum Transfer {
    Write(HostRegion),
    Read {
        destination: Destination,
        bytes: usize,
        received: usize,
    },
    /// Present until the device grants access.
    HostAccess {
        source: HostRegion,
        target: HostRegion,
    },
}
