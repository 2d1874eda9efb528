//! Drivers find what they need in the sandbox, and `ferricl doctor` says what one is denied.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use ferricl_integration_tests::{
    Cl, Daemon, Transport, assert_fails, built, ferricl, output, role, use_a_vendors_driver,
};

use crate::{build_disguised_driver, build_library};

fn create(path: PathBuf, text: &str) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

#[test]
fn a_driver_that_is_installed_and_starts_threads_as_rocm_does_runs_a_kernel() {
    use_a_vendors_driver();
    let opt = tempfile::tempdir().unwrap();
    let at = |path: &str| opt.path().join(path);
    let small = create(at("small.c"), "int drm_version(void) { return 2; }");
    let (drm_dir, compiler_dir) = (at("amdgpu/lib/x86_64-linux-gnu"), at("llvm/lib"));
    build_library(&drm_dir.join("libstand_in_drm.so"), &small, &[]);
    build_library(&compiler_dir.join("libstand_in_compiler.so"), &small, &[]);
    let options = [
        format!("-DBITCODE={:?}", create(at("rocm-7.0/amdgcn/bitcode/ocml.bc"), "")),
        format!("-DGPU_IDS={:?}", create(at("amdgpu/share/libdrm/amdgpu.ids"), "")),
        format!("-L{}", drm_dir.display()),
        "-lstand_in_drm".into(),
    ];
    build_disguised_driver("rocm.c", &at("rocm-7.0/lib/libstand_in.so"), &options);
    std::os::unix::fs::symlink("rocm-7.0", at("rocm")).unwrap();
    let dirs = [at("rocm/lib"), drm_dir, compiler_dir].map(|dir| format!("{}\n", dir.display()));
    create(at("ld.so.conf"), &dirs.concat());

    // The loader's cache is replaced only within a namespace.
    let install = "mount -t tmpfs none /var/cache && /sbin/ldconfig -X -f ld.so.conf -C ld.so.cache \
        && mount --bind ld.so.cache /etc/ld.so.cache && exec \"$@\"";
    let (mut command, usual) = (Command::new("unshare"), ferricl());
    command.current_dir(opt.path()).args(["--map-root-user", "--mount", "sh", "-c", install, "sh"]);
    command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", "/usr/bin:/bin").env("OCL_ICD_VENDORS", create(at("amd.icd"), "libstand_in.so\n"));
    let report = output(
        command.arg(built("ferricl")).args(["run", "--device", "opencl", "--"]).arg(built("ferricl")).arg("doctor"),
    );
    assert!(report.contains("ok    test kernel: opencl0"), "{report}");
}

#[test]
fn the_doctor_names_only_what_a_driver_needs_and_its_remedy_works() {
    use_a_vendors_driver();
    let dir = tempfile::tempdir().unwrap();
    let (firmware, driver) = (create(dir.path().join("data/gpu's firmware"), ""), dir.path().join("lib/libneedy.so"));
    build_disguised_driver("needy.c", &driver, &[format!("-DFIRMWARE={firmware:?}")]);
    create(dir.path().join("vendors/a.icd"), driver.to_str().unwrap());
    create(dir.path().join("vendors/b.icd"), "libm.so.6");
    let with_driver = || {
        let mut command = ferricl();
        command.env("OCL_ICD_VENDORS", dir.path().join("vendors"));
        command
    };
    let doctor = || {
        String::from_utf8(with_driver().args(["doctor", "--server", "unix:/none"]).output().unwrap().stdout).unwrap()
    };
    let (report, quoted) = (doctor(), firmware.to_str().unwrap().replace('\'', r"'\''"));
    let denied = format!("denies it the system call getpgid, {}: no firmware", firmware.display());
    let remedy = format!("with FERRICL_OPENCL_SYSTEM_CALLS='getpgid' FERRICL_OPENCL_PATHS='{quoted}'.");
    assert!(report.contains(&denied) && report.contains(&remedy), "{report}");
    assert!(
        report.contains("note  driver: libm.so.6 is not served, for no reason that lies in the sandbox"),
        "{report}"
    );

    let mut mended = with_driver();
    mended.env("FERRICL_OPENCL_SYSTEM_CALLS", "getpgid").env("FERRICL_OPENCL_PATHS", &firmware);
    let daemon = Daemon::start_with(Transport::Unix, mended, None);
    assert!(output(ferricl().args(["devices", "--server", &daemon.address])).contains("opencl0"));

    fs::set_permissions(&firmware, PermissionsExt::from_mode(0o0)).unwrap();
    assert!(doctor().contains(&format!("this user may not open {}", firmware.display())));
    let mut misspelt = with_driver();
    assert_fails(
        misspelt.env("FERRICL_OPENCL_SYSTEM_CALLS", "getpigd").args(["run", "--", "true"]),
        "\"getpigd\", which is no",
    );
}

