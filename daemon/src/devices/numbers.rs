//! The number in each `openclN`. Tokens and containers are granted ids, so a number stays with its device, and is never
//! given to another.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::store;

const FILE: &str = "devices.json";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    pub driver: String,
    pub device: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// A device's place here is its number.
    opencl: Vec<Known>,
}

/// Each device's number. With no state directory, nothing can have been granted, and they are numbered in order.
pub fn assign(state_dir: Option<&Path>, present: &[Known]) -> anyhow::Result<Vec<usize>> {
    let Some(dir) = state_dir.filter(|_| !present.is_empty()) else { return Ok((0..present.len()).collect()) };
    let path = dir.join(FILE);
    // Daemons may share a state directory. It may also be a runtime directory, which its daemon keeps locked.
    let _lock = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .and_then(|()| File::create(path.with_extension("lock")))
        .and_then(|file| file.lock().map(|()| file));
    let mut record = read(&path)?;
    let before = record.opencl.len();
    let number = |device: &Known| {
        record.opencl.iter().position(|known| known == device).unwrap_or_else(|| {
            record.opencl.push(device.clone());
            record.opencl.len() - 1
        })
    };
    let numbers = present.iter().map(number).collect();
    if record.opencl.len() > before
        && let Err(error) = store::write(&path, &serde_json::to_vec_pretty(&record)?)
    {
        tracing::warn!("new devices' ids will not outlast this daemon: {error:#}");
    }
    Ok(numbers)
}

/// Fails if a start would not be able to read the numbers.
pub fn check(state_dir: &Path) -> anyhow::Result<()> {
    read(&state_dir.join(FILE)).map(drop)
}

fn read(path: &Path) -> anyhow::Result<Record> {
    let remedy = "restore it, or delete it and check each grant of an `openclN`";
    parse(path).with_context(|| format!("cannot read the devices' ids in {} ({remedy})", path.display()))
}

fn parse(path: &Path) -> anyhow::Result<Record> {
    let record: Record = match fs::read(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
            Record { version: VERSION, opencl: Vec::new() }
        }
        text => serde_json::from_slice(&text?)?,
    };
    ensure!(record.version == VERSION, "it has version {}, and this daemon reads only {VERSION}", record.version);
    Ok(record)
}
