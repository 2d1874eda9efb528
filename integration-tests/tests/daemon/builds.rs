//! The compiler's process, and the cache in front of it.

use std::fs;
use std::path::{Path, PathBuf};

use ferricl_integration_tests::{Daemon, Transport, built, children_of, eventually, ferricl, is_alive};
use ferricl_net::connect::connect;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::{self, build_request, build_response};
use rustix::process::{Pid, Signal, kill_process};

use crate::grpc::{Client, PATIENCE, Session, buffer, build, client, evaluate, launch, start_build};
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

#[tokio::test]
async fn the_cache_outlasts_a_change_of_variables_but_not_of_llvm() {
    let (state, libraries) = (tempfile::tempdir().unwrap(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let entries_after_a_run = async |program: &Path, variables: &[(&str, &Path)]| {
        let mut command = std::process::Command::new(program);
        for (name, value) in ferricl().envs(variables.iter().copied()).get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let daemon = Daemon::start_with(Transport::Unix, command, Some(state.path()));
        assert_eq!(evaluate(&daemon, PLAIN, &[]).await, 5);
        let maps = fs::read_to_string(format!("/proc/{}/maps", zygote(&daemon))).unwrap();
        let clang = maps.split_whitespace().find(|word| word.contains("/libclang-cpp")).map(PathBuf::from);
        (cache_entries(&daemon).len(), clang)
    };
    let mut program = built("ferricl");
    let (entries, clang) = entries_after_a_run(&program, &[]).await;
    let variables = [("LD_LIBRARY_PATH", libraries.path()), ("FERRICL_STRICT_BOUNDS", Path::new("0"))];
    assert_eq!(entries_after_a_run(&program, &variables).await.0, entries);
    // A copy has a new time of change, as an upgraded file does. LLVM is a shared library, or a part of the compiler.
    let llvm = clang.clone().unwrap_or(built("ferricl-compiler"));
    fs::copy(&llvm, libraries.path().join(llvm.file_name().unwrap())).unwrap();
    if clang.is_none() {
        program = libraries.path().join("ferricl");
        for name in ["ferricl", "ferricl-cpu-worker"] {
            fs::hard_link(built(name), libraries.path().join(name)).unwrap();
        }
    }
    assert_eq!(entries_after_a_run(&program, &variables).await.0, 2 * entries);
}

/// The process that does a new build, which is found while it waits for a file.
async fn next_builder(daemon: &Daemon, client: &mut Client) -> u64 {
    let source = format!("// {:?}\n#include \"value.h\"\n{PLAIN}", std::time::Instant::now());
    let (requests, mut responses) = start_build(client, &source).await;
    let mut builder = None;
    while let Some(build_response::Response::Wanted(path)) = responses.message().await.unwrap().unwrap().response {
        let listed = daemon.manage("session list --json").output().unwrap().stdout;
        builder = serde_json::from_slice::<serde_json::Value>(&listed).unwrap()["builds"][0]["workerPid"].as_u64();
        let file = v1::SourceFile { path, contents: Some("\n".into()) };
        requests.send(v1::BuildRequest { request: Some(build_request::Request::File(file)) }).await.unwrap();
    }
    builder.unwrap()
}

#[tokio::test]
async fn a_compilers_process_serves_one_user_and_soon_ends() {
    let daemon = Daemon::start(Transport::Tls);
    let local = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    let mut users = [client(&daemon).await, connect(&local.parse().unwrap(), PATIENCE).await.unwrap().client];
    let mut builders = [Vec::new(), Vec::new()];
    // On a busy machine, a process may end before its user's next build.
    while !builders.iter().all(|own: &Vec<u64>| own.windows(2).any(|pair| pair[0] == pair[1])) {
        assert!(builders[0].len() < 20, "no process did a second job: {builders:?}");
        for (user, own) in users.iter_mut().zip(&mut builders) {
            own.push(next_builder(&daemon, user).await);
        }
    }
    assert!(builders[0].iter().all(|pid| !builders[1].contains(pid)), "{builders:?}");
    let compiler = zygote(&daemon);
    eventually("only the spare is left", || (children_of(compiler).len() == 1).then_some(()));
}

#[tokio::test]
async fn anonymous_clients_share_no_compilers_process() {
    let daemon = Daemon::start(Transport::Tcp);
    let mut client = client(&daemon).await;
    assert_ne!(next_builder(&daemon, &mut client).await, next_builder(&daemon, &mut client).await);
}

#[tokio::test]
async fn earlier_jobs_change_no_binary_and_a_killed_idle_process_fails_no_build() {
    let source = |field| format!("struct s {{ {field} a; }}; kernel void k(global struct s *out) {{ out[1].a = 5; }}");
    let (first, second) = (Daemon::start(Transport::Unix), Daemon::start(Transport::Unix));
    let (mut fresh, mut used) = (client(&first).await, client(&second).await);
    assert_eq!(build(&mut used, &source("char"), &[]).await.status, 0);
    let built = build(&mut used, &source("int"), &[]).await;
    assert!(built.status == 0 && built.binary == build(&mut fresh, &source("int"), &[]).await.binary);
    children_of(zygote(&first)).into_iter().for_each(|(pid, _)| kill(pid));
    assert_eq!(evaluate(&first, PLAIN, &[]).await, 5);
}

#[tokio::test]
async fn a_queued_launch_is_compiled_before_its_turn() {
    let daemon = Daemon::start(Transport::chosen());
    let mut client = client(&daemon).await;
    let [program, kernel, Command::Enqueue(launch)] = launch(2, build(&mut client, PLAIN, &[]).await.binary) else {
        panic!()
    };
    let (before, mut session) = (cache_entries(&daemon).len(), Session::open(&mut client).await);
    let launch = Command::Enqueue(v1::Enqueue { queue: 1, wait_for: vec![1], ..launch });
    let queue = Command::CreateQueue(v1::CreateQueue { queue: 1, ..Default::default() });
    let gate = Command::CreateUserEvent(v1::CreateUserEvent { event: 1 });
    session.send([queue, buffer(1, 4), program, kernel, gate, launch]).await;
    let has_code = async {
        while cache_entries(&daemon).len() == before {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, has_code).await.unwrap();
    session.send([Command::SetUserEvent(v1::SetUserEvent { event: 1, ..Default::default() })]).await;
    assert_eq!(session.completion(2).await.unwrap().status, 0);
}
