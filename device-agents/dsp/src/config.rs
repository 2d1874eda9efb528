//! The settings, as a worker reads them from its environment.

use std::time::Duration;

use crate::map::Map;

pub const MOST_CORES: u32 = 32;
pub const MOST_MHZ: u32 = 10_000;

/// Has the worker boot a core before it says that it is ready. A private daemon skips that test to save time: if a
/// core cannot start, its one program finds out at the first launch.
pub const SELF_TEST_VARIABLE: &str = "FERRICL_SELF_TEST";

pub struct Config {
    pub cores: u32,
    pub megahertz: u32,
    /// A core that runs one command for this long has hung.
    pub watchdog: Duration,
    pub map: Map,
}

impl Config {
    pub fn from_environment() -> Result<Self, String> {
        let map = match std::env::var_os("FERRICL_DSP_MEMORY_MAP").map(std::path::PathBuf::from) {
            Some(path) => {
                let text = std::fs::read_to_string(&path).map_err(|error| error.to_string());
                text.and_then(|text| Map::parse(&text)).map_err(|error| format!("{}: {error}", path.display()))?
            }
            None => Map::parse(include_str!("../default-map.toml"))?,
        };
        let [cores, megahertz, watchdog] = numbers()?;
        Ok(Self { cores, megahertz, watchdog: Duration::from_secs(watchdog.into()), map })
    }
}

/// The number of cores, their frequency, and the watchdog's seconds.
pub fn numbers() -> Result<[u32; 3], String> {
    Ok([
        number("FERRICL_DSP_CORES", 4, MOST_CORES)?,
        number("FERRICL_DSP_MHZ", 1000, MOST_MHZ)?,
        number("FERRICL_DSP_WATCHDOG_SECONDS", 600, u32::MAX)?,
    ])
}

fn number(variable: &str, default: u32, most: u32) -> Result<u32, String> {
    let Some(text) = std::env::var_os(variable) else { return Ok(default) };
    let number = text.to_string_lossy().trim().parse().ok().filter(|number| (1..=most).contains(number));
    number.ok_or_else(|| format!("{variable} is {text:?}, not a number from 1 to {most}"))
}
