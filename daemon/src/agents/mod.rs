//! Agents are plug-ins: programs named `ferricl-NAME-worker`, which describe themselves and serve devices.

pub mod agent;
pub mod choice;
pub mod numbers;
mod query;
pub mod supervisor;
pub mod units;
