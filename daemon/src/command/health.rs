//! `ferricl health`, for probes. The kubelet's own gRPC probe has neither TLS nor Unix sockets.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use ferricl_net::address::{Address, COMPUTE_SOCKET};
use ferricl_net::connect::{channel, compute_client, describe, exchange_hello};
use tokio::time::timeout;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::{RuntimeDir, connect_limit, table};
use crate::health::{COMPUTE, REASON_HEADER};

/// Each layer's name, as the sentence about its absence starts.
const OPTIONAL_LAYERS: [&str; 2] = ["Landlock", "user namespaces"];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runtime_dir: RuntimeDir,
    /// Fail too while it takes no new session, as when it is drained
    #[arg(long)]
    ready: bool,
}

pub async fn check(Options { runtime_dir, ready }: Options) -> anyhow::Result<ExitCode> {
    let address = Address::Unix(runtime_dir.path()?.join(COMPUTE_SOCKET));
    let channel = channel(&address, |_| ());
    let hello = exchange_hello(&address, compute_client(channel.clone()), connect_limit()).await?.hello;
    let request = HealthCheckRequest { service: if ready { COMPUTE } else { "" }.into() };
    let answer = timeout(connect_limit(), HealthClient::new(channel).check(request)).await;
    let answer = answer.map_err(|_| anyhow!("{address} does not say how it is"))?;
    let status = answer.map_err(|status| anyhow!("{address} does not say how it is: {}", describe(&status)))?;
    if status.get_ref().status() != ServingStatus::Serving {
        let reason = status.metadata().get(REASON_HEADER).and_then(|reason| reason.to_str().ok());
        bail!("{}", reason.unwrap_or("the daemon is not serving"));
    }
    let devices: Vec<_> = hello.devices.into_iter().map(|device| device.id).collect();
    let summary = summary(&devices, &hello.missing_sandbox_layers);
    drop(writeln!(io::stdout(), "{}", table::printable(&summary)));
    Ok(ExitCode::SUCCESS)
}

/// What a daemon serves, and which layers its sandbox has.
pub fn summary(devices: &[String], missing_layers: &[String]) -> String {
    let has = |layer: &&str| !missing_layers.iter().any(|sentence| sentence.starts_with(layer));
    let layers: Vec<_> = ["seccomp"].into_iter().chain(OPTIONAL_LAYERS.into_iter().filter(has)).collect();
    let missing: String = missing_layers.iter().map(|sentence| format!("; {sentence}")).collect();
    let devices = if devices.is_empty() { "no device".into() } else { devices.join(", ") };
    format!("serving {devices}; the sandbox has {}{missing}", layers.join(", "))
}
