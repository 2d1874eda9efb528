//! The daemon's one budget of memory. The request that does not fit gets the error, and nobody else notices.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, built, ferricl, rerun_as, role};
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, command, release};

use crate::grpc::{self, Session};
use crate::{allocates, client, ending, open, output, token};

const MIB: u64 = 1 << 20;

/// A quarter of so small a budget is the reserve, which a user who holds much cannot have.
fn with_budget(size: &str) -> Daemon {
    Daemon::start_with_options(Transport::Tls, ferricl(), None, &["--agents", "cpu", "--memory", size])
}

async fn session_of(address: &str) -> Session {
    open(&mut client(address).await, "cpu0").await.unwrap()
}

#[tokio::test]
async fn sessions_share_one_budget_and_a_hoarder_leaves_room_for_a_small_program() {
    let daemon = with_budget("512MiB");
    let alice = token(&daemon, "alice");
    let (mut first, mut second) = (session_of(&alice).await, session_of(&alice).await);
    assert!(allocates(&mut first, 1, 200 * MIB).await);
    second.send([grpc::buffer(1, 200 * MIB), grpc::read(1, 1, 0, 4)]).await;
    assert!(second.completion(1).await.unwrap().reason.contains("of its budget of 512 MiB"));
    let buffer = Some(release::Object::Memory(1));
    first.send([command::Command::Release(v1::Release { object: buffer })]).await;
    assert!(allocates(&mut first, 2, 2 * MIB).await && allocates(&mut second, 2, 200 * MIB).await);

    let id = hoard(&mut second, 3).await - 1;
    assert!((160..184).contains(&id), "{id}");
    assert_eq!(grpc::evaluate(&daemon, "kernel void k(global int *out) { *out = 5; }", &[]).await, 5);
}

/// Fills the budget with buffers of a MiB, and returns the next id.
async fn hoard(session: &mut Session, mut id: u64) -> u64 {
    while allocates(session, id, MIB).await {
        id += 1;
    }
    id + 1
}

#[tokio::test]
async fn released_buffers_that_a_worker_keeps_go_back_to_its_own_session_at_once_and_to_others_soon() {
    let daemon = with_budget("128MiB");
    let alice = token(&daemon, "alice");
    let (mut first, mut second) = (session_of(&alice).await, session_of(&alice).await);
    let release = |id| command::Command::Release(v1::Release { object: Some(release::Object::Memory(id)) });
    let mut id = hoard(&mut first, 1).await;
    first.send([release(1)]).await;
    assert!(allocates(&mut first, id, MIB - 8192).await);

    while allocates(&mut second, id, MIB / 2).await {
        id += 1;
    }
    id += 1;
    first.send([release(2), grpc::read(id, 3, 0, 4)]).await;
    first.completion(id).await.unwrap();
    let deadline = Instant::now() + grpc::PATIENCE;
    while !allocates(&mut second, id, MIB / 2).await {
        assert!(Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(50)).await;
        id += 1;
    }
}

#[tokio::test]
async fn a_device_claims_no_more_memory_than_a_session_can_have() {
    let daemon = with_budget("512MiB");
    let hello = ferricl_net::connect::connect(&daemon.address.parse().unwrap(), grpc::PATIENCE).await.unwrap().hello;
    assert!(allocates(&mut session_of(&daemon.address).await, 1, hello.devices[0].global_memory_bytes).await);
}

#[tokio::test]
async fn a_tiny_buffer_counts_for_the_page_that_it_takes() {
    let daemon = with_budget("512MiB");
    let mut session = session_of(&token(&daemon, "alice --memory 2MiB")).await;
    let pages = 2 * MIB / rustix::param::page_size() as u64;
    session.send((1..pages).map(|id| grpc::buffer(id, 4))).await;
    assert!(allocates(&mut session, pages, 4).await && !allocates(&mut session, pages + 1, 4).await);
}

#[tokio::test]
async fn waiting_commands_count_and_end_only_their_own_session() {
    let daemon = with_budget("64MiB");
    let (mut greedy, mut modest) = (session_of(&token(&daemon, "alice")).await, session_of(&daemon.address).await);
    let marker = |event| {
        let operation = Some(Operation::Marker(v1::Marker::default()));
        command::Command::Enqueue(v1::Enqueue { event, wait_for: vec![1], operation, ..Default::default() })
    };
    let gate = command::Command::CreateUserEvent(v1::CreateUserEvent { event: 1 });
    greedy.offer([gate].into_iter().chain((2..500_000).map(marker))).await;
    let reason = ending(&mut greedy).await;
    // The daemon may see a table of the worker's double in size before the worker does.
    let causes = ["waiting commands", "that the session has taken"];
    assert!(causes.iter().any(|cause| reason.contains(cause)) && reason.contains("budget"), "{reason}");
    assert!(allocates(&mut modest, 1, 8 * MIB).await);
}

