//! `ferricl discover`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::table;
use crate::config::Time;
use crate::discovery::{self, Found};

const HEADINGS: [&str; 5] = ["NAME", "ADDRESS", "SECURITY", "RELEASE", "DEVICES"];

#[derive(clap::Args)]
#[command(after_help = "Anyone can announce anything. To use a daemon, get an address from its operator.")]
pub struct Options {
    /// How long to wait for answers
    #[arg(long, value_name = "TIME", default_value = "2s")]
    wait: Time,
    /// Print them as JSON, on one line
    #[arg(long)]
    json: bool,
}

pub fn list(Options { wait, json }: Options) -> anyhow::Result<ExitCode> {
    let daemons = discovery::browse(wait.0)?;
    let status = if daemons.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    if json {
        drop(writeln!(
            io::stdout(),
            "{}",
            json!({"version": 1, "daemons": Value::from_iter(daemons.iter().map(object))})
        ));
    } else if daemons.is_empty() {
        eprintln!("ferricl: no daemon answered; one does if it is on this network, and has --listen and --announce");
    } else {
        table::print(HEADINGS, daemons.into_iter().map(row));
    }
    Ok(status)
}

fn row(Found { name, addresses, security, release, devices }: Found) -> [String; 5] {
    [name, addresses.first().map(ToString::to_string).unwrap_or_default(), security, release, devices.join(",")]
}

fn object(Found { name, addresses, security, release, devices }: &Found) -> Value {
    json!({"name": name, "addresses": addresses, "security": security, "release": release, "devices": devices})
}
