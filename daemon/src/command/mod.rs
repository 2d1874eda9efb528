//! The subcommands.

pub mod compile;
pub mod devices;
pub mod doctor;
mod private;
pub mod run;
pub mod serve;
mod signals;
mod test_kernel;

use std::time::Duration;

use ferricl_proto::address::{Address, AddressError, SERVERS_VARIABLE};

/// How long a command waits for a daemon to answer.
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Servers {
    /// The daemon to use: tcp://HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS", env = SERVERS_VARIABLE, hide_env_values = true)]
    server: Option<String>,
}

impl Servers {
    /// The list as it was written, unless it is empty.
    fn named(&self) -> Option<&str> {
        self.server.as_deref().filter(|list| Address::parse_list(list).next().is_some())
    }

    /// The servers that the ICD would try.
    fn addresses(&self) -> Vec<Result<Address, AddressError>> {
        self.named().map_or_else(|| vec![Ok(Address::default_socket())], |list| Address::parse_list(list).collect())
    }
}
