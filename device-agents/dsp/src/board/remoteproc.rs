//! One of a board's cores, through Linux's remoteproc and rpmsg.
//!
//! What this relies on, from Linux 6.1's `drivers/remoteproc` and `drivers/rpmsg`:
//!
//! - A write to `state` returns when it is done. `start` and `stop` are counted, and `stop` fails with `EINVAL` if the
//!   core is `offline` or `detached`, and in older releases if it has `crashed`. `firmware` can be written only while
//!   the core is `offline`.
//! - TI's driver refuses, with `EPERM`, to stop the first of two R5s before the second, or to start the second before
//!   the first. A `stop` that is refused may be tried again.
//! - After a crash Linux restarts the core by itself, unless `recovery` is disabled. Meanwhile `state` reads `crashed`
//!   and then `offline`, and a write to it waits.
//! - A channel named `rpmsg-raw` gets a device beneath the core's. One process at a time can open it, and messages that
//!   came before then are lost or stale. It is removed when the core stops, and then polls as an error.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::sysfs::{attribute, behind_udev, devices_in, patiently, permission_remedy};
use crate::config::{Board, BoardCore};
use crate::launcher::Power;

const CHANNEL: &str = "rpmsg-raw";

/// How long a core may take to stop, and to announce its channel.
const STOP_LIMIT: Duration = Duration::from_secs(5);
const ANNOUNCE_LIMIT: Duration = Duration::from_secs(10);

pub struct Remoteproc {
    board: Board,
    core: BoardCore,
    dir: PathBuf,
    /// The inode of the installed firmware that this session began with.
    first_image: Option<u64>,
}

impl Remoteproc {
    /// Finds a core by its name, since its number depends on the order in which drivers were loaded.
    pub fn find(board: &Board, core: &BoardCore) -> Result<Self, String> {
        let all = devices_in(&board.root.join("sys/class/remoteproc"));
        let mut named = all.iter().filter(|(name, _)| *name == core.name);
        let (name, names) = (&core.name, Vec::from_iter(all.iter().map(|(name, _)| name)));
        match (named.next(), named.next()) {
            (Some((_, dir)), None) => {
                Ok(Self { board: board.clone(), core: core.clone(), dir: dir.clone(), first_image: None })
            }
            (Some(_), Some(_)) => Err(format!("several remote processors are named `{name}`: rename them")),
            _ if all.is_empty() => {
                Err("Linux has no remote processor: enable the core in the device tree, and load its driver".into())
            }
            _ => Err(format!("no remote processor is named `{name}`: set `dsp.remoteproc` to some of {names:?}")),
        }
    }

    /// Keeps every other worker off the core until the file is closed. It waits for the last one's launcher, which may
    /// itself be waiting for udev.
    pub fn lock(&self) -> Result<File, String> {
        let file = File::open(self.dir.join("firmware")).map_err(|error| self.explain("firmware", &error))?;
        behind_udev(&self.board.root, ANNOUNCE_LIMIT + STOP_LIMIT, || file.try_lock())
            .map_err(|_| format!("another daemon has `{}`: stop that one, or use it", self.core.name))?;
        Ok(file)
    }

    fn state(&self) -> String {
        attribute(&self.dir, "state").unwrap_or_default()
    }

    fn write(&self, name: &str, value: &str) -> io::Result<()> {
        fs::write(self.dir.join(name), value)
    }

    fn explain(&self, name: &str, error: &io::Error) -> String {
        format!("cannot use {}: {error}{}", self.dir.join(name).display(), permission_remedy(error))
    }

