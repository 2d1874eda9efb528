//! `ferricl connect` and `ferricl disconnect`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use ferricl_proto::address::{Address, SERVERS_VARIABLE};
use ferricl_proto::saved;

use super::connect_limit;
use crate::store;

#[derive(clap::Args)]
pub struct Options {
    /// What `ferricl token add` printed. Left out, it is read from standard input, where `ps` cannot see it
    address: Option<String>,
}

#[derive(clap::Args)]
pub struct Forget {
    /// The server as `ferricl devices` shows it, or its HOST:PORT. Left out, all are forgotten
    server: Option<String>,
}

pub async fn connect(Options { address }: Options) -> anyhow::Result<ExitCode> {
    let text = address.map_or_else(|| io::stdin().lines().next().unwrap_or(Ok(String::new())), Ok)?;
    let address = match text.trim().parse()? {
        Address::Unix(path) => Address::Unix(std::path::absolute(path)?),
        remote => remote,
    };
    let devices = ferricl_proto::connect::connect(&address, connect_limit()).await?.hello.devices.len();
    let mut servers = saved::read().map_err(|problem| anyhow!(problem))?;
    servers.retain(|other| other.to_string() != address.to_string());
    servers.push(address.clone());
    let path = save(&servers)?;
    drop(writeln!(io::stdout(), "saved {address} in {path}; devices: {devices}"));
    if std::env::var_os(SERVERS_VARIABLE).is_some_and(|list| !list.is_empty()) {
        eprintln!("ferricl: saved servers are not used while {SERVERS_VARIABLE} is set");
    }
    Ok(ExitCode::SUCCESS)
}

pub fn disconnect(Forget { server }: Forget) -> anyhow::Result<ExitCode> {
    let mut kept = Vec::new();
    if let Some(server) = server {
        let server = server.parse::<Address>().map_or(server, |address| address.to_string());
        let all = saved::read().map_err(|problem| anyhow!(problem))?;
        let names: Vec<_> = all.iter().map(Address::to_string).collect();
        let is_named = |name: String| name == server || name.ends_with(&format!("://{server}"));
        kept.extend(all.into_iter().filter(|address| !is_named(address.to_string())));
        ensure!(kept.len() < names.len(), "that server is not among the saved ones, which are {names:?}");
    }
    save(&kept)?;
    Ok(ExitCode::SUCCESS)
}

/// Gives the file's path.
fn save(servers: &[Address]) -> anyhow::Result<String> {
    let path = saved::path().context("neither HOME nor XDG_CONFIG_HOME is set")?;
    store::write(&path, saved::format(servers).as_bytes())?;
    Ok(path.display().to_string())
}
