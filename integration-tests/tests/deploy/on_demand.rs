//! With no server, the library starts a private daemon. It never does so in place of one that the user chose.

use std::io::{Read, pipe};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::{fs, ptr};

use ferricl_integration_tests::{
    Cl, PATIENT, Running, assert_fails, built, eventually, ferricl, output, rerun_as, role, vendors_dir,
};

/// Leaves `command` with no server but what `home` has. A daemon that it starts keeps its socket there too.
fn alone<'a>(command: &'a mut Command, home: &Path) -> &'a mut Command {
    // This socket is tried before the machine's, and nothing listens on it.
    fs::create_dir_all(home.join("ferricl")).unwrap();
    drop(std::os::unix::net::UnixListener::bind(home.join("ferricl/compute.sock")));
    command.env_remove("FERRICL_SERVERS").env("FERRICL_DEVICE", "cpu").env("OCL_ICD_VENDORS", vendors_dir());
    command.env("XDG_CACHE_HOME", built("ferricl").with_file_name("test-cache")).envs([PATIENT]);
    command.envs(["TMPDIR", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"].map(|name| (name, home)))
}

fn daemons(home: &Path) -> usize {
    fs::read_dir(home).unwrap().filter(|entry| entry.as_ref().unwrap().file_name() != "ferricl").count()
}

fn triple_a_word() {
    let cl = Cl::new();
    let word = cl.buffer(&[14_u32]);
    cl.run(&cl.kernel("kernel void k(global uint *p) { *p *= 3; }", "k"), &[word.arg()], &[1], &[]);
    assert_eq!(cl.read(&word), [42]);
}

#[test]
fn the_daemon_takes_nothing_from_its_program_and_ends_with_it() {
    if role().is_none() {
        let home = tempfile::tempdir().unwrap();
        let program = Running::start(alone(&mut rerun_as("client", ""), home.path()));
        program.line("done");
        assert_eq!(daemons(home.path()), 1);
        program.signal(rustix::process::Signal::KILL);
        return eventually("the daemon has gone", || (daemons(home.path()) == 0).then_some(()));
    }
    let (mut reader, writer) = pipe().unwrap();
    // SAFETY: these calls change only a descriptor's flags and this thread's signal mask.
    unsafe {
        libc::fcntl(writer.as_raw_fd(), libc::F_SETFD, 0);
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
    triple_a_word();
    drop(writer);
    assert_eq!(reader.read(&mut [0]).unwrap(), 0, "no other process has the pipe");
    let no_child = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
    assert_eq!(no_child.err(), Some(rustix::io::Errno::CHILD));
    println!("done");
    loop {
        std::thread::park();
    }
}

#[test]
fn a_program_may_print_to_a_stream_that_it_has_closed() {
    if role().is_none() {
        let home = tempfile::tempdir().unwrap();
        return Running::start(alone(&mut rerun_as("client", ""), home.path())).expect_success();
    }
    // SAFETY: this process reads no input and prints nothing more, and the byte outlives the calls.
    let print = || _ = [0, 1].map(|stream| unsafe { libc::write(stream, b"x".as_ptr().cast(), 1) });
    // SAFETY: as above.
    _ = [0, 1].map(|stream| unsafe { libc::close(stream) });
    triple_a_word();
    print();
    triple_a_word();
    std::process::exit(0);
}

#[test]
fn no_daemon_stands_in_for_a_server_that_was_chosen() {
    let home = tempfile::tempdir().unwrap();
    let list = |variables: &[(&str, &str)]| {
        let ended = alone(Command::new("clinfo").arg("--list"), home.path()).envs(variables.to_vec()).output().unwrap();
        String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap()
    };
    let has_none = |variables: &[(&str, &str)], cause: &str| {
        let text = list(variables);
        assert!(!text.contains("Device #0") && text.contains(cause), "{text}");
    };
    assert!(list(&[]).contains("Device #0"));
    has_none(&[("FERRICL_SERVERS", "unix:/absent.sock")], "/absent.sock");
    has_none(&[("FERRICL_SERVERS", "board")], "FERRICL_SERVERS");
    has_none(&[("FERRICL_ON_DEMAND", "0")], "start `ferricl serve`");
    has_none(&[("FERRICL_CPU_TARGET", "z80")], "cannot start a private daemon: FERRICL_CPU_TARGET");
    for (saved, cause) in
        [("unix:/absent.sock", "/absent.sock"), ("board", "line 1"), ("# ferricl servers 9", "version 9")]
    {
        fs::write(home.path().join("ferricl/servers"), saved).unwrap();
        has_none(&[], cause);
    }
}

#[test]
fn the_library_is_registered_and_unregistered_but_not_over_another_installation() {
    let home = tempfile::tempdir().unwrap();
    let vendors = home.path().join("my vendors");
    let run = |subcommand| {
        let mut command = ferricl();
        command.args([subcommand, "--vendors"]).arg(&vendors);
        command
    };
    let list = || output(alone(Command::new("clinfo").arg("--list"), home.path()).env("OCL_ICD_VENDORS", &vendors));
    output(&mut run("register"));
    output(&mut run("register"));
    assert!(list().contains("Device #0"));
    output(&mut run("unregister"));
    assert_eq!(list(), "");
    assert_fails(&mut run("unregister"), "is not registered");

    fs::write(vendors.join("ferricl.icd"), "/bin/sh\r\n").unwrap();
    ["register", "unregister"].into_iter().for_each(|it| assert_fails(&mut run(it), "names another installation"));
    fs::write(vendors.join("ferricl.icd"), "/moved/libferricl.so\n").unwrap();
    output(&mut run("register"));
}

#[test]
fn the_version_names_the_release_and_its_commit() {
    let version = output(ferricl().arg("--version"));
    let commit = version
        .strip_prefix(concat!("ferricl ", env!("CARGO_PKG_VERSION"), " ("))
        .unwrap()
        .trim_end_matches([')', '\n']);
    if Command::new("git")
        .args(["ls-files", "--error-unmatch", "Cargo.toml"])
        .output()
        .is_ok_and(|it| it.status.success())
    {
        assert_eq!(output(Command::new("git").args(["cat-file", "-t", commit])), "commit\n");
    } else {
        assert_eq!(commit, "commit unknown");
    }
}
