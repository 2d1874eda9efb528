//! What the daemon says of itself is so, and a mistake is named.

use std::fs;
use std::io::Write;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Running, Transport, built, eventually, ferricl, vendors_dir};
use rustix::process::{Pid, Signal, kill_process};

use crate::{allocates, assert_fails, client, devices, host_and_port, open, output, token};

#[test]
fn health_fails_while_every_device_is_broken_and_recovers_with_one() {
    let dir = tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap();
    let install = |name| fs::hard_link(built(name), dir.path().join(name)).unwrap();
    ["ferricl", "ferricl-cpu-worker"].into_iter().for_each(install);
    let daemon = Daemon::start_with(Transport::Unix, Command::new(dir.path().join("ferricl")), None);
    let is_healthy = || daemon.manage("health").output().unwrap().status.success();
    assert!(is_healthy());

    fs::remove_file(dir.path().join("ferricl-cpu-worker")).unwrap();
    for worker in daemon.workers() {
        kill_process(Pid::from_raw(worker.cast_signed()).unwrap(), Signal::KILL).unwrap();
    }
    eventually("it is unhealthy", || (!is_healthy()).then_some(()));
    assert_fails(&mut daemon.manage("health"), "every device is broken");
    assert_fails(&mut devices(&daemon.address), "offers no device");
    install("ferricl-cpu-worker");
    eventually("a client finds it again", || devices(&daemon.address).output().unwrap().status.success().then_some(()));
    assert!(is_healthy());
}

#[test]
fn a_dsp_whose_emulator_cannot_start_is_broken() {
    for emulator in ["/bin/false", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")] {
        let mut command = ferricl();
        command.env("FERRICL_DSP_QEMU", emulator);
        let table = output(&mut Daemon::start_with(Transport::Unix, command, None).manage("device list"));
        let dsp = table.lines().find(|line| line.starts_with("dsp0")).unwrap();
        assert!(dsp.contains("broken") && dsp.contains(&format!("{emulator} cannot run a core")), "{table}");
    }
}

#[tokio::test]
async fn refusals_are_logged_with_who_and_why() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --sessions 2 --device cpu0 --memory 1MiB");
    let mut alice = client(&address).await;
    assert!(open(&mut alice, "dsp0\nforged").await.is_err());
    let mut sessions = [open(&mut alice, "cpu0").await.unwrap(), open(&mut alice, "cpu0").await.unwrap()];
    assert!(open(&mut alice, "cpu0").await.is_err());
    assert!(allocates(&mut sessions[0], 1, 1 << 20).await && !allocates(&mut sessions[1], 1, 1 << 20).await);
    assert_fails(ferricl().args(["token", "list", "--server", &address]), "may not manage");
    assert_fails(&mut devices(&address.replace("fcl1_", "x")), "wrong");
    assert_fails(&mut devices(&format!("tcp://{}", host_and_port(&address))), "ferricl://");

    let of_alice = ["may not use the device", "limit of sessions", "do not fit", "may not manage"];
    daemon.process.errors_with(&["the token is wrong", "the TLS handshake failed"]);
    let log = daemon.process.errors_with(&of_alice);
    for reason in of_alice {
        let line = log.lines().find(|line| line.contains(reason)).unwrap();
        assert!(line.contains("refused") && line.contains("user=\"alice\""), "{line}");
    }
    assert!(!log.contains("\nforged"));
}

#[test]
fn a_bad_variable_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let serve = || {
        let mut command = ferricl();
        command
            .args(["serve", "--check"])
            .envs([("FERRICL_RUNTIME_DIR", dir.path()), ("FERRICL_STATE_DIR", dir.path())]);
        command
    };
    for (variable, bad, good) in [
        ("FERRICL_LOG", "verbose", " DEBUG"),
        ("FERRICL_LOG", "ferricl=loud", "ferricl=debug, h2=warn"),
        ("FERRICL_AGENTS", "cpu,gpu", "CPU, dsp"),
        ("FERRICL_CPU_TARGET", "pentium", ""),
        ("FERRICL_DSP_CORES", "0", "2"),
    ] {
        let reason = format!("{variable} is \"{bad}\"");
        assert_fails(serve().env(variable, bad), &reason);
        assert_fails(ferricl().env(variable, bad).args(["run", "--", "true"]), &reason);
        assert_fails(ferricl().env(variable, bad).arg("doctor"), &reason);
        output(serve().env(variable, good));
    }
    let mut clinfo = Command::new("clinfo");
    clinfo.env("FERRICL_SERVERS", format!("unix:{}/absent", dir.path().display())).env("FERRICL_LOG", "verbose");
    Running::start(clinfo.env("OCL_ICD_VENDORS", vendors_dir())).errors_with(&["FERRICL_LOG is \"verbose\""]);
}

#[test]
fn a_pasted_address_is_saved_and_a_bad_line_spoils_no_other() {
    let (daemon, home) = (Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let user = |words: &[&str]| crate::with_config_home(home.path(), words);
    let saved = home.path().join("ferricl/servers");
    fs::create_dir(saved.parent().unwrap()).unwrap();
    fs::write(&saved, "\u{feff}\r\n# ferricl servers 1\r\nbench board\r\n").unwrap();
    assert_fails(&mut user(&["run", "--", "true"]), "servers, line 3");

    let mut connect = Running::start(&mut user(&["connect"]));
    write!(connect.input(), "\u{feff}\r\n<\u{200b}{}>\r\n", daemon.address.to_uppercase()).unwrap();
    connect.expect_success();
    assert_eq!(fs::read_to_string(&saved).unwrap(), format!("# ferricl servers 1\nbench board\n{}\n", daemon.address));
    assert!(output(&mut user(&["devices"])).contains("cpu0"));
    let mut program = Running::start(&mut user(&["run", "--", "env", "-u", "FERRICL_SERVERS", "clinfo", "--list"]));
    program.expect_success();
    assert!(program.rest_of_output().contains("ferricl") && program.errors().contains("line 2: `bench board`"));
}
