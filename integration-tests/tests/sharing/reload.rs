//! SIGHUP, and `ferricl reload`.

use std::fs;

use ferricl_integration_tests::{Daemon, Transport, ferricl};
use rustix::process::Signal;
use serde_json::json;

use crate::{allocates, assert_fails, client, devices, ending, json, open, output, token};

fn configured(text: &str) -> (Daemon, tempfile::NamedTempFile) {
    let (file, mut command) = (tempfile::NamedTempFile::new().unwrap(), ferricl());
    fs::write(&file, text).unwrap();
    command.env("FERRICL_CONFIG", file.path());
    (Daemon::start_with(Transport::Tls, command, None), file)
}

#[tokio::test]
async fn sighup_applies_the_file_and_loses_no_session() {
    let (daemon, file) = configured("shares = 1\nlimits.sessions = 1");
    let share = format!("unix:{}/shares/cpu0-0/compute.sock", daemon.runtime_dir().display());
    let (mut clients, mut sessions) = ([client(&daemon.address).await, client(&share).await], Vec::new());
    for client in &mut clients {
        sessions.push(open(client, "cpu0").await.unwrap());
        assert!(open(client, "cpu0").await.is_err());
    }
    fs::write(&file, "shares = 1\nlimits.sessions = 2\ncache.size = \"2MiB\"").unwrap();
    daemon.process.signal(Signal::HUP);
    daemon.process.errors_with(&["reloaded"]);
    for (client, session) in clients.iter_mut().zip(&mut sessions) {
        assert!(open(client, "cpu0").await.is_ok() && allocates(session, 1, 4).await);
    }
    assert!(open(&mut clients[1], "dsp0").await.is_err());
    assert_eq!(json(&daemon, "cache show")["limitBytes"], "2097152");
}

#[test]
fn a_bad_file_changes_nothing_and_what_needs_a_restart_is_named() {
    let (daemon, file) = configured("limits.sessions = 3");
    let sessions = || json(&daemon, "token list")["tokens"][0]["limits"]["sessions"].take();
    fs::write(&file, "limits.sessions = 4\nshares = \"many\"").unwrap();
    assert_fails(&mut daemon.manage("reload"), "line 2");
    fs::write(&file, "limits.sessions = 4\ndsp.cores = 0").unwrap();
    assert_fails(&mut daemon.manage("reload"), "line 2");
    assert_eq!(sessions(), 3);

    fs::write(&file, "limits.sessions = 4\nshares = 2\ndsp.cores = 1").unwrap();
    for _ in 0..2 {
        assert_eq!(json(&daemon, "reload"), json!({"needsRestart": ["shares", "dsp"]}));
    }
    assert_eq!(sessions(), 4);
}

#[tokio::test]
async fn tokens_follow_their_files_but_not_a_damaged_one() {
    let daemon = Daemon::start(Transport::Tls);
    let addresses = ["removed", "damaged"].map(|name| token(&daemon, name));
    let mut removed = open(&mut client(&addresses[0]).await, "cpu0").await.unwrap();
    let mut damaged = open(&mut client(&addresses[1]).await, "cpu0").await.unwrap();
    let (file, aside) = (daemon.state_dir.join("tokens/removed.json"), daemon.state_dir.join("aside"));
    fs::rename(&file, &aside).unwrap();
    fs::write(daemon.state_dir.join("tokens/damaged.json"), "{").unwrap();
    output(&mut daemon.manage("reload"));
    assert!(ending(&mut removed).await.contains("revoked") && allocates(&mut damaged, 1, 4).await);

    fs::rename(&aside, &file).unwrap();
    output(&mut daemon.manage("reload"));
    output(&mut devices(&addresses.join(",")));
}