#[tokio::test]
async fn a_build_or_a_launch_that_does_not_fit_fails_alone() {
    let daemon = with_budget("256MiB");
    let (mut user, mut session) = (client(&daemon.address).await, session_of(&daemon.address).await);
    let macros: String = (0..40).map(|level| format!("#define M{level} M{0} M{0}\n", level + 1)).collect();
    let built = grpc::build(&mut user, &format!("{macros}#define M40 1,\nconstant int all[] = {{M0}};"), &[]).await;
    assert!(built.status < 0 && built.log.contains("no memory for the build"), "{}", built.log);

    let source = "kernel void k(global int *out) { volatile char all[300 << 20]; all[*out] = 1; *out = all[1]; }";
    session.launch(grpc::build(&mut user, source, &[]).await.binary).await;
    let reason = session.completion(1).await.unwrap().reason;
    assert!(reason.contains("of its budget of 256 MiB"), "{reason}");
    assert!(allocates(&mut session, 2, 100 * MIB).await);
}

#[tokio::test]
async fn a_source_that_does_not_fit_is_refused_as_it_arrives() {
    let daemon = with_budget("32MiB");
    let (_requests, mut responses) = grpc::start_build(&mut client(&daemon.address).await, &" ".repeat(40 << 20)).await;
    assert!(responses.message().await.unwrap_err().message().contains("no memory for the request"));
}

#[tokio::test]
async fn reports_that_are_kept_for_resuming_count() {
    let daemon = with_budget("64MiB");
    let resumption = Some(v1::Resumption { key: vec![1; 16].into(), ..Default::default() });
    let open =
        v1::OpenSession { version: PROTOCOL_VERSION, device_id: "cpu0".into(), resumption, ..Default::default() };
    let mut session = Session::try_open(&mut client(&daemon.address).await, Some(open)).await.unwrap();
    // This client never says what it has had.
    session.send([grpc::buffer(1, MIB)].into_iter().chain((1..=16).map(|event| grpc::read(event, 1, 0, MIB)))).await;
    session.completion(16).await.unwrap();
    assert!(!allocates(&mut session, 17, 32 * MIB).await && allocates(&mut session, 18, 16 * MIB).await);
}

#[tokio::test]
async fn the_dsp_slows_a_client_that_never_waits() {
    let daemon = Daemon::start(Transport::Tls);
    let mut alice = client(&token(&daemon, "alice --queued-commands 20")).await;
    let mut session = open(&mut alice, "dsp0").await.unwrap();
    let built = grpc::build_for(&mut alice, "dsp0", "kernel void k(global int *p) { __cycle_delay(100000); }").await;
    let launches = (2..=200).map(|event| grpc::launch(event, built.binary.clone())[2].clone());
    session.send([grpc::buffer(1, 4)].into_iter().chain(grpc::launch(1, built.binary.clone())).chain(launches)).await;
    assert_eq!(session.completion(200).await.unwrap().reason, "");
}

#[test]
fn the_stacks_of_hundreds_of_cores_leave_a_session_its_memory() {
    if role().is_some() {
        let cl = Cl::new();
        // The first item keeps the launch going until every thread has woken, and made its stack.
        let source = "kernel void k(volatile global int *p) { if (get_global_id(0) == 0) while (++*p < 30000000); }";
        let (count, groups) = (cl.buffer(&[0_u32]), cl.device.max_compute_units().unwrap());
        let kernel = cl.kernel(source, "k");
        cl.run(&kernel, &[count.arg()], &[groups as usize * 64], &[64]);
        return cl.run(&kernel, &[cl.blank::<u8>(48 << 20).arg()], &[64], &[64]);
    }
    // An installation whose worker sees 384 cores.
    let dir = tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap();
    let [source, library, worker] = ["cores.c", "cores.so", "ferricl-cpu-worker"].map(|name| dir.path().join(name));
    let cores =
        "int sched_getaffinity(int pid, long size, char *set) { while (size--) set[size] = -(size < 48); return 0; }";
    fs::write(&source, cores).unwrap();
    output(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]));
    let script = format!("#!/bin/sh\nLD_PRELOAD={library:?} exec {:?} \"$@\"\n", built("ferricl-cpu-worker"));
    fs::write(&worker, script).unwrap();
    fs::set_permissions(&worker, PermissionsExt::from_mode(0o755)).unwrap();
    for name in ["ferricl", "ferricl-compiler"] {
        fs::hard_link(built(name), dir.path().join(name)).unwrap();
    }
    let daemon = Daemon::start_with_options(
        Transport::Tls,
        Command::new(dir.path().join("ferricl")),
        None,
        &["--agents", "cpu"],
    );
    let address = token(&daemon, "alice --memory 64MiB");
    Running::start(&mut rerun_as("client", &address)).expect_success();
}
