//! What a service manager sees, and the configurations that are shipped.

use std::fs;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use ferricl_integration_tests::{Running, ferricl};
use rustix::process::Signal;

use crate::{PATIENCE, aimed_at, assert_fails, enter, in_source, open, output};

#[tokio::test]
async fn it_says_when_it_is_ready_and_how_long_it_needs_to_stop() {
    let dir = tempfile::tempdir().unwrap();
    let manager = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 1024];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    assert_fails(&mut aimed_at(dir.path(), "health"), "cannot connect");

    let mut serve = aimed_at(dir.path(), "serve --agents cpu --drain-timeout 2h");
    let daemon =
        Running::start(serve.arg("--state-dir").arg(dir.path()).env("NOTIFY_SOCKET", dir.path().join("notify")));
    assert!(told().starts_with("READY=1\nSTATUS=serving cpu0; the sandbox has seccomp"));
    assert!(output(&mut aimed_at(dir.path(), "health")).starts_with("serving cpu0; the sandbox has seccomp"));

    let mut connection = enter(dir.path()).await;
    let _session = open(&mut connection.client, "cpu0").await.unwrap();
    daemon.signal(Signal::TERM);
    assert_eq!(told(), "STOPPING=1\nEXTEND_TIMEOUT_USEC=7230000000\n");
    assert_fails(&mut aimed_at(dir.path(), "health"), "the daemon is stopping");
}

#[test]
fn a_program_waits_for_a_server_as_long_as_it_is_told_to() {
    let dir = tempfile::tempdir().unwrap();
    let _silent = UnixListener::bind(dir.path().join("socket")).unwrap();
    let usual = "waiting for unix:socket, for up to 60 s";
    for (seconds, words) in [("0.3", "within 0.3 s"), ("NaN", "\"NaN\", not a number from"), ("", usual)] {
        let mut command = ferricl();
        command.args(["run", "--server", "unix:socket", "--", "clinfo", "--list"]).current_dir(&dir);
        Running::start(command.env("FERRICL_CONNECT_SECONDS", seconds)).errors_with(&[words]);
    }
}

fn check(config: &Path) -> String {
    let dir = tempfile::tempdir().unwrap();
    output(aimed_at(dir.path(), "serve --check").arg("--state-dir").arg(dir.path()).arg("--config").arg(config))
}

#[test]
fn the_shipped_configurations_open_no_port() {
    for path in ["deploy/config.toml", "deploy/kubernetes/base/config.toml"] {
        let settings = check(&in_source(path));
        assert!(["listen: nowhere", "announce: no", "metrics: nowhere"].iter().all(|line| settings.contains(line)));
    }
}

#[test]
fn the_commented_settings_are_valid() {
    let text = fs::read_to_string(in_source("deploy/config.toml")).unwrap();
    // The certificate would have to exist.
    let paragraphs = text.split("\n\n").filter(|paragraph| !paragraph.contains("[tls]"));
    let lines = paragraphs.flat_map(str::lines).filter(|line| !line.starts_with("# "));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines.map(|line| line.trim_start_matches('#').to_owned() + "\n").collect::<String>()).unwrap();
    assert!(check(file.path()).contains("announce: as \"Bench board 2\""));
}
