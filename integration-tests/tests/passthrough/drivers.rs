//! Which drivers are served, and what their devices say of themselves.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use ferricl_integration_tests::{
    Daemon, PATIENT, Running, Transport, built, ferricl, ferricl_on_an_old_kernel, output, pocl, use_a_vendors_driver,
    vendors_dir,
};
use ferricl_net::connect::connect;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::{BuildJob, BuildRequest, CommandBatch, OpenSession};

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
        "GLOBAL_MEM_SIZE",
    ];
    let is_changed = |query: &str| changed.iter().any(|part| query.contains(&format!("_{part}")));
    let kept: Vec<_> = native.iter().filter(|(query, _)| query.starts_with("CL_D") && !is_changed(query)).collect();
    assert!(kept.len() > 60, "{kept:?}");
    for (query, answer) in kept {
        assert_eq!(served.get(query), Some(answer), "{query}");
    }
    // The daemon's budget may be less.
    let [native_bytes, served_bytes] =
        [&native, &served].map(|it| it["CL_DEVICE_GLOBAL_MEM_SIZE"].parse::<u64>().unwrap());
    assert!((native_bytes / 2..=native_bytes).contains(&served_bytes));
    let extensions = Vec::from_iter(served["CL_DEVICE_EXTENSIONS"].split(' '));
    assert!(extensions.contains(&"cl_khr_fp64") && !extensions.contains(&"cl_khr_spir"), "{extensions:?}");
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

/// The ids of the devices that are offered at an address.
fn offered(address: &str) -> Vec<String> {
    let table = output(ferricl().args(["devices", "--server", address]));
    table.lines().skip(1).filter_map(|line| Some(line.split_whitespace().nth(1)?.to_owned())).collect()
}

#[test]
fn a_drivers_cpu_is_served_beside_our_own_only_when_it_is_named() {
    let with_pocl = || {
        let mut command = ferricl();
        command.env_remove("FERRICL_AGENTS").env("OCL_ICD_VENDORS", pocl());
        command
    };
    let served = |options| offered(&Daemon::start_with_options(Transport::Unix, with_pocl(), None, options).address);
    let by_default = served(&[]);
    assert!(by_default.contains(&"cpu0".into()) && !by_default.contains(&"opencl0".into()), "{by_default:?}");
    assert_eq!(served(&["--agents", "cpu,opencl"]), ["cpu0", "opencl0"]);
}

#[test]
fn an_id_stays_with_its_device_when_an_earlier_driver_fails() {
    let (dir, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::copy(use_a_vendors_driver(), dir.path().join("b.icd")).unwrap();
    // Another driver: an empty library that depends on the real one.
    let real = crate::linked_against(&use_a_vendors_driver());
    let (first, aside) = (dir.path().join("libfirst.so"), dir.path().join("aside"));
    output(Command::new("cc").args(["-shared", "-Wl,--no-as-needed", "-o"]).arg(&first).args(real));
    fs::write(dir.path().join("a.icd"), first.to_str().unwrap()).unwrap();
    let served = || {
        let mut command = ferricl();
        command.env("OCL_ICD_VENDORS", dir.path());
        offered(&Daemon::start_with(Transport::Unix, command, Some(state.path())).address)
    };
    let both = served();
    fs::rename(&first, &aside).unwrap();
    assert_eq!(served(), both[both.len() / 2..]);
    fs::rename(&aside, &first).unwrap();
    assert_eq!(served(), both);
}

#[tokio::test]
async fn a_driver_that_cannot_be_confined_is_served_only_to_the_daemons_own_user() {
    use_a_vendors_driver();
    let daemon = Daemon::start_with(Transport::Tls, ferricl_on_an_old_kernel(), None);
    daemon.process.errors_with(&["opencl0 is served only to the daemon's own user"]);
    let own = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    assert_eq!(offered(&own)[0], "opencl0");

    let mut connection = connect(&daemon.address.parse().unwrap(), Duration::from_secs(120)).await.unwrap();
    assert_eq!(connection.hello.devices, []);
    let open = OpenSession { version: PROTOCOL_VERSION, device_id: "opencl0".into(), ..Default::default() };
    let commands = tokio_stream::once(CommandBatch { open: Some(open), ..Default::default() });
    assert!(connection.client.execute(commands).await.unwrap_err().message().contains("cannot be confined"));
    let job = Request::Job(BuildJob { device_id: "opencl0".into(), ..Default::default() });
    let mut build = connection.client.build(tokio_stream::once(BuildRequest { request: Some(job) })).await.unwrap();
    assert!(build.get_mut().message().await.unwrap_err().message().contains("cannot be confined"));
}

#[test]
fn the_state_and_the_sockets_may_share_a_directory() {
    use_a_vendors_driver();
    let dir = tempfile::tempdir().unwrap();
    let daemon =
        Running::start(ferricl().arg("serve").arg("--state-dir").arg(dir.path()).arg("--runtime-dir").arg(dir.path()));
    assert_eq!(offered(&format!("unix:{}", daemon.line("listening on unix:")))[0], "opencl0");
}

#[test]
fn a_damaged_record_of_the_ids_is_named_with_its_remedy() {
    use_a_vendors_driver();
    let state = tempfile::tempdir().unwrap();
    fs::write(state.path().join("devices.json"), "").unwrap();
    ferricl_integration_tests::assert_fails(
        ferricl().env("XDG_RUNTIME_DIR", state.path()).args(["serve", "--check", "--state-dir"]).arg(state.path()),
        "restore it",
    );
    let daemon =
        Daemon::start_with_options(Transport::Unix, ferricl(), Some(state.path()), &["--agents", "cpu,opencl"]);
    assert!(output(&mut daemon.manage("device list")).contains("devices.json"));
}
