//! What a confined process can and cannot do, each tried in a forked child.

use std::ffi::c_void;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io};

use ferricl_sandbox::{Allowed, DriverSandbox, Error, Gpus, confine_driver, confine_worker};
use rustix::process::{self, Pid, WaitOptions};

const MEMORY_BYTES: u64 = 1 << 30;

/// Whether `test` holds in a process with one thread.
fn in_child(test: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child uses the allocator, which glibc keeps usable across a fork, and no other lock.
    match unsafe { libc::fork() } {
        0 => {
            // SAFETY: `alarm` has no preconditions. It ends a child that hangs.
            unsafe { libc::alarm(120) };
            let held = catch_unwind(AssertUnwindSafe(test)).unwrap_or(false);
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(i32::from(!held)) }
        }
        child => {
            process::waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status() == Some(0)
        }
    }
}

/// Starts a thread that writes "hi" to `socket`, and then sleeps. Rust's own threads take a lock, which one of the
/// parent's may have held at the fork.
fn start_thread(socket: &UnixStream) -> bool {
    extern "C" fn greet(socket: *mut c_void) -> *mut c_void {
        // SAFETY: the bytes are static, and `pause` has no preconditions.
        unsafe {
            libc::write(socket as i32, b"hi".as_ptr().cast(), 2);
            libc::pause();
        }
        socket
    }
    // SAFETY: the thread takes its argument for a number.
    unsafe { libc::pthread_create(&mut 0, std::ptr::null(), greet, socket.as_raw_fd() as *mut c_void) == 0 }
}

fn confined(test: impl FnOnce() -> bool) -> bool {
    in_child(|| confine_worker(MEMORY_BYTES).is_ok() && test())
}

/// Asserts that `attempt` works outside the sandbox, and is denied within it.
#[track_caller]
fn assert_denied<T>(attempt: impl Fn() -> io::Result<T>) {
    assert!(in_child(|| attempt().is_ok()));
    assert!(confined(|| attempt().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)));
}

#[test]
fn it_cannot_read_or_make_a_file() {
    assert_denied(|| fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")));
    assert_denied(|| fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/made-by-a-test"), "x"));
}

#[test]
fn it_cannot_make_a_socket() {
    assert_denied(UnixStream::pair);
    assert_denied(|| Ok(rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None)?));
}

#[test]
fn it_cannot_start_a_process() {
    // SAFETY: the new process exits at once.
    assert_denied(|| match unsafe { libc::fork() } {
        // SAFETY: `_exit` has no preconditions.
        0 => unsafe { libc::_exit(0) },
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    });
}

#[test]
fn it_cannot_signal_its_parent_or_outlive_it() {
    let parent = process::getpid();
    assert_denied(|| Ok(process::test_kill_process(parent)?));
    assert_denied(|| Ok(process::set_parent_process_death_signal(None)?));
}

#[test]
fn it_cannot_pass_its_memory_limit() {
    let reserve = |bytes: u64| Vec::<u8>::new().try_reserve(bytes.try_into().unwrap()).is_ok();
    assert!(confined(|| reserve(MEMORY_BYTES / 4) && !reserve(MEMORY_BYTES)));
}

#[test]
fn it_can_start_threads_and_use_the_sockets_that_it_holds() {
    let ((mut ours, theirs), mut received) = (UnixStream::pair().unwrap(), [0; 2]);
    assert!(confined(|| start_thread(&theirs) && ours.read_exact(&mut received).is_ok() && &received == b"hi"));
}

#[test]
fn a_thread_that_would_escape_is_an_error() {
    let (_ours, theirs) = UnixStream::pair().unwrap();
    assert!(in_child(|| start_thread(&theirs) && matches!(confine_worker(MEMORY_BYTES), Err(Error::Threads))));
}

/// Whether `test` holds in the sandbox of a vendor's driver, which it is given.
fn as_driver(test: impl FnOnce(DriverSandbox) -> bool) -> bool {
    in_child(|| confine_driver(Allowed::default(), Gpus::All).is_ok_and(test))
}

/// Has these system calls fail, as on a kernel that lacks them.
fn lack(calls: impl Iterator<Item = libc::c_long>) {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let (rules, absent) = (calls.map(|call| (call, Vec::new())).collect(), libc::ENOSYS.cast_unsigned());
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(absent), arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

/// The calls that came after Linux 5.0, Landlock's and `mount_setattr` among them.
const NEW_CALLS: std::ops::Range<libc::c_long> = 424..512;

#[test]
fn a_driver_is_confined_on_a_kernel_with_no_landlock() {
    let (hidden, shown) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (key, library) = (hidden.path().join("key.pem"), shown.path().join("library"));
    [&key, &library].iter().for_each(|file| fs::write(file, "x").unwrap());
    assert!(in_child(|| {
        lack(NEW_CALLS);
        let sandbox =
            confine_driver(Allowed { paths: vec![shown.path().into()], ..Allowed::default() }, Gpus::All).unwrap();
        let is_read_only = fs::read(&library).is_ok() && fs::write(&library, "y").is_err();
        !sandbox.is_unconfined && fs::read(&key).is_err() && is_read_only
    }));
    assert!(in_child(|| {
        lack(NEW_CALLS.chain([libc::SYS_unshare]));
        confine_driver(Allowed::default(), Gpus::All).unwrap().is_unconfined
    }));
}

#[test]
fn either_layer_hides_a_secret_in_a_directory_that_a_driver_may_read() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    let shown = ["lib/libdriver.so.1", "lib/data/gpu.bin", "lib/keys/notes", "lib/state/libneeded.so"];
    let hidden = ["lib/keys/key.pem", "lib/keys/old.pem", "lib/state/tokens/a.json", "lib/state/devices.json", "out/x"];
    for file in shown.into_iter().chain(hidden).map(at) {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, "x")).unwrap();
        for (path, mode) in [(&*file, 0o644), (file.parent().unwrap(), 0o755)] {
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
    }
    fs::set_permissions(at("lib/keys/old.pem"), PermissionsExt::from_mode(0o600)).unwrap();
    let links = [("lib64", "lib"), ("lib/libdriver.so", "libdriver.so.1"), ("lib/all", "keys"), ("lib/out", "../out")];
    links.iter().for_each(|(link, target)| symlink(target, at(link)).unwrap());
    for lacking in [Vec::new(), Vec::from_iter(NEW_CALLS), vec![libc::SYS_unshare]] {
        assert!(in_child(|| {
            lack(lacking.into_iter());
            let (paths, secrets) = (vec![at("lib64")], vec![at("lib64/all/key.pem"), at("lib/state"), at("lib/new/y")]);
            let sandbox = confine_driver(Allowed { paths, secrets, ..Allowed::default() }, Gpus::All).unwrap();
            let reads = |name| fs::read(at(name)).is_ok();
            // A kernel may have neither layer once one of them is taken away.
            sandbox.is_unconfined
                || (shown.into_iter().chain(["lib64/libdriver.so"]).all(reads)
                    && !hidden.into_iter().chain(["lib/all/key.pem", "lib/out/x"]).any(reads))
        }));
    }
}

