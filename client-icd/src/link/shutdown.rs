//! Tells each daemon that the program is exiting. A daemon would otherwise take the exit for a dropped connection, and
//! keep the session for the client to resume.
//!
//! The exit is held up while any [`ExitGuard`] exists. A session's guard travels with its last message: first to HTTP/2,
//! then to the [`FlushWaiters`], and it is dropped when the socket is next flushed. The kernel then has the message, and
//! no reply is waited for.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_net::connect;

use super::event_loop;
use crate::host::fork::{ParentOnly, PerProcess};
use crate::lock::Lock;
use crate::{host, stats};

/// The longest that an exit is held up, for example by a daemon that has stopped reading.
const LIMIT: Duration = Duration::from_secs(1);

pub type ExitGuard = Arc<()>;
pub type Handler = dyn Fn(ExitGuard) + Send + Sync;

/// The guards of the messages that HTTP/2 has buffered for one daemon, but may not have written.
pub type FlushWaiters = Arc<Lock<Vec<ExitGuard>>>;

static HANDLERS: PerProcess<Lock<Vec<Weak<Handler>>>> = PerProcess::new();

/// Has the event loop call `handler` when the program exits, unless it has been dropped by then.
pub fn register(handler: &Arc<Handler>) {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| host::os::at_exit(at_exit));
    let mut handlers = HANDLERS.get_or_init(Lock::default).lock();
    handlers.retain(|handler| handler.strong_count() > 0);
    handlers.push(Arc::downgrade(handler));
}

/// `exit` may be called from a signal handler that has interrupted this library, so the handlers run on another thread.
extern "C" fn at_exit() {
    let handlers = HANDLERS.get_or_init(Lock::default).try_lock().map(|all| all.clone()).unwrap_or_default();
    let Some(Ok(event_loop)) = (!handlers.is_empty()).then(event_loop::get) else { return };
    let (guard, start) = (ExitGuard::default(), Instant::now());
    let guards = Arc::downgrade(&guard);
    event_loop.spawn(async move { handlers.iter().filter_map(Weak::upgrade).for_each(|call| call(guard.clone())) });
    event_loop.hand_over();
    while guards.strong_count() > 0 && start.elapsed() < LIMIT {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Attaches `guard` to a short `message`. h2 drops such a message once it has buffered it, and flushes afterwards.
pub fn guard_until_flushed(message: Bytes, guard: ExitGuard, waiters: FlushWaiters) -> Bytes {
    struct Guarded(Bytes, ExitGuard, FlushWaiters);
    impl AsRef<[u8]> for Guarded {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Guarded {
        fn drop(&mut self) {
            self.2.lock().push(self.1.clone());
        }
    }
    Bytes::from_owner(Guarded(message, guard, waiters))
}

/// Keeps a connection's socket from forked children, counts its bytes, and releases the guards that wait for it to be flushed.
pub struct SocketWatcher {
    pub _unshared: ParentOnly,
    pub waiters: FlushWaiters,
}

impl connect::SocketWatcher for SocketWatcher {
    fn flushed(&self) {
        self.waiters.lock().clear();
    }

    fn sent(&self, bytes: usize) {
        stats::count(|stats| stats.sent += bytes as u64);
    }

    fn received(&self, bytes: usize) {
        stats::count(|stats| stats.received += bytes as u64);
    }
}
