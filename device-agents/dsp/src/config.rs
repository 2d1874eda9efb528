//! The settings, as a worker reads them from its environment.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::map::Map;

pub const MOST_CORES: u32 = 32;
pub const MOST_MHZ: u32 = 10_000;

/// Has the worker boot a core before it says that it is ready. A private daemon skips that test to save time: if a
/// core cannot start, its one program finds out at the first launch.
pub const SELF_TEST_VARIABLE: &str = "FERRICL_SELF_TEST";

/// The directory of the firmware that administrators install. `/lib/firmware/ferricl` must be a link to it.
pub const FIRMWARE_DIR_VARIABLE: &str = "FERRICL_DSP_FIRMWARE_DIR";

/// Gives the value of a variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub struct Config {
    pub cores: u32,
    pub megahertz: u32,
    /// A core that runs one command for this long has hung.
    pub watchdog: Duration,
    pub map: Map,
}

/// Where a board's cores and their memory are in Linux. The memory map describes the rest.
#[derive(Clone)]
pub struct Board {
    /// The directory that has `sys` and `dev`.
    pub root: PathBuf,
    pub cores: Vec<BoardCore>,
    pub region: RegionName,
    /// The cores are already running, and are never stopped or loaded.
    pub attaches: bool,
}

#[derive(Clone)]
pub struct BoardCore {
    pub number: usize,
    /// As `/sys/class/remoteproc/*/name` has it.
    pub name: String,
    /// Its path under `/lib/firmware`.
    pub firmware: String,
    /// The same file in the state directory, unless the operator provides the firmware.
    pub installed: Option<PathBuf>,
}

#[derive(Clone)]
pub enum RegionName {
    Uio(String),
    DmaHeap(String),
}

impl Config {
    pub fn from_environment() -> Result<Self, String> {
        let variables: Variables<'_> = &|name| std::env::var_os(name);
        let (map, [cores, megahertz, watchdog, _]) = (map(variables)?, numbers(variables)?);
        let cores = if map.is_board() { map.cores.len().try_into().expect("there are few cores") } else { cores };
        Ok(Self { cores, megahertz, watchdog: Duration::from_secs(watchdog.into()), map })
    }
}

impl Board {
    pub fn from_environment() -> Result<Option<Self>, String> {
        Self::from_variables(&|name| std::env::var_os(name))
    }

    /// `None` unless cores are named.
    pub fn from_variables(variables: Variables<'_>) -> Result<Option<Self>, String> {
        let text =
            |name| variables(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|it| !it.is_empty());
        let list = |name| Vec::from_iter(text(name).iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()));
        let (names, firmware) = (list("FERRICL_DSP_REMOTEPROC"), list("FERRICL_DSP_FIRMWARE"));
        let attaches = match text("FERRICL_DSP_ATTACH").map(|word| word.to_lowercase()).as_deref() {
            None | Some("false" | "0") => false,
            Some("true" | "1") => true,
            Some(other) => return Err(format!("FERRICL_DSP_ATTACH is {other:?}, not true or false")),
        };
        let region = match (text("FERRICL_DSP_UIO"), text("FERRICL_DSP_DMA_HEAP")) {
            (None, None) if names.is_empty() && firmware.is_empty() && !attaches => return Ok(None),
            _ if names.is_empty() => return Err("a board's settings need `remoteproc`, which names its cores".into()),
            (Some(name), None) => RegionName::Uio(name),
            // Linux would reuse the pages while a core that cannot be stopped may still write to them.
            (None, Some(_)) if attaches => return Err("`attach` needs `uio`, and not `dma_heap`".into()),
            (None, Some(name)) => RegionName::DmaHeap(name),
            _ => return Err("`remoteproc` needs either `uio` or `dma_heap`, which names the shared memory".into()),
        };
        let is_bad =
            |&(at, name): &(usize, &String)| name.is_empty() || name.contains('/') || names[..at].contains(name);
        if let Some((_, name)) = names.iter().enumerate().find(is_bad) {
            return Err(format!(
                "`remoteproc` needs different names from /sys/class/remoteproc/*/name, unlike {name:?}"
            ));
        }
        if !firmware.is_empty() && (attaches || firmware.len() != names.len()) {
            return Err("`firmware` needs one file for each core in `remoteproc`, and cannot go with `attach`".into());
        }
        let dir = variables(FIRMWARE_DIR_VARIABLE).map(PathBuf::from).filter(|_| firmware.is_empty() && !attaches);
        let core = |(number, name): (usize, String)| BoardCore {
            number,
            firmware: firmware.get(number).cloned().unwrap_or_else(|| format!("ferricl/{name}")),
            installed: dir.as_ref().map(|dir| dir.join(&name)),
            name,
        };
        let root = variables("FERRICL_DSP_ROOT").map_or("/".into(), PathBuf::from);
        Ok(Some(Self { root, cores: names.into_iter().enumerate().map(core).collect(), region, attaches }))
    }
}

pub fn map(variables: Variables<'_>) -> Result<Map, String> {
    let Some(path) = variables("FERRICL_DSP_MEMORY_MAP").map(PathBuf::from) else {
        return Map::parse(include_str!("../default-map.toml"));
    };
    let text = std::fs::read_to_string(&path).map_err(|error| error.to_string());
    text.and_then(|text| Map::parse(&text)).map_err(|error| format!("{}: {error}", path.display()))
}

/// The number of emulated cores, their frequency, the watchdog's seconds and those of a turn.
pub fn numbers(variables: Variables<'_>) -> Result<[u32; 4], String> {
    let number = |variable: &str, default: u32, most: u32| {
        let Some(text) = variables(variable) else { return Ok(default) };
        let number = text.to_string_lossy().trim().parse().ok().filter(|number| (1..=most).contains(number));
        number.ok_or_else(|| format!("{variable} is {text:?}, not a number from 1 to {most}"))
    };
    Ok([
        number("FERRICL_DSP_CORES", 4, MOST_CORES)?,
        number("FERRICL_DSP_MHZ", 1000, MOST_MHZ)?,
        number("FERRICL_DSP_WATCHDOG_SECONDS", 600, u32::MAX)?,
        // Less than a client waits by default.
        number("FERRICL_DSP_TURN_SECONDS", 30, u32::MAX)?,
    ])
}
