//! `ferricl devices`.

use std::io::{self, Write};
use std::process::ExitCode;

use ferricl_proto::address::Address;
use ferricl_proto::connect::connect;
use ferricl_proto::v1::Device;

use super::{CONNECT_LIMIT, Servers};

const HEADINGS: [&str; 6] = ["SERVER", "ID", "KIND", "UNITS", "MEMORY", "NAME"];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    servers: Servers,
}

pub async fn list(Options { servers }: Options) -> anyhow::Result<ExitCode> {
    let (mut rows, mut status) = (vec![HEADINGS.map(String::from)], ExitCode::SUCCESS);
    for address in servers.addresses() {
        let fetch = async {
            let address = address?;
            let devices = connect(&address, CONNECT_LIMIT).await?.hello.devices;
            rows.extend(devices.iter().map(|device| row(&address, device)));
            anyhow::Ok(())
        };
        if let Err(error) = fetch.await {
            eprintln!("ferricl: {error}");
            status = ExitCode::FAILURE;
        }
    }
    if rows.len() > 1 {
        // A reader that has seen enough, such as `head`, is no error.
        drop(io::stdout().write_all(table(&rows).as_bytes()));
    } else if servers.named().is_none() {
        eprintln!(
            "Start a daemon with `ferricl serve`, name one with --server, or try `ferricl run -- ferricl devices`."
        );
    }
    Ok(status)
}

fn row(server: &Address, device: &Device) -> [String; 6] {
    let printable = |text: &str| text.replace(char::is_control, "?");
    [
        server.to_string(),
        printable(&device.id),
        format!("{:?}", device.kind()).to_lowercase(),
        device.compute_units.to_string(),
        format!("{} MiB", device.global_memory_bytes >> 20),
        printable(&device.name),
    ]
}

fn table(rows: &[[String; 6]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; 6]| {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}", width(column))).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
