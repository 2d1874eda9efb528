//! Maps the memory that a board reserves for the host and the cores to share.
//!
//! What this relies on, from Linux 6.1's `drivers/uio` and `drivers/dma-buf`:
//!
//! - A UIO device lists each map's physical address and size, gives map N at an offset of N pages, and maps it uncached.
//! - A dma-heap does not tell a buffer's address, so the buffer must be the whole heap, whose address is in the device
//!   tree's node of the same name. It is mapped cached.
//! - `DMA_BUF_IOCTL_SYNC` does nothing unless some driver has attached it, so the worker maintains the cache itself.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use ferricl_core::{Mmap, page_size, saturate};
use rustix::ioctl::{Updater, ioctl, opcode};

use super::sysfs::{attribute, devices_in, patiently, permission_remedy};
use crate::config::{Board, RegionName};
use crate::map::{Map, Section};
use crate::shared::{Kind, Shared};

/// How long Linux may take to free the last worker's buffer.
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

pub fn map(board: &Board, map: &Map) -> Result<Shared, String> {
    match &board.region {
        RegionName::Uio(name) => uio(&board.root, name, map),
        RegionName::DmaHeap(name) => dma_heap(&board.root, name, map),
    }
}

fn physical(section: &Section) -> Range<u64> {
    section.physical()..section.physical() + u64::from(section.length.0)
}

fn open(path: &Path, writes: bool, if_missing: &str) -> Result<File, String> {
    File::options().read(true).write(writes).open(path).map_err(|error| {
        let remedy = if error.kind() == ErrorKind::NotFound { if_missing } else { permission_remedy(&error) };
        format!("cannot open {}: {error}{remedy}", path.display())
    })
}

fn uio(root: &Path, name: &str, map: &Map) -> Result<Shared, String> {
    let devices = devices_in(&root.join("sys/class/uio"));
    let (_, dir) = devices.iter().find(|device| device.0 == name).ok_or_else(|| {
        format!(
            "no UIO device is named `{name}`, among {:?}: add the region to the device tree, and run \
             `modprobe uio_pdrv_genirq of_id=generic-uio`",
            Vec::from_iter(devices.iter().map(|device| &device.0))
        )
    })?;
    let number = |index, what| {
        u64::from_str_radix(attribute(dir, &format!("maps/map{index}/{what}"))?.strip_prefix("0x")?, 16).ok()
    };
    let span = |index| number(index, "addr").and_then(|start| Some(start..start.checked_add(number(index, "size")?)?));
    let spans: Vec<_> = (0..).map_while(span).collect();
    let path = root.join("dev").join(dir.file_name().unwrap_or_default());
    let file = open(&path, true, "; install the unit's drop-in, which shows the daemon /dev")?;

    let mut mappings = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        let mapping = Mmap::shared_from(file.as_fd(), (index * page_size()) as u64, saturate(span.end - span.start));
        mappings.push(mapping.map_err(|error| format!("cannot map {span:#x?} of {}: {error}", path.display()))?);
    }
    let locate = |(section_name, section): (&String, &Section)| {
        let wanted = physical(section);
        let index = spans.iter().position(|span| span.start <= wanted.start && wanted.end <= span.end);
        let index = index.ok_or_else(|| {
            format!(
                "section `{section_name}` is at the physical addresses {wanted:x?}, and the UIO device `{name}` has \
                 only {spans:x?}: correct the memory map or the device tree"
            )
        })?;
        Ok((section.addresses(), index, saturate(wanted.start - spans[index].start)))
    };
    let places = map.sections.iter().map(locate).collect::<Result<Vec<_>, String>>()?;
    Ok(Shared::new(Kind::Uncached, file.into(), mappings, places))
}

fn dma_heap(root: &Path, name: &str, map: &Map) -> Result<Shared, String> {
    let if_missing = "; add the heap to the device tree, and install the unit's drop-in, which shows the daemon /dev";
    let heap = open(&root.join("dev/dma_heap").join(name), false, if_missing)?;
    let start = map.sections.values().map(Section::physical).min().unwrap_or(0);
    let length = map.sections.values().map(|section| physical(section).end).max().unwrap_or(0) - start;
    let reserved = reserved_region(root, name).ok_or_else(|| {
        format!("the address of the dma-heap `{name}` is unknown: it has no node in /reserved-memory")
    })?;
    if reserved != (start..start + length) {
        return Err(format!(
            "the dma-heap `{name}` is at {reserved:x?}: make the memory map's sections span just that"
        ));
    }
    let buffer = patiently(RELEASE_LIMIT, || allocate(&heap, length)).map_err(|error| {
        format!("the dma-heap `{name}` does not give all its {length} bytes: {error}; let nothing else use it")
    })?;
    let mapping = Mmap::shared(buffer.as_fd(), saturate(length))
        .map_err(|error| format!("cannot map the dma-heap `{name}`: {error}"))?;
    let places = map.sections.values().map(|section| (section.addresses(), 0, saturate(section.physical() - start)));
    Ok(Shared::new(Kind::Cached, buffer, vec![mapping], places.collect()))
}

/// The physical addresses of the node that has this name, with or without its `@ADDRESS`.
fn reserved_region(root: &Path, name: &str) -> Option<Range<u64>> {
    let mut nodes = fs::read_dir(root.join("sys/firmware/devicetree/base/reserved-memory")).ok()?.flatten();
    let is_named = |node: &str| node == name || node.split_once('@').is_some_and(|(stem, _)| stem == name);
    let reg = fs::read(nodes.find(|node| node.file_name().to_str().is_some_and(is_named))?.path().join("reg")).ok()?;
    let (start, size) = reg.split_at_checked(reg.len() / 2).filter(|_| matches!(reg.len(), 8 | 16))?;
    let [start, size] = [start, size].map(|cells| cells.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)));
    Some(start..start.checked_add(size)?)
}

/// `struct dma_heap_allocation_data`.
#[repr(C)]
struct Allocation {
    length: u64,
    descriptor: i32,
    descriptor_flags: i32,
    heap_flags: u64,
}

fn allocate(heap: &File, length: u64) -> io::Result<OwnedFd> {
    const ALLOCATE: rustix::ioctl::Opcode = opcode::read_write::<Allocation>(b'H', 0);
    let mut request =
        Allocation { length, descriptor: 0, descriptor_flags: libc::O_RDWR | libc::O_CLOEXEC, heap_flags: 0 };
    // SAFETY: `DMA_HEAP_IOCTL_ALLOC` takes this structure, and leaves in it a new descriptor that nothing else owns.
    unsafe {
        ioctl(heap, Updater::<ALLOCATE, _>::new(&mut request))?;
        Ok(OwnedFd::from_raw_fd(request.descriptor))
    }
}
