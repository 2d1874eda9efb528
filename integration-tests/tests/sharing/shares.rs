//! What an operator sees of busy clients, and what the daemon does about a greedy one.

use std::fs;

use bytes::Bytes;
use ferricl_integration_tests::{Daemon, Transport, await_rest, eventually, ferricl, is_alive};
use ferricl_proto::v1::{CreateQueue, command};
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::grpc::{self, Session};
use crate::{FOREVER, client, json, open, output, token};

/// A session, and an endless kernel for it to launch.
async fn prepare(address: &str) -> (Session, Bytes) {
    let mut client = client(address).await;
    let session = open(&mut client, "cpu0").await.unwrap();
    session.send([command::Command::CreateQueue(CreateQueue { queue: 1, ..Default::default() })]).await;
    (session, grpc::build(&mut client, FOREVER, &[]).await.binary)
}

/// The daemon's sessions, once all run their kernels.
fn running(daemon: &Daemon) -> Vec<Value> {
    let list = || json(daemon, "session list")["sessions"].as_array().cloned();
    eventually("the kernels run", || list().filter(|all| all.iter().all(|session| session["runningKernel"] == "k")))
}

fn is_paused(listed: &Value) -> bool {
    fs::read_to_string(format!("/proc/{}/status", listed["workerPid"]))
        .is_ok_and(|status| status.contains("T (stopped)"))
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// A source that takes the compiler minutes, and little memory.
fn slow_source() -> String {
    let macros: String = (0..40).map(|level| format!("#define M{level} M{0} M{0}\n", level + 1)).collect();
    format!("{macros}#define M40 {}\n#if M0 0\n#endif\n", "1+".repeat(50))
}

/// The builds that have a process.
fn building(daemon: &Daemon) -> Vec<Value> {
    let builds = json(daemon, "session list")["builds"].as_array().cloned().unwrap_or_default();
    builds.into_iter().filter(|build| build["workerPid"].as_u64().is_some_and(|pid| pid > 0)).collect()
}

#[tokio::test]
async fn a_session_shows_its_queues_buffers_and_running_kernel() {
    let daemon = Daemon::start(Transport::Tls);
    let (session, endless) = prepare(&daemon.address).await;
    session.launch(endless).await;
    let look = move || {
        let session = running(&daemon).remove(0);
        assert_eq!(
            ["queues", "buffers", "bufferBytes", "queuedCommands"].map(|name| &session[name]),
            ["1", "1", "4", "1"]
        );
        let table = || output(&mut daemon.manage("session list"));
        eventually("the table names it", || Some(table()).filter(|it| it.contains("KERNEL") && it.contains(" k ")));
    };
    spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn a_user_with_many_sessions_is_paused_for_another_until_that_one_leaves() {
    let daemon = Daemon::start(Transport::Tls);
    let (greedy, mut sessions) = (token(&daemon, "greedy"), Vec::new());
    sessions.push(prepare(&token(&daemon, "modest")).await);
    for _ in 0..cores() + 2 {
        sessions.push(prepare(&greedy).await);
    }
    await_rest(daemon.process.pid());
    for (session, endless) in &sessions {
        session.launch(endless.clone()).await;
    }
    let look = move || {
        let listed = running(&daemon);
        eventually("only the greedy user waits", || {
            (!is_paused(&listed[0]) && listed.iter().any(is_paused)).then_some(())
        });
        let last = eventually("one is paused", || listed.iter().position(is_paused));
        for (_, session) in listed.iter().enumerate().filter(|(index, _)| *index != last) {
            output(daemon.manage("session end").arg(session["id"].as_str().unwrap()));
        }
        eventually("the last goes on", || (!is_paused(&listed[last])).then_some(()));
    };
    spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn slow_builds_hold_up_no_other_user_are_listed_and_end_with_their_session() {
    let daemon = Daemon::start(Transport::Tls);
    let (mut sessions, mut builds) = (Vec::new(), Vec::new());
    for name in ["alice", "bob"] {
        let mut user = client(&token(&daemon, name)).await;
        sessions.push(open(&mut user, "cpu0").await.unwrap());
        for _ in 0..cores() {
            builds.push(grpc::start_build(&mut user, &slow_source()).await);
        }
    }
    assert_eq!(grpc::evaluate(&daemon, "kernel void k(global int *out) { *out = 5; }", &[]).await, 5);
    let look = move || {
        assert!(output(&mut daemon.manage("session list")).contains("(build)"));
        let alices: Vec<_> = building(&daemon).into_iter().filter(|build| build["user"] == "alice").collect();
        assert_eq!(alices.len(), cores());
        output(daemon.manage("session end").arg(json(&daemon, "session list")["sessions"][0]["id"].as_str().unwrap()));
        let left = building(&daemon);
        assert!(!left.is_empty() && left.iter().all(|build| build["user"] == "bob"), "{left:?}");
        let has_gone = |build: &Value| !is_alive(build["workerPid"].as_u64().unwrap().try_into().unwrap());
        eventually("their processes end", || alices.iter().all(has_gone).then_some(()));
    };
    spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn builds_count_in_their_users_share() {
    let daemon = Daemon::start(Transport::Tls);
    let (greedy, modest, mut sessions) = (token(&daemon, "greedy"), token(&daemon, "modest"), Vec::new());
    for _ in 0..cores() {
        sessions.extend([prepare(&greedy).await, prepare(&modest).await]);
    }
    let (mut builder, mut builds) = (client(&greedy).await, Vec::new());
    for _ in 0..cores() {
        builds.push(grpc::start_build(&mut builder, &slow_source()).await);
    }
    for (session, endless) in &sessions {
        session.launch(endless.clone()).await;
    }
    let look = move || eventually("a build is paused", || building(&daemon).iter().any(is_paused).then_some(()));
    spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn beside_a_light_user_busy_sessions_take_turns() {
    let daemon = Daemon::start(Transport::Tls);
    let (heavy, mut sessions) = (token(&daemon, "heavy"), Vec::new());
    let _light = prepare(&token(&daemon, "light")).await;
    for _ in 0..cores() + 6 {
        sessions.push(prepare(&heavy).await);
    }
    for (session, endless) in &sessions {
        session.launch(endless.clone()).await;
    }
    let look = move || {
        let listed = json(&daemon, "session list")["sessions"].as_array().cloned().unwrap();
        eventually("only enough run to fill the cores", || {
            (listed.iter().filter(|it| is_paused(it)).count() == 6).then_some(())
        });
        listed[1..].iter().for_each(|session| eventually("each has its turn", || (!is_paused(session)).then_some(())));
    };
    spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn a_stop_waits_for_a_session_at_work_and_not_for_an_idle_one() {
    let mut daemon = Daemon::start_with_options(Transport::Tls, ferricl(), None, &["--drain-timeout", "1h"]);
    let (_idle, (busy, endless)) = (prepare(&daemon.address).await, prepare(&daemon.address).await);
    busy.launch(endless).await;
    let look = move || {
        let second = || Some(json(&daemon, "session list")["sessions"][1].clone());
        let busy = eventually("the kernel runs", || second().filter(|session| session["runningKernel"] == "k"));
        daemon.process.signal(Signal::TERM);
        daemon.process.errors_with(&["draining"]);
        // Longer than a session takes to count as idle.
        std::thread::sleep(std::time::Duration::from_secs(6));
        assert_eq!(second().unwrap()["runningKernel"], "k");
        // The daemon may be gone before it answers.
        drop(daemon.manage("session end").arg(busy["id"].as_str().unwrap()).output());
        daemon.process.expect_success();
    };
    spawn_blocking(look).await.unwrap();
}
