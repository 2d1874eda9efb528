//! The driver's queues, which are all in order, and its events.

use std::ffi::c_void;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{self, null, null_mut};

use ferricl_core::{Failure, WorkSize, require, saturate};
use opencl_sys as cl;
use rustix::event::{EventfdFlags, eventfd};

use super::block::Block;
use super::context::{Context, Result, check};
use super::memory::Mem;
use super::program::Kernel;

owner!(Queue, clReleaseCommandQueue);
owner!(Event, clReleaseEvent);

/// The event of some work that has been enqueued, if one was asked for.
type Enqueued = Result<Option<Event>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
}

impl Context {
    pub fn queue(self, profiling: bool) -> Result<Queue> {
        let flags = if profiling { cl::CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the device is the context's.
        unsafe { create!(self.handle, clCreateCommandQueue(self.device.handle, flags)) }.map(Queue)
    }
}

/// Calls a `clEnqueue*` function with an empty wait list, and asks for its event if `$watched`.
macro_rules! enqueue {
    ($queue:expr, $watched:expr, $function:ident($($argument:expr),*)) => {{
        let mut event = null_mut();
        let event_out = if $watched { &raw mut event } else { null_mut() };
        call!($queue.0, $function($($argument,)* 0, null(), event_out)).map(|()| (!event.is_null()).then(|| Event(event)))
    }};
}

impl Queue {
    pub fn flush(&self) -> Result {
        // SAFETY: the queue is live.
        unsafe { call!(self.0, clFlush()) }
    }

    pub fn marker(&self) -> Enqueued {
        // SAFETY: the queue is live.
        unsafe { enqueue!(self, true, clEnqueueMarkerWithWaitList()) }
    }

    /// Later commands wait for `event`, whose queue must have been flushed.
    pub fn wait_for(&self, event: &Event) -> Result {
        // SAFETY: the list has one live event.
        unsafe { call!(self.0, clEnqueueBarrierWithWaitList(1, &event.0, null_mut())) }
    }

    /// The memory objects among the kernel's arguments must be live.
    pub fn launch(&self, kernel: &Kernel, size: &WorkSize, watched: bool) -> Enqueued {
        let (offset, global) = (size.global_offset.map(saturate), size.global_size.map(saturate));
        let local = size.local_size.map(|local| local.map(saturate));
        let (global, local) = (global.as_ptr(), local.as_ref().map_or(null(), |local| local.as_ptr()));
        let offset = if offset == [0; 3] { null() } else { offset.as_ptr() };
        // SAFETY: each array has three sizes, and a launch has at most three dimensions.
        unsafe { enqueue!(self, watched, clEnqueueNDRangeKernel(kernel.0, size.dimensions, offset, global, local)) }
    }

    /// Maps a whole buffer, which is never unmapped.
    pub fn map(&self, buffer: &Mem, size: usize) -> Result<*mut c_void> {
        let flags = cl::CL_MAP_READ | cl::CL_MAP_WRITE;
        // SAFETY: the buffer is live, and there are no events.
        unsafe { create!(self.0, clEnqueueMapBuffer(buffer.0, cl::CL_TRUE, flags, 0, size, 0, null(), null_mut())) }
    }

    /// Copies between a block and packed bytes at `host`, without blocking.
    ///
    /// # Safety
    ///
    /// `host` must have room for the block's bytes, and nothing else may use them until the command has ended.
    pub unsafe fn transfer(
        &self,
        way: Direction,
        memory: &Mem,
        block: Block,
        host: *mut u8,
        watched: bool,
    ) -> Enqueued {
        let ((origin, region), zero) = (block.origin_and_region(), [0; 3]);
        let (origin, region, zero, host) = (origin.as_ptr(), region.as_ptr(), zero.as_ptr(), host.cast::<c_void>());
        macro_rules! either {
            ($write:ident or $read:ident($($argument:expr),*)) => {
                match way {
                    Direction::ToDevice => enqueue!(self, watched, $write(memory.0, cl::CL_FALSE, $($argument,)* host)),
                    Direction::ToHost => enqueue!(self, watched, $read(memory.0, cl::CL_FALSE, $($argument,)* host)),
                }
            };
        }
        // SAFETY: the caller's promise. Pitches of zero mean that the host's bytes are packed.
        unsafe {
            match (block.run(), block.pitches()) {
                (Some(offset), _) => either!(clEnqueueWriteBuffer or clEnqueueReadBuffer(offset, block.bytes())),
                (_, Some([row, slice])) => {
                    either!(clEnqueueWriteBufferRect or clEnqueueReadBufferRect(origin, zero, region, row, slice, 0, 0))
                }
                (_, None) => either!(clEnqueueWriteImage or clEnqueueReadImage(origin, region, 0, 0)),
            }
        }
    }

