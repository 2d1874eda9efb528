//! The random tester. Its oracle is the same text compiled as C by the system's compiler, with no optimisation, so it
//! shares no pass with the device's.

mod generator;
mod shape;

use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use fastrand::Rng;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Buffer, Cl};
use tempfile::TempDir;

use generator::{INPUT_WORDS, OUTPUT_WORDS, TOTAL_WORDS};
use shape::{Feature, Grouping, MOST_GROUP_ITEMS, MOST_ITEMS, Shape};

/// The kernels that share one build, and one run of the C compiler.
const BATCH: usize = 25;

/// A kernel that takes this long is waiting for ever.
const PATIENCE: Duration = Duration::from_secs(120);

/// `FERRICL_TEST_SEEDS=FIRST..END` runs others than the usual few.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("FERRICL_TEST_SEEDS") else { return usual };
    let (first, end) = range.split_once("..").expect("FERRICL_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

struct Case {
    seed: u64,
    shape: Shape,
    source: String,
}

/// `builds` are the options to build with, each for one seed in so many. `modest` suits an emulated device of OpenCL 1.2.
pub fn check(cl: &Cl, seeds: Range<u64>, modest: bool, builds: &[(&str, u64)]) {
    let mut rng = Rng::with_seed(0);
    let words: Vec<u32> = (0..INPUT_WORDS).map(|_| rng.u32(1..)).collect();
    let (input, dir) = (cl.buffer(&words), TempDir::new().unwrap());
    fs::write(dir.path().join("input"), bytemuck::cast_slice(&words)).unwrap();
    for batch in Vec::from_iter(seeds).chunks(BATCH) {
        let cases: Vec<Case> = batch.iter().map(|&seed| Case::new(seed, modest)).collect();
        let expected = run_as_c(&cases, &dir);
        for &(options, period) in builds {
            let chosen = || cases.iter().zip(&expected).filter(|(case, _)| case.seed % period == 0);
            let sources: String = chosen().map(|(case, _)| &*case.source).collect();
            let text = [include_str!("opencl.h"), include_str!("common.h"), &sources].concat();
            let program = cl.try_build(&text, options).unwrap_or_else(|log| panic!("seeds {batch:?}: {log}"));
            for (case, expected) in chosen() {
                let Case { seed, shape, source } = case;
                let fail = |what: String| -> ! { panic!("seed {seed} with {options:?}: {what}\n{shape:?}\n{source}") };
                let found = case.run(cl, &program, &input, &words).unwrap_or_else(|error| fail(error));
                if found != *expected {
                    let word = found.iter().zip(expected).position(|(found, expected)| found != expected).unwrap();
                    let (row, column) = (word / shape.items(), word % shape.items());
                    fail(format!("word {row} * items + {column} is {}, and not {}", found[word], expected[word]));
                }
            }
        }
    }
}

impl Case {
    fn new(seed: u64, modest: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shape = Shape::new(&mut rng, modest);
        Self { seed, source: generator::kernel(&format!("run_{seed}"), &shape, rng), shape }
    }

    /// Gives `out`, `twin` and `totals`, end to end.
    fn run(&self, cl: &Cl, program: &Program, input: &Buffer<u32>, words: &[u32]) -> Result<Vec<u32>, String> {
        let shape = &self.shape;
        let kernel = Kernel::create(program, &format!("run_{}", self.seed)).map_err(|error| error.to_string())?;
        let start = &words[..OUTPUT_WORDS * shape.items()];
        let (out, other, totals) = (cl.buffer(start), cl.buffer(start), cl.buffer(&[0_u32; TOTAL_WORDS]));
        let [twin, seen] = if shape.has(Feature::Aliases) { [&out, &out] } else { [&other, input] };
        let (offset, local) = ([shape.offset, 0], shape.local.as_ref().map_or(ptr::null(), |local| local.as_ptr()));
        // SAFETY: the arguments have the types of the kernel's parameters, and each array has two sizes.
        let event = unsafe {
            for (index, buffer) in (0..).zip([input, &out, twin, seen, &totals]) {
                kernel.set_arg(index, &buffer.memory).unwrap();
            }
            kernel.set_arg(5, &shape.n).unwrap();
            if shape.has_scratch() {
                kernel.set_arg_local_buffer(6, 4 * (MOST_GROUP_ITEMS + 1)).unwrap();
            }
            cl.queue.enqueue_nd_range_kernel(kernel.get(), 2, offset.as_ptr(), shape.global.as_ptr(), local, &[])
        };
        let (event, started) = (event.map_err(|error| error.to_string())?, Instant::now());
        cl.queue.flush().unwrap();
        while shape.has(Feature::Waits) && event.command_execution_status().unwrap().0 > 0 {
            if started.elapsed() > PATIENCE {
                return Err("it does not end".into());
            }
            thread::sleep(Duration::from_millis(10));
        }
        event.wait().map_err(|error| error.to_string())?;
        Ok([&out, &other, &totals].map(|buffer| cl.read(buffer)).concat())
    }

    /// As a `struct launch` of `host.h`.
    fn launch_in_c(&self) -> String {
        let Shape { global: [width, height], local, offset, n, grouping, .. } = self.shape;
        let [columns, rows] = local.filter(|_| grouping != Grouping::Unaware).unwrap_or([1, 1]);
        let [aliased, waits] = [self.shape.has(Feature::Aliases), self.shape.meets()].map(u8::from);
        format!(
            "{{(void *)run_{}, {{{width}, {height}}}, {{{columns}, {rows}}}, {offset}, {n}, {aliased}, {waits}}},\n",
            self.seed
        )
    }
}

fn run_as_c(cases: &[Case], dir: &TempDir) -> Vec<Vec<u32>> {
    let limits = format!(
        "enum {{ INPUT_WORDS = {INPUT_WORDS}, OUTPUT_WORDS = {OUTPUT_WORDS}, TOTAL_WORDS = {TOTAL_WORDS},
            MOST_ITEMS = {MOST_ITEMS}, MOST_GROUP_ITEMS = {MOST_GROUP_ITEMS} }};\n"
    );
    let sources: String = cases.iter().map(|case| &*case.source).collect();
    let launches: String = cases.iter().map(Case::launch_in_c).collect();
    let main = format!("int main(void) {{ return run_all((struct launch[]){{{launches}}}, {}); }}", cases.len());
    let path = |name| dir.path().join(name);
    fs::write(path("oracle.c"), [&limits, include_str!("host.h"), include_str!("common.h"), &sources, &main].concat())
        .unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c11", "-O0", "-w", "-fno-builtin", "-ffp-contract=off", "oracle.c", "-o", "oracle"]);
    assert!(compiler.current_dir(dir).status().expect("there is no C compiler").success());

    let mut oracle = Command::new(path("oracle"));
    let output = oracle.stdin(fs::File::open(path("input")).unwrap()).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the oracle ended with {}", output.status);
    let mut rest = &output.stdout[..];
    let result = |case: &Case| {
        let mut words = vec![0; 2 * OUTPUT_WORDS * case.shape.items() + TOTAL_WORDS];
        let bytes = rest.split_off(..4 * words.len()).unwrap();
        bytemuck::cast_slice_mut(&mut words).copy_from_slice(bytes);
        words
    };
    cases.iter().map(result).collect()
}
