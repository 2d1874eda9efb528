//! The `ferricl` command and its daemon, as users and plain gRPC clients meet them.

mod agents;
mod builds;
mod cli;
mod debugger;
#[allow(dead_code)]
mod grpc;
mod isolation;
mod sessions;
