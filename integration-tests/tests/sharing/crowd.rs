//! A soak of a crowded server. Clients build, allocate without end, sleep and are killed, while the daemon reloads, and
//! one light user times its launches. The others may be refused memory, but nobody may get a wrong result.
//!
//! This is the short form, with a budget in place of a cap. `scripts/soak` runs the long one, in a control group.

use std::io::stdin;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::platform::get_platforms;
use ferricl_integration_tests::{Arg, Cl, Daemon, Running, Transport, ferricl, is_alive, rerun_as, role};
use rustix::process::Signal;

use crate::relay::Relay;
use crate::token;

const STEP: Duration = Duration::from_millis(250);

/// What each of the clients in turn does.
const PARTS: [&str; 8] = ["build", "allocate", "sleep", "compute", "sleep", "allocate", "sleep", "compute"];

/// `None` if the build was refused.
fn mixer(cl: &Cl, factor: u32) -> Option<Kernel> {
    let source = format!(
        "kernel void k(global uint *x, uint y) {{ x[get_global_id(0)] = x[get_global_id(0)] * {factor}u + y; }}"
    );
    let program = cl.try_build(&source, "").inspect_err(|log| assert!(log.contains("no memory"), "{log}")).ok()?;
    Some(Kernel::create(&program, "k").unwrap())
}

/// Plays a part until the server refuses something. It says `right` after each result that it has checked.
fn play(part: &str) -> Option<()> {
    // A sleeper may start while its link is down.
    (part != "sleep" || get_platforms().is_ok()).then_some(())?;
    let (cl, mut factor, mut hoard) = (Cl::new(), 69069, Vec::new());
    let mut want: Vec<u32> = (0..4096).map(|index| index ^ std::process::id()).collect();
    let (words, mut mix) = (cl.buffer(&want), mixer(&cl, factor)?);
    for round in 1.. {
        match part {
            "build" => {
                factor = fastrand::u32(..) | 1;
                mix = mixer(&cl, factor)?;
            }
            "allocate" => {
                let more = cl.blank::<u32>(4 << 20);
                // Every page is touched. A hoarder that is refused tries again.
                match cl
                    .try_launch(&mix, &[more.arg(), Arg::value(1_u32)], &[more.length], &[])
                    .and_then(|it| it.wait())
                {
                    Ok(()) => hoard.push(more),
                    Err(_) => thread::sleep(STEP),
                }
            }
            "sleep" => thread::sleep(4 * STEP),
            _ => {
                let busy = cl.blank::<u32>(1 << 16);
                for _ in 0..200 {
                    cl.try_launch(&mix, &[busy.arg(), Arg::value(round)], &[busy.length], &[]).ok()?;
                }
            }
        }
        cl.try_launch(&mix, &[words.arg(), Arg::value(round)], &[want.len()], &[]).ok()?.wait().ok()?;
        want.iter_mut().for_each(|word| *word = word.wrapping_mul(factor).wrapping_add(round));
        assert!(cl.try_read(&words).ok()? == want, "a wrong result");
        eprintln!("right");
    }
    None
}

/// A session that is refused, or gives way, fails whichever call comes next.
fn had_no_room(errors: &str) -> bool {
    ["there is no memory for a session", "another client needed the room"].iter().any(|why| errors.contains(why))
        && !errors.contains("a wrong result")
}

/// Launches until its input has a line. Nothing may be refused it.
fn time_launches() {
    let cl = Cl::new();
    let (count, add) = (cl.buffer(&[0_usize]), cl.kernel("kernel void k(global ulong *n) { ++*n; }", "k"));
    let mut times = Vec::new();
    let mut launch = || {
        let start = Instant::now();
        cl.run(&add, &[count.arg()], &[1], &[]);
        times.push(start.elapsed());
    };
    launch();
    println!("\nstarted");
    let stop = thread::spawn(|| stdin().read_line(&mut String::new()));
    while !stop.is_finished() {
        thread::sleep(Duration::from_millis(20));
        launch();
    }
    assert_eq!(cl.read(&count), [times.len()]);
    times.sort();
    println!("\nmedian launch: {} us, of {}", times[times.len() / 2].as_micros(), times.len());
}

