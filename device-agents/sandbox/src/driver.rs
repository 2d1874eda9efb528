//! The wider sandbox of a process that loads a vendor's OpenCL driver.
//!
//! A driver opens its device, reads its own files, keeps a cache, and may run a linker. So seccomp cannot simply forbid
//! files, and two layers each confine them: a private root that holds only what is listed here, and Landlock.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use landlock::{ABI, Access, AccessFs, BitFlags};
use rustix::process::{self, Pid, Resource};
use syscalls::Sysno;

use crate::confine::{self, Error};
use crate::gpus::{self, Gpus};
use crate::root;
use crate::seccomp::{self, Policy};
use crate::secrets::Visible;

/// Programs, libraries, and what the system says about its hardware.
const READABLE: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/include/clc",
    "/usr/local/lib",
    "/usr/local/nvidia",
    "/usr/share/clc",
    "/usr/share/drirc.d",
    "/usr/share/libdrm",
    "/usr/share/nvidia",
    "/usr/share/pocl",
    "/etc/alternatives",
    "/etc/drirc",
    "/etc/ld.so.cache",
    "/sys/bus",
    "/sys/class",
    "/sys/dev",
    "/sys/devices",
    "/sys/module",
    "/proc/cpuinfo",
    "/proc/devices",
    "/proc/driver",
    "/proc/meminfo",
    "/proc/modules",
    "/proc/self",
    "/proc/sys/vm",
];

/// The variables in which an operator lists more paths and system calls that drivers need, with colons between.
pub const PATHS_VARIABLE: &str = "FERRICL_OPENCL_PATHS";
pub const CALLS_VARIABLE: &str = "FERRICL_OPENCL_SYSTEM_CALLS";

/// NVIDIA's driver does not start unless it can name its threads here.
const THREADS: &str = "/proc/self/task";

const SCRATCH_PREFIX: &str = "ferricl-driver-";

/// What one driver may do beyond what all may.
#[derive(Default)]
pub struct Allowed {
    /// It may read these, and use those in `/dev`.
    pub paths: Vec<PathBuf>,
    pub calls: Vec<Sysno>,
    /// It may not read these, wherever they are.
    pub secrets: Vec<PathBuf>,
}

impl Allowed {
    pub fn by_operator() -> Result<Self, Error> {
        let (paths, calls) = (env::var_os(PATHS_VARIABLE), env::var_os(CALLS_VARIABLE).unwrap_or_default());
        let parse = |name: &str| name.parse().map_err(|()| Error::UnknownCall(CALLS_VARIABLE, name.into()));
        let calls = calls.to_string_lossy();
        let calls =
            calls.split([':', ',', ' ']).filter(|name| !name.is_empty()).map(parse).collect::<Result<_, _>>()?;
        Ok(Self { paths: paths.iter().flat_map(env::split_paths).collect(), calls, secrets: Vec::new() })
    }
}

pub struct DriverSandbox {
    /// The only directory that it can write to. No other process uses it.
    pub scratch: PathBuf,
    /// A sentence for each layer that the kernel lacks.
    pub missing_layers: Vec<String>,
    /// Both layers are missing, so it can reach every file that its user can.
    pub is_unconfined: bool,
    may_run_programs: bool,
}

/// What a driver that is allowed `paths` can read, less any secrets.
pub fn readable_paths(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    READABLE.iter().map(PathBuf::from).chain(paths.into_iter().filter(|path| path.is_absolute())).collect()
}

/// Confines a process that is about to load a driver.
pub fn confine_driver(Allowed { paths, calls, secrets }: Allowed, gpus: Gpus<'_>) -> Result<DriverSandbox, Error> {
    let parent = confine::prepare()?;
    let Visible { readable, links } = Visible::without(&secrets, readable_paths(paths));
    let (extra_devices, readable): (Vec<_>, Vec<_>) = readable.into_iter().partition(|path| path.starts_with("/dev"));
    let devices: Vec<_> = gpus.files(Path::new("/")).into_iter().chain(extra_devices).collect();

    let mut missing_layers = Vec::new();
    let (scratch, shared_memory) = match root::enter(&[&readable[..], &devices].concat(), &links) {
        Ok(()) => (PathBuf::from(root::SCRATCH), Some(PathBuf::from(root::SHARED_MEMORY))),
        Err(cause) => {
            missing_layers.push(format!("a driver cannot be given namespaces and a private root: {cause}"));
            (scratch_among_others()?, None)
        }
    };
    let has_root = shared_memory.is_some();
    env::set_current_dir(&scratch)?;
    let with = |access: BitFlags<AccessFs>| move |path: PathBuf| (path, access);
    let using = AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let allowed = (readable.into_iter().map(with(AccessFs::from_read(ABI::V6))))
        .chain(devices.into_iter().chain([THREADS.into()]).map(with(using)))
        .chain(gpus::directories().map(with(AccessFs::ReadDir.into())))
        // hwloc 1, which some builds of PoCL use, opens the root. A private one has nothing to hide.
        .chain(has_root.then(|| PathBuf::from("/")).map(with(AccessFs::ReadDir.into())))
        .chain(shared_memory.into_iter().chain([scratch.clone()]).map(with(AccessFs::from_all(ABI::V6))));
    let landlock = confine::deny_files(allowed);
    if let Err(cause) = &landlock {
        missing_layers.push(format!("Landlock is unavailable: {cause}"));
    }
    confine::die_with(parent)?;
    seccomp::restrict(Policy::Driver(&calls))?;
    let (is_unconfined, may_run_programs) = (!has_root && landlock.is_err(), calls.contains(&Sysno::execve));
    Ok(DriverSandbox { scratch, missing_layers, is_unconfined, may_run_programs })
}

impl DriverSandbox {
    /// Called once the driver has started. It limits its writable memory, and can forbid it to run programs.
    pub fn narrow(&self, memory_bytes: u64, runs_programs: bool) -> Result<(), Error> {
        confine::limit(Resource::Data, memory_bytes)?;
        if !runs_programs && !self.may_run_programs {
            seccomp::forbid_programs()?;
        }
        Ok(())
    }
}

/// A directory in the system's `/tmp`. A killed process cannot remove its own, so this removes those whose processes
/// have ended.
fn scratch_among_others() -> io::Result<PathBuf> {
    for entry in fs::read_dir(root::SCRATCH)?.flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(SCRATCH_PREFIX)?.split('-').next()?.parse().ok());
        if owner
            .filter(|&id| id > 0)
            .and_then(Pid::from_raw)
            .is_some_and(|owner| process::test_kill_process(owner) == Err(rustix::io::Errno::SRCH))
        {
            drop(fs::remove_dir_all(entry.path()));
        }
    }
    let prefix = format!("{SCRATCH_PREFIX}{}-", std::process::id());
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    Ok(tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(root::SCRATCH)?.keep())
}
