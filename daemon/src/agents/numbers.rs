//! The number in a device's id. Tokens and containers are granted ids, so a number stays with its device, and is never
//! given to another.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use anyhow::{Context, ensure};
use ferricl_proto::agent::v1::DeviceSpec;
use serde::{Deserialize, Serialize};

use crate::host::files;

const FILE: &str = "devices.json";
const VERSION: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Known {
    driver: String,
    device: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// By agent. A device's index is its number.
    #[serde(flatten)]
    agents: BTreeMap<String, Vec<Known>>,
}

/// Each device's number. They are numbered in order if they have no identities, or if there is no state directory.
pub fn assign(state_dir: Option<&Path>, agent: &str, present: &[DeviceSpec]) -> anyhow::Result<Vec<usize>> {
    let Some(dir) = state_dir.filter(|_| present.iter().any(|device| !device.identity.is_empty())) else {
        return Ok((0..present.len()).collect());
    };
    // Daemons may share a state directory. The directory itself may be locked already, as a runtime directory.
    let lock = files::make_private_dir(dir).and_then(|()| File::create(dir.join("devices.lock")));
    let _lock = lock.and_then(|file| file.lock().map(|()| file));
    let mut record = read(dir)?;
    let known = record.agents.entry(agent.into()).or_default();
    let before = known.len();
    let number = |spec: &DeviceSpec| {
        let device = Known { driver: spec.driver.clone(), device: spec.identity.clone() };
        known.iter().position(|other| *other == device).unwrap_or_else(|| {
            known.push(device);
            known.len() - 1
        })
    };
    let numbers = present.iter().map(number).collect();
    if known.len() > before
        && let Err(error) = files::write(&dir.join(FILE), &serde_json::to_vec_pretty(&record)?)
    {
        tracing::warn!("new devices' ids will not outlast this daemon: {error:#}");
    }
    Ok(numbers)
}

/// Fails if a start would not be able to read the numbers.
pub fn check(state_dir: &Path) -> anyhow::Result<()> {
    read(state_dir).map(drop)
}

fn read(state_dir: &Path) -> anyhow::Result<Record> {
    let path = state_dir.join(FILE);
    let parse = || {
        let record = match fs::read(&path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                Record { version: VERSION, agents: BTreeMap::new() }
            }
            text => serde_json::from_slice(&text?)?,
        };
        ensure!(record.version == VERSION, "it has version {}, and this daemon reads only {VERSION}", record.version);
        Ok(record)
    };
    let remedy = "restore it, or delete it and check each grant of a device";
    parse().with_context(|| format!("cannot read the devices' ids in {} ({remedy})", path.display()))
}
