//! The built programs, and child processes that cannot outlive or hang a test.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

const ROLE_VARIABLE: &str = "FERRICL_TEST_ROLE";

static DEFAULT_DRIVER: OnceLock<PathBuf> = OnceLock::new();

/// How long a test waits before it calls something hung. It is generous: no test asserts a speed.
const PATIENCE: Duration = Duration::from_secs(120);

/// The variable and value that give a daemon as long to answer.
pub const PATIENT: (&str, &str) = ("FERRICL_CONNECT_SECONDS", "120");

/// The same, for a server that will never answer.
pub const HASTY: (&str, &str) = (PATIENT.0, "0.2");

/// The variable and value that show a test the emulated DSP too.
pub const EVERY_DEVICE: (&str, &str) = ("FERRICL_DEVICE", "all");

/// A file that `cargo build` left, in the profile of this test program.
pub fn built(name: &str) -> PathBuf {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing: run `cargo build` first, or `make test`", path.display());
    path
}

/// A file of a tool that the tests need: the one that `make test` has fetched for this checkout, or else the system's.
fn installed(fetched: &str, system: &str) -> PathBuf {
    let fetched = env::current_exe().unwrap().ancestors().nth(3).unwrap().join("test-tools").join(fetched);
    if fetched.exists() { fetched } else { system.into() }
}

/// PoCL's `.icd` file.
pub fn pocl() -> PathBuf {
    installed("etc/OpenCL/vendors/pocl.icd", "/etc/OpenCL/vendors/pocl.icd")
}

/// A Python that has gRPC.
pub fn python() -> PathBuf {
    installed("bin/python3", "/usr/bin/python3")
}

/// The driver whose devices alone daemons serve, if there is one. `FERRICL_TEST_DRIVER` names it as `OCL_ICD_VENDORS`
/// would.
pub fn vendors_driver() -> Option<PathBuf> {
    env::var_os("FERRICL_TEST_DRIVER").map(PathBuf::from).or_else(|| DEFAULT_DRIVER.get().cloned())
}

/// Has this test program use PoCL unless it is told another driver. It must come before any daemon.
pub fn use_a_vendors_driver() -> PathBuf {
    DEFAULT_DRIVER.get_or_init(pocl);
    let driver = vendors_driver().unwrap();
    assert!(driver.exists(), "{} is missing: install pocl-opencl-icd, or set FERRICL_TEST_DRIVER", driver.display());
    driver
}

/// The id of a daemon's first device.
pub fn device_id() -> &'static str {
    if vendors_driver().is_some() { "opencl0" } else { "cpu0" }
}

/// The `ferricl` command, unaffected by the caller's servers, drivers and cache. `FERRICL_TEST_AGENT` makes it serve only
/// that agent's devices.
pub fn ferricl() -> Command {
    let mut command = Command::new(built("ferricl"));
    command.env_remove("FERRICL_SERVERS").env_remove("FERRICL_DEVICE").env_remove("FERRICL_AGENTS");
    command.env_remove("FERRICL_ADMIN").env_remove("FERRICL_CONFIG").env_remove("FERRICL_LISTEN");
    match vendors_driver() {
        Some(driver) => command.env("FERRICL_AGENTS", "opencl").env("OCL_ICD_VENDORS", driver),
        None => command.env("OCL_ICD_VENDORS", vendors_dir()),
    };
    command.envs(env::var_os("FERRICL_TEST_AGENT").map(|agent| ("FERRICL_AGENTS", agent)));
    command.env_remove("OCL_ICD_FILENAMES").envs([PATIENT]);
    command.env("XDG_CONFIG_HOME", built("ferricl").with_file_name("test-config"));
    command.env("XDG_CACHE_HOME", built("ferricl").with_file_name("test-cache"));
    command
}

/// A directory for `OCL_ICD_VENDORS` that names the built library alone.
pub fn vendors_dir() -> PathBuf {
    let library = built("libferricl.so");
    let dir = library.with_file_name("test-vendors");
    fs::create_dir_all(&dir).unwrap();
    // Other test programs may be reading it.
    let draft = tempfile::NamedTempFile::new_in(&dir).unwrap();
    fs::write(&draft, format!("{}\n", library.display())).unwrap();
    draft.persist(dir.join("ferricl.icd")).unwrap();
    dir
}

