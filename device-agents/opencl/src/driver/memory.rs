//! The driver's buffers, images and samplers.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use ferricl_core::{Image, Mmap, require};
use ferricl_proto::v1::{self, ImageFormat};
use opencl_sys as cl;

use super::context::{Context, Result};

owner!(Mem, clReleaseMemObject);
owner!(Sampler, clReleaseSampler);

impl Context {
    pub fn buffer(self, flags: cl::cl_mem_flags, size: usize) -> Result<Mem> {
        // SAFETY: there is no host pointer.
        unsafe { create!(self.handle, clCreateBuffer(flags, size, null_mut())) }.map(Mem)
    }

    /// A buffer whose bytes are the worker's. A driver for a GPU pins them, and takes none of the device's memory until
    /// the buffer is used.
    ///
    /// # Safety
    ///
    /// The bytes must stay mapped until the driver has destroyed the buffer.
    pub unsafe fn buffer_at(self, start: *mut u8, size: usize) -> Result<Mem> {
        let flags = cl::CL_MEM_READ_WRITE | cl::CL_MEM_USE_HOST_PTR;
        // SAFETY: the caller's promise.
        unsafe { create!(self.handle, clCreateBuffer(flags, size, start.cast())) }.map(Mem)
    }

    /// The same, for the first `size` bytes of `pages`.
    pub fn buffer_in(self, pages: Arc<Mmap>, size: usize) -> Result<Mem> {
        unsafe extern "C" fn release(_: cl::cl_mem, pages: *mut c_void) {
            // SAFETY: this is the reference that came with the callback, which runs once.
            drop(unsafe { Arc::from_raw(pages.cast::<Mmap>()) });
        }
        // SAFETY: the pages stay mapped until the driver calls back, or for ever if it will not.
        unsafe {
            let buffer = self.buffer_at(pages.start(), size.min(pages.addresses().len()))?;
            let pages = Arc::into_raw(pages).cast_mut().cast();
            call!(buffer.0, clSetMemObjectDestructorCallback(Some(release), pages)).map(|()| buffer)
        }
    }

    pub fn image(self, flags: cl::cl_mem_flags, image: &Image, buffer: Option<&Mem>) -> Result<Mem> {
        let format = cl::cl_image_format {
            image_channel_order: image.format.channel_order,
            image_channel_data_type: image.format.channel_type,
        };
        let [width, height, depth] = image.size;
        let (image_height, image_depth, image_array_size) = match image.image_type {
            cl::CL_MEM_OBJECT_IMAGE1D_ARRAY => (0, 0, height),
            cl::CL_MEM_OBJECT_IMAGE2D => (height, 0, 0),
            cl::CL_MEM_OBJECT_IMAGE2D_ARRAY => (height, 0, depth),
            cl::CL_MEM_OBJECT_IMAGE3D => (height, depth, 0),
            _ => (0, 0, 0),
        };
        let description = cl::cl_image_desc {
            image_type: image.image_type,
            image_width: width,
            image_height,
            image_depth,
            image_array_size,
            image_row_pitch: if buffer.is_some() && image_height > 0 { image.row_pitch } else { 0 },
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer: buffer.map_or(ptr::null_mut(), |buffer| buffer.0),
        };
        // SAFETY: there is no host pointer, and the buffer is live.
        unsafe { create!(self.handle, clCreateImage(flags, &format, &description, null_mut())) }.map(Mem)
    }

    /// The formats of two-dimensional images.
    pub fn image_formats(self, flags: cl::cl_mem_flags) -> Result<Vec<ImageFormat>> {
        let (mut formats, mut count) = ([[0_u32; 2]; 1024], 0);
        let (kind, list) = (cl::CL_MEM_OBJECT_IMAGE2D, formats.as_mut_ptr().cast());
        // SAFETY: a format is two words, and the array has the length given.
        unsafe { call!(self.handle, clGetSupportedImageFormats(flags, kind, 1024, list, &mut count)) }?;
        let format = |[channel_order, channel_type]: [u32; 2]| ImageFormat { channel_order, channel_type };
        Ok(formats.into_iter().take(count as usize).map(format).collect())
    }

    pub fn sampler(self, settings: v1::Sampler) -> Result<Sampler> {
        let v1::Sampler { normalized_coords, addressing_mode: addressing, filter_mode: filter } = settings;
        // SAFETY: the context is live.
        unsafe { create!(self.handle, clCreateSampler(normalized_coords.into(), addressing, filter)) }.map(Sampler)
    }
}

/// Shared virtual memory. The worker never touches it, but only gives it to the driver.
pub struct SvmAllocation {
    context: cl::cl_context,
    start: *mut c_void,
    size: usize,
}

impl SvmAllocation {
    /// Only for a device that has SVM: an older driver's table ends before these functions.
    pub fn new(Context { handle: context, .. }: Context, size: usize) -> Result<Self> {
        // SAFETY: the context is live.
        let start = unsafe { dispatch!(context, clSVMAlloc(context, cl::CL_MEM_READ_WRITE, size, 0)) };
        require!(
            !start.is_null(),
            cl::CL_MEM_OBJECT_ALLOCATION_FAILURE,
            "the driver's clSVMAlloc refused {size} bytes"
        );
        Ok(Self { context, start, size })
    }

    pub fn address(&self) -> usize {
        self.start.addr()
    }

    /// `None` for an offset that is not within it.
    pub(super) fn pointer(&self, offset: usize) -> Option<*mut c_void> {
        (offset < self.size).then(|| self.start.wrapping_byte_add(offset))
    }

    /// A buffer that is these same bytes.
    ///
    /// # Safety
    ///
    /// The buffer must be dropped first, and its commands must have ended by then.
    pub unsafe fn as_buffer(&self, context: Context) -> Result<Mem> {
        // SAFETY: the caller's promise.
        unsafe { context.buffer_at(self.start.cast(), self.size) }
    }
}

impl Drop for SvmAllocation {
    fn drop(&mut self) {
        // SAFETY: the pointer is this context's, and each command that may use it holds this value.
        unsafe { dispatch!(self.context, clSVMFree(self.context, self.start)) };
    }
}

impl Mem {
    pub fn sub_buffer(&self, origin: usize, size: usize) -> Result<Self> {
        let (kind, region) = (cl::CL_BUFFER_CREATE_TYPE_REGION, cl::cl_buffer_region { origin, size });
        // SAFETY: the information is of the type that this kind takes.
        unsafe { create!(self.0, clCreateSubBuffer(0, kind, ptr::from_ref(&region).cast())) }.map(Self)
    }
}
