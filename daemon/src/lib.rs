//! The daemon, which serves this machine's devices over gRPC. The `ferricl` command is in `bin/ferricl`.
//!
//! It is one thread that moves bytes and starts processes. It runs no client's code and links no compiler. It must run
//! on the main thread, because its children die with the thread that started them.
//!
//! Each module imports only from those below it in this table. A request passes through them from the top down.
//!
//! | Module | Does |
//! | --- | --- |
//! | [`server`] | puts the parts together, reloads their settings and stops them |
//! | [`listen`], [`discovery`] | accepts connections, and announces the TCP port |
//! | [`rpc`] | passes each request through the metrics, authentication and limits layers to its service |
//! | `session` | gives a session a worker, and moves its bytes between the client and that worker |
//! | `metrics`, `parcels`, `events` | the Prometheus page, transfers between devices, and the administrators' events |
//! | `uploads` | keeps what users have uploaded, so that a slow link need not carry it again |
//! | [`devices`] | the devices that are served, each with its workers and its compiler |
//! | `compiler` | runs builds in sandboxed processes, and caches their results |
//! | `sharing` | shares memory and cores among sessions and builds |
//! | [`auth`] | users, their tokens and quotas, and the certificate |
//! | [`config`] | the configuration file |
//! | [`agents`] | asks each `ferricl-NAME-worker` to describe itself, and starts its workers |
//! | [`host`], [`log`] | files, child processes, `/proc` and the log |
//!
//! A daemon runs only on Linux. Other systems get the few modules that the command needs to manage one.

#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod agents;
#[cfg(target_os = "linux")]
pub mod auth;
#[cfg(target_os = "linux")]
mod compiler;
pub mod config;
#[cfg(target_os = "linux")]
pub mod devices;
pub mod discovery;
#[cfg(target_os = "linux")]
mod events;
pub mod host;
#[cfg(target_os = "linux")]
pub mod listen;
pub mod log;
#[cfg(target_os = "linux")]
mod metrics;
#[cfg(target_os = "linux")]
mod parcels;
#[cfg(target_os = "linux")]
pub mod rpc;
#[cfg(target_os = "linux")]
pub mod server;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod sharing;
#[cfg(target_os = "linux")]
mod uploads;
