//! Finds devices in `/sys/class`, and waits for those that are on their way.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const RETRY_INTERVAL: Duration = Duration::from_millis(5);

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
pub fn patiently<T, E>(limit: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < limit => std::thread::sleep(RETRY_INTERVAL),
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
