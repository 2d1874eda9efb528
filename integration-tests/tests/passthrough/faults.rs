//! A driver that hangs takes down only its own client's worker, and is held to that client's limits.

use ferricl_integration_tests::{
    Cl, Daemon, Running, Transport, eventually, ferricl, is_alive, role, use_a_vendors_driver,
};
use rustix::process::{Pid, Signal, kill_process};

/// Says `spinning` once a kernel that never ends has been sent, and `ended` if the wait for it fails.
fn spin() {
    let cl = Cl::new();
    let (kernel, flag) =
        (cl.kernel("kernel void forever(volatile global int *p) { while (!*p); }", "forever"), cl.buffer(&[0]));
    let launch = cl.try_launch(&kernel, &[flag.arg()], &[1], &[]).unwrap();
    cl.queue.flush().unwrap();
    println!("spinning");
    assert!(launch.wait().is_err());
    println!("ended");
}

fn sessions(daemon: &Daemon) -> Vec<serde_json::Value> {
    let mut list = Running::start(&mut daemon.manage("session list --json"));
    list.expect_success();
    let listing: serde_json::Value = serde_json::from_str(&list.rest_of_output()).unwrap();
    listing["sessions"].as_array().cloned().unwrap_or_default()
}

#[test]
fn a_hung_driver_is_seen_holds_up_no_other_client_and_goes_with_its_own() {
    match role().as_deref() {
        Some("spin") => return spin(),
        Some(_) => {
            let cl = Cl::new();
            return assert_eq!(cl.read(&cl.buffer(&[3])), [3]);
        }
        None => drop(use_a_vendors_driver()),
    }
    let daemon = Daemon::start(Transport::chosen());
    let hung = daemon.client("spin");
    hung.line("spinning");
    let session =
        eventually("the kernel is shown", || sessions(&daemon).into_iter().find(|it| it["runningKernel"] == "forever"));
    assert_eq!((&session["queues"], &session["bufferBytes"]), (&"1".into(), &"4".into()));
    let worker = u32::try_from(session["workerPid"].as_u64().unwrap()).unwrap();
    // Now not even the worker's own thread answers.
    kill_process(Pid::from_raw(worker.cast_signed()).unwrap(), Signal::STOP).unwrap();
    daemon.client("copy").expect_success();
    drop(hung);
    eventually("the worker has gone", || (!is_alive(worker)).then_some(()));
}

#[test]
fn a_token_keeps_to_its_memory_and_its_kernel_time() {
    if role().is_some() {
        let cl = Cl::new();
        let buffers = [(); 2].map(|()| cl.blank::<u8>(3 << 20));
        assert_eq!(buffers.map(|buffer| (cl.try_read(&buffer).is_ok(), buffer)).map(|(read, _)| read), [true, false]);
        return spin();
    }
    use_a_vendors_driver();
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "[limits]\nmemory = \"4MiB\"\nkernel_time = \"500ms\"\n").unwrap();
    let daemon =
        Daemon::start_with_options(Transport::Tls, ferricl(), None, &["--config", config.path().to_str().unwrap()]);
    let mut client = daemon.client("client");
    client.line("ended");
    client.expect_success();
    assert!(client.errors().contains("do not fit") && client.errors().contains("`forever`"), "{}", client.errors());
}
