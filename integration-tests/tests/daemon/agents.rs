//! Agents are plug-ins, which the daemon knows only by their programs' names.

use std::fs;
use std::process::Command;

use ferricl_integration_tests::{Daemon, PATIENT, Transport, assert_fails, built, ferricl, output};

#[test]
fn any_worker_beside_the_daemon_is_served_under_its_own_name() {
    let dir = tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap();
    let install = |file, name| fs::hard_link(built(file), dir.path().join(name)).unwrap();
    ["ferricl", "ferricl-compiler"].into_iter().for_each(|name| install(name, name));
    // The compiler's target and the units follow from what each says of itself, and not from these names.
    install("ferricl-cpu-worker", "ferricl-dspless-worker");
    install("ferricl-dsp-worker", "ferricl-signal-worker");
    let mut command = Command::new(dir.path().join("ferricl"));
    command.envs([PATIENT]);
    let daemon = Daemon::start_with_options(Transport::Unix, command, None, &["--agents", "signal,dspless"]);
    let report = ferricl().args(["doctor", "--server", &daemon.address]).output().unwrap().stdout;
    let report = String::from_utf8_lossy(&report);
    for id in ["dspless0", "signal0"] {
        assert!(report.contains(&format!("ok    test kernel: {id}")), "{report}");
    }
    assert_eq!(output(&mut daemon.manage("unit list")).lines().count(), 1);
    assert_fails(ferricl().args(["serve", "--check", "--agents", "signal"]), "\"signal\" is no agent");
}
