//! The files in `version-1`, as the first release wrote them, go on working. They are never to be edited.

use std::fs;
use std::process::Command;

use ferricl_integration_tests::{Running, ferricl};
use serde_json::Value;
use tempfile::TempDir;

use crate::{host_and_port, output};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sharing/version-1");
const BOSS: &str = include_str!("version-1/boss.address");

pub fn copy() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    output(Command::new("cp").args(["-rT", FILES]).arg(dir.path()));
    dir
}

#[test]
fn its_configuration_certificate_tokens_and_saved_address_work_unchanged() {
    let (dir, runtime) = (copy(), tempfile::tempdir().unwrap());
    let mut serve = ferricl();
    serve.args(["serve", "--config", "config.toml", "--runtime-dir"]).arg(runtime.path()).current_dir(&dir);
    let daemon = Running::start(&mut serve);
    // The port is the one thing that a test cannot have again.
    let listening = daemon.line("listening on ferricl://");
    let moved = |text: &str| text.replace(host_and_port(BOSS), listening.split_once('#').unwrap().0);
    let saved = dir.path().join("config/ferricl/servers");
    fs::write(&saved, moved(&fs::read_to_string(&saved).unwrap())).unwrap();

    let program = ["run", "--", "env", "-u", "FERRICL_SERVERS", "clinfo", "--raw"];
    let seen = output(ferricl().env("XDG_CONFIG_HOME", dir.path().join("config")).args(program));
    let sizes = seen.lines().filter_map(|line| Some(line.split_once("CL_DEVICE_GLOBAL_MEM_SIZE")?.1.trim()));
    assert_eq!(Vec::from_iter(sizes), ["67108864"]);

    let manage = |words: [&str; 2]| -> Value {
        serde_json::from_str(&output(ferricl().args(words).args(["--json", "--server", &moved(BOSS)]))).unwrap()
    };
    let tokens = manage(["token", "list"])["tokens"].take();
    let (alice, boss) = (&tokens[0], &tokens[1]);
    assert!(alice["name"] == "alice" && alice["admin"] == false && alice["expireTime"].is_null(), "{alice}");
    assert!(alice["limits"]["sessions"] == 3 && alice["limits"]["kernelTime"] == "30s", "{alice}");
    assert!(boss["limits"]["sessions"] == 8 && boss["limits"]["memoryBytes"] == "536870912", "{boss}");
    assert_eq!(manage(["device", "list"])["devices"][1]["computeUnits"], 2);
    for part in ["state/tokens", "state/tls"] {
        output(Command::new("diff").arg("-r").arg(format!("{FILES}/{part}")).arg(dir.path().join(part)));
    }
}
