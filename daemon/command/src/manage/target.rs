//! Which daemon to manage, and how to print its answers.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use ferricl_net::address::{ADMIN_SOCKET, Address};
use ferricl_net::connect::{Channel, open_channel};
use ferricl_proto::v1::admin_client::AdminClient;
use tonic::{Response, Status};

use super::show::{self, Show};
use crate::options::named_limit;
use crate::table::explain;

#[derive(Args)]
pub struct Target {
    /// The directory of the daemon's admin.sock [default: that of this user's daemon, or else /run/ferricl]
    #[arg(long, global = true, value_name = "DIR", env = "FERRICL_RUNTIME_DIR")]
    runtime_dir: Option<PathBuf>,
    /// Manage a daemon over the network instead, by the address of an admin token
    #[arg(long, global = true, value_name = "ADDRESS", env = "FERRICL_ADMIN", hide_env_values = true)]
    server: Option<String>,
    /// Print the daemon's answer as JSON, on one line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<AdminClient<Channel>> {
        let address = match (self.server.as_deref().filter(|server| !server.is_empty()), &self.runtime_dir) {
            (Some(server), _) => server.parse()?,
            (None, Some(dir)) => Address::Unix(dir.join(ADMIN_SOCKET)),
            (None, None) => Address::default_socket_named(ADMIN_SOCKET),
        };
        let (channel, _) = open_channel(&address, |_| (), named_limit()).await.map_err(|error| match address {
            Address::Unix(_) => anyhow!("{error}; run this as the daemon's user, and with its --runtime-dir"),
            _ => error.into(),
        })?;
        Ok(AdminClient::new(channel))
    }

    pub fn print(&self, answer: Result<Response<impl Show>, Status>) -> anyhow::Result<()> {
        let message = answer.map_err(explain)?.into_inner();
        if self.json { show::json(&message) } else { message.show() }
    }
}
