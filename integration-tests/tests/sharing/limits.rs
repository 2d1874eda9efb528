//! What a token may use.

use ferricl_integration_tests::{Daemon, Transport, assert_fails, await_rest, ferricl};
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, BuildRequest, command, release};
use tonic::Code;

use crate::{FOREVER, allocates, client, devices, ending, grpc, json, open, output, token};

#[tokio::test]
async fn a_token_sees_and_uses_only_its_devices() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --device dsp0");
    let listed = output(&mut devices(&address));
    assert!(listed.contains("dsp0") && !listed.contains("cpu0"), "{listed}");
    let mut alice = client(&address).await;
    assert_eq!(open(&mut alice, "cpu0").await.err().unwrap().code(), Code::PermissionDenied);
    assert_eq!(grpc::start_build(&mut alice, "").await.1.message().await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn sessions_and_builds_are_counted_across_a_tokens_connections() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --sessions 1 --builds 1");
    let (mut first, mut second) = (client(&address).await, client(&address).await);
    let _session = open(&mut first, "cpu0").await.unwrap();
    let _build = grpc::start_build(&mut first, "#include \"never.h\"").await;
    let refused = open(&mut second, "cpu0").await.err().unwrap();
    assert_eq!(refused.message(), "the token `alice` has reached its limit of sessions at once: 1");
    let refused = second.build(tokio_stream::empty::<BuildRequest>()).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);

    output(daemon.manage("session end").arg(json(&daemon, "session list")["sessions"][0]["id"].as_str().unwrap()));
    assert!(allocates(&mut open(&mut second, "cpu0").await.unwrap(), 1, 4).await);
}

#[tokio::test]
async fn memory_is_limited_on_each_device_and_the_queries_say_so() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --memory 8MiB");
    let clinfo = output(ferricl().args(["run", "--server", &address, "--device", "all", "--", "clinfo", "--raw"]));
    let sizes = clinfo.lines().filter_map(|line| Some(line.split_once("CL_DEVICE_GLOBAL_MEM_SIZE")?.1.trim()));
    assert_eq!(Vec::from_iter(sizes), ["8388608"; 2]);
    for device in ["cpu0", "dsp0"] {
        let mut session = open(&mut client(&address).await, device).await.unwrap();
        assert!(allocates(&mut session, 1, 5 << 20).await, "{device}");
        assert!(!allocates(&mut session, 2, 5 << 20).await, "{device}");
        let first = ferricl_proto::v1::Release { object: Some(release::Object::Memory(1)) };
        session.send([command::Command::Release(first)]).await;
        assert!(allocates(&mut session, 3, 5 << 20).await, "{device}");
    }
    assert!(allocates(&mut open(&mut client(&daemon.address).await, "cpu0").await.unwrap(), 1, 16 << 20).await);
}

#[tokio::test]
async fn a_tokens_sessions_share_its_memory() {
    let daemon = Daemon::start(Transport::Tls);
    let mut alice = client(&token(&daemon, "alice --memory 8MiB")).await;
    let (mut first, mut second) = (open(&mut alice, "cpu0").await.unwrap(), open(&mut alice, "cpu0").await.unwrap());
    assert!(allocates(&mut first, 1, 5 << 20).await);
    second.send([grpc::buffer(1, 5 << 20), grpc::read(1, 1, 0, 4)]).await;
    let reason = second.completion(1).await.unwrap().reason;
    assert_eq!(reason, "5242880 bytes do not fit: the sessions of `alice` hold 5242880 of its 8388608 bytes");
    assert!(allocates(&mut second, 2, 3 << 20).await);

    output(daemon.manage("session end").arg(json(&daemon, "session list")["sessions"][0]["id"].as_str().unwrap()));
    assert!(allocates(&mut second, 3, 5 << 20).await);
}

