//! Pinned memory, which a device can reach by itself while the worker goes on with the network.

use std::cell::RefCell;
use std::rc::Rc;
use std::slice;

use ferricl_core::Failure;
use ferricl_proto::CHUNK_BYTES;
use opencl_sys as cl;

use crate::driver::{Context, Queue};

/// The largest piece.
pub const BLOCK_BYTES: usize = CHUNK_BYTES;

/// Pieces start on cache lines of their own.
const ALIGNMENT: usize = 128;

type FreeBlocks = Rc<RefCell<Vec<*mut u8>>>;

/// Hands out pieces of blocks, and takes a block back when its last piece is dropped.
pub struct Staging {
    /// A stack, because the block that was freed last may still be in the cache.
    free: FreeBlocks,
    /// The block that small pieces come from, and how much of it has gone.
    open: Option<(Rc<Block>, usize)>,
}

struct Block {
    start: *mut u8,
    home: FreeBlocks,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.home.borrow_mut().push(self.start);
    }
}

/// Part of a block. No two pieces overlap.
pub struct Piece {
    /// For the driver, which may use the bytes while no slice of them exists.
    pub start: *mut u8,
    length: usize,
    _block: Rc<Block>,
}

impl Staging {
    /// A mapped `CL_MEM_ALLOC_HOST_PTR` buffer is how OpenCL asks for pinned memory. It lasts as long as the process.
    pub fn new(context: Context, queue: &Queue, blocks: usize) -> Result<Self, Failure> {
        let buffer = context.buffer(cl::CL_MEM_READ_WRITE | cl::CL_MEM_ALLOC_HOST_PTR, blocks * BLOCK_BYTES)?;
        let start = queue.map(&buffer, blocks * BLOCK_BYTES)?.cast::<u8>();
        std::mem::forget(buffer);
        let free = (0..blocks).rev().map(|number| start.wrapping_add(number * BLOCK_BYTES)).collect();
        Ok(Self { free: Rc::new(RefCell::new(free)), open: None })
    }

    /// `None` if there is no room, until some piece is dropped.
    pub fn take(&mut self, length: usize) -> Option<Piece> {
        assert!(length <= BLOCK_BYTES);
        let has_room = |(_, used): &(_, usize)| used + length <= BLOCK_BYTES;
        let (block, used) = match self.open.take().filter(|open| Rc::strong_count(&open.0) > 1).filter(has_room) {
            Some(open) => open,
            None => (Rc::new(Block { start: self.free.borrow_mut().pop()?, home: Rc::clone(&self.free) }), 0),
        };
        self.open = Some((Rc::clone(&block), (used + length).next_multiple_of(ALIGNMENT)));
        Some(Piece { start: block.start.wrapping_add(used), length, _block: block })
    }
}

impl Piece {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped for good and are this piece's alone. Whoever gives them to the driver promises
        // not to call this until it has done with them.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }
}
