//! The sockets for containers, in the runtime directory.
//!
//! `devices/ID/compute.sock` reaches one device. `shares/ID-N/compute.sock` does too, and has limits.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use ferricl_net::address::{COMPUTE_SOCKET, DEVICES_DIR, sockets_under};
use ferricl_proto::v1::Limits;

use super::unix::UnixSocket;
use crate::auth::User;

pub const SHARES_DIR: &str = "shares";

/// Makes a socket for each device, and `count` shares of each that `limits` allow. Also returns the shares' users.
pub(crate) fn bind(
    compute: &UnixSocket,
    devices: &[String],
    count: u32,
    limits: &Limits,
) -> anyhow::Result<(Vec<UnixSocket>, Vec<Arc<User>>)> {
    let user = |name, id: &String, limits| User::new(name, false, Limits { devices: vec![id.clone()], ..limits });
    let allowed = devices.iter().filter(|id| limits.devices.is_empty() || limits.devices.contains(id));
    let shares = allowed.flat_map(|id| (0..count).map(move |n| user(format!("share:{id}-{n}"), id, limits.clone())));
    let shares: Vec<_> = shares.collect();
    let mut sockets = bind_under(compute, SHARES_DIR, shares.iter().cloned())?;
    match bind_under(compute, DEVICES_DIR, devices.iter().map(|id| user(format!("device:{id}"), id, Limits::default())))
    {
        Ok(more) => sockets.extend(more),
        // Their paths are longer than that of compute.sock, and only `ferricl cdi` needs them.
        Err(error) => tracing::warn!("serving without sockets for containers: {error:#}"),
    }
    Ok((sockets, shares))
}

/// The device that a share is of.
pub fn device_of(share: &str) -> Option<&str> {
    Some(share.rsplit_once('-')?.0)
}

/// The name and path of each directory in `parent` that has a socket.
pub fn list(parent: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let dirs = sockets_under(parent).into_iter().map(|socket| socket.parent().map(Path::to_owned));
    dirs.flatten().filter_map(|dir| Some((dir.file_name()?.to_str()?.to_owned(), dir)))
}

/// Every caller on one of these sockets is its user, whose name ends with the name of the socket's directory.
fn bind_under(
    compute: &UnixSocket,
    parent: &str,
    users: impl Iterator<Item = Arc<User>>,
) -> anyhow::Result<Vec<UnixSocket>> {
    let parent = compute.path.with_file_name(parent);
    // A daemon that was killed has left its sockets, and may have had more.
    sockets_under(&parent).into_iter().for_each(|stale| drop(fs::remove_file(stale)));
    let bind = |user: Arc<User>| {
        let dir = parent.join(user.name.split_once(':').unwrap_or_default().1);
        // A container's user may be anyone, so it is the parent that keeps the host's users out.
        let made = search_mode(&compute.path).and_then(|mode| make_dir(&parent, mode));
        made.and_then(|()| make_dir(&dir, 0o755)).with_context(|| format!("cannot make {}", dir.display()))?;
        compute.bind_another(dir.join(COMPUTE_SOCKET), 0o666, Box::new(move |_| Arc::clone(&user)))
    };
    users.map(bind).collect()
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
