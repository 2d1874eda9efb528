//! A dropped connection costs a program nothing but time, until the grace period ends.

use std::convert::Infallible;
use std::io::stdin;
use std::os::unix::process::CommandExt;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use ferricl_integration_tests::{
    Cl, Daemon, Running, Transport, children_of, device_id, eventually, ferricl, is_alive, output, rerun_as, role,
};
use ferricl_net::connect::connect;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::{OpenSession, Resumption};
use opencl_sys as cl;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, setrlimit};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::Code;
use tonic::body::Body;
use tonic::codegen::http::Response;

use crate::calls::{NULL, buffer, contents, kernel, launch, noise, set_argument, source, target};
use crate::grpc::{self, Session};
use crate::recording::Recording;
use crate::relay::Relay;
use crate::{go_on, pause, serve};

const LONG_GRACE: [&str; 2] = ["--resume-grace", "1h"];

fn relayed_client(daemon: &Daemon) -> (Relay, Running) {
    let relay = Relay::new();
    let client = Running::start(&mut rerun_as("client", &relay.lead_to(&daemon.address)));
    client.line("paused");
    (relay, client)
}

/// A command that ran twice, or never, or out of turn, would change every later result.
fn check_results_until_told_to_stop() {
    const SIZE: usize = 1 << 17;
    const MIX: &str = "kernel void k(global uchar *p, uchar n) { size_t i = get_global_id(0); p[i] = p[i] * 3 + n; }";
    let (cl, mut random, mut model) = (Cl::new(), fastrand::Rng::with_seed(4), noise(SIZE));
    let has_command_buffers = cl.device.extensions().unwrap().contains("cl_khr_command_buffer");
    let mut recorded = None::<(Recording, [u8; 2])>;
    let (context, queue, fresh) = (cl.context.get(), cl.queue.get(), noise(2 * SIZE));
    let (bytes, mut mix) = (buffer(context, 0, &model), kernel(context, MIX));
    println!("\npaused");
    let stop = thread::spawn(|| stdin().read_line(&mut String::new()));
    while !stop.is_finished() {
        let (most, byte) = (1 << random.usize(1..=17), random.u8(..));
        let size = random.usize(1..most);
        let (offset, from) = (random.usize(..=SIZE - size), &fresh[random.usize(..SIZE)..][..size]);
        match random.u8(..20) {
            0 => mix = kernel(context, MIX),
            1 if has_command_buffers => {
                let (recording, added) = (Recording::new(queue), [byte, random.u8(..)]);
                for byte in added {
                    assert_eq!([set_argument(mix, 0, &bytes), set_argument(mix, 1, &byte)], [0; 2]);
                    recording.launch(mix, [4096, 0], &[]).unwrap();
                }
                recorded = Some((recording.finalize(), added));
            }
            2..4 => {
                let Some((recording, added)) = recorded else { continue };
                recording.replay(&[]).unwrap();
                for byte in added {
                    model[..4096].iter_mut().for_each(|it| *it = it.wrapping_mul(3).wrapping_add(byte));
                }
            }
            1 | 4..10 => {
                assert_eq!([set_argument(mix, 0, &bytes), set_argument(mix, 1, &byte)], [0; 2]);
                launch(queue, mix, 4096, &[]).unwrap();
                model[..4096].iter_mut().for_each(|it| *it = it.wrapping_mul(3).wrapping_add(byte));
            }
            10..15 => {
                enqueue!(clEnqueueWriteBuffer(queue, bytes, u32::from(byte & 1), offset, size, source(from))).unwrap();
                model[offset..][..size].copy_from_slice(from);
            }
            _ => {
                let (offset, mut seen) = (offset * usize::from(byte & 1), vec![0_u8; size]);
                enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, offset, size, target(&mut *seen))).unwrap();
                assert!(seen == model[offset..][..size]);
            }
        }
    }
    assert!(contents(queue, bytes) == model);
}

