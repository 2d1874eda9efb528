//! Plays Linux's side of remoteproc and rpmsg to a firmware under qemu.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Running, eventually, output};
use object::{Object, ObjectSection, ObjectSegment};

use crate::Workshop;

/// A board with two cores. Linux sees all of its memory `PHYSICAL_OFFSET` lower than they do.
pub const MAP: &str = r#"version = 1
    processor = "cortex-r5"
    coherent = true
    sections.shared = { base = 0x9000_0000, length = "1MiB", access = "rwx", kind = "ddr", physical = 0x7000_0000 }
    place = { code = "shared", data = "shared", stack = "shared", heap = "shared", arguments = "shared", local = "shared", buffers = "shared" }
    sizes = { stack = "32KiB", heap = "32KiB", local = "32KiB" }
    cores = [
        { firmware = { base = 0x9010_0000, length = "1MiB", physical = 0x7010_0000 } },
        { firmware = { base = 0x9020_0000, length = "1MiB", physical = 0x7020_0000 } },
    ]"#;
pub const SHARED: u32 = 0x9000_0000;
const PHYSICAL_OFFSET: u32 = 0x2000_0000;
const VRINGS: [u32; 2] = [0x9030_0000, 0x9030_2000];
const BUFFERS: u32 = 0x9031_0000;
const RING_LENGTH: u32 = 16;
/// From the start of a vring.
const AVAILABLE: u32 = 16 * RING_LENGTH;
const USED: u32 = 4096;

/// Maps descriptor 3 as the board's memory, and calls the firmware.
const CORE: &str = r#"void _start(void) {
    __asm__ volatile("mov r0, #0x90000000\n mov r1, #0x400000\n mov r2, #7\n mov r3, #0x11\n mov r4, #3\n mov r5, #0\n"
                     "mov r7, #192\n svc #0" ::: "r0", "r1", "r2", "r3", "r4", "r5", "r7");
    ((void (*)(void))ENTRY)();
}"#;

pub struct Board {
    memory: File,
    _core: Running,
    /// The address of the firmware's endpoint.
    endpoint: u32,
    sent: u32,
    received: u32,
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

impl Board {
    /// Returns once the firmware has announced its endpoint.
    pub fn boot(workshop: &Workshop, firmware: &Path) -> Self {
        let image = std::fs::read(firmware).unwrap();
        let elf = object::File::parse(&*image).unwrap();
        let memory = File::create_new(workshop.path("memory")).unwrap();
        memory.set_len(4 << 20).unwrap();
        for segment in elf.segments() {
            memory.write_all_at(segment.data().unwrap(), segment.address() - u64::from(SHARED)).unwrap();
        }
        let mut clang = Command::new("clang-22");
        clang.args([
            "--target=armv7r-none-eabi",
            "-O1",
            "-nostdlib",
            "-fuse-ld=lld",
            &format!("-DENTRY={}", elf.entry()),
        ]);
        output(clang.arg(workshop.write("core.c", CORE)).arg("-o").arg(workshop.path("core")));
        let mut qemu = Command::new("sh");
        qemu.args(["-c", "exec qemu-arm -cpu cortex-r5f core 3<>memory"]).current_dir(workshop.path(""));
        let mut board = Self { _core: Running::start(&mut qemu), memory, endpoint: 0, sent: 0, received: 0 };

        let table = elf.section_by_name(".resource_table").unwrap();
        let (entries, table) = (words(table.data().unwrap()), u32::try_from(table.address()).unwrap());
        assert_eq!(entries[..7], [1, 1, 0, 0, 20, 3, 7], "one entry, which is a virtio device for rpmsg");
        for (index, vring) in (0..).zip(VRINGS) {
            assert_eq!(entries[12 + 5 * index as usize..][..3], [u32::MAX, USED, RING_LENGTH]);
            board.write(table + 48 + 20 * index, &bytes(&[vring]));
        }
        (0..RING_LENGTH).for_each(|count| board.offer(0, count));
        board.write(table + 44, &[7]);
        let announcement = board.receive();
        assert!(announcement.starts_with(b"rpmsg-raw\0"), "{announcement:?}");
        board.endpoint = words(&announcement)[8];
        board
    }

    pub fn write(&self, address: u32, bytes: &[u8]) {
        self.memory.write_all_at(bytes, (address - SHARED).into()).unwrap();
    }

    pub fn read(&self, address: u32, size: u32) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        self.memory.read_exact_at(&mut bytes, (address - SHARED).into()).unwrap();
        bytes
    }

    fn buffer(vring: u32, count: u32) -> u32 {
        BUFFERS + 512 * (RING_LENGTH * vring + count % RING_LENGTH)
    }

    /// Makes a vring's next buffer available, after `count` others.
    fn offer(&self, vring: u32, count: u32) {
        let (start, slot) = (VRINGS[vring as usize], count % RING_LENGTH);
        self.write(start + 16 * slot, &bytes(&[Self::buffer(vring, count) - PHYSICAL_OFFSET, 0, 512]));
        self.write(start + AVAILABLE + 4 + 2 * slot, &slot.to_le_bytes()[..2]);
        self.write(start + AVAILABLE + 2, &(count + 1).to_le_bytes()[..2]);
    }

    pub fn send(&mut self, message: &[u32]) {
        let header = [2000, self.endpoint, 0, 4 * u32::try_from(message.len()).unwrap()];
        self.write(Self::buffer(1, self.sent), &bytes(&[&header, message].concat()));
        self.offer(1, self.sent);
        self.sent += 1;
    }

    pub fn receive(&mut self) -> Vec<u8> {
        let used = || words(&self.read(VRINGS[0] + USED, 4))[0] >> 16;
        eventually("the firmware sends a message", || (used() > self.received).then_some(()));
        let buffer = Self::buffer(0, self.received);
        let header = words(&self.read(buffer, 16));
        assert_eq!(header[1], if self.received == 0 { 53 } else { 2000 }, "the destination");
        let payload = self.read(buffer + 16, header[3]);
        self.offer(0, self.received + RING_LENGTH);
        self.received += 1;
        payload
    }

    pub fn ask(&mut self, message: &[u32]) -> Vec<u32> {
        self.send(message);
        words(&self.receive())
    }
}
