//! The CPU device's worker process, which the daemon starts for each session.

fn main() -> std::process::ExitCode {
    ferricl_core::run_worker(ferricl_cpu::Cpu::detect())
}
