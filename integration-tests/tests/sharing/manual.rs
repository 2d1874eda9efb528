//! The examples of `docs/managing.md`: its `console` blocks with the real grpcurl, and the Python client.

use std::env;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Running, Transport, built, ferricl, python};

use crate::{client, host_and_port, json, open, output, secret, token};

const MANUAL: &str = include_str!("../../../docs/managing.md");

/// Each command, with the lines that are shown under it.
fn examples() -> Vec<(String, Vec<String>)> {
    let mut examples: Vec<(String, Vec<String>)> = Vec::new();
    for block in MANUAL.split("```console\n").skip(1) {
        for line in block.split_once("```").unwrap().0.replace("\\\n", "").lines() {
            match line.strip_prefix("$ ") {
                Some(command) => examples.push((command.into(), Vec::new())),
                None => examples.last_mut().unwrap().1.push(line.into()),
            }
        }
    }
    examples
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

#[tokio::test]
#[ignore = "Debian has no grpcurl: `make test-manual` fetches it and runs this"]
async fn every_grpcurl_command_prints_what_the_manual_shows() {
    let tools = built("ferricl").ancestors().nth(2).unwrap().join("tools");
    let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/install-from-conda");
    assert!(Command::new(installer).arg(&tools).args(["grpcurl"; 2]).status().unwrap().success(), "grpcurl is missing");
    let path = env::join_paths(env::split_paths(&env::var_os("PATH").unwrap()).chain([tools.join("bin")])).unwrap();

    let (daemon, dir) = (Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/dsp/hello_unit.c");
    output(ferricl().current_dir(&dir).args(["compile", "--device", "dsp", "-o", "hello.unit", source]));
    let (boss, mut client) = (token(&daemon, "boss --admin"), client(&daemon.address).await);
    let _session = open(&mut client, "cpu0").await.unwrap();
    let sessions = json(&daemon, "session list");

    let examples = examples();
    assert_eq!(examples.len(), MANUAL.matches("grpcurl -").count(), "a command is outside a `console` block");
    for (command, shown) in examples {
        let mut shell = Command::new("bash");
        shell.args(["-c", &command]).current_dir(&dir).env("PATH", &path);
        shell.env("ADMIN", format!("unix://{}/admin.sock", daemon.runtime_dir().display()));
        shell.env("STATE", &daemon.state_dir).env("SESSION", sessions["sessions"][0]["id"].as_str().unwrap());
        shell.envs([("SERVER", host_and_port(&boss)), ("TOKEN", secret(&boss))]);
        let mut running = Running::start(&mut shell);
        let printed = if command.contains("WatchEvents") {
            (0..4).map(|_| running.line("")).collect()
        } else {
            assert_eq!(running.wait().success(), !shown[0].starts_with("Failed"), "{command}: {}", running.errors());
            running.rest_of_output() + &running.errors()
        };
        for piece in shown.iter().flat_map(|line| line.split('…')) {
            assert!(squeezed(&printed).contains(&squeezed(piece)), "`{command}` lacks `{piece}`:\n{printed}");
        }
    }
    output(daemon.manage("unit install").arg(dir.path().join("hello.unit")));
    assert!(output(&mut daemon.manage("unit list")).lines().nth(1).unwrap().starts_with("hello"));
}

#[test]
fn the_python_example_runs_a_kernel_with_no_icd() {
    let (daemon, stubs) = (Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let script = "protoc -I proto/proto --python_out=\"$PYTHONPATH\" proto/proto/ferricl/v1/{command,device,program}.proto \
                  && \"$0\" examples/grpc_client.py";
    let mut shell = Command::new("bash");
    shell.args(["-c", script]).arg(python()).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    shell.env("PYTHONPATH", stubs.path()).env("FERRICL_SERVERS", &daemon.address);
    assert_eq!(output(&mut shell), "0 1 4 9 16 25 36 49\n");
}
