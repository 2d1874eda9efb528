//! Which drivers are served, and what their devices say of themselves.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use ferricl_integration_tests::{
    Daemon, PATIENT, Running, Transport, built, ferricl, output, use_a_vendors_driver, vendors_dir,
};

/// The first device's answers in the output of `clinfo --raw`.
fn answers(listing: &str) -> BTreeMap<&str, &str> {
    let lines = listing.lines().filter_map(|line| line.split_once("/0]")?.1.trim().split_once(' '));
    lines.map(|(query, answer)| (query, answer.trim())).collect()
}

#[test]
fn queries_are_the_drivers_own_less_what_cannot_cross_the_wire() {
    let driver = use_a_vendors_driver();
    let native =
        output(Command::new("clinfo").arg("--raw").env("OCL_ICD_VENDORS", driver).env_remove("OCL_ICD_FILENAMES"));
    let served = output(ferricl().args(["run", "--device", "opencl", "--", "clinfo", "--raw"]));
    assert!(!served.contains(": error"), "{served}");
    let (native, served) = (answers(&native), answers(&served));
    let changed = [
        "AVAILABLE",
        "BUILT_IN",
        "CLOCK",
        "CONFORMANCE",
        "ENQUEUE",
        "EXECUTION",
        "EXTENSIONS",
        "FEATURES",
        "IL",
        "ON_DEVICE",
        "PARTITION",
        "PIPE",
        "SVM",
        "UNIFIED",
        "COMMAND_BUFFER",
        "SPIR",
        "EXTERNAL",
        "SEMAPHORE",
        "LUID",
        "NODE_MASK",
    ];
    let is_changed = |query: &str| changed.iter().any(|part| query.contains(&format!("_{part}")));
    let kept: Vec<_> = native.iter().filter(|(query, _)| query.starts_with("CL_D") && !is_changed(query)).collect();
    assert!(kept.len() > 60, "{kept:?}");
    for (query, answer) in kept {
        assert_eq!(served.get(query), Some(answer), "{query}");
    }
    let extensions = Vec::from_iter(served["CL_DEVICE_EXTENSIONS"].split(' '));
    assert!(extensions.contains(&"cl_khr_fp64") && !extensions.contains(&"cl_khr_command_buffer"), "{extensions:?}");
}

#[test]
fn ferricl_itself_is_passed_over_and_a_broken_driver_is_listed_with_the_reason() {
    let dir = tempfile::tempdir().unwrap();
    fs::copy(use_a_vendors_driver(), dir.path().join("vendor.icd")).unwrap();
    fs::copy(vendors_dir().join("ferricl.icd"), dir.path().join("a.icd")).unwrap();
    fs::write(dir.path().join("gone.icd"), "libgone.so\n").unwrap();
    fs::write(dir.path().join("other.icd"), "libm.so.6\n").unwrap();
    let mut command = ferricl();
    command.env("OCL_ICD_VENDORS", dir.path());
    let daemon = Daemon::start_with(Transport::Unix, command, None);
    let devices = output(ferricl().args(["devices", "--server", &daemon.address]));
    assert!(devices.contains("opencl0") && devices.lines().count() == 2, "{devices}");
    let log = daemon.process.errors_with(&["libgone.so: cannot load", "libm.so.6: the library is not"]);
    assert!(!log.contains("libferricl"), "{log}");
}

#[test]
fn with_no_driver_run_says_so() {
    let mut command = ferricl();
    let mut run =
        Running::start(command.env("OCL_ICD_VENDORS", vendors_dir()).args(["run", "--device", "opencl", "--", "true"]));
    assert_eq!(run.wait().code(), Some(125));
    assert!(run.errors().contains("no OpenCL driver but ferricl"), "{}", run.errors());
}

#[test]
fn the_daemon_and_this_agent_are_enough_and_link_no_llvm() {
    let (driver, dir) = (use_a_vendors_driver(), tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap());
    for name in ["ferricl", "ferricl-opencl-worker", "libferricl.so"] {
        fs::hard_link(built(name), dir.path().join(name)).unwrap();
        let libraries = output(Command::new("ldd").arg(built(name)));
        assert!(!["LLVM", "clang", "OpenCL"].iter().any(|name| libraries.contains(name)), "{libraries}");
    }
    let mut alone = Command::new(dir.path().join("ferricl"));
    alone
        .env_clear()
        .envs([PATIENT])
        .env("HOME", dir.path())
        .env("OCL_ICD_VENDORS", driver)
        .envs(std::env::var("LD_LIBRARY_PATH").map(|it| ("LD_LIBRARY_PATH", it)));
    let report = output(alone.args(["run", "--"]).arg(built("ferricl")).arg("doctor"));
    assert!(report.contains("ok    test kernel: opencl0") && !report.contains("cpu0"), "{report}");
}
