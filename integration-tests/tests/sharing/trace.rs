//! `FERRICL_TRACE`.

use std::fs;

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, rerun_as, role};
use serde_json::{Value, json};

fn launch_and_read() {
    let cl = Cl::new();
    let (kernel, mut buffer) =
        (cl.kernel("kernel void bump(global int *x) { x[get_global_id(0)]++; }", "bump"), cl.blank(64));
    cl.write(&mut buffer, &[1; 64]);
    let event = cl.try_launch(&kernel, &[buffer.arg()], &[64], &[]).unwrap();
    assert_eq!(cl.read(&buffer), [2; 64]);
    assert!(event.profiling_command_end().is_err(), "the program did not ask for profiling");
}

#[test]
fn a_trace_shows_calls_round_trips_transfers_and_kernels() {
    if role().is_some() {
        return launch_and_read();
    }
    let (daemon, dir) = (Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let path = dir.path().join("trace.json");
    fs::write(&path, "an older and longer file".repeat(10_000)).unwrap();
    Running::start(rerun_as("traced", &daemon.address).env("FERRICL_TRACE", &path)).expect_success();

    let events: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let find = |name: &str, phase: &str| events.iter().rfind(|it| it["name"] == name && it["ph"] == phase).unwrap();
    let order = [("clEnqueueNDRangeKernel", "X"), ("bump", "b"), ("bump", "e"), ("read", "e")];
    assert!(order.iter().map(|(name, phase)| find(name, phase)["ts"].as_f64().unwrap()).is_sorted(), "{events:?}");
    assert_eq!(find("bump", "b")["args"], json!({"device": "cpu0", "size": [64, 1, 1]}));
    assert_eq!(find("write", "b")["args"]["size"], json!([256, 1, 1]));
    assert_eq!(find("wait for the server", "X")["cat"], "round trip");

    let mut unwritable = Running::start(rerun_as("traced", &daemon.address).env("FERRICL_TRACE", path.join("file")));
    unwritable.expect_success();
    assert_eq!(unwritable.errors().matches("FERRICL_TRACE: cannot write").count(), 1, "{}", unwritable.errors());
}
