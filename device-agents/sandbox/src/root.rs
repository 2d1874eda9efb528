//! A private root: a file system in memory that shows chosen parts of the real one, and goes with its process.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::process;

use crate::confine;

pub const SCRATCH: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";

/// Where the new root is put together.
const SITE: &CStr = c"/tmp";
const OPTIONS: &CStr = c"size=1g,nr_inodes=64k,mode=0700";

/// Enters new namespaces, with a root in which only these paths exist, and the symbolic links on the way to
/// `linked`. Absent ones are passed over.
pub fn enter(paths: &[PathBuf], linked: &[PathBuf]) -> io::Result<()> {
    enter_namespaces()?;
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE, c"")?;

    let mut links = BTreeMap::new();
    linked.iter().for_each(|path| drop(resolve(path, &mut links)));
    let mut paths: Vec<_> = paths.iter().filter_map(|path| resolve(path, &mut links)).collect();
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    // The new root hides what was at its site, which then can be reached only through a descriptor.
    let site = Path::new(SCRATCH).canonicalize()?;
    let hidden = File::options().read(true).custom_flags(libc::O_PATH).open(&site)?;
    let through = PathBuf::from(format!("/proc/self/fd/{}", hidden.as_raw_fd()));
    let source = |path: &Path| path.strip_prefix(&site).map_or_else(|_| path.to_owned(), |rest| through.join(rest));
    let sources: Vec<_> = paths.iter().map(|path| (path.as_path(), source(path))).collect();
    mount(c"tmpfs", SITE, libc::MS_NOSUID, OPTIONS)?;
    furnish(&links, &sources).inspect_err(|_| {
        // SAFETY: the path is a C string.
        unsafe { libc::umount2(SITE.as_ptr(), libc::MNT_DETACH) };
    })
}

fn enter_namespaces() -> io::Result<()> {
    // SAFETY: none of the flags below affects memory or descriptors.
    let unshare = |kinds| check(unsafe { libc::unshare(kinds) });
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    if let Err(refusal) = confine::enter_namespaces() {
        // Root needs no user namespace, which many boards' kernels lack.
        return unshare(libc::CLONE_NEWNS).map_err(|_| refusal);
    }
    // This is a separate call, so that the other namespaces remain if it is refused.
    unshare(libc::CLONE_NEWNS)?;
    // Only a user that the namespace knows can make files in its file systems.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Where a path really is. The links on the way are noted, because drivers find their files through `..`.
fn resolve(path: &Path, links: &mut BTreeMap<PathBuf, PathBuf>) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |real, part| {
        let named = real.join(part);
        let real = named.canonicalize().ok()?;
        links.extend(named.is_symlink().then(|| (named, real.clone())));
        Some(real)
    })
}

fn furnish(links: &BTreeMap<PathBuf, PathBuf>, sources: &[(&Path, PathBuf)]) -> io::Result<()> {
    let site = Path::new(std::ffi::OsStr::from_bytes(SITE.to_bytes()));
    let within = |path: &Path| site.join(path.strip_prefix("/").unwrap_or(path));
    [SCRATCH, SHARED_MEMORY].iter().try_for_each(|dir| fs::create_dir_all(within(dir.as_ref())))?;
    for (link, target) in links {
        fs::create_dir_all(within(link).parent().unwrap_or(site))?;
        std::os::unix::fs::symlink(target, within(link))?;
    }
    let mut read_only = BTreeSet::new();
    for (path, source) in sources {
        let (place, Ok(metadata)) = (within(path), source.metadata()) else { continue };
        if metadata.is_dir() {
            fs::create_dir_all(&place)?;
        } else {
            fs::create_dir_all(place.parent().unwrap_or(site))?;
            File::create(&place)?;
        }
        let source = CString::new(source.as_os_str().as_bytes())?;
        mount(&source, &CString::new(place.as_os_str().as_bytes())?, libc::MS_BIND | libc::MS_REC, c"")?;
        // A device can still be written to. The process's own directory stays as it is, for its threads' names.
        if *path != Path::new(&format!("/proc/{}", std::process::id())) {
            make_read_only(&place)?;
            read_only.insert(place);
        }
    }
    for point in mount_points()?.iter().filter(|point| point.ancestors().skip(1).any(|dir| read_only.contains(dir))) {
        match make_read_only(point) {
            // Another mount hides it, or its directory is closed to this user.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINVAL | libc::EACCES)) => {}
            other => other?,
        }
    }
    process::chroot(SITE)?;
    drop_capabilities()
}

fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points = table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(points.map(unescape).collect())
}

/// Linux writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// `source` is also the type of a new file system.
fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong, options: &CStr) -> io::Result<()> {
    // SAFETY: each pointer is to a C string.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, options.as_ptr().cast()) })
}

/// One mount, and not those below it. `mount_setattr` would do them all, but came only in Linux 5.12.
fn make_read_only(point: &Path) -> io::Result<()> {
    // A user namespace may not clear these flags. `statvfs` and `mount` give them the same values.
    let locked = rustix::fs::statvfs(point)?.f_flag.bits() & (libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC);
    let flags = libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY | locked;
    mount(c"none", &CString::new(point.as_os_str().as_bytes())?, flags, c"")
}

/// With no user namespace, the process would otherwise keep root's real capabilities.
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the header names this process, and that version reads two groups of three sets.
    let result = unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) };
    check(if result == 0 { 0 } else { -1 })
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
