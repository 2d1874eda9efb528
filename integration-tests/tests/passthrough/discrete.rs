//! A GPU with memory of its own. PoCL stands in for it, through `discrete.c`.

use std::{fs, io};

use ferricl_integration_tests::{Cl, Daemon, Transport, ferricl, is_alive, role};
use rustix::process::Signal;
use tempfile::TempDir;

fn serve() -> (Daemon, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let driver = dir.path().join("libcard.so");
    crate::build_disguised_driver("discrete.c", &driver, &[]);
    let mut command = ferricl();
    command.env("OCL_ICD_VENDORS", &driver);
    (Daemon::start_with_options(Transport::Tcp, command, None, &["--agents", "opencl", "--resume-grace", "1h"]), dir)
}

#[test]
fn a_worker_is_confined_to_the_gpu_at_its_devices_pci_address() {
    let (daemon, _driver) = serve();
    let variables = fs::read_to_string(format!("/proc/{}/environ", daemon.workers()[0])).unwrap();
    assert!(variables.contains("FERRICL_OPENCL_GPU=0001:3b:02.3\0"), "{variables}");
}

#[test]
fn a_disconnected_session_gives_way_when_the_gpus_memory_is_full() {
    if let Some(size) = role() {
        let cl = Cl::new();
        println!("\nfits: {}", cl.try_read(&cl.blank::<u8>(size.parse().unwrap())).is_ok());
        return drop(io::stdin().read_line(&mut String::new()));
    }
    let (daemon, _driver) = serve();
    let (worker, killed) = (daemon.workers()[0], daemon.client("4"));
    assert_eq!(killed.line("fits: "), "true");
    let refused = daemon.client("12345");
    assert_eq!((&*refused.line("fits: "), is_alive(worker)), ("false", true));
    killed.signal(Signal::KILL);
    daemon.process.errors_with(&["session disconnected"]);
    assert_eq!((&*daemon.client("12345").line("fits: "), is_alive(worker)), ("true", false));
}

#[test]
fn a_buffer_that_takes_the_place_of_a_released_one_is_zeros() {
    if role().is_none() {
        return serve().0.client("client").expect_success();
    }
    let cl = Cl::new();
    let kept = cl.buffer(&[9_u8; 5000]);
    for _ in 0..4 {
        let mut buffer = cl.blank::<u8>(5000);
        assert_eq!(cl.read(&buffer), [0; 5000]);
        cl.write(&mut buffer, &[7; 5000]);
    }
    assert_eq!(cl.read(&kept), [9; 5000]);
}
