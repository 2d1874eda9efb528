//! A daemon within this process, for one command.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ferricl_net::address::Address;
use tempfile::TempDir;

use crate::agents::choice::Choice;
use crate::cache::{Cache, DEFAULT_LIMIT_BYTES};
use crate::listen::UnixSocket;
use crate::route::Router;
use crate::service::{Daemon, Network};
use crate::{paths, sharing};

/// A socket's whole path has at most 107 bytes.
const LONGEST_PARENT: usize = 70;

/// A new directory that only this user can enter, with a path that suits a socket and a list of servers.
pub fn scratch_dir() -> anyhow::Result<TempDir> {
    let suits = |dir: &PathBuf| {
        dir.is_absolute() && dir.to_str().is_some_and(|dir| dir.len() <= LONGEST_PARENT && !dir.contains(','))
    };
    let parent = Some(std::env::temp_dir()).filter(suits).unwrap_or_else(|| "/tmp".into());
    let dir =
        tempfile::Builder::new().prefix("ferricl-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&parent);
    dir.with_context(|| format!("cannot make a directory in {}", parent.display()))
}

/// Serves in `dir` for as long as `work` takes. With a `device`, as `--device` names one, it starts only the agents
/// that may have it, and fails if none does.
pub async fn with_daemon<T>(
    dir: &Path,
    device: Option<&str>,
    work: impl AsyncFnOnce(Address, &Daemon) -> T,
) -> anyhow::Result<T> {
    let socket = UnixSocket::bind(dir)?;
    let state_dir = paths::user_cache_dir();
    let cache = Cache::new(state_dir.as_deref(), DEFAULT_LIMIT_BYTES);
    let daemon = Daemon::start(
        &Choice::for_program(device.unwrap_or_default(), state_dir),
        cache,
        Network::default(),
        sharing::default_budget(),
    )
    .await?;
    daemon.devices.require(device.unwrap_or_default())?;
    let address = socket.address();
    tokio::select! {
        error = socket.serve(Router::compute_only(daemon.clone())) => Err(error),
        result = work(address, &daemon) => Ok(result),
    }
}
