//! `ferricl cdi`: a specification for the Container Device Interface.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ferricl_daemon::host::files::publish;
use ferricl_daemon::host::paths;
use ferricl_daemon::listen::containers;
use ferricl_net::address::DEVICES_DIR;
use serde_json::{Value, json};

use super::mounts::{Mount, VENDOR, driver, short_name, socket};
use crate::options::RuntimeDir;

/// The newest that podman 4 reads.
const CDI_VERSION: &str = "0.5.0";

#[derive(clap::Args)]
pub struct Options {
    /// Where to write ferricl.json, and the .icd file that it names
    #[arg(short, long, value_name = "DIR", default_value = "/etc/cdi")]
    output: PathBuf,
    #[command(flatten)]
    runtime_dir: RuntimeDir,
}

pub fn write(Options { output, runtime_dir }: Options) -> anyhow::Result<()> {
    let (output, devices_dir) = (std::path::absolute(output)?, runtime_dir.path()?.join(DEVICES_DIR));
    let sockets = containers::list(&devices_dir).map(|(id, dir)| (short_name(&id).to_owned(), vec![socket(dir, &id)]));
    let mut devices: Vec<_> = sockets.collect();
    ensure!(
        !devices.is_empty(),
        "cannot find a device's socket in {}: start the daemon, and run this as its user or root, with its --runtime-dir",
        devices_dir.display()
    );
    devices.push(("all".into(), devices.iter().flat_map(|(_, mounts)| mounts.clone()).collect()));

    let kind = format!("{VENDOR}/opencl");
    let describe = |(name, mounts): &(String, Vec<Mount>)| Ok(json!({"name": name, "containerEdits": edits(mounts)?}));
    let specification = json!({
        "cdiVersion": CDI_VERSION,
        "kind": kind,
        "containerEdits": edits(&driver(paths::installed(paths::LIBRARY)?, &output)?)?,
        "devices": devices.iter().map(describe).collect::<anyhow::Result<Vec<_>>>()?,
    });
    let path = output.join("ferricl.json");
    publish(&path, format!("{specification:#}\n").as_bytes())?;
    let names: String = devices.iter().map(|(name, _)| format!("  {kind}={name}\n")).collect();
    drop(write!(io::stdout(), "wrote {}, with these devices:\n{names}", path.display()));
    Ok(())
}

fn edits(mounts: &[Mount]) -> anyhow::Result<Value> {
    let text = |path: &Path| path.to_str().map(Value::from).with_context(|| format!("{path:?} is not UTF-8"));
    let describe = |Mount { host, inside }: &Mount| {
        Ok(
            json!({"hostPath": text(host)?, "containerPath": text(inside)?, "options": ["bind", "ro", "nosuid", "nodev"]}),
        )
    };
    Ok(json!({"mounts": mounts.iter().map(describe).collect::<anyhow::Result<Vec<_>>>()?}))
}
