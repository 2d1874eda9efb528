//! Managing a daemon with the `ferricl` command, and watching it.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferricl_integration_tests::{Daemon, Running, Transport, eventually, ferricl, is_alive};
use rustix::process::Signal;

use crate::{allocates, assert_fails, client, devices, ending, grpc, json, open, output, token};

fn serving(words: &[&str]) -> Daemon {
    Daemon::start_with_options(Transport::Tls, ferricl(), None, words)
}

#[tokio::test]
async fn a_runaway_job_is_seen_and_ended() {
    let daemon = Daemon::start(Transport::Tls);
    let mut alice = client(&token(&daemon, "alice")).await;
    let events = Running::start(&mut daemon.manage("events --json"));
    assert!(events.line("{").contains("WATCH_STARTED"));
    let forever = "kernel void k(volatile global int *out) { while (!*out) {} }";
    let (binary, mut session) =
        (grpc::build(&mut alice, forever, &[]).await.binary, open(&mut alice, "cpu0").await.unwrap());
    session.launch(binary).await;
    let listed = loop {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        let listed = json(&daemon, "session list")["sessions"][0].take();
        if listed["cpuTime"].as_str().unwrap().trim_end_matches('s').parse::<f32>().unwrap() > 0.2 {
            break listed;
        }
    };
    assert_eq!([&listed["user"], &listed["deviceId"]], ["alice", "cpu0"]);
    assert_ne!(listed["residentBytes"], "0");
    let (id, table) = (listed["id"].as_str().unwrap(), output(&mut daemon.manage("session list")));
    assert!(table.lines().count() == 2 && table.contains(id) && table.ends_with("a?[2J?b\n"), "{table}");

    output(daemon.manage("session end").arg(id));
    assert!(!is_alive(listed["workerPid"].as_u64().unwrap().try_into().unwrap()));
    assert_eq!(ending(&mut session).await, "an administrator ended the session");
    assert_eq!(json(&daemon, "session list")["sessions"], serde_json::json!([]));
    assert_fails(daemon.manage("session end").arg(id), "there is no session");
    for kind in ["SESSION_OPENED", "SESSION_CLOSED"] {
        let event = events.line("{");
        assert!(event.contains(kind) && event.contains(id), "{event}");
    }
}

#[tokio::test]
async fn a_drained_device_keeps_its_sessions_and_a_reset_one_does_not() {
    let daemon = Daemon::start(Transport::Unix);
    let mut client = client(&daemon.address).await;
    let mut session = open(&mut client, "cpu0").await.unwrap();
    let listed = json(&daemon, "session list")["sessions"][0].take();
    assert_eq!(listed["user"], format!("uid:{}", rustix::process::geteuid().as_raw()));
    assert_eq!(listed["peer"], format!("pid:{}", std::process::id()));

    assert_eq!(json(&daemon, "device drain cpu0")["state"], "DRAINING");
    assert!(open(&mut client, "cpu0").await.err().unwrap().message().contains("drained"));
    assert!(allocates(&mut session, 1, 4).await);
    assert_eq!(json(&daemon, "device reset cpu0")["state"], "DRAINED");
    assert_eq!(ending(&mut session).await, "an administrator reset the device");
    assert_eq!(json(&daemon, "device enable cpu0")["state"], "READY");
    assert!(allocates(&mut open(&mut client, "cpu0").await.unwrap(), 1, 4).await);
    assert_fails(&mut daemon.manage("device show gpu0"), "no device `gpu0`");
}

#[tokio::test]
async fn top_shows_a_session_that_opens_later() {
    let daemon = Daemon::start(Transport::Tls);
    let top = Running::start(&mut daemon.manage("top"));
    assert!(top.line("cpu0").contains("ready"));
    let _session = open(&mut client(&token(&daemon, "alice")).await, "cpu0").await.unwrap();
    eventually("it is shown", || top.line("").contains("alice").then_some(()));
}

