//! Checks the variables that workers and the compiler read, before a mistake in one can look like a broken device.

use std::env;

use anyhow::{anyhow, ensure};
use clap::ValueEnum;
use ferricl_abi::precompiled::Processor;

use crate::config::{MOST_DSP_CORES, MOST_DSP_MHZ};
use crate::devices::Agent;

const AGENTS_VARIABLE: &str = "FERRICL_AGENTS";

const NUMBERS: [(&str, u32); 3] = [
    ("FERRICL_DSP_CORES", MOST_DSP_CORES),
    ("FERRICL_DSP_MHZ", MOST_DSP_MHZ),
    ("FERRICL_DSP_WATCHDOG_SECONDS", u32::MAX),
];

pub fn check() -> anyhow::Result<()> {
    agents()?;
    Processor::chosen().map_err(anyhow::Error::msg)?;
    for (variable, most) in NUMBERS {
        let Some(text) = env::var_os(variable) else { continue };
        let fits = text.to_string_lossy().trim().parse().is_ok_and(|number| (1..=most).contains(&number));
        ensure!(fits, "{variable} is {text:?}, not a number from 1 to {most}");
    }
    Ok(())
}

/// Empty if the variable names none.
pub fn agents() -> anyhow::Result<Vec<Agent>> {
    let list = env::var_os(AGENTS_VARIABLE).unwrap_or_default();
    let agent = |name| {
        Agent::from_str(name, true).map_err(|_| {
            let names: Vec<_> = Agent::value_variants().iter().map(|agent| agent.name()).collect();
            anyhow!("{AGENTS_VARIABLE} is {list:?}, and the agents are {}", names.join(", "))
        })
    };
    list.to_string_lossy().split([',', ' ']).filter(|name| !name.is_empty()).map(agent).collect()
}