#[tokio::test]
async fn an_object_past_the_limit_fails_alone() {
    let daemon = Daemon::start(Transport::Tls);
    let mut session = open(&mut client(&token(&daemon, "alice --objects 3")).await, "cpu0").await.unwrap();
    session.send((1..=4).map(|id| grpc::buffer(id, 4)).chain([grpc::read(1, 4, 0, 4), grpc::read(2, 3, 0, 4)])).await;
    assert_eq!(session.completion(1).await.unwrap().reason, "the session is at its limit of 3 memory objects");
    assert_eq!(session.completion(2).await.unwrap().status, 0);
    session.send((5..=7).map(|id| grpc::buffer(id, 4))).await;
    assert_eq!(ending(&mut session).await, "a session may hold at most 3 objects of one kind");
}

#[tokio::test]
async fn commands_that_wait_are_limited_and_those_that_run_are_not() {
    let daemon = Daemon::start(Transport::Tls);
    let mut session = open(&mut client(&token(&daemon, "alice --queued-commands 10")).await, "cpu0").await.unwrap();
    let marker = |event, wait_for: &[u64]| {
        let (wait_for, operation) = (wait_for.into(), Some(Operation::Marker(v1::Marker::default())));
        command::Command::Enqueue(v1::Enqueue { event, wait_for, operation, report: true, ..Default::default() })
    };
    session.send((1..=100).map(|event| marker(event, &[]))).await;
    assert_eq!(session.completion(100).await.unwrap().status, 0);
    let gate = command::Command::CreateUserEvent(v1::CreateUserEvent { event: 101 });
    session.send([gate].into_iter().chain((102..=111).map(|event| marker(event, &[101])))).await;
    assert_eq!(ending(&mut session).await, "a session may hold at most 10 queued commands and failed events");
}

#[tokio::test]
async fn recorded_commands_are_limited_until_their_buffer_is_released() {
    use command::Command::{CreateCommandBuffer, Record, Release};
    let daemon = Daemon::start(Transport::Tls);
    let mut session = open(&mut client(&token(&daemon, "alice --queued-commands 10")).await, "cpu0").await.unwrap();
    let fill = v1::record::Operation::Fill(v1::Fill { target: grpc::range(1, 0, 4), pattern: vec![1].into() });
    session.send([grpc::buffer(1, 4)]).await;
    let refusal = "the session is at its limit of 10 recorded commands";
    for (id, count, reason) in [(1, 6, ""), (2, 5, refusal), (3, 4, ""), (4, 6, "")] {
        let first = Release(v1::Release { object: Some(release::Object::CommandBuffer(1)) });
        let create = CreateCommandBuffer(v1::CreateCommandBuffer { command_buffer: id });
        let records = vec![Record(v1::Record { command_buffer: id, operation: Some(fill.clone()) }); count];
        let replay = grpc::enqueue(id, Operation::Replay(v1::Replay { command_buffer: id }));
        session.send((id == 4).then_some(first).into_iter().chain([create]).chain(records).chain([replay])).await;
        assert_eq!(session.completion(id).await.unwrap().reason, reason);
    }
}

#[tokio::test]
async fn a_kernel_that_runs_too_long_ends_its_session_on_either_device() {
    let daemon = Daemon::start(Transport::Tls);
    let mut alice = client(&token(&daemon, "alice --kernel-time 200ms")).await;
    for device in ["cpu0", "dsp0"] {
        let mut session = open(&mut alice, device).await.unwrap();
        let binary = grpc::build_for(&mut alice, device, FOREVER).await.binary;
        await_rest(daemon.process.pid());
        session.launch(binary).await;
        assert_eq!(ending(&mut session).await, "kernel `k` ran for its limit of 200ms");
    }
}

