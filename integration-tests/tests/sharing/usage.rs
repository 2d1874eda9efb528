//! What each user has used, and the metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferricl_integration_tests::{Daemon, Running, Transport, eventually, ferricl};
use ferricl_proto::v1::{self, enqueue};
use serde_json::Value;

use crate::{FOREVER, client, grpc, json, open, output, token};

const DASHBOARD: &str = include_str!("../../../deploy/grafana/ferricl.json");

/// A daemon, and the `HOST:PORT` of its metrics.
fn measured() -> (Daemon, String) {
    let daemon = Daemon::start_with_options(Transport::Tls, ferricl(), None, &["--metrics", "127.0.0.1:0"]);
    let url = daemon.process.line("metrics at http://");
    (daemon, url.trim_end_matches("/metrics").into())
}

fn scrape(metrics: &str) -> String {
    let (mut stream, mut page) = (TcpStream::connect(metrics).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nhost: daemon\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

fn number(value: &Value) -> f64 {
    value.as_str().unwrap().trim_end_matches('s').parse().unwrap()
}

/// The number that follows `prefix` in `text`.
fn after(text: &str, prefix: &str) -> f64 {
    let rest = text.split_once(prefix).unwrap_or_else(|| panic!("{prefix} is not in {text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_users_usage_outlasts_its_sessions_in_the_service_the_log_and_the_metrics() {
    const SIZE: u32 = 48 << 20;
    let (daemon, metrics) = measured();
    let mut alice = client(&token(&daemon, "alice")).await;
    let _idle = open(&mut client(&token(&daemon, "bob")).await, "cpu0").await.unwrap();
    let binary = grpc::build(&mut alice, FOREVER, &[]).await.binary;
    let mut session = open(&mut alice, "cpu0").await.unwrap();
    // The peak is over before anyone looks.
    let fill = v1::Fill { target: grpc::range(2, 0, SIZE.into()), pattern: "mine".into() };
    let release = v1::Release { object: Some(v1::release::Object::Memory(2)) };
    session
        .send([grpc::buffer(1, 4), grpc::buffer(2, SIZE.into()), grpc::enqueue(1, enqueue::Operation::Fill(fill))])
        .await;
    session.completion(1).await.unwrap();
    session.send([grpc::read(2, 2, 0, 1 << 20), v1::command::Command::Release(release)]).await;
    session.completion(2).await.unwrap();
    session.send(grpc::launch(3, binary.clone())).await;
    while number(&json(&daemon, "usage")["users"][0]["cpuTime"]) < 0.5 {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    output(&mut daemon.manage("session end --user alice"));

    let users = json(&daemon, "usage")["users"].take();
    let (hers, his) = (&users[0], &users[1]);
    assert!(hers["user"] == "alice" && hers["openSessions"] == 0 && hers["sessions"] == "1" && hers["builds"] == "1");
    assert!(number(&hers["cpuTime"]) >= 0.5 && number(&hers["peakResidentBytes"]) > SIZE.into(), "{hers}");
    assert!(number(&hers["receivedBytes"]) > u32::try_from(binary.len()).unwrap().into(), "{hers}");
    assert!((1_048_576.0..1_060_000.0).contains(&number(&hers["sentBytes"])), "{hers}");
    assert!(his["openSessions"] == 1 && his["builds"] == "0" && number(&his["sentBytes"]) < 1000.0, "{his}");

    let (log, page) = (daemon.process.errors_with(&["closed"]), scrape(&metrics));
    // The user's time includes its builds', and the session's does not.
    let total = number(&hers["cpuTime"]);
    assert!((after(&page, "ferricl_user_cpu_seconds_total{user=\"alice\"}") - total).abs() < 1e-6, "{page}");
    assert!((total / 2.0..total + 1e-6).contains(&after(&log, " cpu_seconds=")), "{log}");
    for (field, logged, metric) in [
        ("peakResidentBytes", "peak_resident_bytes", "peak_resident_bytes"),
        ("receivedBytes", "received_bytes", "received_bytes_total"),
        ("sentBytes", "sent_bytes", "sent_bytes_total"),
        ("builds", "user_builds", "builds_total"),
    ] {
        let shown =
            [after(&log, &format!(" {logged}=")), after(&page, &format!("ferricl_user_{metric}{{user=\"alice\"}}"))];
        assert!(shown.iter().all(|shown| (shown - number(&hers[field])).abs() < 1e-6), "{field}: {shown:?}, {hers}");
    }
}

#[test]
fn a_session_that_ends_by_itself_is_measured_too() {
    let daemon = Daemon::start(Transport::Tls);
    Running::start(ferricl().args(["doctor", "--server", &daemon.address])).wait();
    assert!(after(&daemon.process.errors_with(&["its commands ended", "user_builds"]), " peak_resident_bytes=") > 1e6);
}

#[tokio::test]
async fn every_metric_of_the_dashboard_is_served_even_beside_idle_connections() {
    let (daemon, metrics) = measured();
    let _session = open(&mut client(&daemon.address).await, "cpu0").await.unwrap();
    let _idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(&metrics).unwrap()));
    let (page, dashboard) = (scrape(&metrics), serde_json::from_str::<Value>(DASHBOARD).unwrap());
    let queries = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let words = queries.flat_map(|query| query["expr"].as_str().unwrap().split(['(', '{', ' ']));
    let names: Vec<_> = words.filter(|word| word.starts_with("ferricl_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(page.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not in {page}");
    }
}

#[tokio::test]
async fn sessions_end_by_the_start_of_an_id_or_by_their_user() {
    let daemon = Daemon::start(Transport::Tls);
    let (mut alice, mut bob) = (client(&token(&daemon, "alice")).await, client(&token(&daemon, "bob")).await);
    let mut sessions = vec![open(&mut bob, "cpu0").await.unwrap()];
    let ids = || {
        let listed = json(&daemon, "session list")["sessions"].take();
        Vec::from_iter(listed.as_array().unwrap().iter().map(|session| session["id"].as_str().unwrap().to_owned()))
    };
    // Of seventeen ids, two start with the same digit.
    for _ in 0..16 {
        sessions.push(open(&mut alice, "cpu0").await.unwrap());
    }
    let all = ids();
    let shared = all.iter().map(|id| &id[..1]).find(|start| all.iter().filter(|id| id.starts_with(start)).count() > 1);
    crate::assert_fails(daemon.manage("session end").arg(shared.unwrap()), "give more of one");
    crate::assert_fails(daemon.manage("session end").arg(""), "name a session");
    output(daemon.manage("session end").arg(&all[16][..8]));
    assert_eq!(ids(), all[..16]);
    output(&mut daemon.manage("session end --user alice"));
    eventually("only bob's is left", || (ids() == all[..1]).then_some(()));
    crate::assert_fails(&mut daemon.manage("session end --user alice"), "has no session");
}
