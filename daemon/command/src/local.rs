//! The subcommands that run or serve this machine's own devices. Only Linux has them.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Subcommand;
use ferricl_daemon::agents::agent::Agent;
use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::log;

use crate::container::{cdi, plugin};
use crate::options::block_on;
use crate::{compile, health, on_demand, run, serve};

#[derive(Subcommand)]
pub enum Command {
    /// Run a command with ferricl as its only OpenCL platform
    Run(run::Options),
    /// Serve this machine's devices
    Serve(serve::Options),
    /// Build programs, C objects and DSP units ahead of time
    Compile(compile::Options),
    /// Succeed if this machine's daemon has a device that works, and say which sandbox layers it has
    Health(health::Options),
    /// Describe a daemon's devices to container engines, for --device ferricl.io/opencl=cpu
    Cdi(cdi::Options),
    /// Offer a daemon's shares to Kubernetes, as resources such as ferricl.io/cpu
    DevicePlugin(plugin::Options),
    #[command(name = run::TIED, hide = true)]
    Tied(run::Tied),
    #[command(name = ferricl_net::on_demand::SUBCOMMAND, hide = true)]
    OnDemand(on_demand::Options),
}

impl Command {
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::DevicePlugin(_))
    }

    pub fn failure(&self) -> ExitCode {
        if let Self::Run(_) = self { ExitCode::from(run::OWN_FAILURE) } else { ExitCode::FAILURE }
    }

    pub fn execute(self) -> anyhow::Result<ExitCode> {
        match &self {
            Self::Serve(_) => prepare_daemon()?,
            Self::Run(_) | Self::Compile(_) | Self::OnDemand(on_demand::Options { detached: true }) => {
                prepare_private_daemon()?;
            }
            _ => {}
        }
        match self {
            Self::Run(options) => return block_on(run::run(options)).inspect(|_| log::flush()).map(run::pass_on),
            Self::Compile(options) => return block_on(compile::compile(options)),
            Self::Tied(tied) => return Ok(run::become_command(&tied)),
            Self::Serve(options) => block_on(serve::serve(options))?,
            Self::OnDemand(options) if options.detached => block_on(on_demand::serve())?,
            Self::OnDemand(_) => on_demand::detach()?,
            Self::Health(options) => block_on(health::check(options))?,
            Self::Cdi(options) => cdi::write(options)?,
            Self::DevicePlugin(options) => block_on(plugin::serve(options))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A server checks its agents' settings once it has read its configuration.
pub fn prepare_private_daemon() -> anyhow::Result<()> {
    prepare_daemon()?;
    block_on(Agent::check_settings(&Default::default())).map(drop)
}

fn prepare_daemon() -> anyhow::Result<()> {
    keep_freed_memory();
    survive_file_size_limit()?;
    AgentName::from_environment()?;
    ferricl_abi::precompiled::Processor::chosen().map(drop).map_err(anyhow::Error::msg)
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