#[tokio::test]
async fn a_build_that_takes_too_much_fails_with_the_limit_in_its_log() {
    let daemon = Daemon::start(Transport::Tls);
    // Each level doubles the text, so there is no end to the time and memory that it takes.
    let macros: String = (0..40).map(|level| format!("#define M{level} M{0} M{0}\n", level + 1)).collect();
    let source = format!("{macros}#define M40 1,\nconstant int all[] = {{M0}};");
    for (limit, said) in
        [("--build-time 300ms", "its limit of 300ms"), ("--build-memory 128MiB", "its limit of memory")]
    {
        let mut user = client(&token(&daemon, &format!("user{} {limit}", limit.len()))).await;
        let built = grpc::build(&mut user, &source, &[]).await;
        assert!(built.status < 0 && built.log.contains(said), "{}", built.log);
    }
    assert_eq!(
        grpc::build(&mut client(&token(&daemon, "bob --build-memory 128MiB")).await, FOREVER, &[]).await.log,
        ""
    );
}

#[test]
fn every_limit_outlives_the_daemon_and_a_token_stored_without_some_gets_the_defaults() {
    let state = tempfile::tempdir().unwrap();
    let start = || Daemon::start_with(Transport::Tls, ferricl(), Some(state.path()));
    let flags = "--objects 5 --queued-commands 6 --kernel-time 1500ms --build-time 2min --build-memory 1GiB";
    token(&start(), &format!("alice {flags}"));
    let stored = format!(
        r#"{{"version":1,"sha256":"{}","admin":false,"created":1,"devices":[],"sessions":3,"builds":0,"memory_bytes":0}}"#,
        "0".repeat(64)
    );
    std::fs::write(state.path().join("tokens/bob.json"), stored).unwrap();
    let tokens = json(&start(), "token list");
    let limits = |index: usize| {
        let names = ["sessions", "objects", "queuedCommands", "kernelTime", "buildTime", "buildMemoryBytes"];
        names.map(|name| tokens["tokens"][index]["limits"][name].to_string().replace('"', "")).join(" ")
    };
    assert_eq!(limits(0), "64 5 6 1.500s 120s 1073741824");
    assert_eq!(limits(1), "3 1000000 1000000 3600s 600s 4294967296");
}

#[tokio::test]
async fn one_users_build_is_no_hit_in_the_cache_for_another() {
    let daemon = Daemon::start(Transport::Tls);
    let (alice, bob) = (token(&daemon, "alice"), token(&daemon, "bob"));
    let mut entries = Vec::new();
    for address in [&alice, &alice, &bob] {
        let mut user = client(address).await;
        let binary = grpc::build(&mut user, "kernel void k(global int *out) { *out = 1; }", &[]).await.binary;
        let mut session = open(&mut user, "cpu0").await.unwrap();
        session.launch(binary).await;
        assert_eq!(session.completion(1).await.unwrap().status, 0);
        entries.push(std::fs::read_dir(daemon.state_dir.join("cache")).unwrap().count());
    }
    assert_eq!(entries, [entries[0], entries[0], 2 * entries[0]]);
}

#[tokio::test]
async fn a_unix_user_can_be_given_limits_which_all_its_connections_share() {
    let (file, uid) = (tempfile::NamedTempFile::new().unwrap(), rustix::process::geteuid().as_raw());
    let tables = format!("[unix_users.all]\nsessions = 2\nmemory = '1MiB'\n[unix_users.{uid}]\nmemory = '8MiB'\n");
    std::fs::write(&file, tables).unwrap();
    let daemon =
        Daemon::start_with_options(Transport::Unix, ferricl(), None, &["--config", file.path().to_str().unwrap()]);
    let session = async || open(&mut client(&daemon.address).await, "cpu0").await;
    let (mut first, mut second) = (session().await.unwrap(), session().await.unwrap());
    assert!(allocates(&mut first, 1, 5 << 20).await && !allocates(&mut second, 1, 5 << 20).await);
    let refusal = session().await.err().unwrap();
    assert_eq!(refusal.message(), format!("the Unix user {uid} has reached its limit of sessions at once: 2"));

    std::fs::write(&file, "[unix_users.alice]\n").unwrap();
    assert_fails(&mut daemon.manage("reload"), "`id -u NAME`");
    std::fs::write(&file, "").unwrap();
    output(&mut daemon.manage("reload"));
    assert!(allocates(&mut session().await.unwrap(), 1, 16 << 20).await);
}
