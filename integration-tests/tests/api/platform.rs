//! The platform, and what a program sees when there is none.

use std::net::TcpListener;
use std::process::Command;

use ferricl_integration_tests::{Daemon, HASTY, Running, Transport, platform, rerun_as, role};
use opencl_sys as cl;

use crate::calls::NULL;

#[test]
fn the_platform_describes_itself() {
    let platform = platform().id();
    let text = |name| query!(clGetPlatformInfo(platform, name)).text();
    assert_eq!(text(cl::CL_PLATFORM_NAME), "ferricl");
    assert_eq!(text(cl::CL_PLATFORM_PROFILE), "FULL_PROFILE");
    let version = query!(clGetPlatformInfo(platform, cl::CL_PLATFORM_NUMERIC_VERSION)).value::<u32>();
    assert!(text(cl::CL_PLATFORM_VERSION).starts_with(&format!("OpenCL 3.{} ", cl::version_minor(version))));

    let records = query!(clGetPlatformInfo(platform, cl::CL_PLATFORM_EXTENSIONS_WITH_VERSION)).0.unwrap();
    let name = |record: &[u8]| std::ffi::CStr::from_bytes_until_nul(&record[4..]).unwrap().to_str().unwrap().to_owned();
    let names: Vec<_> = records.chunks(size_of::<cl::cl_name_version>()).map(name).collect();
    assert_eq!(names.join(" "), text(cl::CL_PLATFORM_EXTENSIONS));
    assert!(names.contains(&"cl_khr_icd".to_owned()));
}

#[test]
fn a_query_that_does_not_fit_writes_nothing() {
    let (platform, mut short) = (platform().id(), [7_u8; 4]);
    let status = call!(clGetPlatformInfo(platform, cl::CL_PLATFORM_NAME, 4, short.as_mut_ptr().cast(), NULL.cast()));
    assert_eq!((status, short), (cl::CL_INVALID_VALUE, [7; 4]));
    assert_eq!(query!(clGetPlatformInfo(platform, 0)).0, Err(cl::CL_INVALID_VALUE));
}

/// As a child, prints how many platforms there are.
fn count_platforms() -> bool {
    if role().is_some() {
        let mut count = 0;
        call!(clGetPlatformIDs(0, NULL.cast(), &raw mut count));
        println!("platforms: {count}");
    }
    role().is_some()
}

/// The number of platforms that a child sees, and its standard error.
fn look(child: &mut Command) -> (String, String) {
    let mut child = Running::start(child);
    let count = child.line("platforms: ");
    child.expect_success();
    (count, child.errors())
}

#[test]
fn without_a_daemon_the_platform_is_hidden_and_one_line_says_why() {
    if count_platforms() {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (servers, cause) in [
        (format!("unix:{}/none.sock", dir.path().display()), "none.sock: No such file"),
        (format!("tcp://{}", silent.local_addr().unwrap()), "did not answer within"),
        ("board:7400".to_owned(), "write tcp://HOST:PORT or unix:PATH"),
    ] {
        let (count, errors) = look(rerun_as("client", &servers).envs(servers.starts_with("tcp:").then_some(HASTY)));
        assert_eq!((count.as_str(), errors.lines().count()), ("0", 1), "{errors}");
        assert!(errors.starts_with("ferricl: ") && errors.contains(cause), "{errors}");
    }
    assert_eq!(look(rerun_as("client", "oops").env("FERRICL_LOG", "off")), ("0".into(), String::new()));
}

#[test]
fn a_server_that_is_down_spoils_no_other() {
    if count_platforms() {
        return;
    }
    let daemon = Daemon::start(Transport::chosen());
    let down = daemon.state_dir.join("none.sock");
    let (count, errors) = look(&mut rerun_as("client", &format!("unix:{}, {}", down.display(), daemon.address)));
    assert_eq!((count.as_str(), errors.lines().count()), ("1", 1), "{errors}");
}

#[test]
fn devices_can_be_chosen_by_kind() {
    if count_platforms() {
        return;
    }
    let daemon = Daemon::start(Transport::chosen());
    let choose = |kind| look(rerun_as("client", &daemon.address).env("FERRICL_DEVICE", kind));
    assert_eq!(choose("cpu"), ("1".into(), String::new()));
    let (count, errors) = choose("toaster");
    assert!(
        count == "0" && errors.contains("`toaster`") && errors.contains(ferricl_integration_tests::device_id()),
        "{errors}"
    );
}

#[test]
fn an_emulated_device_is_shown_only_to_a_program_that_asks() {
    if role().is_some() {
        let types = |wanted| {
            let of = |device| query!(clGetDeviceInfo(device, cl::CL_DEVICE_TYPE)).value::<u64>();
            Vec::from_iter(platform().get_devices(wanted).unwrap().into_iter().map(of))
        };
        assert_eq!(types(cl::CL_DEVICE_TYPE_DEFAULT), types(cl::CL_DEVICE_TYPE_ALL)[..1]);
        return println!("types: {:?}", types(cl::CL_DEVICE_TYPE_ALL));
    }
    let (daemon, cpu, dsp) = (Daemon::start(Transport::Tls), cl::CL_DEVICE_TYPE_CPU, cl::CL_DEVICE_TYPE_ACCELERATOR);
    let granted =
        format!("ferricl:{}", Running::start(&mut daemon.manage("token add dsp --device dsp0")).line("ferricl:"));
    for (address, wanted, types) in [
        (&daemon.address, "", &[cpu][..]),
        (&daemon.address, "all", &[cpu, dsp]),
        (&daemon.address, "DSP", &[dsp]),
        (&daemon.address, "dsp0, cpu", &[dsp, cpu]),
        (&granted, "", &[dsp]),
    ] {
        let child = Running::start(rerun_as("client", address).env("FERRICL_DEVICE", wanted));
        assert_eq!(child.line("types: "), format!("{types:?}"), "`{wanted}`");
    }
}