fn survive_cuts(transport: Transport, cuts: usize) {
    if role().is_some() {
        return check_results_until_told_to_stop();
    }
    let daemon = serve(transport, &LONG_GRACE);
    let (relay, mut client) = relayed_client(&daemon);
    relay.cut_at_random(Some(1));
    for goal in (100..=cuts).step_by(100) {
        eventually("it has been cut", || (relay.state().cuts >= goal || !is_alive(client.pid())).then_some(()));
    }
    relay.cut_at_random(None);
    assert!(is_alive(client.pid()), "after {} cuts: {}", relay.state().cuts, client.errors());
    go_on(&mut client);
    client.expect_success();
    assert_eq!(client.errors(), "");
    daemon.process.errors_with(&["session resumed", "127.0.0.3:"]);
}

#[test]
fn results_are_exact_through_a_thousand_cuts() {
    survive_cuts(Transport::Tcp, 1000);
}

#[test]
fn results_are_exact_through_cuts_under_tls() {
    survive_cuts(Transport::Tls, 100);
}

/// In a child: makes a buffer, pauses, and says whether it can then be read.
fn read_after_a_pause() {
    let cl = Cl::new();
    let bytes = cl.buffer(&[7]);
    assert_eq!(cl.read(&bytes), [7]);
    pause();
    println!("\nread: {:?}", cl.try_read(&bytes).map_err(|error| error.0));
}

#[test]
fn a_session_waits_for_a_network_that_is_down_and_ends_when_its_program_exits() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let daemon = serve(Transport::Tcp, &LONG_GRACE);
    let worker = daemon.workers()[0];
    let (relay, mut client) = relayed_client(&daemon);
    relay.take_down();
    go_on(&mut client);
    let listed = || Running::start(&mut daemon.manage("session list")).rest_of_output();
    eventually("it is listed as disconnected", || listed().contains("disconnected").then_some(()));
    relay.state().down = false;
    assert_eq!(client.line("read: "), "Ok([7])");
    client.expect_success();
    eventually("its worker ends", || (!is_alive(worker)).then_some(()));
}

#[test]
fn a_program_that_exits_during_an_upload_ends_its_session() {
    if role().is_some() {
        let (cl, host) = (Cl::new(), vec![1_u8; 64 << 20].leak());
        let (queue, bytes) = (cl.queue.get(), create!(clCreateBuffer(cl.context.get(), 0, host.len(), NULL)).unwrap());
        enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_TRUE, 0, 4, source(&*host))).unwrap();
        enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_FALSE, 0, host.len(), source(&*host))).unwrap();
        cl.queue.flush().unwrap();
        std::process::exit(0);
    }
    let daemon = serve(Transport::Tcp, &LONG_GRACE);
    let worker = daemon.workers()[0];
    daemon.client("client").rest_of_output();
    eventually("its worker ends", || (!is_alive(worker)).then_some(()));
}

#[test]
fn after_the_grace_period_the_device_is_lost_and_its_worker_ends() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let daemon = serve(Transport::Tcp, &["--resume-grace", "300ms"]);
    let worker = daemon.workers()[0];
    let (relay, mut client) = relayed_client(&daemon);
    relay.take_down();
    go_on(&mut client);
    assert_eq!(client.line("read: "), format!("Err({})", cl::CL_OUT_OF_RESOURCES));
    client.expect_success();
    assert!(client.errors().contains(&format!("lost device {}", device_id())), "{}", client.errors());
    eventually("its worker ends", || (!is_alive(worker)).then_some(()));
}

#[tokio::test]
async fn a_receipt_does_not_hold_up_a_kernel_that_the_dsp_is_running() {
    let daemon = serve(Transport::Tcp, &[]);
    let mut client = grpc::client(&daemon).await;
    let built =
        grpc::build_for(&mut client, "dsp0", "kernel void k(global int *p) { __cycle_delay(100000000); }").await;
    let open = OpenSession { version: PROTOCOL_VERSION, device_id: "dsp0".into(), ..Default::default() };
    let mut session = Session::try_open(&mut client, Some(open)).await.unwrap();
    session.launch(built.binary).await;
    // To a worker, a receipt is a batch with no command.
    session.send([]).await;
    assert_eq!(session.completion(1).await.unwrap().reason, "");
}

