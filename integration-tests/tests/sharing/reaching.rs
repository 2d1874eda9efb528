//! A program finds a live server through a crowd, a brief outage or a flood, and the server outlives its surroundings.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ferricl_integration_tests::{
    Cl, Daemon, PATIENT, Running, Transport, built, eventually, ferricl, python, rerun_as, role,
};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::{PATIENCE, allocates, client, devices, host_and_port, open, output};

/// In a child, runs a kernel on this many words and checks them. Says whether this is a child.
pub fn acted_as_program(words: u32) -> bool {
    let Some(_) = role() else { return false };
    let (cl, words) = (Cl::new(), Vec::from_iter(0..words));
    let kernel = cl.kernel("kernel void twice(global uint *x) { x[get_global_id(0)] *= 2; }", "twice");
    let mut buffer = cl.blank(words.len());
    // Enough transfers for the buffer to be given a file, on the daemon's machine.
    for _ in 0..4 {
        cl.write(&mut buffer, &words);
    }
    cl.run(&kernel, &[buffer.arg()], &[words.len()], &[]);
    assert!(cl.read(&buffer).into_iter().eq(words.iter().map(|word| word * 2)));
    true
}

/// A program with the deadlines that users have.
fn program(servers: &str) -> Command {
    let mut command = rerun_as("program", servers);
    command.env_remove(PATIENT.0);
    command
}

fn limited(mut command: Command, resource: Resource, most: u64) -> Command {
    // SAFETY: the closure makes one system call, and touches no memory.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?)) };
    command
}

#[test]
fn two_hundred_programs_that_start_together_on_one_core_all_run() {
    if acted_as_program(16) {
        return;
    }
    // SAFETY: the set is plain bits, and the calls change only this thread and the processes that it starts.
    unsafe {
        let mut core = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().try_into().unwrap(), &mut core);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&core), &core), 0);
    }
    let daemon = Daemon::start(Transport::Tls);
    // They all find the daemon too busy to answer for longer than a person would wait for a dead one.
    daemon.process.signal(Signal::STOP);
    let mut programs = Vec::from_iter((0..200).map(|_| Running::start(&mut program(&daemon.address))));
    thread::sleep(Duration::from_secs(2));
    daemon.process.signal(Signal::CONT);
    programs.iter_mut().for_each(Running::expect_success);
}

#[test]
fn a_program_waits_out_a_drop_of_two_seconds() {
    if acted_as_program(16) {
        return;
    }
    let (daemon, relay) = (Daemon::start(Transport::Tls), TcpListener::bind("127.0.0.1:0").unwrap());
    let target = host_and_port(&daemon.address).to_owned();
    let address = daemon.address.replace(&target, &relay.local_addr().unwrap().to_string());
    thread::spawn(move || {
        let mut first = None;
        for near in relay.incoming().flatten() {
            if first.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(2) {
                continue;
            }
            let far = TcpStream::connect(&target).unwrap();
            for ends in [[&near, &far], [&far, &near]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                thread::spawn(move || drop((io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))));
            }
        }
    });
    Running::start(&mut program(&address)).expect_success();
}

#[tokio::test]
async fn idle_connections_with_no_token_are_few_and_shut_nobody_out() {
    // It then has room for 256 of them.
    let daemon = Daemon::start_with(Transport::Tls, limited(ferricl(), Resource::Nofile, 2048), None);
    let mut session = open(&mut client(&daemon.address).await, "cpu0").await.unwrap();
    let mut idle = Vec::from_iter((0..300).map(|_| TcpStream::connect(host_and_port(&daemon.address)).unwrap()));
    assert!(output(&mut devices(&daemon.address)).contains("cpu0"));
    let (pushed_out, kept) = idle.split_at_mut(45);
    for stream in pushed_out {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    assert!(kept.len() < 256 && allocates(&mut session, 1, 4).await);
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up() {
    let (dir, (_unread, full)) = (tempfile::tempdir().unwrap(), io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&full, true).unwrap();
    while rustix::io::write(&full, &[0; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&full, false).unwrap();
    let mut serve = ferricl();
    serve.args(["serve", "--runtime-dir"]).arg(dir.path()).arg("--state-dir").arg(dir.path());
    // SAFETY: the closure makes one system call, and touches no memory.
    unsafe { serve.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut daemon = serve.stdin(Stdio::null()).stdout(full.try_clone().unwrap()).stderr(full).spawn().unwrap();
    let socket = dir.path().join("compute.sock");
    eventually("it listens", || dir.path().join("admin.sock").exists().then_some(()));
    let doctor = Running::start(ferricl().args(["doctor", "--server", &format!("unix:{}", socket.display())]));
    assert!(doctor.line("ok    test kernel: cpu0").contains("gave the right results"));
    drop(doctor);
    rustix::process::kill_process(rustix::process::Pid::from_child(&daemon), Signal::TERM).unwrap();
    assert!(eventually("it exits", || daemon.try_wait().unwrap()).success());
    daemon.wait().unwrap();
}

#[test]
fn a_limit_on_file_size_kills_no_program_and_no_daemon() {
    if acted_as_program(2 << 20) {
        return;
    }
    let (daemon, trace) = (Daemon::start(Transport::Unix), tempfile::NamedTempFile::new().unwrap());
    let mut traced = limited(rerun_as("program", &daemon.address), Resource::Fsize, 512);
    let mut traced = Running::start(traced.env("FERRICL_TRACE", trace.path()));
    traced.expect_success();
    assert!(traced.errors().contains("`ulimit -f` allows 512") && fs::read(&trace).unwrap().ends_with(b"]\n"));

    let mut private = limited(ferricl(), Resource::Fsize, 4 << 20);
    let doctor = Running::start(private.args(["run", "--"]).arg(built("ferricl")).arg("doctor"));
    assert!(doctor.line("ok    test kernel: cpu0").contains("gave the right results"));
}

#[test]
fn pythons_client_manages_the_daemon_with_the_sockets_path_as_its_authority() {
    // From version 1.57 that authority is the default. Debian 12 has an older one, which must be told.
    const SCRIPT: &str = "
import grpc, sys, urllib.parse
for options in [], [('grpc.default_authority', urllib.parse.quote(sys.argv[1][1:], safe=''))]:
    call = grpc.insecure_channel('unix:' + sys.argv[1], options).unary_unary('/ferricl.v1.Admin/ListDevices')
    print(*(b'cpu0' in call(b'', timeout=int(sys.argv[2])) for _ in range(2)))
";
    let (daemon, mut python) = (Daemon::start(Transport::Unix), Command::new(python()));
    python.args(["-c", SCRIPT]).arg(daemon.runtime_dir().join("admin.sock")).arg(PATIENCE.as_secs().to_string());
    assert_eq!(output(&mut python), "True True\nTrue True\n");
}
