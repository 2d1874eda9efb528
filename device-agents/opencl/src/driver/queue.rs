//! The driver's queues, all in order, and its events.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use ferricl_core::{Failure, WorkSize, saturate};
use opencl_sys as cl;
use rustix::event::{EventfdFlags, eventfd};

use super::block::{Block, Start};
use super::context::{Context, Result, check, create};
use super::memory::Mem;
use super::program::Kernel;

owner!(Queue, clReleaseCommandQueue);
owner!(Event, clReleaseEvent);

impl Context {
    pub fn queue(self, profiling: bool) -> Result<Queue> {
        let flags = if profiling { cl::CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is the context's.
        create("clCreateCommandQueue", |status| unsafe {
            call!(self.handle, clCreateCommandQueue(self.handle, self.device.handle, flags, status))
        })
        .map(Queue)
    }
}

/// Calls a `clEnqueue*` function with an empty wait list, and gives its event if `$watched`.
macro_rules! enqueue {
    ($queue:expr, $watched:expr, $function:ident($($argument:expr),*)) => {{
        let mut event = ptr::null_mut();
        let place = if $watched { &raw mut event } else { ptr::null_mut() };
        let status = call!($queue.0, $function($queue.0, $($argument,)* 0, ptr::null(), place));
        check(status, stringify!($function)).map(|()| (!event.is_null()).then(|| Event(event)))
    }};
}

impl Queue {
    pub fn flush(&self) -> Result {
        // SAFETY: the queue is live.
        check(unsafe { call!(self.0, clFlush(self.0)) }, "clFlush")
    }

    pub fn marker(&self) -> Result<Option<Event>> {
        // SAFETY: the queue is live.
        unsafe { enqueue!(self, true, clEnqueueMarkerWithWaitList()) }
    }

    /// Later commands wait for `event`, whose queue must have been flushed.
    pub fn wait_for(&self, event: &Event) -> Result {
        // SAFETY: the list has one live event.
        let status = unsafe { call!(self.0, clEnqueueBarrierWithWaitList(self.0, 1, &event.0, ptr::null_mut())) };
        check(status, "clEnqueueBarrierWithWaitList")
    }

    /// The memory objects among the kernel's arguments must be live.
    pub fn launch(&self, kernel: &Kernel, size: &WorkSize, watched: bool) -> Result<Option<Event>> {
        let (offset, global) = (size.global_offset.map(saturate), size.global_size.map(saturate));
        let local = size.local_size.map(|local| local.map(saturate));
        let local = local.as_ref().map_or(ptr::null(), |local| local.as_ptr());
        let offset = if offset == [0; 3] { ptr::null() } else { offset.as_ptr() };
        // SAFETY: each array has three sizes, and a launch has at most three dimensions.
        unsafe {
            enqueue!(self, watched, clEnqueueNDRangeKernel(kernel.0, size.dimensions, offset, global.as_ptr(), local))
        }
    }

    /// Maps a whole buffer for good.
    pub fn map(&self, buffer: &Mem, size: usize) -> Result<*mut u8> {
        let flags = cl::CL_MAP_READ | cl::CL_MAP_WRITE;
        // SAFETY: the buffer is live, and there are no events.
        create("clEnqueueMapBuffer", |status| unsafe {
            call!(
                self.0,
                clEnqueueMapBuffer(
                    self.0,
                    buffer.0,
                    cl::CL_TRUE,
                    flags,
                    0,
                    size,
                    0,
                    ptr::null(),
                    ptr::null_mut(),
                    status
                )
            )
        })
        .map(<*mut c_void>::cast)
    }

    /// # Safety
    ///
    /// The block's bytes, packed at `host`, must stay as they are until the command has ended.
    pub unsafe fn write(&self, target: &Mem, block: Block, host: *const u8, watched: bool) -> Result<Option<Event>> {
        let ((origin, region), host, zero) = (block.origin_and_region(), host.cast(), [0; 3]);
        let (origin, region, zero, later) = (origin.as_ptr(), region.as_ptr(), zero.as_ptr(), cl::CL_FALSE);
        // SAFETY: the caller's promise. Pitches of zero mean that the host's bytes are packed.
        unsafe {
            match (block.run(), block.start) {
                (Some(offset), _) => {
                    enqueue!(self, watched, clEnqueueWriteBuffer(target.0, later, offset, block.bytes(), host))
                }
                (_, Start::Buffer { row_pitch, slice_pitch, .. }) => {
                    enqueue!(
                        self,
                        watched,
                        clEnqueueWriteBufferRect(
                            target.0,
                            later,
                            origin,
                            zero,
                            region,
                            row_pitch,
                            slice_pitch,
                            0,
                            0,
                            host
                        )
                    )
                }
                (_, Start::Image { .. }) => {
                    enqueue!(self, watched, clEnqueueWriteImage(target.0, later, origin, region, 0, 0, host))
                }
            }
        }
    }

    /// # Safety
    ///
    /// `host` must have room for the block's bytes, and nothing else may use them until the command has ended.
    pub unsafe fn read(&self, source: &Mem, block: Block, host: *mut u8, watched: bool) -> Result<Option<Event>> {
        let ((origin, region), host, zero) = (block.origin_and_region(), host.cast(), [0; 3]);
        let (origin, region, zero, later) = (origin.as_ptr(), region.as_ptr(), zero.as_ptr(), cl::CL_FALSE);
        // SAFETY: the caller's promise. Pitches of zero mean that the host's bytes are packed.
        unsafe {
            match (block.run(), block.start) {
                (Some(offset), _) => {
                    enqueue!(self, watched, clEnqueueReadBuffer(source.0, later, offset, block.bytes(), host))
                }
                (_, Start::Buffer { row_pitch, slice_pitch, .. }) => {
                    enqueue!(
                        self,
                        watched,
                        clEnqueueReadBufferRect(
                            source.0,
                            later,
                            origin,
                            zero,
                            region,
                            row_pitch,
                            slice_pitch,
                            0,
                            0,
                            host
                        )
                    )
                }
                (_, Start::Image { .. }) => {
                    enqueue!(self, watched, clEnqueueReadImage(source.0, later, origin, region, 0, 0, host))
                }
            }
        }
    }

