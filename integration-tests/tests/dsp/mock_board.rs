//! Files in the place of a board's `/sys` and `/dev`, and a thread in the place of Linux's drivers and the core.
//!
//! The rpmsg device is a pseudo-terminal, and the UIO device an ordinary file.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{ptr, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::TempDir;

/// The core sees the region at another address than Linux does, and the region starts before the section.
const MAP: &str = r#"version = 1
    processor = "cortex-r5"
    coherent = true
    sections.all = { base = 0x1000_0000, physical = 0xA001_0000, length = "2MiB", access = "rwx", kind = "ddr" }
    place = { code = "all", data = "all", stack = "all", heap = "all", arguments = "all", local = "all", buffers = "all" }
    sizes = { stack = "16KiB", heap = "16KiB", local = "32KiB" }
"#;
const FILE_START: u64 = 0x1000_0000 - 0x1_0000;

/// The firmware's table. Each takes one buffer.
pub const KERNELS: [&str; 7] = ["tally", "reverse", "say", "fault", "garble", "crash", "hang"];

pub const CORE: &str = "sys/devices/ours/remoteproc1";
pub const OTHER_CORE: &str = "sys/devices/other/remoteproc0";

pub struct Board(Arc<TempDir>);

impl Board {
    /// Its core is named `ours`, and is running. It has no region yet.
    pub fn new() -> Self {
        Self::with_cores(&[CORE])
    }

    /// The core named `other` is the second of a pair, which as TI's stops before the first and starts after it.
    pub fn with_pair() -> Self {
        Self::with_cores(&[CORE, OTHER_CORE])
    }

    fn with_cores(dirs: &'static [&str]) -> Self {
        let board = Self(Arc::new(TempDir::new().unwrap()));
        for (dir, name) in [(CORE, "ours"), (OTHER_CORE, "other")] {
            add_device(board.0.path(), "remoteproc", dir, &[("name", name), ("state", "running"), ("firmware", "old")]);
        }
        fs::create_dir_all(board.path("sys/bus/rpmsg/drivers/rpmsg_chrdev")).unwrap();
        fs::create_dir(board.path("dev")).unwrap();
        let firmware = |number| format!("[[cores]]\nfirmware = {{ base = 0x2{number}00_0000, length = '1MiB' }}\n");
        fs::write(board.path("map.toml"), MAP.to_owned() + &String::from_iter((0..dirs.len()).map(firmware))).unwrap();
        let (root, alive) = (board.path(""), Arc::downgrade(&board.0));
        let mut cores = Vec::from_iter(dirs.iter().map(|dir| Some(Core::boot(&root, dir))));
        thread::spawn(move || {
            while let Some(_files) = alive.upgrade() {
                dirs.iter().enumerate().for_each(|(number, dir)| drive(&root, dir, &mut cores, number));
            }
        });
        board
    }

    pub fn add_region(&self, size: u64) {
        File::create(self.path("dev/uio3")).unwrap().set_len(size).unwrap();
        let attributes =
            [("maps/map0/addr", "0xa0000000"), ("maps/map0/size", &format!("{size:#x}")), ("name", "region")];
        drop(fs::remove_file(self.path("sys/class/uio/uio3")));
        add_device(self.0.path(), "uio", "sys/devices/uio3", &attributes);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn attribute(&self, dir: &str, name: &str) -> String {
        fs::read_to_string(self.path(dir).join(name)).unwrap().trim().into()
    }

    pub fn region_has(&self, bytes: &[u8]) -> bool {
        fs::read(self.path("dev/uio3")).unwrap().windows(bytes.len()).any(|window| window == bytes)
    }
}

fn add_device(root: &Path, class: &str, dir: &str, attributes: &[(&str, &str)]) {
    let (class, dir) = (root.join("sys/class").join(class), root.join(dir));
    for (name, value) in attributes {
        fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
        fs::write(dir.join(name), format!("{value}\n")).unwrap();
    }
    fs::create_dir_all(&class).unwrap();
    symlink(&dir, class.join(dir.file_name().unwrap())).unwrap();
}

/// Obeys a write to `state`, and answers a message if one comes soon.
fn drive(root: &Path, dir: &str, cores: &mut [Option<Core>], number: usize) {
    let (may_start, may_stop) =
        (cores[..number].iter().all(Option::is_some), cores[number + 1..].iter().all(Option::is_none));
    let (core, state) = (&mut cores[number], root.join(dir).join("state"));
    match fs::read_to_string(&state).unwrap().as_str() {
        "start" if may_start => {
            fs::write(state, "running").unwrap();
            *core = Some(Core::boot(root, dir));
        }
        "stop" if may_stop || core.is_none() => {
            *core = None;
            fs::write(state, "offline").unwrap();
        }
        "start" => fs::write(state, "offline").unwrap(),
        "stop" => fs::write(state, "running").unwrap(),
        _ => {}
    }
    let mut watched = Vec::from_iter(core.iter().map(|core| PollFd::new(&core.link, PollFlags::IN)));
    let has_message = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 })) == Ok(1);
    if has_message && core.as_mut().and_then(Core::answer).is_none() {
        *core = None;
    }
}

