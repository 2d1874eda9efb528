//! What lies between a program and its devices: connections that drop, several daemons, and none at all.

#[macro_use]
#[allow(dead_code, unused_macros)]
#[path = "../api/calls.rs"]
mod calls;

mod direct;
mod graph;
#[allow(dead_code)]
#[path = "../daemon/grpc.rs"]
mod grpc;
mod packing;
mod parcels;
#[allow(dead_code)]
#[path = "../api/recording.rs"]
mod recording;
mod relay;
mod resume;
mod round_trips;
mod stats;

use std::io::{Write, stdin};

use ferricl_integration_tests::{Daemon, Running, Transport, ferricl};

fn serve(transport: Transport, options: &[&str]) -> Daemon {
    Daemon::start_with_options(transport, ferricl(), None, options)
}

/// In a child: lets its parent act, and waits for [`go_on`].
fn pause() {
    println!("\npaused");
    stdin().read_line(&mut String::new()).unwrap();
}

fn go_on(child: &mut Running) {
    writeln!(child.input()).unwrap();
}
