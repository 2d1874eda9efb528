//! A real `ferricl serve`, in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Running, children_of, ferricl, rerun_as};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Unix,
    Tcp,
    Tls,
}

impl Transport {
    pub const BOTH: [Self; 2] = [Self::Unix, Self::Tcp];

    /// What `FERRICL_TEST_TRANSPORT` chooses: `unix`, the default, `tcp` or `tls`.
    pub fn chosen() -> Self {
        match std::env::var("FERRICL_TEST_TRANSPORT").as_deref() {
            Err(_) | Ok("unix") => Self::Unix,
            Ok("tcp") => Self::Tcp,
            Ok("tls") => Self::Tls,
            Ok(other) => panic!("FERRICL_TEST_TRANSPORT is `unix`, `tcp` or `tls`, not `{other}`"),
        }
    }
}

/// It is killed when dropped, or when the thread that started it ends.
pub struct Daemon {
    pub process: Running,
    /// As `FERRICL_SERVERS` takes it.
    pub address: String,
    pub state_dir: PathBuf,
    dir: TempDir,
}

impl Daemon {
    /// Starts a daemon with an empty cache.
    pub fn start(transport: Transport) -> Self {
        Self::start_with(transport, ferricl(), None)
    }

    /// Starts `ferricl`, with a state directory that may outlive it.
    pub fn start_with(transport: Transport, ferricl: Command, state_dir: Option<&Path>) -> Self {
        Self::start_with_options(transport, ferricl, state_dir, &[])
    }

    /// The same, with more options for `ferricl serve`.
    pub fn start_with_options(
        transport: Transport,
        mut ferricl: Command,
        state_dir: Option<&Path>,
        options: &[&str],
    ) -> Self {
        let dir = tempfile::Builder::new().prefix("ferricl-test-").tempdir().unwrap();
        let state_dir = state_dir.map_or_else(|| dir.path().join("state"), Path::to_owned);
        ferricl.arg("serve").arg("--runtime-dir").arg(dir.path()).arg("--state-dir").arg(&state_dir).args(options);
        if !options.contains(&"--resume-grace") {
            ferricl.args(["--resume-grace", "1s"]);
        }
        let scheme = match transport {
            Transport::Unix => "unix:",
            Transport::Tcp => {
                ferricl.args(["--listen", "127.0.0.1:0", "--insecure"]);
                "tcp:"
            }
            Transport::Tls => {
                ferricl.args(["--listen", "127.0.0.1:0"]);
                "ferricl:"
            }
        };
        let process = Running::start(&mut ferricl);
        let address = format!("{scheme}{}", process.line(&format!("listening on {scheme}")));
        let mut daemon = Self { process, address, state_dir, dir };
        if transport == Transport::Tls {
            let add = Running::start(&mut daemon.manage(&format!("token add test-{}", daemon.process.pid())));
            daemon.address = format!("ferricl:{}", add.line("ferricl:"));
        }
        daemon
    }

    pub fn runtime_dir(&self) -> &Path {
        self.dir.path()
    }

    /// A command such as `token list`, aimed at this daemon's `admin.sock`.
    pub fn manage(&self, words: &str) -> Command {
        let mut command = ferricl();
        command.args(words.split(' ')).arg("--runtime-dir").arg(self.runtime_dir());
        command
    }

    /// Runs the calling test again as a client of this daemon. See [`rerun_as`].
    pub fn client(&self, role: &str) -> Running {
        Running::start(&mut rerun_as(role, &self.address))
    }

    /// How many descriptors it holds, apart from the unnamed file of kept uploads, which stays open once it is made.
    pub fn open_files(&self) -> usize {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.process.pid())).unwrap();
        let files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
        files
            .filter(|file| !(file.starts_with(&self.state_dir) && file.to_string_lossy().ends_with(" (deleted)")))
            .count()
    }

    /// The process ids of its workers, the spare one included.
    pub fn workers(&self) -> Vec<u32> {
        let children = children_of(self.process.pid()).into_iter();
        let serves = |pid: u32| {
            let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            String::from_utf8_lossy(&variables).contains("FERRICL_OPENCL_ROLE=serve")
        };
        children.filter(|(pid, name)| name.starts_with("ferricl-cpu") || serves(*pid)).map(|(pid, _)| pid).collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.process.errors());
        }
    }
}
