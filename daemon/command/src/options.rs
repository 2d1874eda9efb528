//! The options and time limits that several subcommands share.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::anyhow;
use ferricl_net::address::{Address, AddressError, COMPUTE_SOCKET, SERVERS_VARIABLE, runtime_dir_with};
use ferricl_net::connect::{NAMED_DEADLINE, deadline_or, describe};
use ferricl_net::saved::Saved;
use tonic::{Response, Status};

/// How long a probe waits for a daemon to answer.
pub fn connect_limit() -> Duration {
    const USUAL: Duration = Duration::from_secs(5);
    static LIMIT: OnceLock<Duration> = OnceLock::new();
    *LIMIT.get_or_init(|| deadline_or(USUAL).inspect_err(|mistake| eprintln!("ferricl: {mistake}")).unwrap_or(USUAL))
}

/// How long a command waits for a daemon that the user has asked for. A program waits as long.
pub fn named_limit() -> Duration {
    deadline_or(NAMED_DEADLINE).inspect_err(|mistake| eprintln!("ferricl: {mistake}")).unwrap_or(NAMED_DEADLINE)
}

/// Waits for one call's answer, for as long as a probe may. `whom` names the other end in an error.
pub async fn ask<T>(
    whom: &str,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<Response<T>> {
    let answer = tokio::time::timeout(connect_limit(), call).await.map_err(|_| anyhow!("{whom} does not answer"))?;
    answer.map_err(|status| anyhow!("cannot ask {whom}: {}", describe(&status)))
}

#[derive(clap::Args)]
pub struct RuntimeDir {
    /// The directory of the daemon's sockets [default: that of this user's daemon, or else /run/ferricl]
    #[arg(long, value_name = "DIR", env = "FERRICL_RUNTIME_DIR")]
    runtime_dir: Option<PathBuf>,
}

impl RuntimeDir {
    pub fn path(self) -> std::io::Result<PathBuf> {
        std::path::absolute(self.runtime_dir.unwrap_or_else(|| runtime_dir_with(COMPUTE_SOCKET)))
    }
}

#[derive(clap::Args)]
pub struct Servers {
    /// The daemon to use: ferricl://..., tcp://HOST:PORT or unix:PATH [default: what `ferricl connect` saved]
    #[arg(long, value_name = "ADDRESS", env = SERVERS_VARIABLE, hide_env_values = true)]
    server: Option<String>,
}

impl Servers {
    /// With none named, takes the saved ones, as the ICD does.
    pub fn or_saved(&self) -> anyhow::Result<Self> {
        if self.named().is_some() {
            return Ok(Self { server: self.server.clone() });
        }
        let saved: Vec<_> = Saved::read().map_err(anyhow::Error::msg)?.addresses().collect();
        saved.iter().filter_map(|line| line.as_ref().err()).for_each(|mistake| eprintln!("ferricl: {mistake}"));
        let good: Vec<_> = saved.iter().flatten().map(Address::with_secret).collect();
        // A user who has saved a server does not want the work to run on this machine instead.
        anyhow::ensure!(saved.is_empty() || !good.is_empty(), "no saved server has a good address");
        Ok(Self { server: Some(good.join(",")) })
    }

    /// The list as it was written, unless it is empty.
    pub fn named(&self) -> Option<&str> {
        self.server.as_deref().filter(|list| Address::parse_list(list).next().is_some())
    }

    /// The servers that the ICD would try.
    pub fn addresses(&self) -> Vec<Result<Address, AddressError>> {
        let local = || Address::default_sockets().into_iter().map(Ok).collect();
        self.named().map_or_else(local, |list| Address::parse_list(list).collect())
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