    /// The blocks have the same size. In a copy between a buffer and an image, the buffer's block is contiguous.
    pub fn copy(&self, (source, from): (&Mem, Block), (target, to): (&Mem, Block), watched: bool) -> Enqueued {
        let ((start, region), (end, to_region)) = (from.origin_and_region(), to.origin_and_region());
        let (start, end, region, to_region) = (start.as_ptr(), end.as_ptr(), region.as_ptr(), to_region.as_ptr());
        macro_rules! copy {
            ($function:ident($($argument:expr),*)) => { enqueue!(self, watched, $function(source.0, target.0, $($argument),*)) };
        }
        // SAFETY: the objects are live, and each array has three sizes.
        unsafe {
            match (from.run(), from.pitches(), to.run(), to.pitches()) {
                (Some(start), _, Some(end), _) => copy!(clEnqueueCopyBuffer(start, end, from.bytes())),
                (_, Some([row, slice]), _, Some([to_row, to_slice])) => {
                    copy!(clEnqueueCopyBufferRect(start, end, region, row, slice, to_row, to_slice))
                }
                (_, None, _, None) => copy!(clEnqueueCopyImage(start, end, region)),
                (_, None, Some(end), _) => copy!(clEnqueueCopyImageToBuffer(start, region, end)),
                (Some(start), _, _, None) => copy!(clEnqueueCopyBufferToImage(start, end, to_region)),
                _ => Err(Failure::new(cl::CL_INVALID_VALUE, "cannot copy between an image and a box of a buffer")),
            }
        }
    }

    pub fn fill(&self, buffer: &Mem, pattern: &[u8], offset: usize, size: usize, watched: bool) -> Enqueued {
        let (length, pattern) = (pattern.len(), pattern.as_ptr().cast());
        // SAFETY: the pattern has the size given, and the driver copies it.
        unsafe { enqueue!(self, watched, clEnqueueFillBuffer(buffer.0, pattern, length, offset, size)) }
    }

    pub fn clear_image(&self, image: &Mem, size: [usize; 3]) -> Enqueued {
        let (black, origin) = ([0_u32; 4], [0; 3]);
        // SAFETY: a colour is four words, which the driver copies.
        unsafe {
            enqueue!(self, true, clEnqueueFillImage(image.0, black.as_ptr().cast(), origin.as_ptr(), size.as_ptr()))
        }
    }
}

impl Event {
    /// An error if its command has failed.
    pub fn has_ended(&self) -> Result<bool> {
        let mut status = cl::CL_COMPLETE;
        let (name, value) = (cl::CL_EVENT_COMMAND_EXECUTION_STATUS, (&raw mut status).cast());
        // SAFETY: the answer has the size given.
        unsafe { call!(self.0, clGetEventInfo(name, size_of::<i32>(), value, null_mut())) }?;
        require!(status >= 0, status, "the driver ended a command with error {status}");
        Ok(status == cl::CL_COMPLETE)
    }

    pub fn wait(&self) -> Result {
        // SAFETY: the list has one live event.
        check(unsafe { dispatch!(self.0, clWaitForEvents(1, &self.0)) }, "clWaitForEvents")
    }

    /// `None` if the driver has not recorded this time.
    pub fn time(&self, name: cl::cl_profiling_info) -> Option<u64> {
        let mut time = 0_u64;
        // SAFETY: the answer has the size given.
        unsafe { call!(self.0, clGetEventProfilingInfo(name, 8, (&raw mut time).cast(), null_mut())) }.ok()?;
        (time > 0).then_some(time)
    }

    pub fn signal_at_end(&self, signal: &'static EventFd) -> Result {
        unsafe extern "C" fn notify(_: cl::cl_event, _: cl::cl_int, signal: *mut c_void) {
            // SAFETY: this is the eventfd that was given with the callback, and it is never freed.
            let signal = unsafe { &*signal.cast::<EventFd>() };
            // It fails only if the counter is full.
            let _ = rustix::io::write(&signal.0, &1_u64.to_ne_bytes());
        }
        let signal = ptr::from_ref(signal).cast_mut().cast();
        // SAFETY: the callback may run on any thread, at any time.
        unsafe { call!(self.0, clSetEventCallback(cl::CL_COMPLETE, Some(notify), signal)) }
    }
}

/// A file that the driver's threads make readable.
pub struct EventFd(pub OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<&'static Self> {
        Ok(Box::leak(Box::new(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))))
    }

    pub fn reset(&self) {
        // It fails only if the counter is zero.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
