//! What an operator sees of busy clients, and what the daemon does about a greedy one.

use std::fs;

use bytes::Bytes;
use ferricl_integration_tests::{Daemon, Transport, await_rest, eventually};
use ferricl_proto::v1::{CreateQueue, command};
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
    for _ in 0..std::thread::available_parallelism().unwrap().get() + 2 {
        sessions.push(prepare(&greedy).await);
    }
    await_rest(daemon.process.pid());
    for (session, endless) in &sessions {
        session.launch(endless.clone()).await;
    }
    let look = move || {
        let listed = running(&daemon);
        let is_paused = |session: &Value| {
            fs::read_to_string(format!("/proc/{}/status", session["workerPid"])).unwrap().contains("T (stopped)")
        };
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