/// Runs the calling test again in a new process, where [`role`] gives `role` and OpenCL calls go to
/// `servers`. The test harness prints a few lines of its own on standard output.
pub fn rerun_as(role: &str, servers: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture", "--quiet", "--include-ignored"]);
    command.env(ROLE_VARIABLE, role).env("FERRICL_SERVERS", servers).env("OCL_ICD_VENDORS", vendors_dir());
    command.env_remove("OCL_ICD_FILENAMES").envs([PATIENT, EVERY_DEVICE]);
    command
}

/// What [`rerun_as`] started this process for, if it did.
pub fn role() -> Option<String> {
    env::var(ROLE_VARIABLE).ok()
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A child with its output collected. It is killed when dropped, or when its thread ends.
pub struct Running {
    child: Child,
    lines: mpsc::Receiver<String>,
    errors: Arc<Mutex<Vec<u8>>>,
    error_reader: thread::JoinHandle<()>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, mut error_output) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let errors = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&errors);
        let error_reader = thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(count @ 1..) = error_output.read(&mut piece) {
                collected.lock().unwrap().extend(&piece[..count]);
            }
        });
        Self { child, lines, errors, error_reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Waits for a line of standard output that starts with `prefix`, and gives the rest of it.
    #[track_caller]
    pub fn line(&self, prefix: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            if let Some(rest) = line.strip_prefix(prefix) {
                return rest.to_owned();
            }
        }
        panic!("the child never printed `{prefix}`; its standard error:\n{}", self.errors());
    }

    /// The lines of standard output not yet taken, up to its end.
    pub fn rest_of_output(&self) -> String {
        std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).map(|line| line + "\n").collect()
    }

    /// Standard error so far.
    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&self.errors.lock().unwrap()).into_owned()
    }

    /// Waits until standard error has all of `words`, and gives it.
    #[track_caller]
    pub fn errors_with(&self, words: &[&str]) -> String {
        let has_all = |errors: &String| words.iter().all(|word| errors.contains(word));
        eventually(&format!("the child says {words:?}"), || Some(self.errors()).filter(has_all))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the child to exit, and for the end of its standard error.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the child exits", || self.child.try_wait().unwrap());
        eventually("its standard error ends", || self.error_reader.is_finished().then_some(()));
        status
    }

    #[track_caller]
    pub fn expect_success(&mut self) {
        let status = self.wait();
        assert!(status.success(), "the child ended with {status}:\n{}{}", self.rest_of_output(), self.errors());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let mut running = Running::start(command);
    running.expect_success();
    running.rest_of_output()
}

/// Checks that a command fails, with this in its standard error.
#[track_caller]
pub fn assert_fails(command: &mut Command, reason: &str) {
    let mut running = Running::start(command);
    assert_eq!(running.wait().code().map(|code| code != 0), Some(true), "{command:?}: {}", running.errors());
    assert!(running.errors().contains(reason), "{command:?} did not say `{reason}`: {}", running.errors());
}

/// The children of a process, zombies included, with their names as the kernel cuts them.
pub fn children_of(parent: u32) -> Vec<(u32, String)> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = pids.filter(|&pid| status_field(pid, "PPid") == Some(parent.to_string()));
    children.filter_map(|pid| Some((pid, status_field(pid, "Name")?))).collect()
}

pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The most memory that a process has had resident, in bytes.
pub fn peak_memory(pid: u32) -> usize {
    status_field(pid, "VmHWM").unwrap().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// Waits until a process and its children have all slept for a whole second.
pub fn await_rest(parent: u32) {
    eventually("all of them sleep for a whole second", || {
        let pids: Vec<_> = children_of(parent).iter().map(|child| child.0).chain([parent]).collect();
        let activity = || pids.iter().map(|&pid| context_switches_asleep(pid)).sum::<Option<u64>>();
        let before = activity()?;
        thread::sleep(Duration::from_secs(1));
        (activity()? == before).then_some(())
    });
}

/// If a process's main thread sleeps, how often it has left the processor.
fn context_switches_asleep(pid: u32) -> Option<u64> {
    status_field(pid, "State").filter(|state| state.starts_with('S'))?;
    let fields = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    fields.iter().map(|name| status_field(pid, name)?.parse::<u64>().ok()).sum()
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}
