//! The forms of the command line that scripts rely on.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use ferricl_integration_tests::{
    Daemon, HASTY, PATIENT, Running, Transport, built, children_of, eventually, ferricl, is_alive, vendors_dir,
};
use ferricl_net::address::Address;
use rustix::process::Signal;

struct Finished {
    status: ExitStatus,
    output: String,
    errors: String,
}

fn finish(command: &mut Command) -> Finished {
    let mut running = Running::start(command);
    Finished { status: running.wait(), output: running.rest_of_output(), errors: running.errors() }
}

fn run_script(script: &str) -> Command {
    let mut command = ferricl();
    command.args(["run", "--", "sh", "-c", script]);
    command
}

#[test]
fn run_shows_ferricl_alone_and_clinfo_prints_no_error() {
    let daemon = Daemon::start(Transport::Tcp);
    for options in [&[][..], &["--server", &daemon.address], &["--device", "cpu"]] {
        let clinfo = finish(ferricl().arg("run").args(options).args(["--", "clinfo"]));
        assert!(clinfo.status.success() && clinfo.errors.is_empty(), "{}", clinfo.errors);
        let first: Vec<_> = clinfo.output.lines().take(2).flat_map(|line| line.split_whitespace().last()).collect();
        assert_eq!(first, ["1", "ferricl"]);
        assert!(clinfo.output.contains("Max compute units") && !clinfo.output.contains(": error"), "{}", clinfo.output);
    }
}

#[test]
fn run_fails_before_the_command_if_no_device_matches() {
    let run = finish(ferricl().args(["run", "--device", "cpu7", "--", "echo", "ran"]));
    assert_eq!((run.status.code(), run.output.as_str()), (Some(125), ""));
    assert!(run.errors.contains("`cpu7` among cpu0"), "{}", run.errors);
}

#[test]
fn run_hides_a_servers_devices_of_other_kinds() {
    let daemon = Daemon::start(Transport::Unix);
    let clinfo = finish(ferricl().args(["run", "--server", &daemon.address, "--device", "gpu", "--", "clinfo", "-l"]));
    assert!(!clinfo.output.contains("Device") && clinfo.errors.contains("gpu"), "{}{}", clinfo.output, clinfo.errors);
}

#[test]
fn run_starts_only_the_agent_that_is_needed() {
    let run = finish(ferricl().args(["run", "--device", "dsp", "--"]).arg(built("ferricl")).arg("devices"));
    assert!(run.output.contains("dsp0") && !run.output.contains("cpu0"), "{}{}", run.output, run.errors);
}

#[test]
fn run_shows_its_devices_to_sycl_unless_the_user_has_chosen() {
    const VARIABLE: &str = "SYCL_DEVICE_ALLOWLIST";
    let seen = |command: &mut Command| finish(command.args(["run", "--", "printenv", VARIABLE])).output;
    assert_eq!(seen(ferricl().env_remove(VARIABLE)).trim(), "BackendName:opencl");
    assert_eq!(seen(ferricl().env(VARIABLE, "DeviceType:gpu")).trim(), "DeviceType:gpu");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_cpu_acts_as_the_processor_that_is_named() {
    let run = |target, command: &[&str]| {
        finish(ferricl().env("FERRICL_CPU_TARGET", target).args(["run", "--device", "cpu", "--"]).args(command))
    };
    let width = run("x86-64", &["clinfo", "--raw", "--prop", "CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT"]).output;
    assert_eq!(width.split_whitespace().last(), Some("4"), "{width}");
    let errors = run("aarch64", &["true"]).errors;
    assert!(errors.contains("FERRICL_CPU_TARGET is \"aarch64\", but this machine runs x86-64"), "{errors}");
}

#[test]
fn without_a_working_compiler_the_daemon_serves_and_a_build_says_why_it_fails() {
    let dir = tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap();
    for name in ["ferricl", "ferricl-cpu-worker", "libferricl.so"] {
        std::fs::hard_link(built(name), dir.path().join(name)).unwrap();
    }
    let doctor = || {
        let mut command = Command::new(dir.path().join("ferricl"));
        finish(
            command
                .env_clear()
                .envs([PATIENT])
                .env("HOME", dir.path())
                .args(["run", "--"])
                .arg(built("ferricl"))
                .arg("doctor"),
        )
        .output
    };
    let missing = doctor();
    assert!(missing.contains("ok    connection") && missing.contains("ferricl-compiler is missing"), "{missing}");
    // This program refuses to run with no arguments.
    std::fs::hard_link(built("ferricl"), dir.path().join("ferricl-compiler")).unwrap();
    let broken = doctor();
    assert!(broken.contains("ok    connection") && broken.contains("cannot start: OpenCL devices"), "{broken}");
}

#[test]
fn run_passes_on_the_exit_status_or_the_fatal_signal() {
    assert_eq!(finish(&mut run_script("exit 7")).status.code(), Some(7));
    assert_eq!(finish(&mut run_script("kill -TERM $$")).status.signal(), Some(libc::SIGTERM));
    assert_eq!(finish(&mut run_script("kill -KILL $$")).status.signal(), Some(libc::SIGKILL));
    let missing = finish(ferricl().args(["run", "--", "no-such-program"]));
    assert_eq!(missing.status.code(), Some(127));
    assert!(missing.errors.contains("no-such-program"), "{}", missing.errors);
}

#[test]
fn run_passes_on_signals_and_keeps_serving_while_they_are_handled() {
    let script =
        "trap 'clinfo --list; exit 3' TERM; trap 'echo got USR1' USR1; echo ready; while :; do sleep 0.05; done";
    let mut run = Running::start(&mut run_script(script));
    run.line("ready");
    run.signal(Signal::USR1);
    run.line("got USR1");
    run.signal(Signal::TERM);
    assert_eq!(run.line("Platform #0: "), "ferricl");
    assert_eq!(run.wait().code(), Some(3));
}

#[test]
fn run_leaves_no_process_and_no_file_unless_killed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let temporary = tempfile::tempdir().unwrap();
        let mut run =
            Running::start(run_script("echo $FERRICL_SERVERS; exec sleep 600").env("TMPDIR", temporary.path()));
        assert!(Path::new(&run.line("unix:")).starts_with(temporary.path()));
        let children = eventually("it has the command, a worker for each device and the compiler", || {
            Some(children_of(run.pid())).filter(|children| children.len() == 4)
        });
        run.signal(signal);
        assert_eq!(run.wait().signal(), Some(signal.as_raw()));
        eventually("its children have died", || children.iter().all(|child| !is_alive(child.0)).then_some(()));
        assert_eq!(temporary.path().read_dir().unwrap().count(), usize::from(signal == Signal::KILL));
    }
}

