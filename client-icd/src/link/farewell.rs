//! Without a word from the program, its daemon would take its exit for a dropped connection, and keep its session.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::driver;
use super::stream::Wire;
use crate::host;
use crate::host::fork::PerProcess;
use crate::lock::Lock;

/// The most that a program's exit is held up, to tell its daemons that it will not be back. It covers a busy
/// machine; the network is not waited for.
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);

pub fn take_leave_at_exit(wire: &Arc<Lock<Wire>>) {
    static WIRES: PerProcess<Lock<Vec<Weak<Lock<Wire>>>>> = PerProcess::new();
    extern "C" fn take_leave() {
        static SAID: AtomicBool = AtomicBool::new(false);
        let wires = WIRES.get_or_init(Lock::default).try_lock().map(|wires| wires.clone()).unwrap_or_default();
        let Some(driver) = (!wires.is_empty()).then(driver::get).and_then(Result::ok) else { return };
        driver.spawn(async move {
            for wire in wires.iter().filter_map(Weak::upgrade) {
                wire.lock().leave();
            }
            // Enough for the bytes to pass through each task between here and the socket.
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            SAID.store(true, Ordering::Relaxed);
        });
        driver.hand_over();
        let start = Instant::now();
        while !SAID.load(Ordering::Relaxed) && start.elapsed() < FAREWELL_LIMIT {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    let mut wires = WIRES.get_or_init(Lock::default).lock();
    wires.retain(|wire| wire.strong_count() > 0);
    wires.push(Arc::downgrade(wire));
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| host::at_exit(take_leave));
}
