//! Where ferricl's files are.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, ensure};
#[cfg(target_os = "linux")]
use ferricl_net::address::{SYSTEM_RUNTIME_DIR, user_runtime_dir};

pub const COMPILER: &str = "ferricl-compiler";
pub const LIBRARY: &str = if cfg!(windows) { "ferricl.dll" } else { "libferricl.so" };

const SYSTEM_STATE_DIR: &str = "/var/lib/ferricl";

/// One of the files that are installed beside this executable.
pub fn installed(name: &str) -> anyhow::Result<PathBuf> {
    let path = env::current_exe().context("cannot find this executable")?.with_file_name(name);
    let package = match name {
        LIBRARY => "ferricl-client",
        COMPILER => "ferricl-compiler",
        _ => "ferricl-daemon",
    };
    ensure!(path.is_file(), "{} is missing: install {package}, or in the source run `make`", path.display());
    Ok(path)
}

#[cfg(target_os = "linux")]
pub fn default_runtime_dir() -> anyhow::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(SYSTEM_RUNTIME_DIR.into());
    }
    user_runtime_dir().context("XDG_RUNTIME_DIR is not set: choose a directory with --runtime-dir")
}

#[cfg(target_os = "linux")]
pub fn default_state_dir() -> anyhow::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(SYSTEM_STATE_DIR.into());
    }
    user_dir("XDG_STATE_HOME", ".local/state").context("HOME is not set: choose a directory with --state-dir")
}

/// The state directory that a user's private daemons share.
pub fn user_cache_dir() -> Option<PathBuf> {
    user_dir("XDG_CACHE_HOME", ".cache")
}

fn user_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("ferricl"))
}
