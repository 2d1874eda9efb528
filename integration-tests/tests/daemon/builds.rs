//! The compiler's process, and the cache in front of it.

use std::fs;
use std::path::{Path, PathBuf};

use ferricl_integration_tests::{Daemon, Transport, children_of, eventually, ferricl, is_alive};
use ferricl_proto::v1::{self, build_request, build_response};
use rustix::process::{Pid, Signal, kill_process};

use crate::grpc::{build, client, evaluate, start_build};
use crate::sessions::kill;

const PLAIN: &str = "kernel void k(global int *out) { *out = 5; }";
const INCLUDING: &str = "#if __has_include(\"value.h\")\n#include \"value.h\"\n#else\n#define VALUE -1\n#endif\n\
                         kernel void k(global int *out) { *out = VALUE; }";

fn daemon_in(state_dir: &Path) -> Daemon {
    // Each user has its own entries, and only the socket's user is the same for every daemon.
    Daemon::start_with(Transport::Unix, ferricl(), Some(state_dir))
}

fn zygote(daemon: &Daemon) -> u32 {
    children_of(daemon.process.pid()).into_iter().find(|(_, name)| name.starts_with("ferricl-comp")).unwrap().0
}

fn spare_job(zygote: u32) -> u32 {
    eventually("the compiler has its spare job", || children_of(zygote).pop()).0
}

fn cache_entries(daemon: &Daemon) -> Vec<PathBuf> {
    fs::read_dir(daemon.state_dir.join("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn a_restarted_daemon_builds_and_launches_from_its_cache_alone() {
    let (state, files) = (tempfile::tempdir().unwrap(), [("value.h", "#define VALUE 3")]);
    assert_eq!(evaluate(&daemon_in(state.path()), INCLUDING, &files).await, 3);
    let daemon = daemon_in(state.path());
    let compiler = zygote(&daemon);
    for pid in [compiler, spare_job(compiler)] {
        kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::STOP).unwrap();
    }
    assert_eq!(evaluate(&daemon, INCLUDING, &files).await, 3);
}

#[tokio::test]
async fn a_cached_build_follows_changes_to_the_clients_files() {
    let daemon = Daemon::start(Transport::chosen());
    for _ in 0..2 {
        assert_eq!(evaluate(&daemon, INCLUDING, &[]).await, -1);
        assert_eq!(evaluate(&daemon, INCLUDING, &[("value.h", "#define VALUE 1")]).await, 1);
        assert_eq!(evaluate(&daemon, INCLUDING, &[("value.h", "#define VALUE 2")]).await, 2);
    }
}

#[tokio::test]
async fn damaged_entries_are_rebuilt() {
    let daemon = Daemon::start(Transport::chosen());
    assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
    let mut damaged = Vec::new();
    for entry in cache_entries(&daemon) {
        let mut bytes = fs::read(&entry).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
        fs::write(&entry, &bytes).unwrap();
        damaged.push((entry, bytes));
    }
    assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
    assert!(damaged.len() >= 2 && damaged.iter().all(|(entry, bytes)| fs::read(entry).unwrap() != *bytes));
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_fails_no_build() {
    let not_a_directory = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(
        evaluate(&Daemon::start_with(Transport::Unix, ferricl(), Some(not_a_directory.path())), PLAIN, &[]).await,
        5
    );
}

#[tokio::test]
async fn a_source_cannot_include_the_servers_files() {
    let daemon = Daemon::start(Transport::chosen());
    let header = tempfile::NamedTempFile::new().unwrap();
    fs::write(&header, PLAIN).unwrap();
    let built = build(&mut client(&daemon).await, &format!("#include {:?}\n", header.path()), &[]).await;
    assert!(built.status < 0 && built.log.contains("not found"), "{}", built.log);
}

#[tokio::test]
async fn a_compiler_that_dies_fails_one_build() {
    let daemon = Daemon::start(Transport::chosen());
    let (requests, mut responses) = start_build(&mut client(&daemon).await, INCLUDING).await;
    let Some(build_response::Response::Wanted(path)) = responses.message().await.unwrap().unwrap().response else {
        panic!()
    };
    let compiler = zygote(&daemon);
    let jobs = children_of(compiler);
    kill(compiler);
    eventually("its jobs have died with it", || jobs.iter().all(|job| !is_alive(job.0)).then_some(()));
    let file = v1::SourceFile { path, contents: None };
    requests.send(v1::BuildRequest { request: Some(build_request::Request::File(file)) }).await.unwrap();
    let Some(build_response::Response::Result(result)) = responses.message().await.unwrap().unwrap().response else {
        panic!()
    };
    assert!(result.status < 0 && result.log.contains("the compiler crashed"), "{}", result.log);
    assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
}

#[tokio::test]
async fn a_killed_spare_job_fails_no_build() {
    for _ in 0..3 {
        let daemon = Daemon::start(Transport::chosen());
        let mut client = client(&daemon).await;
        kill(spare_job(zygote(&daemon)));
        let built = build(&mut client, PLAIN, &[]).await;
        assert_eq!(built.status, 0, "{}", built.log);
    }
}

#[tokio::test]
async fn a_source_that_overflows_the_compilers_stack_is_a_failed_build() {
    let daemon = Daemon::start(Transport::chosen());
    let source = format!("kernel void k(global int *out) {{ *out = {}1; }}", "~".repeat(2_000_000));
    let built = build(&mut client(&daemon).await, &source, &[]).await;
    assert!(built.status < 0 && built.log.contains("error"), "{:.500}", built.log);
    assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
}

#[tokio::test]
async fn clients_that_never_answer_hold_up_no_build_and_leave_no_process() {
    let daemon = Daemon::start(Transport::chosen());
    let (mut client, mut stalled) = (client(&daemon).await, Vec::new());
    for _ in 0..std::thread::available_parallelism().unwrap().get() {
        let (requests, mut responses) = start_build(&mut client, INCLUDING).await;
        responses.message().await.unwrap();
        stalled.push((requests, responses));
    }
    assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
    drop(stalled);
    let compiler = zygote(&daemon);
    let only_the_spare =
        move || eventually("only the spare job is left", || (children_of(compiler).len() == 1).then_some(()));
    tokio::task::spawn_blocking(only_the_spare).await.unwrap();
}