fn token(daemon: &Daemon, words: &str) -> String {
    format!("ferricl:{}", Running::start(&mut daemon.manage(&format!("token add {words}"))).line("ferricl:"))
}

#[test]
fn a_killed_programs_session_gives_way_when_its_token_needs_the_room() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let daemon = serve(Transport::Tls, &LONG_GRACE);
    let address = token(&daemon, "alice --sessions 1");
    let killed = Running::start(&mut rerun_as("client", &address));
    killed.line("paused");
    killed.signal(Signal::KILL);
    eventually("the daemon notices", || daemon.process.errors().contains("session disconnected").then_some(()));
    Running::start(&mut rerun_as("client", &address)).line("paused");
}

#[tokio::test]
async fn only_a_later_stream_of_the_same_token_takes_a_session_over() {
    let daemon = serve(Transport::Tls, &LONG_GRACE);
    let (alice, bob) = (token(&daemon, "alice"), token(&daemon, "bob"));
    let open = async |address: &str, attempt, received| {
        let mut client = connect(&address.parse().unwrap(), grpc::PATIENCE).await.unwrap().client;
        let resumption = Some(Resumption { key: vec![1; 16].into(), attempt, received, established: attempt > 1 });
        let open =
            OpenSession { version: PROTOCOL_VERSION, device_id: device_id().into(), resumption, ..Default::default() };
        Session::try_open(&mut client, Some(open)).await.map_err(|status| status.code())
    };
    let mut first = open(&alice, 1, 0).await.unwrap();
    first.send([grpc::buffer(1, 4), grpc::read(1, 1, 0, 4)]).await;
    assert_eq!(first.completion(1).await.unwrap().status, 0);
    assert_eq!(open(&bob, 2, 0).await.err(), Some(Code::NotFound));
    assert_eq!(open(&alice, 0, 0).await.err(), Some(Code::Aborted));
    assert_eq!(open(&alice, 2, 1 << 40).await.err(), Some(Code::OutOfRange));

    let mut second = open(&alice, 2, 0).await.unwrap();
    assert_eq!(second.completion(1).await.unwrap().status, 0);
    assert!(first.completion(2).await.is_err());
}

#[test]
fn by_default_a_session_waits_a_day() {
    let dir = tempfile::tempdir().unwrap();
    let mut check = ferricl();
    check.args(["serve", "--check", "--state-dir"]).arg(dir.path()).arg("--runtime-dir").arg(dir.path());
    assert!(output(&mut check).contains("resume_grace: 1day"));
}

#[test]
fn a_killed_programs_kernel_is_paused_and_holds_up_no_stop() {
    if role().is_some() {
        let cl = Cl::new();
        let (endless, flag) =
            (cl.kernel("kernel void k(volatile global int *p) { while (!*p); }", "k"), cl.buffer(&[0]));
        return cl.run(&endless, &[flag.arg()], &[1], &[]);
    }
    let mut daemon = serve(Transport::Tcp, &["--resume-grace", "1h", "--drain-timeout", "1h"]);
    let (worker, killed) = (daemon.workers()[0], daemon.client("client"));
    eventually("its kernel runs", || output(&mut daemon.manage("session list --json")).contains("\"k\"").then_some(()));
    killed.signal(Signal::TERM);
    let is_paused = || fs::read_to_string(format!("/proc/{worker}/status")).unwrap().contains("T (stopped)");
    eventually("its worker is paused", || is_paused().then_some(()));
    daemon.process.signal(Signal::TERM);
    daemon.process.expect_success();
}