/// With default settings in the control group, if there is one. The harness would shorten the grace period.
fn serve(group: Option<&PathBuf>) -> Daemon {
    let Some(group) = group else {
        return Daemon::start_with_options(
            Transport::Tls,
            ferricl(),
            None,
            &["--resume-grace", "24h", "--memory", "512MiB"],
        );
    };
    let mut command = Command::new("sh");
    command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(group).arg(ferricl().get_program());
    Daemon::start_with_options(Transport::Tls, command, None, &["--resume-grace", "24h"])
}

#[test]
fn nobody_gets_a_wrong_result_or_is_killed_for_anothers_memory() {
    match role().as_deref() {
        Some("light") => return time_launches(),
        Some(part) => return assert_eq!(play(part), None),
        None => {}
    }
    let seconds = env::var("FERRICL_TEST_SOAK_SECONDS").map_or(5, |seconds| seconds.parse().unwrap());
    let group = env::var_os("FERRICL_TEST_SOAK_CGROUP").map(PathBuf::from);
    let (daemon, clients, relay) = (serve(group.as_ref()), if group.is_some() { 64 } else { 16 }, Relay::new());
    let local = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    let [builder, hoarder, laptop, cruncher] =
        ["builder", "hoarder", "laptop", "cruncher"].map(|name| token(&daemon, name));
    let addresses = [builder, hoarder.clone(), relay.lead_to(&laptop), cruncher, laptop, hoarder, local.clone(), local];
    let start = |slot: usize| Running::start(&mut rerun_as(PARTS[slot % 8], &addresses[slot % 8]));
    let mut light = Running::start(&mut rerun_as("light", &token(&daemon, "light")));
    light.line("started");

    let (mut crowd, mut random) = (Vec::from_iter((0..clients).map(start)), fastrand::Rng::with_seed(14));
    let (mut right, mut refused, mut killed, mut reloads) = ([0; PARTS.len()], 0, 0, 0);
    let (began, results) = (Instant::now(), |client: &Running| client.errors().matches("right\n").count());
    for step in 1.. {
        thread::sleep(STEP);
        let has_played = |part: usize| right[part] + crowd.iter().skip(part).step_by(8).map(results).sum::<usize>() > 0;
        // On a busy machine, a part is left alone until it has had a result.
        let has_played = Vec::from_iter((0..PARTS.len()).map(has_played));
        let is_over = began.elapsed().as_secs() >= seconds && reloads > 0 && !has_played.contains(&false);
        assert!(began.elapsed().as_secs() < seconds + 120, "some part never had a result: {right:?}");
        let victim = random.usize(..2 * clients);
        for (slot, client) in crowd.iter_mut().enumerate() {
            if is_over || (slot == victim && has_played[slot % 8]) {
                client.signal(Signal::KILL);
            } else if is_alive(client.pid()) {
                continue;
            }
            match client.wait().code() {
                None => killed += 1,
                Some(0) => refused += 1,
                Some(_) if had_no_room(&client.errors()) => refused += 1,
                Some(_) => panic!("{}{}", client.rest_of_output(), client.errors()),
            }
            right[slot % 8] += results(client);
            if !is_over {
                *client = start(slot);
            }
        }
        match step % clients {
            _ if is_over => break,
            4 if has_played[2] => relay.take_down(),
            10 => relay.state().down = false,
            0 => {
                daemon.process.signal(Signal::HUP);
                reloads += 1;
            }
            _ => {}
        }
    }
    std::io::Write::write_all(light.input(), b"\n").unwrap();
    println!("median launch: {}", light.line("median launch: "));
    light.expect_success();
    let log = daemon.process.errors();
    let gave_way = log.matches("another client needed the room").count();
    println!("right results: {right:?}; {killed} killed, {refused} refused, {gave_way} gave way; {reloads} reloads");
    assert!(
        log.contains("reloaded")
            && !log.contains("the worker ended with")
            && !log.contains("budget of memory cannot cover")
    );
    if let Some(group) = group {
        let events = ["memory.events", "memory.oom_control"]
            .map(|file| fs::read_to_string(group.join(file)).unwrap_or_default());
        assert!(events.concat().lines().any(|line| line == "oom_kill 0"), "{events:?}");
    }
}