#[test]
fn a_broken_device_is_listed_with_the_reason() {
    let mut without_qemu = ferricl();
    without_qemu.env("FERRICL_DSP_QEMU", "/nowhere/qemu");
    let table = output(&mut Daemon::start_with(Transport::Unix, without_qemu, None).manage("device list"));
    let dsp = table.lines().find(|line| line.starts_with("dsp0")).unwrap();
    assert!(dsp.contains("broken") && dsp.contains("/nowhere/qemu is missing"), "{table}");
}

#[test]
fn bad_tokens_and_units_are_refused() {
    let daemon = Daemon::start(Transport::Tls);
    assert!(token(&daemon, "alice --host board.lab").contains("@board.lab:"));
    for (words, reason) in [
        ("token add alice", "already a token"),
        ("token add ../alice", "is not a name"),
        ("token add bob --device cpu7", "no device `cpu7`"),
        ("token add bob --memory 512", "less than 1 MiB"),
        ("token add bob --host a/b", "is not a host"),
        ("token revoke bob", "no token named `bob`"),
        ("unit install Cargo.toml", "not a ferricl program binary"),
        ("unit install absent.unit", "cannot read absent.unit"),
    ] {
        assert_fails(&mut daemon.manage(words), reason);
    }
    assert_eq!(output(&mut daemon.manage("token list")).lines().count(), 3);
}

#[tokio::test]
async fn metrics_and_the_cache_follow_the_work() {
    let daemon = serving(&["--metrics", "127.0.0.1:0"]);
    let url = daemon.process.line("metrics at http://");
    let source = "kernel void k(global int *out) { *out = 7; }";
    let mut client = client(&daemon.address).await;
    for source in [source, source, "nonsense"] {
        grpc::build(&mut client, source, &[]).await;
    }
    let _session = open(&mut client, "cpu0").await.unwrap();
    assert_fails(&mut devices(&daemon.address.replace("fcl1_", "x")), "wrong");

    let (mut scrape, mut page) = (TcpStream::connect(url.trim_end_matches("/metrics")).unwrap(), String::new());
    scrape.write_all(b"GET /metrics HTTP/1.1\r\nhost: daemon\r\n\r\n").unwrap();
    scrape.read_to_string(&mut page).unwrap();
    for sample in [
        "device_sessions{device=\"cpu0\"} 1",
        "device_ready{device=\"cpu0\"} 1",
        "sessions_opened_total 1",
        "builds_total 3",
        "builds_failed_total 1",
        "cache_hits_total 1",
        "requests_unauthenticated_total 1",
    ] {
        assert!(page.contains(&format!("\nferricl_{sample}\n")), "{sample} is not in {page}");
    }
    assert_eq!(json(&daemon, "cache show")["entries"], "1");
    assert_eq!(json(&daemon, "cache clear")["entries"], "0");
    assert_eq!(grpc::evaluate(&daemon, source, &[]).await, 7);
}

#[tokio::test]
async fn sigterm_lets_open_sessions_finish_and_takes_no_more() {
    let mut daemon = serving(&["--drain-timeout", "1h"]);
    let mut client = client(&daemon.address).await;
    let mut session = open(&mut client, "cpu0").await.unwrap();
    daemon.process.signal(Signal::TERM);
    eventually("it drains", || (json(&daemon, "device show cpu0")["state"] == "DRAINING").then_some(()));
    assert_eq!(open(&mut client, "cpu0").await.err().unwrap().message(), "the daemon is stopping");
    assert!(allocates(&mut session, 1, 4).await);
    drop(session);
    tokio::task::spawn_blocking(move || daemon.process.expect_success()).await.unwrap();
}

#[tokio::test]
async fn a_session_that_outlasts_the_drain_is_told_why_it_ends() {
    let mut daemon = serving(&["--drain-timeout", "10ms"]);
    let mut session = open(&mut client(&daemon.address).await, "cpu0").await.unwrap();
    daemon.process.signal(Signal::TERM);
    assert_eq!(ending(&mut session).await, "the daemon is stopping");
    daemon.process.expect_success();
}
