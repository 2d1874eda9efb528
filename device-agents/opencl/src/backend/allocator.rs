//! Makes buffers and images, cleared of whatever the device last kept in their memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ferricl_core::host::Changes;
use ferricl_core::{Failure, Image, ImageBytes, Mmap, Reservation, daemon, saturate};
use ferricl_proto::v1::{CreateBuffer, Device, DeviceKind, SupportedImageFormat};
use opencl_sys as cl;
use rustix::mm::MapFlags;

use super::memory::{Buffer, Shared, cannot_map};
use super::queue::{Action, DriverQueue};
use super::svm::SharedMemory;
use crate::driver::{Context, Mem};

/// On the host's own processor, a buffer this large is cheaper to map than to clear.
const MAPPED_BYTES: usize = 1 << 20;

/// A GPU's driver takes as long to allocate and free a buffer as to start many kernels. So the newest buffers are kept,
/// for new ones of the same sizes: this many, with these bytes in all, and this fraction of the session's memory.
const MOST_KEPT: usize = 64;
const MOST_KEPT_BYTES: usize = 256 << 20;
const KEPT_FRACTION: u64 = 32;

pub struct Allocator {
    context: Context,
    is_cpu: bool,
    image_formats: Vec<SupportedImageFormat>,
    /// Clears new objects. Every other queue waits for it.
    setup: Rc<DriverQueue>,
    /// Each with its size, the newest last. One that nothing else holds is spare.
    kept: RefCell<VecDeque<(Rc<Mem>, usize)>>,
    most_kept_bytes: usize,
    pub shared: Rc<SharedMemory>,
}

impl Allocator {
    pub fn new(context: Context, device: &Device, setup: Rc<DriverQueue>) -> Self {
        let (is_cpu, image_formats) = (device.kind() == DeviceKind::Cpu, device.image_formats.clone());
        let most_kept_bytes =
            if is_cpu { 0 } else { MOST_KEPT_BYTES.min(saturate(device.global_memory_bytes / KEPT_FRACTION)) };
        Self { context, is_cpu, image_formats, setup, kept: RefCell::default(), most_kept_bytes, shared: Rc::default() }
    }

    pub fn buffer(&self, create: &CreateBuffer, reservation: Reservation) -> Result<Buffer, Failure> {
        let size = reservation.size();
        if create.shared_alignment != 0 {
            return self.shared_buffer(create, reservation);
        }
        if self.is_cpu && size >= MAPPED_BYTES {
            let pages = Arc::new(Mmap::anonymous(size, MapFlags::empty()).map_err(|cause| cannot_map(size, &cause))?);
            return Ok(Buffer::new(self.context.buffer_in(pages, size)?, reservation));
        }
        let spare = |kept: &mut VecDeque<(Rc<Mem>, usize)>| {
            let index =
                kept.iter().rposition(|(handle, its_size)| *its_size == size && Rc::strong_count(handle) == 1)?;
            kept.remove(index).map(|(handle, _)| handle)
        };
        let spare = spare(&mut self.kept.borrow_mut());
        let handle = spare.map_or_else(|| self.allocate(size).map(Rc::new), Ok)?;
        let buffer = self.cleared(Buffer::new(Rc::clone(&handle), reservation), size)?;
        if size <= self.most_kept_bytes / 4 {
            let kept = &mut *self.kept.borrow_mut();
            kept.push_back((handle, size));
            while kept.len() > MOST_KEPT || kept.iter().map(|(_, size)| size).sum::<usize>() > self.most_kept_bytes {
                kept.pop_front();
            }
        }
        Ok(buffer)
    }

    /// A driver need not align SVM to a page, so the buffer is a part of a larger allocation.
    fn shared_buffer(&self, create: &CreateBuffer, reservation: Reservation) -> Result<Buffer, Failure> {
        let (size, alignment) = (reservation.size(), create.shared_alignment as usize);
        let total = size.next_multiple_of(alignment) + alignment;
        let _padding = reservation.quota().reserve(total - size)?;
        let svm = self.with_room(|| self.shared.allocate(self.context, total))?;
        let lead = svm.allocation.address().next_multiple_of(alignment) - svm.allocation.address();
        // SAFETY: the buffer drops the handle before the allocation, and each command holds the buffer.
        let handle = unsafe { svm.allocation.as_buffer(self.context) }?;
        let changes = create.track_changes.then(|| Changes::of_size(size).into());
        self.cleared(Buffer::shared(handle, lead, Shared { svm, changes, _padding }, reservation), total)
    }

    fn cleared(&self, buffer: Buffer, size: usize) -> Result<Buffer, Failure> {
        // A wider pattern fills faster. The fill also makes a lazy driver allocate, or fail, now.
        let pattern = &[0; 16][..1 << size.trailing_zeros().min(4)];
        let event = self.with_room(|| self.setup.handle.fill(buffer.handle(), pattern, 0, size, true))?;
        self.setup.push_work(event, Some(Action::release(buffer.clone())));
        Ok(buffer)
    }

    /// For bytes that are written before any is read.
    pub fn uncleared(&self, reservation: Reservation) -> Result<Buffer, Failure> {
        Ok(Buffer::new(self.allocate(reservation.size())?, reservation))
    }

    fn allocate(&self, size: usize) -> Result<Mem, Failure> {
        self.with_room(|| self.context.buffer(cl::CL_MEM_READ_WRITE, size))
    }

    pub fn image(&self, image: &Image, bytes: ImageBytes<'_, Buffer>) -> Result<Buffer, Failure> {
        let flags = match self.image_formats.iter().find(|entry| entry.format == Some(image.format)) {
            Some(entry) if !entry.write => cl::CL_MEM_READ_ONLY,
            Some(entry) if !entry.read => cl::CL_MEM_WRITE_ONLY,
            _ => cl::CL_MEM_READ_WRITE,
        };
        match bytes {
            ImageBytes::Of(parent) => {
                let parent = parent.without_lead(image.bytes())?;
                Ok(parent.view(self.context.image(flags, image, Some(parent.handle()))?, 0))
            }
            ImageBytes::Own(reservation) => {
                let made = Buffer::new(self.with_room(|| self.context.image(flags, image, None))?, reservation);
                let event = self.with_room(|| self.setup.handle.clear_image(made.handle(), image.size))?;
                self.setup.push_work(event, Some(Action::release(made.clone())));
                Ok(made)
            }
        }
    }

    /// Makes a call for which the driver may allocate. It tries again without the spare buffers, and then each time that
    /// the daemon frees some of the device's memory by ending a disconnected session.
    fn with_room<T>(&self, call: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
        let frees_spares = || self.kept.take().iter().any(|(handle, _)| Rc::strong_count(handle) == 1);
        loop {
            match call() {
                Err(Failure { status: cl::CL_MEM_OBJECT_ALLOCATION_FAILURE, .. })
                    if frees_spares() || daemon::make_room() => {}
                outcome => return outcome,
            }
        }
    }
}
