//! What an agent tells the daemon about itself, before any worker starts.
//!
//! The daemon runs `ferricl-NAME-worker query`, sends one question, and reads one answer. That process has no sandbox,
//! so it must load no driver and run no client's code.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use ferricl_ipc::frame;
use ferricl_proto::agent::QUERY_ARGUMENT;
use ferricl_proto::agent::v1::agent_query::Query;
use ferricl_proto::agent::v1::{
    AgentDescription, AgentQuery, AgentReply, DescribeAgent, DeviceSpec, Finding, UnitReply, UnitRequest,
};
use ferricl_proto::v1::InstallFirmwareRequest;

/// An [`io::Error`] means that the agent has failed. Any other error refuses the request, and says what is wrong in it.
pub type Answer<T> = Result<T, Box<dyn Error>>;

pub trait Plugin {
    /// Checks the agent's settings, and lists its devices.
    fn describe(&self, request: &DescribeAgent) -> Answer<AgentDescription>;

    /// Tests what the agent depends on, for `ferricl doctor`. It may take some minutes.
    fn check(&self) -> Answer<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Called only if the description has a `units_dir`.
    fn units(&self, _request: UnitRequest) -> Answer<UnitReply> {
        Err("the agent takes no units".into())
    }

    /// Stores a firmware, for the device's next worker to load. The process has that worker's variables.
    fn install_firmware(&self, _request: InstallFirmwareRequest) -> Answer<()> {
        Err("the device takes no firmware".into())
    }
}

/// An agent with no settings and one device, whose kernels ferricl compiles for the host's processor.
pub struct OneDevice;

impl Plugin for OneDevice {
    fn describe(&self, request: &DescribeAgent) -> Answer<AgentDescription> {
        refuse_settings(request)?;
        Ok(AgentDescription { devices: vec![DeviceSpec::default()], ..AgentDescription::default() })
    }
}

/// Fails if the configuration has a table for this agent.
pub fn refuse_settings(request: &DescribeAgent) -> Answer<()> {
    if request.config.is_empty() { Ok(()) } else { Err("the agent has no settings: remove its table".into()) }
}

/// The whole of an agent's `main`. It answers the daemon's query if there is one, and otherwise runs `worker`.
pub fn main(plugin: impl Plugin, worker: impl FnOnce() -> ExitCode) -> ExitCode {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != QUERY_ARGUMENT) {
        return worker();
    }
    answer(&plugin).inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn answer(plugin: &impl Plugin) -> Answer<()> {
    let mut control = ferricl_sandbox::control_socket()?;
    let (query, mut reply) = (frame::read::<AgentQuery>(&mut control)?, AgentReply::default());
    let outcome = match query.and_then(|query| query.query).ok_or("the daemon asked nothing")? {
        Query::Describe(request) => plugin.describe(&request).map(|answer| reply.description = Some(answer)),
        Query::Units(request) => plugin.units(request).map(|answer| reply.units = Some(answer)),
        Query::Check(_) => plugin.check().map(|findings| reply.findings = findings),
        Query::Firmware(request) => plugin.install_firmware(request),
    };
    match outcome {
        Err(error) if error.is::<io::Error>() => return Err(error),
        Err(refusal) => reply.refusal = refusal.to_string(),
        Ok(()) => {}
    }
    Ok(frame::write(&mut control, &reply)?)
}
