//! The process that has loaded the library: its memory, its threads, its forks and its standard streams.

mod allocator;
mod copy;
pub mod diff;
pub mod fork;
pub mod os;
pub mod region;
pub mod thread;
pub mod written;
