//! `ferricl doctor`: checks the installation, and builds and runs one small kernel on each device over plain gRPC.

mod kernel;
#[cfg(target_os = "linux")]
mod local;
mod server;

use std::process::ExitCode;

use self::server::check_server;
use crate::loader;
use crate::options::Servers;
use crate::report::{Report, problem};

pub async fn check(servers: Servers) -> anyhow::Result<ExitCode> {
    let (servers, mut report) = (servers.or_saved()?, Report::default());
    report.add("loader", loader::find_loader());
    report.add(loader::REGISTRATION, loader::find_registration());
    #[cfg(target_os = "linux")]
    local::check_agents(&servers, &mut report).await;
    let mut connected = false;
    for address in servers.addresses() {
        match address {
            Ok(address) => connected |= check_server(&address, &mut report).await,
            Err(error) => report.add("connection", Err(problem(error, "correct --server or FERRICL_SERVERS"))),
        }
    }
    if !connected && servers.named().is_none() {
        #[cfg(target_os = "linux")]
        local::check_private_daemon(&mut report).await?;
    }
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
