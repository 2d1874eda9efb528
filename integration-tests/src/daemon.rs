//! A real `ferricl serve`, in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Running, children_of, ferricl, rerun_as};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Unix,
    Tcp,
}

impl Transport {
    pub const BOTH: [Self; 2] = [Self::Unix, Self::Tcp];

    /// What `FERRICL_TEST_TRANSPORT` chooses: `unix`, the default, or `tcp`.
    pub fn chosen() -> Self {
        match std::env::var("FERRICL_TEST_TRANSPORT").as_deref() {
            Err(_) | Ok("unix") => Self::Unix,
            Ok("tcp") => Self::Tcp,
            Ok(other) => panic!("FERRICL_TEST_TRANSPORT is `unix` or `tcp`, not `{other}`"),
        }
    }
}

/// It is killed when dropped, or when the thread that started it ends.
pub struct Daemon {
    pub process: Running,
    /// As `FERRICL_SERVERS` takes it.
    pub address: String,
    pub state_dir: PathBuf,
    _dir: TempDir,
}

impl Daemon {
    /// Starts a daemon with an empty cache.
    pub fn start(transport: Transport) -> Self {
        Self::start_with(transport, ferricl(), None)
    }

    /// Starts `ferricl`, with a state directory that may outlive it.
    pub fn start_with(transport: Transport, mut ferricl: Command, state_dir: Option<&Path>) -> Self {
        let dir = tempfile::Builder::new().prefix("ferricl-test-").tempdir().unwrap();
        let state_dir = state_dir.map_or_else(|| dir.path().join("state"), Path::to_owned);
        ferricl.arg("serve").arg("--runtime-dir").arg(dir.path()).arg("--state-dir").arg(&state_dir);
        let scheme = match transport {
            Transport::Unix => "unix:",
            Transport::Tcp => {
                ferricl.args(["--listen", "127.0.0.1:0", "--insecure"]);
                "tcp:"
            }
        };
        let process = Running::start(&mut ferricl);
        let address = format!("{scheme}{}", process.line(&format!("listening on {scheme}")));
        Self { process, address, state_dir, _dir: dir }
    }

    /// Runs the calling test again as a client of this daemon. See [`rerun_as`].
    pub fn client(&self, role: &str) -> Running {
        Running::start(&mut rerun_as(role, &self.address))
    }

    /// The process ids of its workers, the spare one included.
    pub fn workers(&self) -> Vec<u32> {
        let children = children_of(self.process.pid()).into_iter();
        children.filter(|(_, name)| name.starts_with("ferricl-cpu")).map(|(pid, _)| pid).collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.process.errors());
        }
    }
}
