//! `Hello` and `Execute`, with no ICD.

use std::time::Duration;

use ferricl_integration_tests::{Daemon, Transport, await_rest, children_of, device_id, eventually, peak_memory};
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::{CHUNK_BYTES, MAX_MESSAGE_BYTES, PROTOCOL_VERSION, v1};
use rustix::process::{Pid, Signal, kill_process};
use tonic::Code;

use crate::grpc::{Session, buffer, build, client, enqueue, evaluate, launch, range, read};

pub const FOREVER: &str = "kernel void k(volatile global int *out) { while (!*out) {} }";

pub fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL).unwrap();
}

#[tokio::test]
async fn a_plain_grpc_client_runs_a_kernel() {
    for transport in Transport::BOTH {
        assert_eq!(
            evaluate(&Daemon::start(transport), "kernel void k(global int *out) { *out = 6 * 7; }", &[]).await,
            42
        );
    }
}

#[tokio::test]
async fn hello_agrees_on_a_version_or_names_both() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let hello = client.hello(v1::HelloRequest { min_version: 0, max_version: 99 }).await.unwrap().into_inner();
    assert_eq!(hello.version, PROTOCOL_VERSION);
    assert_eq!((hello.devices[0].kind(), hello.devices[0].uuid.len()), (v1::DeviceKind::Cpu, 16));
    let refusal = client.hello(v1::HelloRequest { min_version: 98, max_version: 99 }).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(refusal.message().contains("98 to 99"), "{refusal}");
}

#[tokio::test]
async fn a_session_must_open_on_a_known_version_and_device() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let open = |version, id: &str| Some(v1::OpenSession { version, device_id: id.into(), ..Default::default() });
    for (open, code) in [
        (None, Code::InvalidArgument),
        (open(99, device_id()), Code::FailedPrecondition),
        (open(PROTOCOL_VERSION, "gpu9"), Code::NotFound),
    ] {
        assert_eq!(Session::try_open(&mut client, open).await.err().unwrap().code(), code);
    }
}

#[tokio::test]
async fn a_clients_name_cannot_forge_a_log_line() {
    let daemon = Daemon::start(Transport::chosen());
    let client_name = "first\nforged\x1b[31m".into();
    let open =
        v1::OpenSession { version: PROTOCOL_VERSION, device_id: device_id().into(), client_name, ..Default::default() };
    Session::try_open(&mut client(&daemon).await, Some(open)).await.unwrap();
    let log = eventually("it is logged", || Some(daemon.process.errors()).filter(|log| log.contains("forged")));
    assert!(!log.contains("\nforged") && !log.contains('\x1b'), "{log}");
}

#[tokio::test]
async fn the_worker_refuses_sizes_offsets_and_ids_out_of_range() {
    let daemon = Daemon::start(Transport::chosen());
    let mut session = Session::open(&mut client(&daemon).await).await;
    session.send([buffer(1, 64), buffer(2, u64::MAX)]).await;
    for (event, (memory, offset, size, status)) in (1..).zip([
        (1, 0, 65, opencl_sys::CL_INVALID_VALUE),
        (1, u64::MAX, 2, opencl_sys::CL_INVALID_VALUE),
        (2, 0, 1, opencl_sys::CL_INVALID_BUFFER_SIZE),
        (3, 0, 1, opencl_sys::CL_INVALID_MEM_OBJECT),
        (1, 60, 4, opencl_sys::CL_SUCCESS),
    ]) {
        session.send([read(event, memory, offset, size)]).await;
        assert_eq!(session.completion(event).await.unwrap().status, status);
    }
    assert_eq!(session.data, [0; 4]);
}

#[tokio::test]
async fn malformed_traffic_ends_only_its_own_session() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let (mut good, mut bad) = (Session::open(&mut client).await, Session::open(&mut client).await);
    good.send([buffer(1, 4)]).await;
    bad.send([buffer(1, 4), buffer(1, 4)]).await;
    let ending = bad.completion(1).await.unwrap_err();
    assert_eq!(ending.code(), Code::InvalidArgument);
    assert!(ending.message().contains("id 1 is zero or in use"), "{ending}");
    good.send([read(1, 1, 0, 4)]).await;
    assert_eq!(good.completion(1).await.unwrap().status, 0);
}

#[tokio::test]
async fn a_message_over_the_limit_is_refused() {
    let daemon = Daemon::start(Transport::chosen());
    let mut session = Session::open(&mut client(&daemon).await.max_encoding_message_size(usize::MAX)).await;
    let binary = vec![0; MAX_MESSAGE_BYTES].into();
    session.send([Command::CreateProgram(v1::CreateProgram { program: 1, binary })]).await;
    let ending = session.completion(1).await.unwrap_err();
    assert!(ending.message().contains("over the limit"), "{ending}");
}

