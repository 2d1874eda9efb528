//! The process that has loaded the library: its memory, its threads, its forks and its standard streams.

mod copy;
pub mod diff;
pub mod fork;
pub mod os;
pub mod region;
pub mod thread;
pub mod written;

use ferricl_net::allocator::CachingAllocator;

/// It keeps a stream's window of messages, and a little more.
#[global_allocator]
static ALLOCATOR: CachingAllocator = CachingAllocator::new(12 << 20);