#[test]
fn a_driver_reads_only_what_is_listed_and_writes_only_to_its_scratch() {
    let dir = tempfile::tempdir().unwrap();
    let secret = dir.path().join("secret");
    fs::write(&secret, "x").unwrap();
    let parents = format!("/proc/{}/environ", std::process::id());
    assert!(as_driver(|_| [secret.as_path(), "/etc/passwd".as_ref(), parents.as_ref()]
        .iter()
        .all(|it| fs::read(it).is_err())));
    assert!(as_driver(
        |_| fs::read("/proc/cpuinfo").is_ok() && fs::File::options().append(true).open("/bin/sh").is_err()
    ));
    assert!(as_driver(|sandbox| fs::write(sandbox.scratch.join("cache"), "x").is_ok()));
    assert!(as_driver(|sandbox| !sandbox.scratch.join("cache").exists()));
}

#[test]
fn a_driver_reaches_no_other_process() {
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, bind, connect, listen, socket};
    let local = || socket(AddressFamily::UNIX, SocketType::SEQPACKET, None);
    let (parent, listener, dir) = (process::getpid(), local().unwrap(), tempfile::tempdir().unwrap());
    let address = SocketAddrUnix::new(dir.path().join("socket")).unwrap();
    bind(&listener, &address).and_then(|()| listen(&listener, 2)).unwrap();
    connect(local().unwrap(), &address).unwrap();
    assert!(as_driver(|_| connect(local().unwrap(), &address) == Err(rustix::io::Errno::PERM)));
    assert!(as_driver(|_| socket(AddressFamily::INET, SocketType::STREAM, None).is_err()));
    assert!(as_driver(|_| process::test_kill_process(parent).is_err() && process::setsid().is_err()));
}

#[test]
fn a_driver_cannot_change_how_another_process_is_scheduled() {
    let mut other = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let id = Some(process::Pid::from_child(&other));
    let before = process::getpriority_process(id).unwrap();
    let seems_to_work = as_driver(|_| process::setpriority_process(id, 19).is_ok());
    let after = process::getpriority_process(id).unwrap();
    other.kill().and_then(|()| other.wait()).unwrap();
    assert!(seems_to_work && after == before);
}

#[test]
fn a_driver_runs_programs_only_if_it_needs_to() {
    let runs = || std::process::Command::new("/bin/true").status().is_ok_and(|status| status.success());
    assert!(as_driver(|sandbox| sandbox.narrow(MEMORY_BYTES, true).is_ok() && runs()));
    assert!(as_driver(|sandbox| sandbox.narrow(MEMORY_BYTES, false).is_ok() && !runs()));
}
