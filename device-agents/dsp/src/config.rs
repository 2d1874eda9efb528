//! The settings, which come from the daemon's environment.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::map::Map;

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
        Ok(Self {
            cores: number("FERRICL_DSP_CORES", 4, 1..=32)?,
            megahertz: number("FERRICL_DSP_MHZ", 1000, 1..=10_000)?,
            watchdog: Duration::from_secs(number("FERRICL_DSP_WATCHDOG_SECONDS", 600, 1..=u32::MAX)?.into()),
            map,
        })
    }
}

fn number(variable: &str, default: u32, allowed: RangeInclusive<u32>) -> Result<u32, String> {
    let Ok(text) = std::env::var(variable) else { return Ok(default) };
    let number = text.trim().parse().ok().filter(|number| allowed.contains(number));
    number.ok_or_else(|| format!("{variable} is {text:?}, not a number from {} to {}", allowed.start(), allowed.end()))
}
