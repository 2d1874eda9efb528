//! A private root: a file system in memory that shows chosen parts of the real one, and goes with its process.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{io, ptr};

use rustix::process;

use crate::confine;

pub const SCRATCH: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";

/// Where the new root is put together.
const SITE: &CStr = c"/tmp";
const OPTIONS: &CStr = c"size=1g,nr_inodes=64k,mode=0700";

/// Enters new namespaces, with a root in which only these paths exist. Absent ones are passed over.
pub fn enter(readable: &[PathBuf], devices: &[PathBuf]) -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    confine::enter_namespaces()?;
    // SAFETY: it affects neither memory nor descriptors. It is apart, so that its refusal leaves the other namespaces.
    check(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into())?;
    // Only a user that the namespace knows can make files in its file systems.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE, c"")?;

    let mut links = BTreeMap::new();
    let mut paths: Vec<_> = readable.iter().chain(devices).filter_map(|path| resolve(path, &mut links)).collect();
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    // Opened now, because the site may hide some.
    let open = |path| File::options().read(true).custom_flags(libc::O_PATH).open(path).ok();
    let sources: Vec<_> = paths.iter().filter_map(|path| Some((path.as_path(), open(path)?))).collect();
    mount(c"tmpfs", SITE, libc::MS_NOSUID, OPTIONS)?;
    furnish(&links, &sources).inspect_err(|_| {
        // SAFETY: the path is a C string.
        unsafe { libc::umount2(SITE.as_ptr(), libc::MNT_DETACH) };
    })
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

fn furnish(links: &BTreeMap<PathBuf, PathBuf>, sources: &[(&Path, File)]) -> io::Result<()> {
    let site = Path::new(std::ffi::OsStr::from_bytes(SITE.to_bytes()));
    let within = |path: &Path| site.join(path.strip_prefix("/").unwrap_or(path));
    [SCRATCH, SHARED_MEMORY].iter().try_for_each(|dir| fs::create_dir_all(within(dir.as_ref())))?;
    for (link, target) in links {
        fs::create_dir_all(within(link).parent().unwrap_or(site))?;
        std::os::unix::fs::symlink(target, within(link))?;
    }
    let own = PathBuf::from(format!("/proc/{}", std::process::id()));
    for (path, source) in sources {
        let place = within(path);
        if source.metadata()?.is_dir() {
            fs::create_dir_all(&place)?;
        } else {
            fs::create_dir_all(place.parent().unwrap_or(site))?;
            File::create(&place)?;
        }
        let place = CString::new(place.as_os_str().as_bytes())?;
        let source = CString::new(format!("/proc/self/fd/{}", source.as_raw_fd()))?;
        mount(&source, &place, libc::MS_BIND | libc::MS_REC, c"")?;
        // A device can still be written to. The process's own directory stays as it is, for its threads' names.
        if *path != own {
            make_read_only(&place)?;
        }
    }
    Ok(process::chroot(SITE)?)
}

/// `source` is also the type of a new file system.
fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong, options: &CStr) -> io::Result<()> {
    // SAFETY: each pointer is to a C string.
    check(
        unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, options.as_ptr().cast()) }
            .into(),
    )
}

fn make_read_only(target: &CStr) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, the propagation and a namespace.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (change, size) = (ptr::from_ref(&attributes), size_of_val(&attributes));
    // SAFETY: the path is a C string, and the attributes have the size given.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, target.as_ptr(), libc::AT_RECURSIVE, change, size)
    })
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