    /// The blocks have one size. Between a buffer and an image, the buffer's is a run.
    pub fn copy(
        &self,
        (source, from): (&Mem, Block),
        (target, to): (&Mem, Block),
        watched: bool,
    ) -> Result<Option<Event>> {
        let ((start, from_region), (end, to_region)) = (from.origin_and_region(), to.origin_and_region());
        let (start, end, region) = (start.as_ptr(), end.as_ptr(), from_region.as_ptr());
        let (source, target) = (source.0, target.0);
        // SAFETY: the objects are live, and each array has three sizes.
        unsafe {
            match (from.start, from.run(), to.start, to.run()) {
                (_, Some(start), _, Some(end)) => {
                    enqueue!(self, watched, clEnqueueCopyBuffer(source, target, start, end, from.bytes()))
                }
                (
                    Start::Buffer { row_pitch, slice_pitch, .. },
                    _,
                    Start::Buffer { row_pitch: to_row, slice_pitch: to_slice, .. },
                    _,
                ) => {
                    enqueue!(
                        self,
                        watched,
                        clEnqueueCopyBufferRect(
                            source,
                            target,
                            start,
                            end,
                            region,
                            row_pitch,
                            slice_pitch,
                            to_row,
                            to_slice
                        )
                    )
                }
                (Start::Image { .. }, _, Start::Image { .. }, _) => {
                    enqueue!(self, watched, clEnqueueCopyImage(source, target, start, end, region))
                }
                (Start::Image { .. }, _, _, Some(end)) => {
                    enqueue!(self, watched, clEnqueueCopyImageToBuffer(source, target, start, region, end))
                }
                (_, Some(start), Start::Image { .. }, _) => {
                    enqueue!(self, watched, clEnqueueCopyBufferToImage(source, target, start, end, to_region.as_ptr()))
                }
                _ => {
                    Err(Failure::new(cl::CL_INVALID_VALUE, "OpenCL cannot copy between an image and a box of a buffer"))
                }
            }
        }
    }

    pub fn fill(
        &self,
        buffer: &Mem,
        pattern: &[u8],
        offset: usize,
        size: usize,
        watched: bool,
    ) -> Result<Option<Event>> {
        // SAFETY: the pattern has the size given, and the driver copies it.
        unsafe {
            enqueue!(self, watched, clEnqueueFillBuffer(buffer.0, pattern.as_ptr().cast(), pattern.len(), offset, size))
        }
    }

    pub fn clear_image(&self, image: &Mem, size: [usize; 3], watched: bool) -> Result<Option<Event>> {
        let (colour, origin) = ([0_u32; 4], [0; 3]);
        // SAFETY: a colour is four words, which the driver copies.
        unsafe {
            enqueue!(self, watched, clEnqueueFillImage(image.0, colour.as_ptr().cast(), origin.as_ptr(), size.as_ptr()))
        }
    }
}

impl Event {
    /// An error if its command has failed.
    pub fn has_ended(&self) -> Result<bool> {
        let mut status = cl::CL_COMPLETE;
        let (name, place) = (cl::CL_EVENT_COMMAND_EXECUTION_STATUS, (&raw mut status).cast());
        // SAFETY: the answer has the size given.
        let asked = unsafe { call!(self.0, clGetEventInfo(self.0, name, size_of::<i32>(), place, ptr::null_mut())) };
        check(asked, "clGetEventInfo")?;
        ferricl_core::require!(status >= 0, status, "the driver ended a command with error {status}");
        Ok(status == cl::CL_COMPLETE)
    }

    pub fn wait(&self) -> Result {
        // SAFETY: the list has one live event.
        check(unsafe { call!(self.0, clWaitForEvents(1, &self.0)) }, "clWaitForEvents")
    }

    pub fn time(&self, name: cl::cl_profiling_info) -> Option<u64> {
        let mut time = 0_u64;
        let place = (&raw mut time).cast();
        // SAFETY: the answer has the size given.
        let status =
            unsafe { call!(self.0, clGetEventProfilingInfo(self.0, name, size_of::<u64>(), place, ptr::null_mut())) };
        (status == cl::CL_SUCCESS).then_some(time)
    }

    pub fn signal_at_end(&self, signal: &'static EventFd) -> Result {
        unsafe extern "C" fn notify(_: cl::cl_event, _: cl::cl_int, signal: *mut c_void) {
            // SAFETY: this is the eventfd that was given with the callback, which lives for ever.
            let signal = unsafe { &*signal.cast::<EventFd>() };
            // It fails only if the counter is full.
            let _ = rustix::io::write(&signal.0, &1_u64.to_ne_bytes());
        }
        let signal = ptr::from_ref(signal).cast_mut().cast();
        // SAFETY: the callback may run on any thread, at any time.
        check(
            unsafe { call!(self.0, clSetEventCallback(self.0, cl::CL_COMPLETE, Some(notify), signal)) },
            "clSetEventCallback",
        )
    }
}

/// A file that the driver's threads make readable.
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<&'static Self> {
        Ok(Box::leak(Box::new(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))))
    }

    pub fn reset(&self) {
        // It fails only if the counter is zero.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
