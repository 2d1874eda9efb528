//! The `ferricl` command. Each subcommand has a module, and the daemon itself is a library.

#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod build;
#[cfg(target_os = "linux")]
mod compile;
mod connect;
#[cfg(target_os = "linux")]
mod container;
mod devices;
mod discover;
mod doctor;
#[cfg(target_os = "linux")]
mod health;
mod help;
mod loader;
#[cfg(target_os = "linux")]
mod local;
mod manage;
#[cfg(target_os = "linux")]
mod on_demand;
mod options;
#[cfg(target_os = "linux")]
mod private;
mod report;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(target_os = "linux")]
mod stats;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ferricl_daemon::log;
use ferricl_net::allocator::CachingAllocator;
use tracing::level_filters::LevelFilter;

use crate::options::{Servers, block_on};

/// It keeps little, because an idle daemon should be small.
#[global_allocator]
static ALLOCATOR: CachingAllocator = CachingAllocator::new(2 << 20);

/// OpenCL devices, served over gRPC.
#[derive(Parser)]
#[command(name = "ferricl", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("COMMIT"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Local(local::Command),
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
    Register(loader::Options),
    /// Undo `register`
    Unregister(loader::Options),
    #[command(flatten)]
    Manage(manage::Command),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ManualPages { dir: PathBuf },
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let (level, failure) = match &command {
        #[cfg(target_os = "linux")]
        Command::Local(local) => {
            (if local.is_service() { LevelFilter::INFO } else { LevelFilter::WARN }, local.failure())
        }
        _ => (LevelFilter::WARN, ExitCode::FAILURE),
    };
    let status = log::start(level).and_then(|()| execute(command)).unwrap_or_else(|error| {
        log::say(&format!("ferricl: {error:#}"));
        failure
    });
    log::flush();
    status
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        #[cfg(target_os = "linux")]
        Command::Local(command) => return command.execute(),
        Command::Devices(servers) => return block_on(devices::list(servers)),
        Command::Doctor(servers) => {
            #[cfg(target_os = "linux")]
            local::prepare_private_daemon()?;
            return block_on(doctor::check(servers));
        }
        Command::Discover(options) => return discover::list(options),
        Command::Register(options) => loader::register(options)?,
        Command::Unregister(options) => loader::unregister(options)?,
        Command::Connect(options) => block_on(connect::connect(options))?,
        Command::Disconnect(options) => connect::disconnect(options)?,
        Command::Manage(command) => block_on(manage::manage(command))?,
        Command::Completions { shell } => help::print_completions(shell, &Cli::command()),
        Command::ManualPages { dir } => help::write_manual_pages(dir, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}
