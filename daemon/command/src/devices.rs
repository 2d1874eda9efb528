//! `ferricl devices`.

use std::process::ExitCode;

use ferricl_net::address::Address;
use ferricl_net::connect::connect;
use ferricl_proto::v1::Device;

use crate::options::{Servers, named_limit};
use crate::table;

const HEADINGS: [&str; 6] = ["SERVER", "ID", "KIND", "UNITS", "MEMORY", "NAME"];

pub async fn list(servers: Servers) -> anyhow::Result<ExitCode> {
    let (servers, mut rows, mut status) = (servers.or_saved()?, Vec::new(), ExitCode::SUCCESS);
    for address in servers.addresses() {
        let fetch = async {
            let address = address?;
            let devices = connect(&address, named_limit()).await?.hello.devices;
            anyhow::ensure!(!devices.is_empty(), "{address} offers no device: it is drained, broken or stopping");
            rows.extend(devices.iter().map(|device| row(&address, device)));
            anyhow::Ok(())
        };
        if let Err(error) = fetch.await {
            eprintln!("ferricl: {error}");
            status = ExitCode::FAILURE;
        }
    }
    if !rows.is_empty() {
        table::print(HEADINGS, rows);
    } else if servers.named().is_none() {
        eprintln!(
            "Start a daemon with `ferricl serve`, name one with --server, or try `ferricl run -- ferricl devices`."
        );
    }
    Ok(status)
}

fn row(server: &Address, device: &Device) -> [String; 6] {
    [
        server.to_string(),
        device.id.clone(),
        format!("{:?}", device.kind()).to_lowercase(),
        device.compute_units.to_string(),
        table::size(device.global_memory_bytes),
        device.name.clone(),
    ]
}
