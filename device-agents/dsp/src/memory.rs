//! The memory that the host and the cores share, and who has which part of it.
//!
//! A core may write to any of it at any time, so the host only ever copies in and out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use ferricl_core::host::DeviceBlock;
use ferricl_core::{Failure, Mmap};
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;

use crate::map::Map;

/// The least alignment, which is that of the largest OpenCL C type.
pub const ALIGNMENT: u32 = 128;

pub struct Memory {
    pub map: Map,
    file: OwnedFd,
    /// The file, which holds the DSP's addresses from `lowest`.
    mapping: Mmap,
    pub lowest: u32,
    /// For each section, a map from the address of each free span to its length.
    free: RefCell<BTreeMap<String, BTreeMap<u32, u32>>>,
    /// Each section's high-water mark. Memory above it is still zero, and takes no pages.
    touched: BTreeMap<String, Cell<u32>>,
}

/// Part of a section. It starts as zeros, and is freed when dropped.
pub struct Block {
    memory: Rc<Memory>,
    section: String,
    pub address: u32,
    pub size: u32,
}

impl Memory {
    pub fn new(map: Map) -> io::Result<Rc<Self>> {
        let lowest = map.sections.values().map(|section| section.base).min().unwrap_or(0);
        let length =
            map.sections.values().map(|section| section.addresses().end).max().unwrap_or(0) - u64::from(lowest);
        let file = ferricl_ipc::file::sealed("ferricl-dsp", length)?;
        let length = usize::try_from(length).map_err(io::Error::other)?;
        let mapping = Mmap::shared(file.as_fd(), length)?;
        let sections = || map.sections.iter().map(|(name, section)| (name.clone(), section));
        let free = sections().map(|(name, section)| (name, [(section.base, section.length.0)].into())).collect();
        let touched = sections().map(|(name, section)| (name, Cell::new(section.base))).collect();
        Ok(Rc::new(Self { free: RefCell::new(free), touched, map, file, mapping, lowest }))
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The longest free span of a section.
    pub fn room(&self, section: &str) -> u32 {
        self.free.borrow()[section].values().copied().max().unwrap_or(0)
    }

    /// `what` names the thing that needs the memory, for the error.
    pub fn allocate(self: &Rc<Self>, section: &str, what: &str, size: u64, alignment: u32) -> Result<Block, String> {
        let alignment = alignment.max(ALIGNMENT);
        let fit = |(&start, &length): (&u32, &u32)| {
            let size = u32::try_from(size.max(1)).ok()?.checked_next_multiple_of(ALIGNMENT)?;
            let address = start.checked_next_multiple_of(alignment)?;
            (address.checked_add(size)? <= start + length).then_some((start, start + length, address, size))
        };
        let Some((start, end, address, size)) = self.free.borrow()[section].iter().find_map(fit) else {
            let (room, all) = (self.room(section), self.map.sections[section].length.0);
            return Err(format!(
                "{what} needs {size} bytes in section `{section}`, which has {room} of its {all} free"
            ));
        };
        let mut free = self.free.borrow_mut();
        let spans = free.entry(section.into()).or_default();
        spans.remove(&start);
        spans.extend(
            [(start, address - start), (address + size, end - address - size)].into_iter().filter(|span| span.1 > 0),
        );

        let touched = &self.touched[section];
        let dirty = touched.replace(touched.get().max(address + size)).saturating_sub(address).min(size);
        // SAFETY: the block lies within a section, and so within the mapping.
        unsafe { self.mapping.start().add((address - self.lowest) as usize).write_bytes(0, dirty as usize) };
        Ok(Block { memory: Rc::clone(self), section: section.into(), address, size })
    }

    pub fn allocate_buffer(self: &Rc<Self>, size: usize, on_chip: bool) -> Result<Block, Failure> {
        let place = &self.map.place;
        let section = place.on_chip_buffers.as_ref().filter(|_| on_chip).unwrap_or(&place.buffers);
        let block = self.allocate(section, "a buffer", size as u64, ALIGNMENT);
        block.map_err(|reason| Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, reason))
    }

    fn host_pointer(&self, address: u32, size: usize) -> Option<*mut u8> {
        let offset = address.checked_sub(self.lowest)? as usize;
        (offset.checked_add(size)? <= self.mapping.addresses().len()).then(|| self.mapping.start().wrapping_add(offset))
    }

    /// The cores' address for one of the worker's. Null stays null.
    pub fn device_address(&self, host: usize) -> u32 {
        let offset = host.checked_sub(self.mapping.start().addr()).and_then(|offset| u32::try_from(offset).ok());
        offset.map_or(0, |offset| self.lowest + offset)
    }

    /// `None` if the bytes are not all in shared memory.
    pub fn read(&self, address: u32, size: usize) -> Option<Vec<u8>> {
        let source = self.host_pointer(address, size)?;
        let mut bytes = vec![0; size];
        // SAFETY: both spans have that size, and only the source is in the mapping.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
        Some(bytes)
    }

    /// The bytes before the next zero.
    pub fn read_text(&self, address: u32) -> Option<Vec<u8>> {
        let bytes = (address..=u32::MAX).map(|at| Some(self.read(at, 1)?[0]));
        bytes.take_while(|&byte| byte != Some(0)).collect()
    }
}

impl Block {
    pub fn word(&self, offset: u32) -> u32 {
        let bytes = self.memory.read(self.address + offset, 4).and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0, u32::from_le_bytes)
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) {
        assert!(offset as usize + bytes.len() <= self.size as usize, "a write stays within its block");
        let target = self.memory.host_pointer(self.address + offset, bytes.len()).expect("a block is in the mapping");
        // SAFETY: both spans have that size, and only the target is in the mapping.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut free = self.memory.free.borrow_mut();
        let spans = free.entry(std::mem::take(&mut self.section)).or_default();
        let size = self.size + spans.remove(&(self.address + self.size)).unwrap_or(0);
        match spans.range_mut(..self.address).next_back() {
            Some((start, length)) if start + *length == self.address => *length += size,
            _ => drop(spans.insert(self.address, size)),
        }
    }
}

// SAFETY: the block's bytes are its own, and stay mapped.
unsafe impl DeviceBlock for Block {
    fn start(&self) -> *mut u8 {
        self.memory.host_pointer(self.address, self.size as usize).expect("a block is in the mapping")
    }
}
