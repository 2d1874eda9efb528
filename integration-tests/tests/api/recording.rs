//! The calls of `cl_khr_command_buffer` that several tests make.

use std::ptr::null;

use crate::calls::{NULL, Object};

#[derive(Clone, Copy)]
pub struct Recording(pub Object);

impl Recording {
    pub fn new(queue: Object) -> Self {
        let mut status = 1;
        let buffer = extension!(clCreateCommandBufferKHR_t(1, &raw const queue, null(), &raw mut status));
        assert_eq!(status, 0);
        Self(buffer)
    }

    /// Records a launch whose `local` size is left to the device if it is zero. Returns its sync point.
    pub fn launch(self, kernel: Object, [items, local]: [usize; 2], after: &[u32]) -> Result<u32, i32> {
        let (count, list) = (after.len().try_into().unwrap(), if after.is_empty() { null() } else { after.as_ptr() });
        let (items, local, mut point) = (&raw const items, if local == 0 { null() } else { &raw const local }, 0);
        let (buffer, out, none) = (self.0, &raw mut point, NULL.cast());
        match extension!(clCommandNDRangeKernelKHR_t(
            buffer,
            NULL,
            null(),
            kernel,
            1,
            null(),
            items,
            local,
            count,
            list,
            out,
            none
        )) {
            0 => Ok(point),
            status => Err(status),
        }
    }

    #[track_caller]
    pub fn finalize(self) -> Self {
        assert_eq!(extension!(clFinalizeCommandBufferKHR_t(self.0)), 0);
        self
    }

    pub fn replay(self, after: &[Object]) -> Result<Object, i32> {
        let (count, list) = (after.len().try_into().unwrap(), if after.is_empty() { null() } else { after.as_ptr() });
        let mut event = NULL;
        match extension!(clEnqueueCommandBufferKHR_t(0, NULL.cast(), self.0, count, list, &raw mut event)) {
            0 => Ok(event),
            status => Err(status),
        }
    }
}
