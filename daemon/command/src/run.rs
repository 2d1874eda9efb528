//! `ferricl run`: starts a command, passes signals on to it, and with `--debug` attaches gdb to its worker.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, anyhow, bail, ensure};
use ferricl_daemon::devices::Devices;
use ferricl_daemon::host::process::{has_signal, is_traced};
use ferricl_daemon::log;
use ferricl_daemon::server::serve_privately;
use ferricl_net::address::{DEVICE_VARIABLE, POOL_VARIABLE, SERVERS_VARIABLE};
use ferricl_proto::STRICT_BOUNDS_VARIABLE;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, kill_process};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use tokio::process::{Child, Command};

use crate::loader;
use crate::options::Servers;
use crate::{private, stats};

/// The exit statuses that `env` uses for its own failures.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The hidden subcommand through which the command is started.
pub const TIED: &str = "exec-tied-to";

#[derive(clap::Args)]
#[command(after_help = "With no server named or saved, a private daemon runs for as long as the command does.")]
pub struct Options {
    #[command(flatten)]
    servers: Servers,
    /// Use only the least loaded of the servers
    #[arg(long)]
    pool: bool,
    /// Show these devices, in this order: kinds such as `cpu`, `gpu` or `dsp`, ids such as `opencl1`, or `all`, with
    /// commas
    #[arg(long, value_name = "LIST", env = DEVICE_VARIABLE)]
    device: Option<String>,
    /// Debug the command's kernels in gdb, on a private daemon
    #[arg(long)]
    debug: bool,
    /// End with where the time went: kernels, builds, bytes each way and round trips
    #[arg(long)]
    stats: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Tied {
    parent: i32,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitStatus> {
    let signals = Forwarder::catch()?;
    let dir = private::scratch_dir()?;
    loader::write_icd_file(dir.path())?;
    let run = async |servers: &str| run_command(&options, servers, dir.path(), signals).await;
    let saved = (!options.debug).then(|| options.servers.or_saved()).transpose()?;
    if let Some(servers) = saved.as_ref().unwrap_or(&options.servers).named() {
        ensure!(!options.debug, "`--debug` needs a private daemon: leave out `--server`, and unset {SERVERS_VARIABLE}");
        return run(servers).await;
    }
    let (wanted, debug_sources) =
        (options.device.as_deref().unwrap_or_default(), options.debug.then(|| dir.path().into()));
    serve_privately(dir.path(), wanted, debug_sources, async |address, devices| {
        let mut gdb = if options.debug { Some(attach_gdb(devices, dir.path()).await?) } else { None };
        let status = run(&address.to_string()).await?;
        if let Some(gdb) = &mut gdb {
            gdb.wait().await?;
        }
        Ok(status)
    })
    .await?
}

/// DPC++'s runtime hides every processor that is not run by Intel's driver, unless this says otherwise.
const SYCL_VARIABLE: &str = "SYCL_DEVICE_ALLOWLIST";

async fn run_command(
    options: &Options,
    servers: &str,
    vendors: &Path,
    signals: Forwarder,
) -> anyhow::Result<ExitStatus> {
    let mut command = Command::new(std::env::current_exe()?);
    if options.debug {
        // The keyboard is gdb's, Ctrl-C included.
        command.stdin(Stdio::null()).process_group(0).env(STRICT_BOUNDS_VARIABLE, "1");
    }
    let (counts, start) = (options.stats.then(|| vendors.join("stats")), Instant::now());
    if let Some(counts) = &counts {
        fs::create_dir(counts).with_context(|| format!("cannot make {}", counts.display()))?;
        command.env(ferricl_proto::stats::VARIABLE, counts);
    }
    let mut child = command
        .args([TIED, &std::process::id().to_string(), "--"])
        .args(&options.command)
        .env(SERVERS_VARIABLE, servers)
        .envs(options.device.iter().map(|kind| (DEVICE_VARIABLE, kind)))
        .envs(options.pool.then_some((POOL_VARIABLE, "1")))
        // Only a directory suits both loaders, and old Khronos ones need its final slash.
        .env("OCL_ICD_VENDORS", vendors.join(""))
        .env_remove("OCL_ICD_FILENAMES")
        .envs(std::env::var_os(SYCL_VARIABLE).is_none().then_some((SYCL_VARIABLE, "BackendName:opencl")))
        .spawn()
        .context("cannot start the command")?;
    let _forwarding = signals.forward_to(&child);
    let status = child.wait().await?;
    match counts.as_deref().map(stats::read) {
        Some(Ok(counts)) => log::say(&stats::describe(&counts, start.elapsed())),
        Some(Err(error)) => log::say(&format!("ferricl: cannot read the command's statistics: {error}")),
        None => {}
    }
    Ok(status)
}

/// Runs the command in place of this process, so that it is killed if `ferricl run` is.
pub fn become_command(Tied { parent, command }: &Tied) -> ExitCode {
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    if Pid::as_raw(process::getppid()) != *parent {
        return ExitCode::from(OWN_FAILURE);
    }
    let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
    eprintln!("ferricl: cannot run {:?}: {error}", command[0]);
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN })
}

/// Ends as the command did: with its exit status, or by its signal.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // The command's core dump is the one to keep.
        let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        drop(signal_hook::low_level::emulate_default_handler(signal));
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(OWN_FAILURE))
}

const FORWARDED: [Signal; 7] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2, Signal::ALARM];

/// Holds signals until there is a command to give them to.
pub struct Forwarder(SignalsInfo<WithOrigin>);

/// Signals are forwarded until this is dropped.
pub struct Forwarding(Handle);

impl Forwarder {
    pub fn catch() -> io::Result<Self> {
        // A signal that is ignored, as under `nohup`, is left so that the command inherits that.
        let caught = FORWARDED.into_iter().filter(|&signal| !has_signal(std::process::id(), "SigIgn:", signal));
        SignalsInfo::new(caught.map(Signal::as_raw)).map(Self)
    }

    pub fn forward_to(mut self, child: &Child) -> Forwarding {
        let handle = self.0.handle();
        let child = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        thread::spawn(move || {
            for origin in &mut self.0 {
                let Some((child, signal)) = child.zip(Signal::from_named_raw(origin.signal)) else { continue };
                // The terminal sends these to the command too, which must not get them twice.
                let from_keyboard = origin.process.is_none() && [Signal::INT, Signal::QUIT].contains(&signal);
                if !from_keyboard {
                    let _ = kill_process(child, signal);
                }
            }
        });
        Forwarding(handle)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A kernel's code is loaded at its first launch, and other threads run other groups of it.
const GDB_SETTINGS: [&str; 4] = [
    "set breakpoint pending on",
    "set scheduler-locking step",
    "set print thread-events off",
    r"echo The device is paused. Set a breakpoint with `break KERNEL`, then `continue`.\n",
];

/// Returns once gdb holds the worker, so that no kernel can run unseen.
async fn attach_gdb(devices: &Devices, source_dir: &Path) -> anyhow::Result<Child> {
    let worker = devices.find("cpu0").map_err(|status| anyhow!("{}", status.message()))?.workers.next_worker().await?;
    let mut gdb = Command::new("gdb")
        .args(["--quiet", "--pid", &worker.to_string(), "--directory"])
        .arg(source_dir)
        .args(GDB_SETTINGS.iter().flat_map(|setting| ["-ex", setting]))
        .kill_on_drop(true)
        .spawn()
        .context("cannot start gdb, which `--debug` needs")?;
    while !is_traced(worker) {
        if let Some(status) = gdb.try_wait()? {
            bail!("gdb ended with {status} before it had attached to the worker");
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(gdb)
}