#[tokio::test]
async fn a_disconnected_session_gives_way_when_another_user_needs_its_memory() {
    if role().is_some() {
        let cl = Cl::new();
        let large = cl.blank::<u8>(400 << 20);
        cl.run(&cl.kernel("kernel void k(global int *p) { *p = 1; }", "k"), &[large.arg()], &[1], &[]);
        return pause();
    }
    let daemon = serve(Transport::Tls, &["--resume-grace", "1h", "--memory", "1GiB"]);
    let worker = daemon.workers()[0];
    let killed = Running::start(&mut rerun_as("client", &token(&daemon, "alice")));
    killed.line("paused");
    killed.signal(Signal::KILL);
    daemon.process.errors_with(&["session disconnected"]);
    let mut session = Session::open(&mut grpc::client(&daemon).await).await;
    for (id, size, is_left) in [(1, 100 << 20, true), (2, 500 << 20, false)] {
        session.send([grpc::buffer(id, size), grpc::read(id, id, 0, 4)]).await;
        assert_eq!((&*session.completion(id).await.unwrap().reason, is_alive(worker)), ("", is_left));
    }
}

/// The address of a proxy with nothing behind it, and a message for each round of its different answers.
fn failing_proxy() -> (String, mpsc::Receiver<()>) {
    let (listener, (round, rounds)) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let count = std::sync::Arc::new(std::sync::atomic::AtomicU16::new(0));
    let answer = tower::service_fn(move |_| {
        let response = match count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 4 {
            3 => {
                let _ = round.send(());
                tonic::Status::unavailable("no healthy upstream").into_http()
            }
            turn => Response::builder().status(502 + turn).body(Body::empty()).unwrap(),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    });
    thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let connections = TcpListenerStream::new(TcpListener::from_std(listener).unwrap());
            tonic::transport::Server::builder().serve_with_incoming(answer, connections).await
        })
    });
    (address, rounds)
}

#[test]
fn resuming_goes_on_through_a_proxys_errors_and_past_another_daemon() {
    if role().is_some() {
        read_after_a_pause();
        pause();
        return drop(Cl::new().kernel("kernel void k() {}", "k"));
    }
    let ((daemon, other), (proxy, rounds)) =
        ((serve(Transport::Tcp, &LONG_GRACE), serve(Transport::Tcp, &[])), failing_proxy());
    let (relay, mut client) = relayed_client(&daemon);
    let divert = |address: &str| {
        relay.lead_to(address);
        relay.state().cut();
    };
    divert(&proxy);
    go_on(&mut client);
    rounds.recv_timeout(grpc::PATIENCE).unwrap();
    divert(&other.address);
    let before = relay.state().connections;
    eventually("it has tried the other daemon twice", || (relay.state().connections > before + 2).then_some(()));
    divert(&daemon.address);
    assert_eq!(client.line("read: "), "Ok([7])");

    client.line("paused");
    divert(&proxy);
    go_on(&mut client);
    rounds.try_iter().count();
    (0..2).for_each(|_| rounds.recv_timeout(grpc::PATIENCE).unwrap());
    divert(&daemon.address);
    client.expect_success();
}

#[test]
fn a_daemon_that_has_restarted_is_not_waited_for() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let daemon = serve(Transport::Tcp, &LONG_GRACE);
    let (relay, mut client) = relayed_client(&daemon);
    let (listen, dir) = (daemon.address.trim_start_matches("tcp://").to_owned(), tempfile::tempdir().unwrap());
    drop(daemon);
    let mut again = ferricl();
    again.args(["serve", "--insecure", "--listen", &listen, "--state-dir"]).arg(dir.path());
    let again = Running::start(again.arg("--runtime-dir").arg(dir.path()));
    again.line("listening on tcp:");
    relay.state().cut();
    go_on(&mut client);
    assert_eq!(client.line("read: "), format!("Err({})", cl::CL_OUT_OF_RESOURCES));
}

