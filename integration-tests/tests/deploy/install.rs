//! What `make install` and `make uninstall` run.

use std::fs;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{PATIENT, built};

use crate::{assert_fails, in_source, output};

fn script(name: &str, stage: &Path) -> Command {
    let mut command = Command::new(in_source(name));
    command.env("DESTDIR", stage).env("PREFIX", "/opt/my tools").env("SYSCONFDIR", "/etc");
    command
}

fn install(stage: &Path, parts: &[&str]) {
    output(script("deploy/install", stage).arg(built("ferricl").parent().unwrap()).args(parts));
}

#[test]
fn an_installation_works_where_it_is_put_and_is_removed_whole() {
    let stage = tempfile::tempdir().unwrap();
    let (prefix, config) = (stage.path().join("opt/my tools"), stage.path().join("etc/ferricl/config.toml"));
    let read = |path: &str| fs::read_to_string(prefix.join(path)).unwrap();
    let clinfo = || {
        let mut command = Command::new(prefix.join("bin/ferricl"));
        command
            .args(["run", "--device", "cpu", "--", "clinfo", "--list"])
            .env_remove("FERRICL_SERVERS")
            .envs([PATIENT]);
        command
            .env("XDG_CONFIG_HOME", "/nonexistent")
            .env("XDG_CACHE_HOME", built("ferricl").with_file_name("test-cache"));
        command
    };

    install(stage.path(), &["client"]);
    assert_fails(&mut clinfo(), "ferricl-cpu-worker is missing");
    assert_eq!(read("../../etc/OpenCL/vendors/ferricl.icd"), "/opt/my tools/lib/ferricl/libferricl.so\n");
    assert!(read("share/man/man1/ferricl-token-add.1").contains(r"\-\-admin"));
    let complete =
        r#"source "$0"; COMP_WORDS=(ferricl d); COMP_CWORD=1; _ferricl ferricl d ferricl; echo "${COMPREPLY[@]}""#;
    let completions = prefix.join("share/bash-completion/completions/ferricl");
    assert!(output(Command::new("bash").args(["-c", complete]).arg(completions)).contains("discover doctor"));

    install(stage.path(), &["daemon", "compiler"]);
    assert!(output(&mut clinfo()).contains("Device #0"));
    assert!(read("lib/systemd/system/ferricl.service").contains(r#"ExecStart="/opt/my tools/bin/ferricl" serve"#));

    fs::write(&config, "shares = 2\n").unwrap();
    install(stage.path(), &["daemon"]);
    output(&mut script("deploy/uninstall", stage.path()));
    let left = output(Command::new("find").arg(stage.path()).args(["!", "-type", "d"]));
    assert_eq!((Path::new(left.trim()), fs::read_to_string(&config).unwrap().as_str()), (&*config, "shares = 2\n"));
}