#[test]
fn with_no_daemon_a_program_gets_one_line_and_no_platform() {
    let dir = tempfile::tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (server, hint) in [
        (format!("unix:{}/absent.sock", dir.path().display()), "No such file"),
        (format!("tcp://{}", silent.local_addr().unwrap()), "did not answer"),
        ("tcp:/127.0.0.1".into(), "tcp://HOST:PORT"),
    ] {
        let hasty = server.starts_with("tcp://").then_some(HASTY);
        let clinfo = finish(ferricl().envs(hasty).args(["run", "--server", &server, "--", "clinfo", "--list"]));
        assert!(clinfo.status.success() && !clinfo.output.contains("ferricl"), "{}", clinfo.output);
        assert!(clinfo.errors.lines().count() == 1 && clinfo.errors.contains(hint), "{}", clinfo.errors);
        let devices = finish(ferricl().envs(hasty).args(["devices", "--server", &server]));
        assert!(!devices.status.success() && devices.errors.contains(hint), "{}", devices.errors);
    }
}

#[test]
fn devices_lists_the_cpu_first() {
    let daemon = Daemon::start(Transport::chosen());
    let devices = finish(ferricl().arg("devices").env("FERRICL_SERVERS", &daemon.address));
    let first: Vec<_> = devices.output.lines().nth(1).unwrap().split_whitespace().take(3).collect();
    assert_eq!(first, [&daemon.address.parse::<Address>().unwrap().to_string(), "cpu0", "cpu"]);
    assert!(devices.status.success());
}

#[test]
fn doctor_passes_a_working_installation() {
    let doctor = finish(ferricl().args(["run", "--"]).arg(built("ferricl")).arg("doctor"));
    for check in ["loader", ".icd file", "connection", "test kernel"] {
        assert!(doctor.output.contains(&format!("ok    {check}:")), "{}", doctor.output);
    }
    // The sandbox's finding depends on the kernel that runs the test.
    assert_eq!(doctor.status.success(), doctor.output.contains("ok    sandbox:"), "{}", doctor.output);
}

#[test]
fn doctor_says_how_to_fix_what_fails() {
    let dir = tempfile::tempdir().unwrap();
    let doctor = |vendors: &Path| {
        let server = format!("unix:{}/absent.sock", dir.path().display());
        finish(ferricl().args(["doctor", "--server", &server]).env("OCL_ICD_VENDORS", vendors))
    };
    let unregistered = doctor(dir.path());
    assert_eq!(unregistered.status.code(), Some(1));
    assert!(
        unregistered.output.contains("FAIL  connection") && unregistered.output.contains("fix: start `ferricl serve`")
    );
    let (_, advice) = unregistered.output.lines().find_map(|line| line.split_once("register the driver: ")).unwrap();
    assert!(finish(Command::new("sh").args(["-c", advice])).status.success());
    assert!(doctor(dir.path()).output.contains("ok    .icd file"));
    assert!(doctor(&vendors_dir()).output.contains("ok    .icd file"));
}

#[test]
fn serve_takes_over_a_stale_socket_but_not_a_live_one_and_removes_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let start = || {
        Running::start(ferricl().arg("serve").arg("--runtime-dir").arg(dir.path()).arg("--state-dir").arg(dir.path()))
    };
    let mut first = start();
    first.line("listening on");
    let mut second = start();
    assert!(!second.wait().success() && second.errors().contains("another daemon"), "{}", second.errors());
    first.signal(Signal::KILL);
    first.wait();

    let mut third = start();
    assert_eq!(Path::new(&third.line("listening on unix:")), dir.path().join("compute.sock"));
    third.signal(Signal::TERM);
    third.expect_success();
    assert!(!dir.path().join("compute.sock").exists());
}