#[test]
fn a_source_cannot_include_the_daemons_secrets_from_a_directory_of_libraries() {
    if let Some(dir) = role() {
        let cl = Cl::new();
        // No scanner sees this directive, so the vendor's compiler opens the file itself.
        let log_of = |name| cl.try_build(&format!("#??/\ninclude \"{dir}/{name}\"\n"), "").unwrap_err();
        assert!(log_of("public.h").contains("anyone_may_read"), "{}", log_of("public.h"));
        for name in ["key.pem", "daemon.toml", "state/devices.json"] {
            let log = log_of(name);
            assert!(log.contains("not found") || log.contains("denied"), "{name}: {log}");
        }
        return;
    }
    use_a_vendors_driver();
    let top = tempfile::tempdir().unwrap();
    let dir = top.path().join("lib");
    let publish = |name: &str, text: &str| {
        fs::set_permissions(create(dir.join(name), text), PermissionsExt::from_mode(0o644)).unwrap();
    };
    let configure = |key: &str| {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        publish(key, &made.signing_key.serialize_pem());
        publish("certificate.pem", &made.cert.pem());
        publish("daemon.toml", &format!("tls = {{ certificate = 'certificate.pem', key = '{key}' }}"));
    };
    configure("key.pem");
    publish("public.h", "#error anyone_may_read");
    let (mut command, usual) = (ferricl(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    command.env("LD_LIBRARY_PATH", format!("{}:{usual}", dir.display())).env("FERRICL_CONFIG", dir.join("daemon.toml"));
    let daemon = Daemon::start_with(Transport::Tls, command, Some(&dir.join("state")));
    daemon.client(dir.to_str().unwrap()).expect_success();

    for allowed in ["key.pem", "../outside.pem"] {
        configure(allowed);
        output(&mut daemon.manage("reload"));
    }
    configure("another.pem");
    assert_fails(&mut daemon.manage("reload"), "move the key, or restart the daemon");
}

#[test]
fn the_platform_has_the_vendor_of_its_devices_if_they_share_one() {
    let platform = |command: &mut Command| {
        let listing = output(command.arg("--raw"));
        let answer = |name| listing.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap().trim().to_owned();
        ["CL_PLATFORM_NAME", "CL_PLATFORM_VENDOR", "CL_PLATFORM_VERSION"].map(answer)
    };
    let [_, vendor, version] = platform(Command::new("clinfo").env("OCL_ICD_VENDORS", use_a_vendors_driver()));
    let release = version.splitn(3, ' ').nth(2).unwrap();
    let served =
        |devices| platform(ferricl().env_remove("FERRICL_AGENTS").args(["run", "--device", devices, "--", "clinfo"]));
    let [name, its_vendor, its_version] = served("opencl");
    assert_eq!((name.as_str(), its_vendor), ("ferricl", vendor));
    assert!(its_version.starts_with(&format!("OpenCL 3.0 {release}, through ferricl ")), "{its_version}");
    assert_eq!(served("cpu,opencl")[1], "ferricl");
}
