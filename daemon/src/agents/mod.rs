//! Agents are plug-ins: programs named `ferricl-NAME-worker`, which describe themselves and serve devices.

#[cfg(target_os = "linux")]
pub mod agent;
pub mod choice;
#[cfg(target_os = "linux")]
pub mod numbers;
#[cfg(target_os = "linux")]
mod query;
#[cfg(target_os = "linux")]
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod units;
