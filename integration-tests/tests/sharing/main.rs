//! One daemon for a team: tokens and TLS, the `Admin` service, limits and the configuration.

mod admin;
mod certificates;
mod configuration;
mod crowd;
#[allow(dead_code)]
#[path = "../daemon/grpc.rs"]
mod grpc;
mod limits;
mod machine_code;
mod manual;
mod memory;
mod pool;
mod reaching;
#[allow(dead_code)]
#[path = "../network/relay.rs"]
mod relay;
mod reload;
mod security;
mod shares;
mod soak;
mod tokens;
mod trace;
mod truth;
mod usage;
mod version_1;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ferricl_integration_tests::{Daemon, assert_fails, ferricl, output};
use ferricl_net::connect::connect;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::OpenSession;
use serde_json::Value;
use tonic::Status;

use crate::grpc::{Client, Session};

const PATIENCE: Duration = Duration::from_secs(120);

const FOREVER: &str = "kernel void k(volatile global int *out) { while (*out == 0) {} }";

#[track_caller]
fn json(daemon: &Daemon, words: &str) -> Value {
    serde_json::from_str(&output(daemon.manage(words).arg("--json"))).unwrap()
}

/// The `ferricl` command of a user whose saved servers are under `home`.
fn with_config_home(home: &Path, words: &[&str]) -> Command {
    let mut command = ferricl();
    command.env("XDG_CONFIG_HOME", home).args(words);
    command
}

/// The address of a new token.
#[track_caller]
fn token(daemon: &Daemon, words: &str) -> String {
    output(&mut daemon.manage(&format!("token add {words}"))).trim().to_owned()
}

fn secret(address: &str) -> &str {
    address.strip_prefix("ferricl://").unwrap().split_once('@').unwrap().0
}

fn host_and_port(address: &str) -> &str {
    address.split(['@', '#']).nth(1).unwrap()
}

fn devices(address: &str) -> Command {
    let mut command = ferricl();
    command.args(["devices", "--server", address]);
    command
}

async fn client(address: &str) -> Client {
    connect(&address.parse().unwrap(), PATIENCE).await.unwrap().client
}

async fn open(client: &mut Client, device: &str) -> Result<Session, Status> {
    let open = OpenSession {
        version: PROTOCOL_VERSION,
        device_id: device.into(),
        client_name: "a\x1b[2J\nb".into(),
        ..Default::default()
    };
    Session::try_open(client, Some(open)).await
}

/// Why a session has ended.
async fn ending(session: &mut Session) -> String {
    session.completion(u64::MAX).await.unwrap_err().message().to_owned()
}

/// Whether a new buffer of this size can be read. `id` must be new to the session, and higher than the last.
async fn allocates(session: &mut Session, id: u64, size: u64) -> bool {
    session.send([grpc::buffer(id, size), grpc::read(id, id, 0, 4)]).await;
    session.completion(id).await.unwrap().status == 0
}
