//! A token's life: its files, changes, expiry and rotation.

use std::fs;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Transport, eventually, ferricl};
use rustix::process::Signal;
use serde_json::Value;

use crate::{allocates, assert_fails, client, devices, ending, host_and_port, json, open, output, token, version_1};

fn start(state: &Path) -> Daemon {
    Daemon::start_with(Transport::Tls, ferricl(), Some(state))
}

/// Lists devices by an address that an earlier daemon gave out.
fn devices_at(daemon: &Daemon, address: &str) -> Command {
    devices(&address.replace(host_and_port(address), host_and_port(&daemon.address)))
}

fn listed(daemon: &Daemon, name: &str) -> Value {
    let tokens = json(daemon, "token list")["tokens"].take();
    tokens.as_array().unwrap().iter().find(|token| token["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn no_copy_of_its_file_keeps_a_revoked_token_alive() {
    let (dir, address) = (version_1::copy(), include_str!("version-1/boss.address"));
    let (state, tokens) = (dir.path().join("state"), dir.path().join("state/tokens"));
    let backup = fs::read(tokens.join("boss.json")).unwrap();
    for copy in ["boss.old.json", "a-backup.json"] {
        fs::write(tokens.join(copy), &backup).unwrap();
    }
    let daemon = start(&state);
    assert!(listed(&daemon, "boss.old").is_null() && listed(&daemon, "a-backup").is_null());
    output(&mut devices_at(&daemon, address));
    output(&mut daemon.manage("token revoke boss"));
    assert_fails(&mut devices_at(&daemon, address), "revoked");
    drop(daemon);

    fs::write(tokens.join("boss.json"), &backup).unwrap();
    assert_fails(&mut devices_at(&start(&state), address), "revoked");
}

#[test]
fn empty_and_stray_files_are_named_and_left_alone_and_stop_nothing() {
    let dir = version_1::copy();
    let (state, tokens) = (dir.path().join("state"), dir.path().join("state/tokens"));
    let boss = fs::read_to_string(tokens.join("boss.json")).unwrap();
    let strays = [("empty", ""), ("notes", "{}"), ("._boss", "\0\u{5}"), ("newer", "{\"version\": 9}")];
    strays.iter().for_each(|(name, text)| fs::write(tokens.join(format!("{name}.json")), text).unwrap());
    fs::create_dir(tokens.join("folder.json")).unwrap();
    output(Command::new("mkfifo").arg(tokens.join("pipe.json")));
    fs::write(tokens.join("boss.json"), format!("\u{feff}{}", boss.replace('\n', "\r\n"))).unwrap();

    let daemon = start(&state);
    output(&mut devices_at(&daemon, include_str!("version-1/boss.address")));
    daemon.process.errors_with(&["empty.json\" is not a token: it is empty", "has version 9", "pipe.json"]);
    assert_eq!(json(&daemon, "token list")["ignoredFiles"].as_array().unwrap().len(), 6);
    assert_fails(&mut daemon.manage("token add newer"), "File exists");
    assert_eq!(fs::read_to_string(tokens.join("newer.json")).unwrap(), strays[3].1);
}

#[tokio::test]
async fn limits_change_in_place_and_last() {
    let state = tempfile::tempdir().unwrap();
    let daemon = start(state.path());
    let mut alice = client(&token(&daemon, "alice --sessions 1 --memory 8MiB --builds 7")).await;
    let mut first = open(&mut alice, "cpu0").await.unwrap();
    assert!(allocates(&mut first, 1, 5 << 20).await && open(&mut alice, "cpu0").await.is_err());

    output(&mut daemon.manage("token update alice --sessions 2 --memory 2MiB"));
    let mut second = open(&mut alice, "cpu0").await.unwrap();
    assert!(!allocates(&mut second, 1, 1 << 20).await);
    output(&mut daemon.manage("token update alice --memory 32MiB"));
    assert!(allocates(&mut second, 2, 1 << 20).await && allocates(&mut first, 2, 1 << 20).await);

    output(&mut daemon.manage("token update alice --reset memory"));
    assert_fails(&mut daemon.manage("token update alice --reset colour"), "`colour` is neither");
    assert_fails(&mut daemon.manage("token update bob --sessions 1"), "no token named `bob`");
    drop(daemon);
    let limits = listed(&start(state.path()), "alice")["limits"].take();
    assert!(limits["sessions"] == 2 && limits["builds"] == 7 && limits["memoryBytes"] == "0", "{limits}");
}

#[tokio::test]
async fn a_token_that_expires_loses_its_sessions_and_can_be_renewed() {
    let state = tempfile::tempdir().unwrap();
    let daemon = start(state.path());
    assert_fails(&mut daemon.manage("token add late --expires 2001-01-01"), "has passed");
    let address = token(&daemon, "alice --expires 2099-01-31");
    assert_eq!(listed(&daemon, "alice")["expireTime"], "2099-01-31T00:00:00Z");
    let mut session = open(&mut client(&address).await, "cpu0").await.unwrap();
    output(&mut daemon.manage("token update alice --expires 2s"));
    assert!(ending(&mut session).await.starts_with("the token `alice` expired at 2"));
    drop(daemon);

    let daemon = start(state.path());
    assert_fails(&mut devices_at(&daemon, &address), "expired");
    output(&mut daemon.manage("token update alice --reset expires"));
    output(&mut devices_at(&daemon, &address));
}

#[tokio::test]
async fn rotating_keeps_the_limits_and_ends_the_old_secret_after_its_overlap() {
    let daemon = Daemon::start(Transport::Tls);
    let rotate = |words: &str| output(&mut daemon.manage(&format!("token rotate alice{words}"))).trim().to_owned();
    let first = token(&daemon, "alice --sessions 5");
    let mut session = open(&mut client(&first).await, "cpu0").await.unwrap();
    let second = rotate(" --overlap 1h");
    output(&mut daemon.manage("reload"));
    output(&mut devices(&format!("{first},{second}")));
    assert!(allocates(&mut session, 1, 4).await);

    let third = rotate(" --overlap 1ms");
    eventually("the overlap ends", || (!devices(&second).output().unwrap().status.success()).then_some(()));
    let fourth = rotate("");
    assert!(ending(&mut session).await.contains("revoked"));
    for old in [first, second, third] {
        assert_fails(&mut devices(&old), "revoked");
    }
    output(&mut devices(&fourth));
    assert_eq!(listed(&daemon, "alice")["limits"]["sessions"], 5);
}

#[test]
fn the_last_use_is_shown_and_outlives_a_restart() {
    let state = tempfile::tempdir().unwrap();
    let mut daemon = start(state.path());
    let address = token(&daemon, "alice");
    assert!(listed(&daemon, "alice")["lastUseTime"].is_null());
    output(&mut devices(&address));
    let used = listed(&daemon, "alice")["lastUseTime"].take();
    assert!(output(&mut daemon.manage("token list")).lines().nth(1).unwrap().ends_with(used.as_str().unwrap()));
    daemon.process.signal(Signal::TERM);
    daemon.process.expect_success();
    assert_eq!(listed(&start(state.path()), "alice")["lastUseTime"], used);
}

#[test]
fn a_backup_neither_replaces_an_edited_token_nor_outlives_a_deleted_one() {
    let dir = version_1::copy();
    let (state, tokens) = (dir.path().join("state"), dir.path().join("state/tokens"));
    fs::copy(tokens.join("boss.json"), tokens.join("boss.old.json")).unwrap();
    let backup = fs::File::options().write(true).open(tokens.join("boss.old.json")).unwrap();
    backup.set_modified(std::time::UNIX_EPOCH).unwrap();
    let daemon = start(&state);
    assert!(listed(&daemon, "boss.old").is_null() && !listed(&daemon, "boss").is_null());

    let address = token(&daemon, "carol");
    fs::rename(tokens.join("carol.json"), tokens.join("carol.bak.json")).unwrap();
    output(&mut daemon.manage("reload"));
    assert_fails(&mut devices(&address), "token");
}
