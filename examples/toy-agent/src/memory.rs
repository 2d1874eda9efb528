//! The toy device's memory. The session never sees these bytes: it only holds [`Buffer`]s.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use ferricl_core::{Reservation, Storage};

/// Kernels expect a buffer to be aligned for the largest OpenCL C type.
const ALIGNMENT: usize = 128;

struct Allocation {
    bytes: RefCell<Vec<u8>>,
    /// It counts against the session's limit until the last buffer that uses it has gone.
    _reservation: Reservation,
}

/// A buffer, a sub-buffer or an image.
#[derive(Clone)]
pub struct Buffer {
    allocation: Rc<Allocation>,
    start: usize,
}

impl Storage for Buffer {
    /// What a kernel is given as its pointer.
    fn address(&self) -> usize {
        self.allocation.bytes.borrow_mut().as_mut_ptr().expose_provenance() + self.start
    }
}

impl Buffer {
    pub fn zeroed(reservation: Reservation) -> Self {
        let bytes = vec![0; reservation.size() + ALIGNMENT];
        let start = bytes.as_ptr().align_offset(ALIGNMENT);
        Self { allocation: Rc::new(Allocation { bytes: RefCell::new(bytes), _reservation: reservation }), start }
    }

    pub fn at(&self, offset: usize) -> Self {
        Self { start: self.start + offset, ..self.clone() }
    }

    /// Stands for a DMA transfer to or from these bytes.
    pub fn access<T>(&self, range: Range<usize>, copy: impl FnOnce(&mut [u8]) -> T) -> T {
        copy(&mut self.allocation.bytes.borrow_mut()[self.start..][range])
    }
}
