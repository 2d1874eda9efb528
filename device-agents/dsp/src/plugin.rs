//! Describes the DSP to the daemon, and turns the configuration's `[dsp]` table into its workers' variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use ferricl_core::plugin::{Answer, Plugin};
use ferricl_proto::agent::v1::{AgentDescription, DescribeAgent, DeviceSpec, Startup, UnitReply, UnitRequest};
use ferricl_proto::v1::InstallFirmwareRequest;
use serde::Deserialize;

use crate::config::{self, Board, FIRMWARE_DIR_VARIABLE, MOST_CORES, MOST_MHZ, SELF_TEST_VARIABLE, Variables};
use crate::handshake::BOOT_LIMIT;
use crate::launcher::POWER_LIMIT;
use crate::map::Map;
use crate::{board, emulator, units};

/// Far fewer bytes than any board clears in a second.
const SLOWEST_CLEARING: u32 = 1 << 20;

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
    remoteproc: Option<Names>,
    firmware: Option<Names>,
    attach: Option<bool>,
    uio: Option<String>,
    dma_heap: Option<String>,
    #[serde(deserialize_with = "seconds")]
    turn: Option<u128>,
}

/// One for each core.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of names")]
enum Names {
    One(String),
    Several(Vec<String>),
}

impl From<Names> for OsString {
    fn from(names: Names) -> Self {
        match names {
            Names::One(name) => name.into(),
            Names::Several(names) => names.join(",").into(),
        }
    }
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
        let table =
            toml::from_str::<File>(&request.config).map_err(|error| error.to_string().trim_end().to_owned())?.dsp;
        let path = |path: PathBuf| Path::new(OsStr::from_bytes(&request.config_dir)).join(path).into_os_string();
        let configured: [(&str, Option<OsString>); 12] = [
            ("FERRICL_DSP_CORES", table.cores.map(|number| number.0.to_string().into())),
            ("FERRICL_DSP_MHZ", table.mhz.map(|number| number.0.to_string().into())),
            ("FERRICL_DSP_WATCHDOG_SECONDS", table.watchdog.map(|seconds| seconds.to_string().into())),
            ("FERRICL_DSP_MEMORY_MAP", table.memory_map.map(path)),
            ("FERRICL_DSP_QEMU", table.qemu.map(path)),
            ("FERRICL_DSP_UNITS", table.units.map(path)),
            ("FERRICL_DSP_REMOTEPROC", table.remoteproc.map(Into::into)),
            ("FERRICL_DSP_FIRMWARE", table.firmware.map(Into::into)),
            ("FERRICL_DSP_ATTACH", table.attach.map(|attaches| attaches.to_string().into())),
            ("FERRICL_DSP_UIO", table.uio.map(Into::into)),
            ("FERRICL_DSP_DMA_HEAP", table.dma_heap.map(Into::into)),
            ("FERRICL_DSP_TURN_SECONDS", table.turn.map(|seconds| seconds.to_string().into())),
        ];
        let in_force = |(name, value): (&str, _)| Some((name.into(), env::var_os(name).or(value)?.into_vec().into()));
        let mut settings: BTreeMap<String, Bytes> = configured.into_iter().filter_map(in_force).collect();
        let in_state_dir = |name: &str| {
            (!request.state_dir.is_empty()).then(|| Bytes::from([&request.state_dir[..], name.as_bytes()].join(&b'/')))
        };
        let variables = |name: &str| settings.get(name).map(|value| OsStr::from_bytes(value).into());
        let mut device = device(&variables)?;
        // A worker has no `PATH`.
        let emulated = config::map(&variables).ok().and_then(|map| ferricl_dsp_monitor::emulated(map.processor));
        if let Some(qemu) = emulated.and_then(|emulated| emulator::find(emulated.program)) {
            settings.entry("FERRICL_DSP_QEMU".into()).or_insert(qemu.into_os_string().into_vec().into());
        }
        let self_test = request.self_test.then(|| (SELF_TEST_VARIABLE.into(), "1".into()));
        let firmware_dir = in_state_dir("firmware").map(|dir| (FIRMWARE_DIR_VARIABLE.into(), dir));
        device.startups =
            vec![Startup { worker: self_test.into_iter().chain(firmware_dir).collect(), ..Startup::default() }];
        Ok(AgentDescription {
            units_dir: settings.get("FERRICL_DSP_UNITS").cloned().or(in_state_dir("units")).unwrap_or_default(),
            settings,
            devices: vec![device],
            ..AgentDescription::default()
        })
    }

    fn units(&self, request: UnitRequest) -> Answer<UnitReply> {
        units::answer(request)
    }

    fn install_firmware(&self, request: InstallFirmwareRequest) -> Answer<()> {
        board::install_firmware(&Board::from_environment()?.ok_or("an emulated DSP takes no firmware")?, request)
    }
}

fn device(variables: Variables<'_>) -> Result<DeviceSpec, String> {
    let ([.., turn_seconds], map) = (config::numbers(variables)?, config::map(variables));
    let Some(board) = Board::from_variables(variables)? else {
        // A worker reports what is wrong with an emulator's map.
        let architecture = map.map(|map| map.processor).unwrap_or_default().name().into();
        return Ok(DeviceSpec { architecture, ..DeviceSpec::default() });
    };
    let map = map?;
    let (named, mapped) = (board.cores.len(), map.cores.len());
    if named != mapped {
        return Err(format!("`remoteproc` names {named} cores, and `memory_map` has {mapped} `[[cores]]`"));
    }
    let (architecture, turn_ms) = (map.processor.name().into(), 1000 * u64::from(turn_seconds));
    let extra_start_ms = start_limit(&map).as_secs() * 1000;
    Ok(DeviceSpec { architecture, turn_ms, extra_start_ms, is_unprotected: true, ..DeviceSpec::default() })
}

/// A board's worker waits for the last one to let go of the cores, starts each in turn, and clears all their memory.
fn start_limit(map: &Map) -> Duration {
    let clearing = map.sections.values().map(|section| u64::from(section.length.0.div_ceil(SLOWEST_CLEARING))).sum();
    let starting: Duration = map.cores.iter().map(|_| POWER_LIMIT + BOOT_LIMIT).sum();
    POWER_LIMIT + starting + Duration::from_secs(clearing)
}
