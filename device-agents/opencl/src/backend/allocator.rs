//! Makes buffers and images, cleared of whatever the device last kept in their memory.

use std::rc::Rc;
use std::sync::Arc;

use ferricl_core::{Failure, Image, ImageBytes, Mmap, Reservation, daemon};
use ferricl_proto::v1::{Device, DeviceKind, SupportedImageFormat};
use opencl_sys as cl;
use rustix::mm::MapFlags;

use super::memory::{Buffer, cannot_map};
use super::queue::{Action, DriverQueue};
use crate::driver::Context;

/// On the host's own processor, a buffer this large is cheaper to map than to clear.
const MAPPED_BYTES: usize = 1 << 20;

pub struct Allocator {
    context: Context,
    is_cpu: bool,
    image_formats: Vec<SupportedImageFormat>,
    /// Clears new objects. Every other queue waits for it.
    setup: Rc<DriverQueue>,
}

impl Allocator {
    pub fn new(context: Context, device: &Device, setup: Rc<DriverQueue>) -> Self {
        Self { context, is_cpu: device.kind() == DeviceKind::Cpu, image_formats: device.image_formats.clone(), setup }
    }

    pub fn buffer(&self, reservation: Reservation) -> Result<Buffer, Failure> {
        let size = reservation.size();
        if self.is_cpu && size >= MAPPED_BYTES {
            let pages = Arc::new(Mmap::anonymous(size, MapFlags::empty()).map_err(|cause| cannot_map(size, &cause))?);
            return Ok(Buffer::new(self.context.buffer_in(pages, size)?, reservation));
        }
        let buffer = self.uncleared(reservation)?;
        // A wider pattern fills faster. The fill also makes a lazy driver allocate, or fail, now.
        let pattern = &[0; 16][..1 << size.trailing_zeros().min(4)];
        let event = with_room(|| self.setup.handle.fill(buffer.handle(), pattern, 0, size, true))?;
        self.setup.push_work(event, Some(Action::release(buffer.clone())));
        Ok(buffer)
    }

    /// For bytes that are written before any is read.
    pub fn uncleared(&self, reservation: Reservation) -> Result<Buffer, Failure> {
        Ok(Buffer::new(with_room(|| self.context.buffer(cl::CL_MEM_READ_WRITE, reservation.size()))?, reservation))
    }

    pub fn image(&self, image: &Image, bytes: ImageBytes<'_, Buffer>) -> Result<Buffer, Failure> {
        let flags = match self.image_formats.iter().find(|entry| entry.format == Some(image.format)) {
            Some(entry) if !entry.write => cl::CL_MEM_READ_ONLY,
            Some(entry) if !entry.read => cl::CL_MEM_WRITE_ONLY,
            _ => cl::CL_MEM_READ_WRITE,
        };
        match bytes {
            ImageBytes::Of(parent) => Ok(parent.view(self.context.image(flags, image, Some(parent.handle()))?, 0)),
            ImageBytes::Own(reservation) => {
                let made = Buffer::new(with_room(|| self.context.image(flags, image, None))?, reservation);
                let event = with_room(|| self.setup.handle.clear_image(made.handle(), image.size))?;
                self.setup.push_work(event, Some(Action::release(made.clone())));
                Ok(made)
            }
        }
    }
}

/// Makes a call for which the driver may allocate. It tries again each time that the daemon frees some of the device's
/// memory by ending a disconnected session.
fn with_room<T>(call: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    loop {
        match call() {
            Err(Failure { status: cl::CL_MEM_OBJECT_ALLOCATION_FAILURE, .. }) if daemon::make_room() => {}
            outcome => return outcome,
        }
    }
}
