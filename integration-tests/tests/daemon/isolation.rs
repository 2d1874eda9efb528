//! Clients and daemons that crash or are killed, through the ICD. Each client is a process.

use std::io::{Write, stdin};

use ferricl_integration_tests::{
    Arg, Cl, Daemon, Running, Transport, await_rest, children_of, eventually, ferricl, is_alive, peak_memory, rerun_as,
    role, vendors_driver,
};
use rustix::process::Signal;

use crate::sessions::FOREVER;

const MOST_ADDED_BYTES: usize = 64 << 20;

/// Does the part that this process was started for, if it was started for one.
fn played_role() -> bool {
    match role().as_deref() {
        None => return false,
        Some("steady") => compute_between_pauses(),
        Some("null write") => write_through_null(),
        Some("forever") => wait_for_an_endless_kernel(),
        Some("gibibyte") => send_a_gibibyte(),
        Some(other) => panic!("unknown role `{other}`"),
    }
    true
}

fn pause() {
    println!("\npaused");
    stdin().read_line(&mut String::new()).unwrap();
}

fn resume(client: &mut Running) {
    writeln!(client.input()).unwrap();
}

fn compute_between_pauses() {
    let cl = Cl::new();
    let kernel = cl.kernel(
        "kernel void stir(global uint *x, uint y) { x[get_global_id(0)] = x[get_global_id(0)] * 69069 + y; }",
        "stir",
    );
    let mut expected: Vec<u32> = (0..10_000).collect();
    let buffer = cl.buffer(&expected);
    for _ in 0..2 {
        pause();
        for value in 0..200_u32 {
            cl.try_launch(&kernel, &[buffer.arg(), Arg::value(value)], &[expected.len()], &[]).unwrap();
            expected.iter_mut().for_each(|word| *word = word.wrapping_mul(69069).wrapping_add(value));
        }
        assert!(cl.read(&buffer) == expected);
    }
}

fn write_through_null() {
    let cl = Cl::new();
    let kernel = cl.kernel("kernel void wild(global int *out) { *out = 1; }", "wild");
    let buffer = cl.buffer(&[0]);
    let event = cl.try_launch(&kernel, &[Arg::Memory(std::ptr::null_mut())], &[1], &[]).unwrap();
    assert!(event.wait().is_err());
    assert!(event.command_execution_status().unwrap().0 < 0);
    assert!(cl.try_read(&buffer).is_err());
}

fn wait_for_an_endless_kernel() {
    let cl = Cl::new();
    let (kernel, stop, go) = (cl.kernel(FOREVER, "k"), cl.buffer(&[1]), cl.buffer(&[0]));
    cl.run(&kernel, &[stop.arg()], &[1], &[]);
    let event = cl.try_launch(&kernel, &[go.arg()], &[1], &[]).unwrap();
    cl.queue.flush().unwrap();
    println!("\nlaunched");
    assert!(event.wait().is_err());
    assert!(event.command_execution_status().unwrap().0 < 0);
    assert!(cl.try_read(&go).is_err());
}

fn send_a_gibibyte() {
    let cl = Cl::new();
    let mut words = vec![0x0123_4567_89ab_cdef_u64; 1 << 27];
    words.iter_mut().step_by(4099).zip(0..).for_each(|(word, index)| *word = index);
    let kernel = cl.kernel("kernel void pick(global ulong *in, global ulong *out) { out[get_global_id(0)] = in[get_global_id(0) * 4099]; }", "pick");
    let picked = cl.blank::<u64>(words.len().div_ceil(4099));
    pause();
    let before = peak_memory(std::process::id());
    let mut buffer = cl.buffer(&words);
    for round in 0..2 {
        if round == 1 {
            cl.write(&mut buffer, &words);
        }
        cl.run(&kernel, &[buffer.arg(), picked.arg()], &[picked.length], &[]);
        assert!(cl.read(&picked).into_iter().eq(0..picked.length as u64));
    }
    let added = peak_memory(std::process::id()).saturating_sub(before);
    assert!(added <= MOST_ADDED_BYTES, "the client grew by {added} bytes");
    pause();
}

fn start_endless_client(daemon: &Daemon) -> Running {
    let client = daemon.client("forever");
    client.line("launched");
    client
}

#[test]
fn a_null_write_and_a_killed_client_leave_a_third_clients_results_right() {
    if played_role() {
        return;
    }
    for transport in Transport::BOTH {
        let daemon = Daemon::start(transport);
        let mut steady = daemon.client("steady");
        steady.line("paused");
        let (mut killed, mut crashing) = (start_endless_client(&daemon), daemon.client("null write"));
        resume(&mut steady);
        killed.signal(Signal::KILL);
        killed.wait();
        crashing.expect_success();
        assert!(crashing.errors().contains("kernel `wild`"), "{}", crashing.errors());
        steady.line("paused");
        resume(&mut steady);
        steady.expect_success();
    }
}

#[test]
fn a_killed_client_leaves_nothing_even_with_a_kernel_running() {
    if played_role() {
        return;
    }
    for transport in Transport::BOTH {
        let daemon = Daemon::start(transport);
        await_rest(daemon.process.pid());
        let (worker, files) = (daemon.workers()[0], daemon.open_files());
        start_endless_client(&daemon).signal(Signal::KILL);
        eventually("its worker is reaped", || (!daemon.workers().contains(&worker)).then_some(()));
        eventually("its descriptors are closed", || (daemon.open_files() <= files).then_some(()));
        eventually("only a spare is left", || (daemon.workers().len() == 1).then_some(()));
    }
}

#[test]
fn a_killed_daemon_fails_waiting_calls_and_leaves_no_process() {
    if played_role() {
        return;
    }
    for transport in Transport::BOTH {
        let daemon = Daemon::start(transport);
        let mut client = start_endless_client(&daemon);
        let devices = if vendors_driver().is_some() { 1 } else { 2 };
        let children = eventually("it has a worker, a spare for each device and the compiler", || {
            Some(children_of(daemon.process.pid())).filter(|children| children.len() == 2 + devices)
        });
        let grandchildren: Vec<_> = children.iter().flat_map(|child| children_of(child.0)).collect();
        daemon.process.signal(Signal::KILL);
        client.expect_success();
        eventually("all have died", || {
            children.iter().chain(&grandchildren).all(|child| !is_alive(child.0)).then_some(())
        });
    }
}

#[test]
fn sending_a_gibibyte_adds_little_to_the_client_or_the_daemon() {
    if played_role() {
        return;
    }
    let check = |client: &mut Running, daemon: u32| {
        client.line("paused");
        let before = peak_memory(daemon);
        resume(client);
        client.line("paused");
        let added = peak_memory(daemon).saturating_sub(before);
        assert!(added <= MOST_ADDED_BYTES, "the daemon grew by {added} bytes");
        let workers = children_of(daemon).into_iter().filter(|(_, name)| name.starts_with("ferricl-cpu"));
        let most = workers.map(|(pid, _)| peak_memory(pid)).max().unwrap();
        assert!(most <= (1 << 30) + MOST_ADDED_BYTES, "the worker took {most} bytes");
        resume(client);
        client.expect_success();
    };
    let daemon = Daemon::start(Transport::Tcp);
    check(&mut daemon.client("gibibyte"), daemon.process.pid());

    let client = rerun_as("gibibyte", "");
    let mut run = ferricl();
    run.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut private = Running::start(run.args(["run", "--"]).arg(client.get_program()).args(client.get_args()));
    let pid = private.pid();
    check(&mut private, pid);
}
