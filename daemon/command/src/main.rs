//! The `ferricl` command. Each subcommand has a module, and the daemon itself is a library.

#![forbid(unsafe_code)]

mod compile;
mod connect;
mod container;
mod devices;
mod discover;
mod doctor;
mod health;
mod help;
mod manage;
mod on_demand;
mod options;
mod private;
mod register;
mod run;
mod serve;
mod stats;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use ferricl_daemon::agents::agent::Agent;
use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::log;
use tracing::level_filters::LevelFilter;

use crate::container::{cdi, plugin};
use crate::options::Servers;

/// OpenCL devices, served over gRPC.
#[derive(Parser)]
#[command(name = "ferricl", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("COMMIT"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command with ferricl as its only OpenCL platform
    Run(run::Options),
    /// Serve this machine's devices
    Serve(serve::Options),
    /// Save a server's address, for every OpenCL program of this user
    Connect(connect::Options),
    /// Forget a saved server
    Disconnect(connect::Forget),
    /// List the devices that a server offers
    Devices(Servers),
    /// List the daemons that announce themselves on the local network
    Discover(discover::Options),
    /// Check the installation and the connection, and say how to fix what fails
    Doctor(Servers),
    /// Make this installation's library known to the system's OpenCL loader
    Register(register::Options),
    /// Undo `register`
    Unregister(register::Options),
    /// Build programs, C objects and DSP units ahead of time
    Compile(compile::Options),
    #[command(flatten)]
    Manage(manage::Command),
    /// Succeed if this machine's daemon has a device that works, and say which sandbox layers it has
    Health(health::Options),
    /// Describe a daemon's devices to container engines, for --device ferricl.io/opencl=cpu
    Cdi(cdi::Options),
    /// Offer a daemon's shares to Kubernetes, as resources such as ferricl.io/cpu
    DevicePlugin(plugin::Options),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ManualPages { dir: PathBuf },
    #[command(name = run::TIED, hide = true)]
    Tied(run::Tied),
    #[command(name = ferricl_net::on_demand::SUBCOMMAND, hide = true)]
    OnDemand(on_demand::Options),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let failure = if let Command::Run(_) = command { ExitCode::from(run::OWN_FAILURE) } else { ExitCode::FAILURE };
    let status = prepare(&command).and_then(|()| execute(command)).unwrap_or_else(|error| {
        log::say(&format!("ferricl: {error:#}"));
        failure
    });
    log::flush();
    status
}

fn prepare(command: &Command) -> anyhow::Result<()> {
    let is_service = matches!(command, Command::Serve(_) | Command::DevicePlugin(_));
    log::start(if is_service { LevelFilter::INFO } else { LevelFilter::WARN })?;
    keep_freed_memory();
    let is_on_demand = matches!(command, Command::OnDemand(options) if options.detached);
    if is_on_demand || matches!(command, Command::Run(_) | Command::Serve(_) | Command::Doctor(_) | Command::Compile(_))
    {
        survive_file_size_limit()?;
        AgentName::from_environment()?;
        ferricl_abi::precompiled::Processor::chosen().map_err(anyhow::Error::msg)?;
        if !matches!(command, Command::Serve(_)) {
            block_on(Agent::check_settings(&Default::default()))?;
        }
    }
    Ok(())
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(options) => return block_on(run::run(options)).inspect(|_| log::flush()).map(run::pass_on),
        Command::Devices(servers) => return block_on(devices::list(servers)),
        Command::Doctor(servers) => return block_on(doctor::check(servers)),
        Command::Compile(options) => return block_on(compile::compile(options)),
        Command::Discover(options) => return discover::list(options),
        Command::Tied(tied) => return Ok(run::become_command(&tied)),
        Command::Serve(options) => block_on(serve::serve(options))?,
        Command::OnDemand(options) if options.detached => block_on(on_demand::serve())?,
        Command::OnDemand(_) => on_demand::detach()?,
        Command::Register(options) => register::register(options)?,
        Command::Unregister(options) => register::unregister(options)?,
        Command::Connect(options) => block_on(connect::connect(options))?,
        Command::Disconnect(options) => connect::disconnect(options)?,
        Command::Manage(command) => block_on(manage::manage(command))?,
        Command::Health(options) => block_on(health::check(options))?,
        Command::Cdi(options) => cdi::write(options)?,
        Command::DevicePlugin(options) => block_on(plugin::serve(options))?,
        Command::Completions { shell } => help::print_completions(shell, &Cli::command()),
        Command::ManualPages { dir } => help::write_manual_pages(dir, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// A write past `ulimit -f` then fails, as on a full disk. The signal is caught and not ignored, so that programs which
/// this one starts do not inherit the choice.
fn survive_file_size_limit() -> std::io::Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()).map(drop)
}

/// Having freed one large block, glibc serves blocks up to that size from its heap, and keeps twice
/// as much. Otherwise each piece of a transfer would pay for fresh pages.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
}
