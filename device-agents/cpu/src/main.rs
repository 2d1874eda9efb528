//! The CPU device's worker process, which the daemon starts for each session.

use ferricl_core::daemon::budget::CountedHeap;
use ferricl_core::plugin::{self, OneDevice};

#[global_allocator]
static HEAP: CountedHeap = CountedHeap;

fn main() -> std::process::ExitCode {
    plugin::main(OneDevice, || ferricl_core::run_worker(|| ferricl_cpu::Cpu::detect().start()))
}
