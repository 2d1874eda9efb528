//! The threads, atomics and futexes that the pool is made of.

use std::ops::Deref;
pub use std::sync::Arc;
use std::sync::atomic::AtomicU32;
pub use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::thread::futex;

/// How many helpers a thread has.
pub const FAN_OUT: usize = 4;

pub const SPIN: Duration = Duration::from_micros(100);

pub fn spawn(number: usize, help: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(format!("core-{number}")).stack_size(256 << 10).spawn(help).map(drop)
}

/// Polls `probe` for a short time.
pub fn spin<T>(probe: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        for _ in 0..64 {
            match probe() {
                None => std::hint::spin_loop(),
                found => return found,
            }
        }
        if start.elapsed() >= SPIN {
            return None;
        }
        // The thread that is waited for may need this very core.
        std::thread::yield_now();
    }
}

#[derive(Default)]
pub struct Futex(AtomicU32);

impl Deref for Futex {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}

impl Futex {
    /// Sleeps unless the value has already changed from `old`. It may also return for no reason.
    pub fn wait(&self, old: u32) {
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, old, None);
    }

    pub fn wake_all(&self) {
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX.cast_unsigned());
    }
}
