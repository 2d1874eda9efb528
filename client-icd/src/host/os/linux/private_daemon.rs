//! Starts a private daemon from the programs that are installed beside the library.
//!
//! The daemon takes nothing from the program but its variables: no descriptor, signal mask, terminal or preloaded library.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::io::{self, BufRead, BufReader, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, ptr};

use ferricl_net::address::Address;
use ferricl_net::on_demand::{READY, SUBCOMMAND};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

/// The most that is kept of what a failing daemon says.
const MESSAGE_BYTES: u64 = 16 << 10;

/// `None` if a daemon runs at `default`, or none is installed. It logs to standard error if `is_verbose`.
pub fn start_in_place_of(default: &Address, is_verbose: bool, deadline: Duration) -> Option<io::Result<Address>> {
    let (Address::Unix(socket), command) = (default, installed()?) else { return None };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let probe = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    // A daemon that is busy, or closed to this user, is running all the same.
    let is_absent =
        matches!(connect(probe, &SocketAddrUnix::new(socket).ok()?), Err(Errno::NOENT | Errno::CONNREFUSED));
    is_absent.then(|| start(&command, is_verbose, deadline))
}

/// The `ferricl` command, if it is beside the library with a worker.
fn installed() -> Option<PathBuf> {
    // SAFETY: `dladdr` fills `info`, with a name that lasts as long as this library.
    let library = unsafe {
        let mut info = MaybeUninit::uninit();
        // A set-user-id program's variables are not its user's to choose.
        if libc::getauxval(libc::AT_SECURE) != 0 || libc::dladdr(installed as _, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    let library = Path::new(OsStr::from_bytes(library.to_bytes())).canonicalize().ok()?;
    let [command, worker] = ["ferricl", "ferricl-cpu-worker"].map(|name| library.with_file_name(name));
    (command.is_file() && worker.is_file()).then_some(command)
}

/// The daemon runs until this process and its forks have ended.
fn start(command: &Path, is_verbose: bool, deadline: Duration) -> io::Result<Address> {
    let (ours, theirs) = UnixStream::pair()?;
    run(command, theirs.as_raw_fd(), if is_verbose { &[0, 1] } else { &[0, 1, 2] })?;
    drop(theirs);
    ours.set_read_timeout(Some(deadline))?;
    let mut last_words = String::from("it ended, and `ferricl doctor` may say why");
    for line in BufReader::new((&ours).take(MESSAGE_BYTES)).lines() {
        let line = line.map_err(|error| io::Error::other(format!("it does not answer: {error}")))?;
        if let Some(address) = line.strip_prefix(READY) {
            // Its later messages then fail, and do not pile up.
            ours.shutdown(Shutdown::Read)?;
            let address = address.parse().map_err(io::Error::other);
            std::mem::forget(ours);
            return address;
        }
        last_words = line.trim_start_matches("ferricl: ").into();
    }
    Err(io::Error::other(last_words))
}

/// Runs the command, which starts the daemon and exits. `socket` becomes each of its `streams`.
///
/// `std::process` can only set this up after a `fork`, which would run the program's fork handlers.
fn run(command: &Path, socket: RawFd, streams: &[RawFd]) -> io::Result<()> {
    let text = |parts: &[&OsStr]| CString::new(parts.join(OsStr::new("=")).as_bytes());
    let arguments = [text(&[command.as_ref()])?, text(&[SUBCOMMAND.as_ref()])?];
    let variables = env::vars_os().filter(|(name, _)| name != "LD_PRELOAD" && name != "LD_AUDIT");
    let variables = variables.map(|(name, value)| text(&[&name, &value])).collect::<Result<Vec<_>, _>>()?;
    let list = |texts: &[CString]| -> Vec<*mut c_char> {
        texts.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
    };
    let open = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let others = Vec::from_iter(open.filter(|&descriptor: &RawFd| descriptor > 2));
    let flags = i32::from(libc::POSIX_SPAWN_SETSID) | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;

    let (mut actions, mut attributes, mut signals) =
        (MaybeUninit::uninit(), MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes, signals, mut child) =
        (actions.as_mut_ptr(), attributes.as_mut_ptr(), signals.as_mut_ptr(), 0);
    // SAFETY: each object is initialised before it is used, and both lists end with a null pointer.
    unsafe {
        libc::posix_spawn_file_actions_init(actions);
        streams.iter().for_each(|&stream| _ = libc::posix_spawn_file_actions_adddup2(actions, socket, stream));
        others.iter().for_each(|&other| _ = libc::posix_spawn_file_actions_addclose(actions, other));
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setflags(attributes, flags.try_into().map_err(io::Error::other)?);
        libc::sigemptyset(signals);
        libc::posix_spawnattr_setsigmask(attributes, signals);
        libc::sigfillset(signals);
        libc::posix_spawnattr_setsigdefault(attributes, signals);
        let (argv, envp) = (list(&arguments), list(&variables));
        let error = libc::posix_spawn(&mut child, argv[0], actions, attributes, argv.as_ptr(), envp.as_ptr());
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        // It fails if the program has reaped the child already.
        while libc::waitpid(child, ptr::null_mut(), 0) < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
    Ok(())
}
