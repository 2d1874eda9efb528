//! Finds devices in `/sys/class`, and waits for those that are on their way.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The pause between tries grows from the first to the second, so that a long wait leaves the processor to its cause.
const RETRY_INTERVALS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(200)];

/// How long udev may stay busy.
const UDEV_LIMIT: Duration = Duration::from_secs(60);

pub fn attribute(dir: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(dir.join(name)).ok()?.trim_end().to_owned())
}

/// The `name` of each device of a class, and its real directory, which lies beneath its parent device's.
pub fn devices_in(class: &Path) -> Vec<(String, PathBuf)> {
    let dirs = fs::read_dir(class).into_iter().flatten().flatten().filter_map(|entry| entry.path().canonicalize().ok());
    let mut devices: Vec<_> = dirs.filter_map(|dir| Some((attribute(&dir, "name")?, dir))).collect();
    devices.sort();
    devices
}

/// Tries until it succeeds or `limit` has passed.
pub fn patiently<T, E>(limit: Duration, attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    retry(|waited| waited < limit, attempt)
}

/// The same, but it goes on past `limit` while udev has events in its queue.
///
/// Restarting a core makes some twenty events, which udev handles one after another, and behind any backlog. One of the
/// last gives the rpmsg device its owner. Giving up would stop the core, and so lengthen the queue for the next try.
pub fn behind_udev<T, E>(root: &Path, limit: Duration, attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    retry(|waited| waited < limit || waited < UDEV_LIMIT && root.join("run/udev/queue").exists(), attempt)
}

fn retry<T, E>(has_time: impl Fn(Duration) -> bool, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    loop {
        // The last try comes after the time has run out, however long this process was kept from running.
        let is_last = !has_time(start.elapsed());
        match attempt() {
            Err(_) if !is_last => {
                std::thread::sleep((start.elapsed() / 8).clamp(RETRY_INTERVALS[0], RETRY_INTERVALS[1]))
            }
            outcome => return outcome,
        }
    }
}

/// The end of a message about a file in `/sys` or `/dev`. Empty unless permission is what is lacking.
pub fn permission_remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        // Not `EPERM`, with which a driver refuses to start or stop a core out of order.
        Some(libc::EACCES) => "; install the udev rules that give it to the daemon's user",
        Some(libc::EROFS) => "; install the unit's drop-in, which lets the daemon write to /sys/devices",
        _ => "",
    }
}
