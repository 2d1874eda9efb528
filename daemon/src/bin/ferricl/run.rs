//! `ferricl run`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::{fs, io};

use anyhow::{Context, ensure};
use ferricl_daemon::host::paths;
use ferricl_daemon::server::serve_privately;
use ferricl_net::address::{DEVICE_VARIABLE, POOL_VARIABLE, SERVERS_VARIABLE};
use ferricl_proto::STRICT_BOUNDS_VARIABLE;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use crate::options::Servers;
use crate::signals::Forwarder;
use crate::{debugger, private};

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
    let library = paths::installed(paths::LIBRARY)?;
    fs::write(dir.path().join("ferricl.icd"), [library.as_os_str().as_bytes(), b"\n"].concat())
        .with_context(|| format!("cannot write to {}", dir.path().display()))?;
    let run = async |servers: &str| run_command(&options, servers, dir.path(), signals).await;
    let saved = (!options.debug).then(|| options.servers.or_saved()).transpose()?;
    if let Some(servers) = saved.as_ref().unwrap_or(&options.servers).named() {
        ensure!(!options.debug, "`--debug` needs a private daemon: leave out `--server`, and unset {SERVERS_VARIABLE}");
        return run(servers).await;
    }
    let (wanted, debug_sources) =
        (options.device.as_deref().unwrap_or_default(), options.debug.then(|| dir.path().into()));
    serve_privately(dir.path(), wanted, debug_sources, async |address, devices| {
        let mut gdb = if options.debug { Some(debugger::attach(devices, dir.path()).await?) } else { None };
        let status = run(&address.to_string()).await?;
        if let Some(gdb) = &mut gdb {
            gdb.wait().await?;
        }
        Ok(status)
    })
    .await?
}

async fn run_command(
    options: &Options,
    servers: &str,
    vendors: &Path,
    signals: Forwarder,
) -> anyhow::Result<ExitStatus> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    if options.debug {
        // The keyboard is gdb's, Ctrl-C included.
        command.stdin(Stdio::null()).process_group(0).env(STRICT_BOUNDS_VARIABLE, "1");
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
        .spawn()
        .context("cannot start the command")?;
    let _forwarding = signals.forward_to(&child);
    Ok(child.wait().await?)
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
