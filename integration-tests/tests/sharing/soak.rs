//! Many clients that check their results, among others that misbehave.
//!
//! The long form: `FERRICL_TEST_SOAK_SECONDS=600 cargo test --test sharing soak`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_integration_tests::{Daemon, Transport, eventually, peak_memory};
use ferricl_proto::v1::Fill;
use ferricl_proto::v1::enqueue::Operation;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use crate::grpc::{self, Client};
use crate::{allocates, client, ending, open, token};

const CHECKERS: usize = 64;

/// What the daemon may grow by after the first round.
const MOST_GROWTH_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
enum Part {
    Check(i32),
    Crash,
    LoopAndVanish,
    AllocateWithoutEnd,
}

/// `*out` chooses: a crash at 1, no end at 2, and otherwise arithmetic.
const SOURCE: &str = "kernel void k(volatile global int *out) {
    if (*out == 1) *(volatile global int *)(ulong)*out = 0;
    while (*out == 2) {}
    *out = *out * 3 + 1;
}";

async fn play(mut client: Client, binary: Bytes, part: Part) {
    let mut session = open(&mut client, "cpu0").await.unwrap();
    let launch_on = |value: i32| {
        let fill = Fill { target: grpc::range(1, 0, 4), pattern: value.to_ne_bytes().to_vec().into() };
        [grpc::buffer(1, 4), grpc::enqueue(1, Operation::Fill(fill))].into_iter().chain(grpc::launch(2, binary))
    };
    match part {
        Part::Check(value) => {
            session.send(launch_on(value)).await;
            session.send([grpc::read(3, 1, 0, 4)]).await;
            assert_eq!(session.completion(3).await.unwrap().status, 0);
            assert_eq!(session.data, (value * 3 + 1).to_ne_bytes());
        }
        Part::Crash => {
            session.send(launch_on(1)).await;
            assert!(ending(&mut session).await.contains("kernel `k`"));
        }
        Part::LoopAndVanish => {
            session.send(launch_on(2)).await;
            sleep(Duration::from_millis(200)).await;
        }
        Part::AllocateWithoutEnd => {
            for id in 1..=10 {
                assert_eq!(allocates(&mut session, id, 1 << 20).await, id <= 8);
            }
        }
    }
}

#[tokio::test]
async fn results_stay_right_and_the_daemon_returns_to_where_it_began() {
    let seconds = std::env::var("FERRICL_TEST_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (daemon, deadline) = (Daemon::start(Transport::Tls), Instant::now() + Duration::from_secs(seconds));
    let pid = daemon.process.pid();
    let open_files = move || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let (address, files) = (token(&daemon, "team --memory 8MiB --sessions 200"), open_files());
    let binary = grpc::build(&mut client(&address).await, SOURCE, &[]).await.binary;

    let (mut random, mut warm, mut rounds) = (fastrand::Rng::with_seed(5), None, 0);
    while rounds < 3 || Instant::now() < deadline {
        let mut parts: Vec<_> = (0..CHECKERS).map(|_| Part::Check(random.i32(3..1 << 20))).collect();
        parts.extend([Part::Crash, Part::LoopAndVanish, Part::AllocateWithoutEnd].repeat(3));
        random.shuffle(&mut parts);
        let mut clients = JoinSet::new();
        for part in parts {
            clients.spawn(play(client(&address).await, binary.clone(), part));
        }
        clients.join_all().await;
        // The connections close only while this thread runs them.
        let settle = move || eventually("its descriptors are closed", || (open_files() <= files).then_some(()));
        spawn_blocking(settle).await.unwrap();
        let growth = peak_memory(pid) - *warm.get_or_insert_with(|| peak_memory(pid));
        assert!(growth <= MOST_GROWTH_BYTES, "the daemon grew by {growth} bytes in {rounds} rounds");
        rounds += 1;
    }
    assert_eq!(daemon.workers().len(), 1);
    println!("{rounds} rounds; the daemon's peak memory went from {warm:?} to {}", peak_memory(pid));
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
