//! `ferricl connect` and `ferricl disconnect`.

use std::io::{self, Write};

use anyhow::{Context, anyhow, ensure};
use ferricl_daemon::host::files;
use ferricl_net::address::{Address, SERVERS_VARIABLE, unwrapped};
use ferricl_net::saved::{self, Saved};

use crate::options::named_limit;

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

pub async fn connect(Options { address }: Options) -> anyhow::Result<()> {
    let typed = || io::stdin().lines().find(|line| !line.as_ref().is_ok_and(|line| unwrapped(line).is_empty()));
    let address = match address.map(Ok).or_else(typed).context("no address was given")??.parse()? {
        Address::Unix(path) => Address::Unix(std::path::absolute(path)?),
        remote => remote,
    };
    let devices = ferricl_net::connect::connect(&address, named_limit()).await?.hello.devices.len();
    let mut servers = Saved::read().map_err(|problem| anyhow!(problem))?;
    servers.remove(|other| other.to_string() == address.to_string());
    servers.add(&address);
    let path = save(&servers)?;
    drop(writeln!(io::stdout(), "saved {address} in {path}; devices: {devices}"));
    if std::env::var_os(SERVERS_VARIABLE).is_some_and(|list| !list.is_empty()) {
        eprintln!("ferricl: saved servers are not used while {SERVERS_VARIABLE} is set");
    }
    Ok(())
}

pub fn disconnect(Forget { server }: Forget) -> anyhow::Result<()> {
    let mut kept = Saved::default();
    if let Some(server) = server {
        let name = server.parse::<Address>().map_or_else(|_| unwrapped(&server).to_lowercase(), |it| it.to_string());
        kept = Saved::read().map_err(|problem| anyhow!(problem))?;
        let names: Vec<_> = kept.addresses().flatten().map(|address| address.to_string()).collect();
        let is_named = |whole: String| whole == name || whole.to_lowercase().ends_with(&format!("://{name}"));
        let found = kept.remove(|address| is_named(address.to_string()));
        ensure!(found, "that server is not among the saved ones, which are {names:?}");
    }
    save(&kept).map(drop)
}

/// Returns the file's path.
fn save(servers: &Saved) -> anyhow::Result<String> {
    let path = saved::path().context("neither HOME nor XDG_CONFIG_HOME is set")?;
    files::write(&path, servers.text().as_bytes())?;
    Ok(path.display().to_string())
}
