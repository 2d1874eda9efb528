//! What the library and the `ferricl` command agree on, for a private daemon that the library starts.

pub const SUBCOMMAND: &str = "serve-on-demand";

/// Starts the line that gives the daemon's address.
pub const READY: &str = "listening on ";

/// If it is `0`, the library starts no daemon.
pub const VARIABLE: &str = "FERRICL_ON_DEMAND";
