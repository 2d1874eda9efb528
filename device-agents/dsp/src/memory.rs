//! Who has which part of the memory that the host and the cores share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::slice;

use ferricl_core::host::DeviceBlock;
use ferricl_core::{Failure, Mmap};
use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use rustix::mm::MapFlags;

use crate::map::Map;
use crate::shared::{Kind, Shared};

/// The least alignment, which is that of the largest OpenCL C type.
pub const ALIGNMENT: u32 = 128;

pub struct Memory {
    pub map: Map,
    shared: Shared,
    /// The size and the cores' address of each staging copy, by its start in the worker.
    staged: RefCell<BTreeMap<usize, (usize, u32)>>,
    /// For each section, a map from the address of each free span to its length.
    free: RefCell<BTreeMap<String, BTreeMap<u32, u32>>>,
    /// Each section's high-water mark. Memory above it is still zero.
    touched: BTreeMap<String, Cell<u32>>,
}

/// Part of a section. It starts as zeros, and is freed when dropped.
pub struct Block {
    memory: Rc<Memory>,
    section: String,
    pub address: u32,
    pub size: u32,
}

/// A buffer in a board's memory, which the worker cannot use as it does its own. Transfers pass through a staging copy.
struct Staged {
    block: Block,
    copy: Mmap,
}

impl Memory {
    /// Clears a board's memory, which no core may be using.
    pub fn new(map: Map, shared: Shared) -> Rc<Self> {
        if shared.kind != Kind::Coherent {
            map.sections.values().for_each(|section| shared.clear(section.base, section.length.0 as usize));
        }
        let sections = || map.sections.iter().map(|(name, section)| (name.clone(), section));
        let free = sections().map(|(name, section)| (name, [(section.base, section.length.0)].into())).collect();
        let touched = sections().map(|(name, section)| (name, Cell::new(section.base))).collect();
        Rc::new(Self { free: RefCell::new(free), touched, map, shared, staged: RefCell::default() })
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
        self.shared.clear(address, dirty as usize);
        Ok(Block { memory: Rc::clone(self), section: section.into(), address, size })
    }

    pub fn allocate_buffer(self: &Rc<Self>, size: usize, on_chip: bool) -> Result<Box<dyn DeviceBlock>, Failure> {
        let (place, refuse) = (&self.map.place, |reason| Failure::new(CL_MEM_OBJECT_ALLOCATION_FAILURE, reason));
        let section = place.on_chip_buffers.as_ref().filter(|_| on_chip).unwrap_or(&place.buffers);
        let block = self.allocate(section, "a buffer", size as u64, ALIGNMENT).map_err(refuse)?;
        if self.shared.kind == Kind::Coherent {
            return Ok(Box::new(block));
        }
        let copy =
            Mmap::anonymous(block.size as usize, MapFlags::empty()).map_err(|error| refuse(error.to_string()))?;
        self.staged.borrow_mut().insert(copy.start().addr(), (block.size as usize, block.address));
        Ok(Box::new(Staged { block, copy }))
    }

    /// The cores' address for one in a buffer. Null stays null.
    pub fn device_address(&self, host: usize) -> u32 {
        let staged = self.staged.borrow().range(..=host).next_back().and_then(|(&start, &(size, address))| {
            u32::try_from(host - start).ok().filter(|&offset| (offset as usize) < size).map(|offset| address + offset)
        });
        staged.or_else(|| self.shared.address_of(host)).unwrap_or(0)
    }

    /// `None` if the bytes are not all in one section.
    pub fn read(&self, address: u32, size: usize) -> Option<Vec<u8>> {
        let mut bytes = self.shared.pointer(address, size).map(|_| vec![0; size])?;
        self.shared.read(address, &mut bytes).map(|()| bytes)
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
        self.memory.shared.write(self.address + offset, bytes);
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
        self.memory.shared.pointer(self.address, self.size as usize).expect("a block is in a section")
    }
}

impl Staged {
    /// The cores' address of some of its bytes, and their place in the copy.
    fn locate(&self, bytes: &Range<usize>) -> (u32, *mut u8) {
        assert!(bytes.start <= bytes.end && bytes.end <= self.block.size as usize, "a transfer stays within its block");
        let offset = u32::try_from(bytes.start).expect("a block is smaller than 4 GiB");
        (self.block.address + offset, self.copy.start().wrapping_add(bytes.start))
    }
}

// SAFETY: the copy's bytes are its own, and stay mapped.
unsafe impl DeviceBlock for Staged {
    fn start(&self) -> *mut u8 {
        self.copy.start()
    }

    fn fetch(&self, bytes: Range<usize>) {
        let (address, copy) = self.locate(&bytes);
        // SAFETY: they are within the copy, of which the caller holds no slice now.
        self.block.memory.shared.read(address, unsafe { slice::from_raw_parts_mut(copy, bytes.len()) });
    }

    fn store(&self, bytes: Range<usize>) {
        let (address, copy) = self.locate(&bytes);
        // SAFETY: as above.
        self.block.memory.shared.write(address, unsafe { slice::from_raw_parts(copy, bytes.len()) });
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.block.memory.staged.borrow_mut().remove(&self.copy.start().addr());
    }
}
