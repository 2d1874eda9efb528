//! `ferricl run --debug`: gdb on the terminal, attached to the worker that will run the command's kernels.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use ferricl_abi::language::{DEBUG_OPTION, debug_source_name};
use ferricl_proto::v1::{BuildJob, build_input::Input};
use tokio::process::{Child, Command};

use crate::service::Daemon;

/// A kernel's code is loaded at its first launch, and other threads run other groups of it.
const SETTINGS: [&str; 4] = [
    "set breakpoint pending on",
    "set scheduler-locking step",
    "set print thread-events off",
    r"echo The device is paused. Set a breakpoint with `break KERNEL`, then `continue`.\n",
];

/// Returns once gdb holds the worker, so that no kernel can run unseen.
pub async fn attach(daemon: &Daemon, source_dir: &Path) -> anyhow::Result<Child> {
    let worker = daemon.next_worker().await?;
    daemon.debug_sources.get_or_init(|| source_dir.into());
    let mut gdb = Command::new("gdb")
        .args(["--quiet", "--pid", &worker.to_string(), "--directory"])
        .arg(source_dir)
        .args(SETTINGS.iter().flat_map(|setting| ["-ex", setting]))
        .kill_on_drop(true)
        .spawn()
        .context("cannot start gdb, which `--debug` needs")?;
    while !is_traced(worker) {
        if let Some(status) = gdb.try_wait()? {
            bail!("gdb ended with {status} before it had attached to the worker");
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(gdb)
}

/// Has a source built for the debugger, and puts it where that will look.
pub fn prepare_build(job: &mut BuildJob, source_dir: &Path) {
    for input in &job.inputs {
        if let Some(Input::Source(source)) = &input.input {
            job.options.push(DEBUG_OPTION.into());
            if let Err(error) = fs::write(source_dir.join(debug_source_name(source)), source) {
                tracing::warn!("gdb will not be able to show a program's source: {error}");
            }
        }
    }
}

fn is_traced(process: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|tracer| tracer.trim() != "0")
}
