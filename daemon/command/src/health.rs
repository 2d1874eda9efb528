//! `ferricl health`, for probes. The kubelet's own gRPC probe has neither TLS nor Unix sockets.

use std::io::{self, Write};

use anyhow::bail;
use ferricl_daemon::rpc::health::{COMPUTE, REASON_HEADER, summary};
use ferricl_net::address::{Address, COMPUTE_SOCKET};
use ferricl_net::connect::{channel, compute_client, exchange_hello};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::options::{RuntimeDir, ask, connect_limit};
use crate::table;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runtime_dir: RuntimeDir,
    /// Fail too while it takes no new session, as when it is drained
    #[arg(long)]
    ready: bool,
}

pub async fn check(Options { runtime_dir, ready }: Options) -> anyhow::Result<()> {
    let address = Address::Unix(runtime_dir.path()?.join(COMPUTE_SOCKET));
    let channel = channel(&address, |_| ());
    let hello = exchange_hello(&address, compute_client(channel.clone()), connect_limit()).await?.hello;
    let request = HealthCheckRequest { service: if ready { COMPUTE } else { "" }.into() };
    let status = ask(&format!("the daemon at {address}"), HealthClient::new(channel).check(request)).await?;
    if status.get_ref().status() != ServingStatus::Serving {
        let reason = status.metadata().get(REASON_HEADER).and_then(|reason| reason.to_str().ok());
        bail!("{}", reason.unwrap_or("the daemon is not serving"));
    }
    let devices: Vec<_> = hello.devices.into_iter().map(|device| device.id).collect();
    let summary = summary(&devices, &hello.missing_sandbox_layers);
    drop(writeln!(io::stdout(), "{}", table::printable(&summary)));
    Ok(())
}
