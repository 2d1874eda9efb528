//! The sockets for containers, and the CDI specification that mounts them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{PATIENT, Running, built, vendors_dir};
use serde_json::Value;
use tonic::Code;

use crate::{aimed_at, assert_fails, enter, open, output, serve};

#[tokio::test]
async fn a_devices_socket_reaches_no_other_device_and_outlasts_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mounted = dir.path().join("devices/cpu0");
    let first = serve(dir.path(), &[]);
    let before = fs::File::open(&mounted).unwrap();
    drop(first);
    let _second = serve(dir.path(), &[]);
    assert_eq!(before.metadata().unwrap().ino(), fs::metadata(&mounted).unwrap().ino());

    let mut connection = enter(&mounted).await;
    assert_eq!(Vec::from_iter(connection.hello.devices.iter().map(|device| &device.id)), ["cpu0"]);
    open(&mut connection.client, "cpu0").await.unwrap();
    assert_eq!(open(&mut connection.client, "dsp0").await.err().unwrap().code(), Code::PermissionDenied);
    let address = format!("unix:{}/compute.sock", mounted.display());
    assert_fails(aimed_at(dir.path(), "token list").args(["--server", &address]), "may not manage the daemon");
}

#[test]
fn only_those_who_may_use_the_daemon_can_reach_them_on_the_host() {
    for (umask, mode) in [("022", 0o700), ("007", 0o750), ("000", 0o755)] {
        let dir = tempfile::tempdir().unwrap();
        let script = format!(r#"umask {umask}; exec "$0" serve --agents cpu --runtime-dir "$1" --state-dir "$1""#);
        let daemon = Running::start(Command::new("sh").args(["-c", &script]).arg(built("ferricl")).arg(dir.path()));
        daemon.line("listening on");
        let mode_of = |path| fs::metadata(dir.path().join(path)).unwrap().mode() & 0o777;
        assert_eq!(["devices", "devices/cpu0", "devices/cpu0/compute.sock"].map(mode_of), [mode, 0o755, 0o666]);
    }
}

/// What `clinfo` lists when its /run holds only the mounts of these devices.
fn listed_with(specification: &Value, names: &[&str]) -> String {
    let script = r#"set -e; mount -t tmpfs none /run
        while [ $# -gt 0 ]; do mkdir -p "$2"; mount --bind -o ro "$1" "$2"; shift 2; done
        exec clinfo --list"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "--net", "sh", "-c", script, "sh"]);
    let devices = specification["devices"].as_array().unwrap().iter();
    for device in devices.filter(|device| names.contains(&device["name"].as_str().unwrap())) {
        for mount in device["containerEdits"]["mounts"].as_array().unwrap() {
            command.args(["hostPath", "containerPath"].map(|key| mount[key].as_str().unwrap()));
        }
    }
    command.env_clear().envs([PATIENT]).env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", "/run");
    output(command.env("OCL_ICD_VENDORS", vendors_dir()))
}

#[test]
fn the_library_finds_the_devices_that_the_specification_mounts() {
    let dir = tempfile::tempdir().unwrap();
    let _daemon = serve(dir.path(), &["--agents", "cpu,dsp"]);
    output(aimed_at(dir.path(), "cdi").arg("--output").arg(dir.path().join("a \"cdi\" dir")));
    let text = fs::read(dir.path().join("a \"cdi\" dir/ferricl.json")).unwrap();
    let specification: Value = serde_json::from_slice(&text).unwrap();
    assert_eq!(specification["kind"], "ferricl.io/opencl");

    let [library, icd_file] = [0, 1].map(|index| &specification["containerEdits"]["mounts"][index]);
    assert_eq!(Path::new(library["hostPath"].as_str().unwrap()), built("libferricl.so"));
    assert_eq!(fs::read_to_string(icd_file["hostPath"].as_str().unwrap()).unwrap().trim(), library["containerPath"]);

    for (names, count, has_dsp) in
        [(&["cpu"][..], 1, false), (&["dsp"], 1, true), (&["cpu", "dsp"], 2, true), (&["all"], 2, true)]
    {
        let listed = listed_with(&specification, names);
        assert_eq!((listed.matches("Device #").count(), listed.contains("Hexagon")), (count, has_dsp), "{listed}");
    }
}

#[test]
fn there_is_no_specification_without_a_daemon() {
    let dir = tempfile::tempdir().unwrap();
    assert_fails(aimed_at(dir.path(), "cdi").arg("--output").arg(dir.path()), "start the daemon");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}
