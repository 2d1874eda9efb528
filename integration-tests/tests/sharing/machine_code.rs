//! A kernel that has become any machine code at all, in the real CPU worker. The test stands in for the daemon, and
//! answers the worker's request for code with an object compiled from C.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Transport, built, ferricl_on_an_old_kernel};
use ferricl_ipc::ring::Ring;
use ferricl_ipc::{descriptors, frame};
use ferricl_proto::agent::v1::{
    CodeResult, FromWorker, KernelCode, SessionLimits, ToWorker, code_result, from_worker, to_worker,
};
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, CommandBatch, ReportBatch};

use crate::{FOREVER, client, grpc, open, output};

/// Stores what each system call returns. The first is allowed, which shows that the calls are made.
const ACTS: &str = r#"
#include <sys/syscall.h>
static long call(long number, long a, long b, long c) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
#endif
}
void __ferricl_run_group(long **arguments) {
    long *out = arguments[0];
    *out++ = call(SYS_getpid, 0, 0, 0);
    *out++ = call(SYS_openat, -100, (long)FILE, 0);
    *out++ = call(SYS_socket, 2, 1, 0);
    *out++ = call(SYS_socket, 1, 1, 0);
    *out++ = call(SYS_clone, 17, 0, 0);
    *out++ = call(SYS_execve, (long)FILE, 0, 0);
    *out++ = call(SYS_kill, DAEMON, 0, 0);
    *out++ = call(SYS_tgkill, DAEMON, DAEMON, 0);
    *out++ = call(SYS_prlimit64, DAEMON, 0, 0);
}"#;
const RESULTS: u64 = 9;

#[tokio::test]
async fn a_kernel_cannot_open_a_file_make_a_socket_start_a_process_or_signal_the_daemon() {
    let (daemon, dir) = (Daemon::start(Transport::Unix), tempfile::tempdir().unwrap());
    let binary = grpc::build(&mut client(&daemon.address).await, FOREVER, &[]).await.binary;
    let (source, object) = (dir.path().join("acts.c"), dir.path().join("acts.o"));
    std::fs::write(&source, ACTS).unwrap();
    let facts = [format!("-DFILE={source:?}"), format!("-DDAEMON={}", std::process::id())];
    output(
        Command::new("cc")
            .args(["-c", "-O1", "-fPIC", "-fno-stack-protector"])
            .args(facts)
            .arg(&source)
            .arg("-o")
            .arg(&object),
    );

    let ((mut control, theirs), (ring, files)) = (UnixStream::pair().unwrap(), Ring::create().unwrap());
    let mut worker = Command::new(built("ferricl-cpu-worker")).stdin(OwnedFd::from(theirs)).spawn().unwrap();
    descriptors::send(&control, files.each_ref().map(AsFd::as_fd)).unwrap();
    drop(files);
    let v1::command::Command::Enqueue(read) = grpc::read(2, 1, 0, 8 * RESULTS) else { panic!() };
    let read = v1::command::Command::Enqueue(v1::Enqueue { wait_for: vec![1], ..read });
    let commands = [grpc::buffer(1, 8 * RESULTS)].into_iter().chain(grpc::launch(1, binary)).chain([read]);
    let commands = commands.map(|command| v1::Command { command: Some(command) }).collect();
    frame::write(&mut &ring, &CommandBatch { commands, ..Default::default() }).and_then(|()| (&ring).flush()).unwrap();
    ring.close();
    while let Some(FromWorker { message: Some(message) }) = frame::read(&mut control).unwrap() {
        let message = Some(match message {
            from_worker::Message::Ready(_) => to_worker::Message::Start(SessionLimits::default()),
            from_worker::Message::Code(_) => {
                let code = KernelCode { object: std::fs::read(&object).unwrap().into(), ..Default::default() };
                to_worker::Message::Code(CodeResult { result: Some(code_result::Result::Code(code)) })
            }
            other => panic!("{other:?}"),
        });
        frame::write(&mut control, &ToWorker { message }).unwrap();
    }
    drop(control);
    assert!(worker.wait().unwrap().success());

    let mut results = Vec::new();
    for report in std::iter::from_fn(|| frame::read::<ReportBatch>(&mut &ring).unwrap()).flat_map(|batch| batch.reports)
    {
        match report.report.unwrap() {
            Report::Data(data) => results.extend(data.bytes.chunks(8).map(bytemuck::pod_read_unaligned::<i64>)),
            Report::Completion(completion) => assert_eq!(completion.reason, ""),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(results, [&[worker.id().into()][..], &[-i64::from(libc::EPERM); 8]].concat());
}

#[tokio::test]
async fn kernels_run_on_the_cpu_and_the_dsp_with_no_system_call_newer_than_linux_5_0() {
    let daemon = Daemon::start_with(Transport::Unix, ferricl_on_an_old_kernel(), None);
    let mut client = client(&daemon.address).await;
    for device in ["cpu0", "dsp0"] {
        let mut session = open(&mut client, device).await.unwrap();
        session
            .launch(grpc::build_for(&mut client, device, "kernel void k(global int *p) { *p = 5; }").await.binary)
            .await;
        assert_eq!(session.completion(1).await.unwrap().reason, "");
        session.send([grpc::read(2, 1, 0, 4)]).await;
        session.completion(2).await.unwrap();
        assert_eq!(session.data, 5_i32.to_ne_bytes());
    }
}