struct Core {
    root: PathBuf,
    channel: &'static str,
    link: File,
    /// Reading the link would fail while no process had this open.
    _device: File,
    calls: u32,
    has_hung: bool,
}

impl Core {
    fn boot(root: &Path, dir: &str) -> Self {
        let channel = if dir == CORE { "rpmsg5" } else { "rpmsg6" };
        let (mut link, mut device) = (0, 0);
        // SAFETY: the calls fill in these variables, and the descriptors are new.
        let [link, device] = unsafe {
            let mut raw = std::mem::zeroed();
            libc::cfmakeraw(&raw mut raw);
            assert_eq!(libc::openpty(&raw mut link, &raw mut device, ptr::null_mut(), &raw const raw, ptr::null()), 0);
            [link, device].map(|descriptor| File::from_raw_fd(descriptor))
        };
        // The copies are closed when a test starts a program.
        let [link, device] = [link, device].map(|file| file.try_clone().unwrap());
        symlink(
            fs::read_link(format!("/proc/self/fd/{}", device.as_raw_fd())).unwrap(),
            root.join("dev").join(channel),
        )
        .unwrap();
        add_device(root, "rpmsg", &format!("{dir}/virtio0/{channel}"), &[("name", "rpmsg-raw")]);
        Self { root: root.into(), channel, link, _device: device, calls: 0, has_hung: false }
    }

    fn receive<const N: usize>(&mut self) -> [u32; N] {
        let mut words = [0; N];
        self.link.read_exact(bytemuck::cast_slice_mut(&mut words)).unwrap();
        words
    }

    /// Speaks the protocol of `ferricl_protocol.h`. `None` if the core has crashed.
    fn answer(&mut self) -> Option<()> {
        let words = |words: &[u32]| bytemuck::cast_slice::<_, u8>(words).to_vec();
        let done = words(&[1, 0, 0, 0]);
        let reply = match self.receive() {
            [1] => words(&[0, 1, KERNELS.len().try_into().unwrap(), self.receive::<16>()[1], 2]),
            [2] => {
                let [index] = self.receive();
                let name = format!("{:\0<64}", KERNELS[index as usize]);
                [words(&[6]), name.into(), words(&[index, 1, 1, 0, 0, 0, 0, 0, 0, 0])].concat()
            }
            [3] => {
                let [_, index, job, ..] = self.receive::<8>();
                match self.run(KERNELS[index as usize], job) {
                    "say" => [words(&[7, 6, 0, 0]), b"hello\n".to_vec()].concat(),
                    "fault" => words(&[5, 1, 0x40, 0]),
                    "garble" => words(&[7, 5000, 0, 0]),
                    "crash" => return None,
                    _ => done,
                }
            }
            // Loaded code is not run.
            [4 | 5] => self.receive::<8>().first().and(Some(done))?,
            [6] => self.receive::<1>().first().and(Some(done))?,
            kind => panic!("the host sent a message of the kind {kind:?}"),
        };
        if !self.has_hung {
            self.link.write_all(&reply).unwrap();
        }
        Some(())
    }

    fn run(&mut self, kernel: &'static str, job: u32) -> &'static str {
        let region = File::options().read(true).write(true).open(self.root.join("dev/uio3")).unwrap();
        let mut argument = [0_u32; 3];
        region.read_exact_at(bytemuck::cast_slice_mut(&mut argument), u64::from(job) + 128 - FILE_START).unwrap();
        let (mut bytes, offset) = (vec![0; argument[1] as usize], u64::from(argument[2]) - FILE_START);
        region.read_exact_at(&mut bytes, offset).unwrap();
        self.calls += 1;
        self.has_hung |= kernel == "hang";
        match kernel {
            "tally" => bytes[..4].copy_from_slice(&self.calls.to_le_bytes()),
            "reverse" => bytes.reverse(),
            _ => {}
        }
        region.write_all_at(&bytes, offset).unwrap();
        kernel
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        ["sys/class/rpmsg", "dev"]
            .into_iter()
            .for_each(|dir| drop(fs::remove_file(self.root.join(dir).join(self.channel))));
    }
}
