//! `--config` and `--check`.

use std::fs;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Transport, ferricl};

use crate::{assert_fails, devices, json, output};

fn check(dir: &Path, text: &str) -> Command {
    fs::write(dir.join("ferricl.toml"), text).unwrap();
    let mut command = ferricl();
    command.envs([("XDG_RUNTIME_DIR", dir), ("XDG_STATE_HOME", dir)]);
    command.args(["serve", "--check", "--config"]).arg(dir.join("ferricl.toml"));
    command
}

#[test]
fn the_manuals_file_is_valid_as_any_editor_saves_it_and_checking_makes_nothing() {
    let manual = include_str!("../../../docs/configuration.md");
    let text = manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let dir = tempfile::tempdir().unwrap();
    let plain = output(check(dir.path(), text).arg("--state-dir").arg(dir.path().join("state")));
    assert!(plain.contains("memory 536870912 bytes") && plain.contains("FERRICL_DSP_WATCHDOG_SECONDS: 120"), "{plain}");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(output(check(dir.path(), &windows).arg("--state-dir").arg(dir.path().join("state"))), plain);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn mistakes_are_named_with_their_lines() {
    let dir = tempfile::tempdir().unwrap();
    for (text, reason) in [
        ("\nlisen = \"a:1\"", "unknown field `lisen`"),
        ("\nlisten = \"7070\"", "is not HOST:PORT"),
        ("\nversion = 2", "takes only 1"),
        ("\ndrain_timeout = \"soon\"", "is not a time"),
        ("[limits]\nmemory = \"lots\"", "is not a size"),
        ("[limits]\nmemory = 512", "in quotes"),
        ("[limits]\nsessions = 0", "nonzero"),
        ("[limits]\ndevices = [\"gpu\"]", "not a device's id"),
        ("[dsp]\ncores = 33", "from 1 to 32"),
        ("[dsp]\ncore = 3", "unknown field `core`"),
        ("[dsp]\nwatchdog = 3", "in quotes"),
        ("\n[cpu]\ncores = 1", "has no settings"),
        ("\n[opencl]", "has no settings"),
        ("\n[dps]", "unknown field `dps`"),
        ("\nagents = [\"gpu\"]", "is no agent"),
        ("\n[tls]\nkey = \"a\"", "missing field `certificate`"),
    ] {
        assert_fails(&mut check(dir.path(), text), reason);
        assert_fails(&mut check(dir.path(), text), "line 2");
    }
    assert_fails(&mut check(dir.path(), "[dsp]\nmemory_map = \"absent.toml\""), "absent.toml");
    assert_fails(&mut check(dir.path(), &"#".repeat(2 << 20)), "larger than 1 MiB");
}

#[test]
fn flags_override_variables_and_variables_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = check(dir.path(), "listen = \"file:1\"\nstate_dir = \"here\"\n[dsp]\ncores = 2");
    let from_file = output(&mut command);
    assert!(from_file.contains("file:1") && from_file.contains(dir.path().join("here").to_str().unwrap()));
    let from_variables = output(command.envs([("FERRICL_LISTEN", "variable:1"), ("FERRICL_DSP_CORES", "3")]));
    assert!(from_variables.contains("variable:1") && from_variables.contains("CORES: 3"), "{from_variables}");
    assert!(output(command.args(["--listen", "flag:1"])).contains("flag:1"));
}

#[test]
fn the_file_takes_effect_with_the_operators_certificate() {
    let (donor, other, dir) =
        (Daemon::start(Transport::Tls), Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let text = |key_of: &Daemon| {
        let (certificate, key) = (donor.state_dir.join("tls/certificate.pem"), key_of.state_dir.join("tls/key.pem"));
        format!(
            "tls = {{ certificate = {certificate:?}, key = {key:?} }}\ndsp.cores = 3\ncache.size = \"2 MiB\"\n\
             limits = {{ sessions = 5, memory = \"16MiB\" }}"
        )
    };
    assert_fails(&mut check(dir.path(), &text(&other)), "as the key of");
    assert_fails(check(dir.path(), &text(&donor)).arg("--insecure"), "certificate unused");

    let mut configured = ferricl();
    configured.env("FERRICL_CONFIG", dir.path().join("ferricl.toml"));
    let daemon = Daemon::start_with(Transport::Tls, configured, None);
    assert_eq!(daemon.address.split_once('#').unwrap().1, donor.address.split_once('#').unwrap().1);
    assert!(output(&mut devices(&daemon.address)).contains("16 MiB"));
    assert_eq!(json(&daemon, "device show dsp0")["computeUnits"], 3);
    assert_eq!(json(&daemon, "cache show")["limitBytes"], "2097152");
    assert_eq!(json(&daemon, "token list")["tokens"][0]["limits"]["sessions"], 5);
}
