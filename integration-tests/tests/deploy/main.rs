//! ferricl where it is deployed: installed, as a service, in containers, on a board and on a network.
//!
//! These need no root. The checks with the real engines are in `deploy/check`.

mod containers;
mod discovery;
#[allow(dead_code)]
#[path = "../daemon/grpc.rs"]
mod grpc;
mod install;
mod on_demand;
mod plugin;
mod precompiled;
mod service;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ferricl_integration_tests::{Running, assert_fails, ferricl, output};
use ferricl_net::address::Address;
use ferricl_net::connect::{Connection, connect};
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::OpenSession;
use tonic::Status;

use crate::grpc::{Client, Session};

const PATIENCE: Duration = Duration::from_secs(120);

fn in_source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A command such as `health`, for the daemon whose runtime directory is `dir`.
fn aimed_at(dir: &Path, words: &str) -> Command {
    let mut command = ferricl();
    command.args(words.split(' ')).arg("--runtime-dir").arg(dir);
    command
}

/// A daemon whose runtime directory outlives it.
fn serve(dir: &Path, options: &[&str]) -> Running {
    let daemon = Running::start(aimed_at(dir, "serve").arg("--state-dir").arg(dir.join("state")).args(options));
    daemon.line("listening on unix:");
    daemon
}

/// Connects to the socket in a directory that a container would be given.
async fn enter(dir: &Path) -> Connection {
    connect(&Address::Unix(dir.join("compute.sock")), PATIENCE).await.unwrap()
}

async fn open(client: &mut Client, device: &str) -> Result<Session, Status> {
    let open = OpenSession {
        version: PROTOCOL_VERSION,
        device_id: device.into(),
        client_name: "test".into(),
        ..Default::default()
    };
    Session::try_open(client, Some(open)).await
}