#[test]
fn machine_code_for_a_disconnected_session_gives_up_its_core_and_is_made_later() {
    if role().is_some() {
        let cl = Cl::new();
        let (kernel, out) = (cl.kernel("kernel void k(global int *p) { *p = 5; }", "k"), cl.buffer(&[0]));
        pause();
        cl.run(&kernel, &[out.arg()], &[1], &[]);
        return assert_eq!(cl.read(&out), [5]);
    }
    let daemon = serve(Transport::Tcp, &LONG_GRACE);
    let (relay, mut client) = relayed_client(&daemon);
    // The compiler's next job will never end by itself.
    let compiler = children_of(daemon.process.pid()).into_iter().find(|(_, name)| name.starts_with("ferricl-comp"));
    let only_job = || <[_; 1]>::try_from(children_of(compiler.as_ref().unwrap().0)).ok();
    let [(job, _)] = eventually("only the spare job is left", only_job);
    kill_process(Pid::from_raw(job.cast_signed()).unwrap(), Signal::STOP).unwrap();
    go_on(&mut client);
    eventually("the build is listed", || output(&mut daemon.manage("session list")).contains("(build)").then_some(()));
    relay.take_down();
    eventually("its process has gone", || (!is_alive(job)).then_some(()));
    relay.state().down = false;
    client.expect_success();
}

#[tokio::test]
async fn a_pause_does_not_count_against_the_watchdog_of_a_kernel_that_the_dsp_is_running() {
    let mut command = ferricl();
    command.env("FERRICL_DSP_WATCHDOG_SECONDS", "5");
    let daemon = Daemon::start_with(Transport::Tcp, command, None);
    let mut client = grpc::client(&daemon).await;
    let source = "kernel void k(global int *p) { for (int i = 0; i < 20; i++) __cycle_delay(50000000); }";
    let open = OpenSession { version: PROTOCOL_VERSION, device_id: "dsp0".into(), ..Default::default() };
    let mut session = Session::try_open(&mut client, Some(open)).await.unwrap();
    let worker = children_of(daemon.process.pid())
        .into_iter()
        .filter(|(_, name)| name.starts_with("ferricl-dsp"))
        .min()
        .unwrap()
        .0;
    session.launch(grpc::build_for(&mut client, "dsp0", source).await.binary).await;
    let pause = move || {
        let has_core = || children_of(worker).iter().any(|keeper| !children_of(keeper.0).is_empty());
        eventually("a core has started", || has_core().then_some(()));
        thread::sleep(Duration::from_millis(300));
        let group = Pid::from_raw(worker.cast_signed()).unwrap();
        kill_process_group(group, Signal::STOP).unwrap();
        thread::sleep(Duration::from_secs(6));
        kill_process_group(group, Signal::CONT).unwrap();
    };
    tokio::task::spawn_blocking(pause).await.unwrap();
    assert_eq!(session.completion(1).await.unwrap().reason, "");
}

#[test]
fn killed_programs_sessions_give_way_before_the_daemon_runs_out_of_files() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let mut command = ferricl();
    let files = Rlimit { current: Some(128), maximum: Some(128) };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, files)?)) };
    let daemon = Daemon::start_with_options(Transport::Tcp, command, None, &LONG_GRACE);
    for count in 1..=24 {
        daemon.client("client").line("paused");
        eventually("the daemon notices", || {
            (daemon.process.errors().matches("session disconnected").count() == count).then_some(())
        });
    }
}

#[tokio::test]
async fn a_disconnected_session_is_kept_when_ending_it_would_not_help() {
    if role().is_some() {
        return read_after_a_pause();
    }
    let daemon = serve(Transport::Tls, &LONG_GRACE);
    let address = token(&daemon, "alice --memory 64MiB");
    Running::start(&mut rerun_as("client", &address)).line("paused");
    daemon.process.errors_with(&["session disconnected"]);
    let connected = connect(&address.parse().unwrap(), grpc::PATIENCE).await;
    let mut session = Session::open(&mut connected.unwrap().client).await;
    for (id, fits) in [(1, true), (2, false)] {
        session.send([grpc::buffer(id, 40 << 20), grpc::read(id, id, 0, 4)]).await;
        assert_eq!(session.completion(id).await.unwrap().status == 0, fits);
    }
    assert!(output(&mut daemon.manage("session list")).contains("disconnected"));
}
