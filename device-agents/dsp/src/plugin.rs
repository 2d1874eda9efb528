//! Describes the DSP to the daemon, and turns the configuration's `[dsp]` table into its workers' variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ferricl_core::plugin::{Answer, Plugin};
use ferricl_proto::agent::v1::{AgentDescription, DescribeAgent, DeviceSpec, Startup, UnitReply, UnitRequest};
use serde::Deserialize;

use crate::config::{self, MOST_CORES, MOST_MHZ, SELF_TEST_VARIABLE};
use crate::units;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    dsp: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    cores: Option<Number<MOST_CORES>>,
    mhz: Option<Number<MOST_MHZ>>,
    #[serde(deserialize_with = "seconds")]
    watchdog: Option<u128>,
    memory_map: Option<PathBuf>,
    qemu: Option<PathBuf>,
    units: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(try_from = "i64")]
struct Number<const MOST: u32>(i64);

impl<const MOST: u32> TryFrom<i64> for Number<MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        (1..=MOST.into()).contains(&number).then_some(Self(number)).ok_or(format!("{number} is not from 1 to {MOST}"))
    }
}

fn seconds<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u128>, D::Error> {
    let parse = || {
        let text =
            String::deserialize(deserializer).map_err(|_| "write a time with its unit, in quotes, such as \"30s\"")?;
        humantime::parse_duration(text.trim())
            .map_err(|_| format!("{text:?} is not a time such as \"30s\" or \"1h 15min\""))
    };
    let time = parse().map_err(serde::de::Error::custom)?;
    Ok(Some(time.as_nanos().div_ceil(1_000_000_000).clamp(1, u32::MAX.into())))
}

pub struct DspPlugin;

impl Plugin for DspPlugin {
    fn describe(&self, request: &DescribeAgent) -> Answer<AgentDescription> {
        config::numbers()?;
        let table =
            toml::from_str::<File>(&request.config).map_err(|error| error.to_string().trim_end().to_owned())?.dsp;
        let path = |path: PathBuf| Path::new(OsStr::from_bytes(&request.config_dir)).join(path).into_os_string();
        let configured: [(&str, Option<OsString>); 6] = [
            ("FERRICL_DSP_CORES", table.cores.map(|number| number.0.to_string().into())),
            ("FERRICL_DSP_MHZ", table.mhz.map(|number| number.0.to_string().into())),
            ("FERRICL_DSP_WATCHDOG_SECONDS", table.watchdog.map(|seconds| seconds.to_string().into())),
            ("FERRICL_DSP_MEMORY_MAP", table.memory_map.map(path)),
            ("FERRICL_DSP_QEMU", table.qemu.map(path)),
            ("FERRICL_DSP_UNITS", table.units.map(path)),
        ];
        let in_force = |(name, value): (&str, _)| Some((name.into(), env::var_os(name).or(value)?.into_vec().into()));
        let settings: BTreeMap<String, Bytes> = configured.into_iter().filter_map(in_force).collect();
        let in_state_dir = (!request.state_dir.is_empty()).then(|| [&request.state_dir[..], b"/units"].concat().into());
        let self_test = request.self_test.then(|| (SELF_TEST_VARIABLE.into(), "1".into()));
        // A worker reports what is wrong with a map.
        let map = settings
            .get("FERRICL_DSP_MEMORY_MAP")
            .and_then(|path| std::fs::read_to_string(OsStr::from_bytes(path)).ok());
        let processor =
            map.and_then(|text| crate::map::Map::parse(&text).ok()).map(|map| map.processor).unwrap_or_default();
        let device = DeviceSpec {
            startups: vec![Startup { worker: self_test.into_iter().collect(), ..Startup::default() }],
            architecture: processor.name().into(),
            ..DeviceSpec::default()
        };
        Ok(AgentDescription {
            units_dir: settings.get("FERRICL_DSP_UNITS").cloned().or(in_state_dir).unwrap_or_default(),
            settings,
            devices: vec![device],
            ..AgentDescription::default()
        })
    }

    fn units(&self, request: UnitRequest) -> Answer<UnitReply> {
        units::answer(request)
    }
}
