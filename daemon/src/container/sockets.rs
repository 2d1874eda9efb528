//! The sockets for containers, in the runtime directory.
//!
//! `devices/ID/compute.sock` reaches one device. `shares/ID-N/compute.sock` does too, and has limits.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ferricl_net::address::{COMPUTE_SOCKET, DEVICES_DIR, sockets_under};
use ferricl_proto::v1::Limits;

use crate::access::User;
use crate::listen::UnixSocket;

pub(super) const SHARES_DIR: &str = "shares";

/// A socket for each device.
pub fn bind_devices(compute: &UnixSocket, devices: &[String]) -> anyhow::Result<Vec<UnixSocket>> {
    let grants = devices.iter().map(|id| (id.clone(), Limits { devices: vec![id.clone()], ..Limits::default() }));
    bind(compute, DEVICES_DIR, "device", grants)
}

/// `count` sockets for each of the devices that `limits` allow.
pub fn bind_shares(
    compute: &UnixSocket,
    devices: &[String],
    count: u32,
    limits: &Limits,
) -> anyhow::Result<Vec<UnixSocket>> {
    let allowed = devices.iter().filter(|id| limits.devices.is_empty() || limits.devices.contains(id));
    let grants = allowed.flat_map(|id| {
        (0..count).map(move |index| (format!("{id}-{index}"), Limits { devices: vec![id.clone()], ..limits.clone() }))
    });
    bind(compute, SHARES_DIR, "share", grants)
}

/// The device that a share is of.
pub(super) fn device_of(share: &str) -> Option<&str> {
    Some(share.rsplit_once('-')?.0)
}

/// The name and path of each directory in `parent` that has a socket.
pub(super) fn list(parent: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let dirs = sockets_under(parent).into_iter().map(|socket| socket.parent().map(Path::to_owned));
    dirs.flatten().filter_map(|dir| Some((dir.file_name()?.to_str()?.to_owned(), dir)))
}

fn bind(
    compute: &UnixSocket,
    parent: &str,
    noun: &str,
    grants: impl Iterator<Item = (String, Limits)>,
) -> anyhow::Result<Vec<UnixSocket>> {
    let parent = compute.path().with_file_name(parent);
    // A daemon that was killed has left its sockets, and may have had more.
    sockets_under(&parent).into_iter().for_each(|stale| drop(fs::remove_file(stale)));
    let bind = |(name, limits): (String, Limits)| {
        let dir = parent.join(&name);
        // A container's user may be anyone, so it is the parent that keeps the host's users out.
        let made = search_mode(compute.path()).and_then(|mode| make_dir(&parent, mode));
        made.and_then(|()| make_dir(&dir, 0o755)).with_context(|| format!("cannot make {}", dir.display()))?;
        compute.bind_for(User::new(format!("{noun}:{name}"), false, limits), dir.join(COMPUTE_SOCKET))
    };
    grants.map(bind).collect()
}

/// The mode of a directory that only those who may write to `socket` can enter.
fn search_mode(socket: &Path) -> io::Result<u32> {
    let writers = fs::metadata(socket)?.permissions().mode() & 0o022;
    Ok(0o700 | writers << 1 | writers >> 1)
}

/// One that exists is kept, since containers may have it mounted.
fn make_dir(dir: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(mode))
}
