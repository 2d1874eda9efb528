//! Feeds arbitrary bytes to the code that reads a stranger's. A finding is a panic, a crash or a hang.
//!
//! `fuzz/run` links this with libFuzzer. Built as usual, it writes each target's seeds under a directory, and its tests
//! try seeded edits of them.

#![cfg_attr(feature = "engine", no_main, allow(dead_code))]

mod commands;
mod includes;
mod loaders;
mod packed;
mod ring;
mod spirv;

use ferricl_net::address::Address;

struct Target {
    name: &'static str,
    /// Says whether the input was accepted.
    run: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 8] = [
    Target { name: "commands", run: commands::run, seeds: commands::seeds },
    Target { name: "ring", run: ring::run, seeds: ring::seeds },
    Target { name: "binary", run: loaders::load_binary, seeds: loaders::binaries },
    Target { name: "unit", run: loaders::load_unit, seeds: loaders::units },
    Target { name: "address", run: parse_address, seeds: addresses },
    Target { name: "spirv", run: spirv::run, seeds: spirv::seeds },
    Target { name: "includes", run: includes::run, seeds: includes::seeds },
    Target { name: "packed", run: packed::run, seeds: packed::seeds },
];

fn parse_address(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let parsed = Address::parse_list(&text).chain([Address::parse_peer(&text)]).flatten();
    parsed.map(|address| assert_eq!(address.with_secret().parse(), Ok(address))).count() > 0
}

fn addresses() -> Vec<Vec<u8>> {
    let secure = format!("ferricl://fcl1_a@board:7070#sha256={}", "0F".repeat(32));
    [&secure, "tcp://[::1]:80/", "unix:///a, tcp://b:1"].map(Vec::from).into()
}

/// # Safety
///
/// `size` bytes must be readable at `data`, as libFuzzer promises.
#[cfg(feature = "engine")]
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    static CHOSEN: std::sync::LazyLock<fn(&[u8]) -> bool> = std::sync::LazyLock::new(|| {
        let name = std::env::var("FERRICL_FUZZ_TARGET").unwrap_or_default();
        TARGETS.iter().find(|target| target.name == name).expect("FERRICL_FUZZ_TARGET names no target").run
    });
    // SAFETY: the caller's promise.
    CHOSEN(unsafe { std::slice::from_raw_parts(data, size) });
    0
}

#[cfg(not(feature = "engine"))]
fn main() -> std::io::Result<()> {
    let root = std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("name a directory for the seeds"))?;
    for Target { name, run, seeds } in TARGETS {
        let dir = std::path::Path::new(&root).join(name);
        std::fs::create_dir_all(&dir)?;
        for (index, seed) in seeds().iter().enumerate() {
            assert!(run(seed), "seed {index} of `{name}` is refused");
            std::fs::write(dir.join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}

#[test]
fn seeded_edits_of_good_input_are_accepted_or_refused_and_nothing_else() {
    for Target { name, run, seeds } in TARGETS {
        let (seeds, mut random, mut accepted) = (seeds(), fastrand::Rng::with_seed(5), 0);
        assert!(seeds.iter().all(|seed| run(seed)), "{name}");
        for _ in 0..1000 {
            let mut input = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..input.len());
                match random.u8(..8) {
                    0 => drop(input.remove(place)),
                    1 => input.insert(place, random.u8(..)),
                    2 | 3 => input[place] = random.choice([0, 0x7f, 0x80, 0xff]).unwrap(),
                    _ => input[place] ^= 1 << random.u8(..8),
                }
            }
            accepted += usize::from(run(&input));
        }
        assert!((20..980).contains(&accepted), "`{name}` accepted {accepted} of 1000");
    }
}
