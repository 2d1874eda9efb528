//! `ferricl run --debug`: gdb on the terminal, attached to the worker that will run the command's kernels.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ferricl_daemon::devices::Devices;
use ferricl_daemon::host::process::is_traced;
use tokio::process::{Child, Command};

/// A kernel's code is loaded at its first launch, and other threads run other groups of it.
const SETTINGS: [&str; 4] = [
    "set breakpoint pending on",
    "set scheduler-locking step",
    "set print thread-events off",
    r"echo The device is paused. Set a breakpoint with `break KERNEL`, then `continue`.\n",
];

/// Returns once gdb holds the worker, so that no kernel can run unseen.
pub async fn attach(devices: &Devices, source_dir: &Path) -> anyhow::Result<Child> {
    let worker = devices.find("cpu0").map_err(|status| anyhow!("{}", status.message()))?.workers.next_worker().await?;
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