#[tokio::test]
async fn a_fault_fails_its_launch_with_a_reason_and_then_ends_the_stream() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let built = build(&mut client, "kernel void k(global int *out) { out[32] = 1; }", &[]).await;
    let mut session = Session::open(&mut client).await;
    session.launch(built.binary).await;
    let completion = session.completion(1).await.unwrap();
    assert!(completion.status < 0 && completion.reason.contains("kernel `k`"), "{completion:?}");
    let ending = session.completion(2).await.unwrap_err();
    assert_eq!((ending.code(), ending.message()), (Code::Aborted, &*completion.reason));
}

#[tokio::test]
async fn a_killed_worker_ends_its_stream_with_the_signal() {
    let daemon = Daemon::start(Transport::chosen());
    let [worker] = daemon.workers()[..] else { panic!("there should be one spare worker") };
    let mut session = Session::open(&mut client(&daemon).await).await;
    kill(worker);
    let ending = session.completion(1).await.unwrap_err();
    assert!(ending.code() == Code::Aborted && ending.message().contains("SIGKILL"), "{ending}");
}

/// A process takes a moment to die, in which the request that follows at once may find it.
#[tokio::test]
async fn a_killed_spare_worker_is_replaced() {
    for _ in 0..5 {
        let daemon = Daemon::start(Transport::chosen());
        let mut client = client(&daemon).await;
        kill(daemon.workers()[0]);
        let mut session = Session::open(&mut client).await;
        session.send([buffer(1, 4), read(1, 1, 0, 4)]).await;
        assert_eq!(session.completion(1).await.unwrap().status, 0);
    }
}

#[tokio::test]
async fn a_killed_spare_compiler_is_replaced() {
    for _ in 0..3 {
        let daemon = Daemon::start(Transport::chosen());
        let mut client = client(&daemon).await;
        children_of(daemon.process.pid()).into_iter().for_each(|(pid, _)| kill(pid));
        let built = build(&mut client, FOREVER, &[]).await;
        assert_eq!(built.status, 0, "{}", built.log);
    }
}

#[tokio::test]
async fn a_stalled_session_holds_back_its_client_and_no_other_stream() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let (writer, reader) = (Session::open(&mut client).await, Session::open(&mut client).await);
    let before = peak_memory(daemon.process.pid());

    const SIZE: u64 = 256 << 20;
    reader.send([buffer(1, SIZE), read(1, 1, 0, SIZE)]).await;
    writer.launch(build(&mut client, FOREVER, &[]).await.binary).await;
    writer
        .send([
            buffer(2, SIZE),
            enqueue(2, Operation::Write(v1::Write { target: range(2, 0, SIZE), ..Default::default() })),
        ])
        .await;
    let piece = Command::Data(v1::Data { event: 2, bytes: vec![1; CHUNK_BYTES].into() });
    let mut pieces = 0;
    while tokio::time::timeout(Duration::from_secs(1), writer.send([piece.clone()])).await.is_ok() {
        pieces += 1;
        assert!(pieces < 64, "the daemon keeps taking bytes that its worker does not");
    }

    let mut other = Session::open(&mut client).await;
    other.send([buffer(1, 4), read(1, 1, 0, 4)]).await;
    assert_eq!(other.completion(1).await.unwrap().status, 0);
    assert!(peak_memory(daemon.process.pid()).saturating_sub(before) < 64 << 20);
}

#[tokio::test]
async fn a_read_outside_any_queue_does_not_pass_a_launch_that_needs_compiling() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let binary = build(&mut client, "kernel void k(global int *out) { *out = 7; }", &[]).await.binary;
    let mut session = Session::open(&mut client).await;
    session.send([buffer(1, 4)].into_iter().chain(launch(1, binary)).chain([read(2, 1, 0, 4)])).await;
    assert_eq!(session.completion(2).await.unwrap().status, 0);
    assert_eq!(session.data, 7_i32.to_le_bytes());
}

#[tokio::test]
async fn idle_sessions_wake_no_process() {
    let daemon = Daemon::start(Transport::chosen());
    let mut sessions = Vec::new();
    for _ in 0..2 {
        let mut session = Session::open(&mut client(&daemon).await).await;
        session.send([buffer(1, 4), read(1, 1, 0, 4)]).await;
        session.completion(1).await.unwrap();
        sessions.push(session);
        await_rest(daemon.process.pid());
    }
    for session in &mut sessions {
        session.send([read(2, 1, 0, 4)]).await;
        assert_eq!(session.completion(2).await.unwrap().status, 0);
    }
}
