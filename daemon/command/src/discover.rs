//! `ferricl discover`.

use std::io::{self, Write};
use std::process::ExitCode;

use ferricl_daemon::config::values::Time;
use ferricl_daemon::discovery::{self, Found};
use serde_json::json;

use crate::table;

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
        drop(writeln!(io::stdout(), "{}", json!({"version": 1, "daemons": daemons})));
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
