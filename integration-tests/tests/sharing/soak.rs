//! Many programs that check their results, among others that misbehave. Each is a process with a cap on its memory.
//!
//! The long form: `FERRICL_TEST_SOAK_SECONDS=600 cargo test --test sharing soak -- --nocapture`.

use std::fs::{self, File};
use std::io::{Write, stdin};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use ferricl_integration_tests::{Arg, Cl, Daemon, Running, Transport, eventually, ferricl, rerun_as, role};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::{FOREVER, allocates, client, ending, grpc, open, token};

const CHECKERS: usize = 64;
const CAP_BYTES: u64 = 1 << 30;

/// What the daemon's allocator may keep beyond what it had after the first round.
const MOST_GROWTH_BYTES: usize = 8 << 20;

/// It waits for the program to start, because each gives a daemon less than two seconds to greet it.
fn capped(part: &str, address: &str) -> Running {
    let running = Running::start(&mut rerun_as(part, address));
    let cap = Rlimit { current: Some(CAP_BYTES), maximum: Some(CAP_BYTES) };
    prlimit(Pid::from_raw(running.pid().cast_signed()), Resource::Data, cap).unwrap();
    running.line("started");
    running
}

fn resident_bytes(pid: u32) -> usize {
    let pages = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
}

/// Does one round of work for each line of its input.
fn check() {
    let cl = Cl::new();
    let mix = cl.kernel(
        "kernel void k(global uint *x, uint y) { x[get_global_id(0)] = x[get_global_id(0)] * 69069 + y; }",
        "k",
    );
    let mut want: Vec<u32> = (0..4096).map(|index| index * std::process::id()).collect();
    let words = cl.buffer(&want);
    println!("\nstarted");
    for _ in stdin().lines() {
        for value in 0..4_u32 {
            cl.try_launch(&mix, &[words.arg(), Arg::value(value)], &[want.len()], &[]).unwrap();
            want.iter_mut().for_each(|word| *word = word.wrapping_mul(69069).wrapping_add(value));
        }
        assert!(cl.read(&words) == want);
        println!("\nright");
    }
}

fn misbehave(part: &str) {
    let cl = Cl::new();
    println!("\nstarted");
    stdin().read_line(&mut String::new()).unwrap();
    match part {
        "crash" => {
            let wild = cl.kernel("kernel void k(global int *out) { *out = 1; }", "k");
            assert!(cl.try_launch(&wild, &[Arg::Memory(std::ptr::null_mut())], &[1], &[]).unwrap().wait().is_err());
        }
        "loop" => {
            let (endless, never) = (cl.kernel(FOREVER, "k"), cl.buffer(&[0]));
            let launched = cl.try_launch(&endless, &[never.arg()], &[1], &[]).unwrap();
            cl.queue.flush().unwrap();
            println!("\nbusy");
            assert!(launched.wait().is_err());
        }
        "allocate" => {
            let buffers = std::iter::repeat_with(|| cl.blank::<u8>(1 << 20));
            assert!(Vec::from_iter(buffers.take_while(|buffer| cl.try_read(buffer).is_ok()).take(9)).len() <= 8);
        }
        _ => {
            let (mut bytes, contents) = (cl.blank(4 << 20), vec![1_u8; 4 << 20]);
            loop {
                cl.write(&mut bytes, &contents);
                println!("\nbusy");
            }
        }
    }
}

#[test]
fn results_stay_right_and_the_daemon_returns_to_where_it_began() {
    match role().as_deref() {
        Some("check") => return check(),
        Some(part) => return misbehave(part),
        None => {}
    }
    let seconds = std::env::var("FERRICL_TEST_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let mut serve = Command::new("prlimit");
    serve.arg(format!("--data={CAP_BYTES}")).arg(ferricl().get_program());
    let daemon = Daemon::start_with_options(Transport::Tls, serve, None, &["--agents", "cpu"]);
    let (pid, deadline) = (daemon.process.pid(), Instant::now() + Duration::from_secs(seconds));
    let local = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    let team = [token(&daemon, "team"), local.clone()];
    let [rogue, hoarder] = ["rogue --kernel-time 1s", "hoarder --memory 8MiB"].map(|words| token(&daemon, words));
    let (files, cold) = (daemon.open_files(), resident_bytes(pid));

    let (mut warm, mut checks) = (None, 0);
    while warm.is_none() || Instant::now() < deadline {
        let mut checkers: Vec<_> = (0..CHECKERS).map(|index| capped("check", &team[index % 2])).collect();
        let end = deadline.min(Instant::now() + Duration::from_secs(60));
        while checks == 0 || Instant::now() < end {
            let ending = [("crash", &rogue), ("crash", &local), ("loop", &rogue), ("allocate", &hoarder)];
            let mut ending = ending.map(|(part, address)| capped(part, address));
            let killed = [("loop", &rogue), ("loop", &local), ("write", &rogue), ("write", &local)];
            let mut killed = killed.map(|(part, address)| capped(part, address));
            checkers.iter_mut().chain(&mut ending).chain(&mut killed).for_each(|it| writeln!(it.input()).unwrap());
            for victim in killed {
                victim.line("busy");
                victim.signal(Signal::KILL);
            }
            checkers.iter().for_each(|checker| drop(checker.line("right")));
            checks += checkers.len();
            ending.into_iter().for_each(|mut program| program.expect_success());
        }
        drop(checkers);
        eventually("only the spare worker is left", || (daemon.workers().len() == 1).then_some(()));
        eventually("its descriptors are closed", || (daemon.open_files() <= files).then_some(()));
        let (now, warm) = (resident_bytes(pid), *warm.get_or_insert_with(|| resident_bytes(pid)));
        println!("{checks} results right; {files} descriptors; resident: {cold} at first, {warm} warm, {now} now");
        assert!(now <= warm + MOST_GROWTH_BYTES);
    }
}

#[tokio::test]
async fn nonsense_in_a_ring_ends_only_its_own_session() {
    let daemon = Daemon::start(Transport::Tls);
    let (address, pid) = (token(&daemon, "alice --memory 8MiB"), daemon.process.pid());
    let rings = || -> Vec<u64> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let lines = maps.lines().filter(|line| line.contains("ferricl-ring"));
        lines.map(|line| u64::from_str_radix(line.split_once('-').unwrap().0, 16).unwrap()).collect()
    };
    let mut client = client(&address).await;
    let mut sound = open(&mut client, "cpu0").await.unwrap();
    for seed in 0..20 {
        let before = rings();
        let mut damaged = open(&mut client, "cpu0").await.unwrap();
        assert!(allocates(&mut damaged, 1, 4).await);
        // The daemon's mapping is of the same memory that the worker, and so any kernel, can write to.
        let ring = rings().into_iter().find(|ring| !before.contains(ring)).unwrap();
        let mut nonsense = [0; 4096];
        fastrand::Rng::with_seed(seed).fill(&mut nonsense);
        File::options().write(true).open(format!("/proc/{pid}/mem")).unwrap().write_all_at(&nonsense, ring).unwrap();
        damaged.offer([grpc::read(2, 1, 0, 4)]).await;
        let reason = ending(&mut damaged).await;
        assert!(reason.contains("ring"), "{reason}");
        assert!(allocates(&mut sound, seed + 1, 4).await);
        eventually("the ring is unmapped", || (rings() == before).then_some(()));
    }
}