    fn load(&mut self) -> Result<(), String> {
        let BoardCore { name, firmware, installed, .. } = self.core.clone();
        if let Some(image) = installed.iter().find_map(|path| fs::metadata(path).ok())
            && *self.first_image.get_or_insert(image.ino()) != image.ino()
        {
            return Err(format!("the firmware of `{name}` has been replaced: run the program again"));
        }
        // The board may have booted it with another firmware, or a daemon that was killed may have left it running.
        self.stop()?;
        self.write("firmware", &firmware).map_err(|error| self.explain("firmware", &error))?;
        self.write("state", "start").map_err(|error| match (error.kind(), installed.as_deref()) {
            (ErrorKind::NotFound, Some(path)) if path.exists() => format!(
                "Linux does not find the firmware of `{name}`: run `ln -s '{}' /lib/firmware/ferricl`",
                path.parent().unwrap_or(Path::new("/")).display()
            ),
            (ErrorKind::NotFound, Some(_)) => format!(
                "`{name}` has no firmware: install one with `ferricl device firmware ID FILE --core {}`",
                self.core.number
            ),
            (ErrorKind::NotFound, None) => format!("`{name}` has no firmware: put it in /lib/firmware/{firmware}"),
            _ => format!("Linux cannot start `{name}` with the firmware {firmware}: {error}; `dmesg` says why"),
        })?;
        // A recovery that failed leaves the core counted as started.
        match self.state().as_str() {
            "offline" => Err(format!("Linux does not start `{name}`: unbind and bind its driver, or reboot")),
            _ => Ok(()),
        }
    }

    fn attach(&self) -> Result<(), String> {
        match self.state().as_str() {
            // A boot loader has started it.
            "detached" => self.write("state", "start").map_err(|error| self.explain("state", &error)),
            "running" | "attached" | "crashed" => Ok(()),
            state => Err(format!("`{}` is {state}: start it, or remove `dsp.attach`", self.core.name)),
        }
    }

    /// The device appears when the firmware has announced its channel, and udev then gives it its owner.
    fn open_channel(&self) -> Result<OwnedFd, String> {
        let (root, name) = (&self.board.root, &self.core.name);
        let open = || {
            let mut channels = devices_in(&root.join("sys/class/rpmsg")).into_iter();
            let (_, dir) = channels.find(|(name, dir)| name == CHANNEL && dir.starts_with(&self.dir)).ok_or(None)?;
            let path = root.join("dev").join(dir.file_name().unwrap_or_default());
            let file =
                File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&path);
            file.map_err(|error| Some(format!("cannot open {}: {error}{}", path.display(), permission_remedy(&error))))
        };
        behind_udev(root, ANNOUNCE_LIMIT, open).map(Into::into).map_err(|reason| {
            reason.unwrap_or_else(|| match root.join("sys/bus/rpmsg/drivers/rpmsg_chrdev").exists() {
                true => format!("`{name}` announces no `{CHANNEL}` channel: give it a firmware that has the monitor"),
                false => "Linux lacks a driver for rpmsg: run `modprobe -a virtio_rpmsg_bus rpmsg_char`".into(),
            })
        })
    }
}

impl Power for Remoteproc {
    fn start(&mut self) -> Result<OwnedFd, String> {
        if self.board.attaches { self.attach() } else { self.load() }?;
        self.open_channel()
    }

    fn stop(&mut self) -> Result<(), String> {
        if self.board.attaches {
            return Err("it is only attached to".into());
        }
        // `offline` may be a moment in a recovery. It can be believed after a `stop`, which waits for that to end.
        let (mut is_settled, mut refusal) = (false, None);
        let stopped = patiently(STOP_LIMIT, || {
            let state = self.state();
            if is_settled && state == "offline" {
                return Ok(());
            }
            // A core in these states may take no `stop`.
            match state.as_str() {
                "crashed" => drop(self.write("recovery", "recover")),
                "detached" => drop(self.write("state", "start")),
                _ => {}
            }
            let outcome = self.write("state", "stop");
            is_settled = outcome.is_ok() || state == "offline";
            refusal = outcome.err().filter(|error| !permission_remedy(error).is_empty());
            // One `stop` may take all of the time allowed.
            if refusal.is_some() || is_settled && self.state() == "offline" { Ok(()) } else { Err(state) }
        });
        let remedy = "`dmesg` may say why; if it cannot be stopped, set `dsp.attach`";
        stopped.map_err(|state| format!("`{}` stays {state}: {remedy}", self.core.name))?;
        refusal.map_or(Ok(()), |error| Err(self.explain("state", &error)))
    }
}
