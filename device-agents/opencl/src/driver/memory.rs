//! The driver's buffers, images and samplers.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ferricl_core::Image;
use ferricl_proto::v1::{self, ImageFormat};
use opencl_sys as cl;

use super::context::{Context, Result, check, create};
use super::pages::HostPages;

owner!(Mem, clReleaseMemObject);
owner!(Sampler, clReleaseSampler);

impl Context {
    pub fn buffer(self, flags: cl::cl_mem_flags, size: usize) -> Result<Mem> {
        // SAFETY: there is no host pointer.
        create("clCreateBuffer", |status| unsafe {
            call!(self.handle, clCreateBuffer(self.handle, flags, size, ptr::null_mut(), status))
        })
        .map(Mem)
    }

    /// Has the driver pin memory of ours, for good, by making it a buffer that nothing uses.
    ///
    /// # Safety
    ///
    /// The bytes must stay mapped.
    pub unsafe fn pin(self, start: *mut u8, size: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.buffer_at(start, size) }.map(std::mem::forget)
    }

    /// For the host's own processor: a buffer of zeros that take no memory until they are touched.
    pub fn buffer_in_fresh_pages(self, size: usize) -> Result<Mem> {
        self.buffer_in(Arc::new(HostPages::fresh(size)?))
    }

    /// A buffer whose bytes are `pages`. A driver for a GPU pins them, and takes no memory of the device's until it is used.
    pub fn buffer_in(self, pages: Arc<HostPages>) -> Result<Mem> {
        unsafe extern "C" fn let_go(_: cl::cl_mem, pages: *mut c_void) {
            // SAFETY: this is the reference that came with the callback, which runs once.
            drop(unsafe { Arc::from_raw(pages.cast::<HostPages>()) });
        }
        // SAFETY: the pages stay mapped until the driver calls back, or for ever if it will not.
        unsafe {
            let buffer = self.buffer_at(pages.start(), pages.size())?;
            let pages = Arc::into_raw(pages).cast_mut().cast();
            let status = call!(buffer.0, clSetMemObjectDestructorCallback(buffer.0, Some(let_go), pages));
            check(status, "clSetMemObjectDestructorCallback").map(|()| buffer)
        }
    }

    /// # Safety
    ///
    /// The bytes must stay mapped until the driver has destroyed the buffer.
    unsafe fn buffer_at(self, start: *mut u8, size: usize) -> Result<Mem> {
        let flags = cl::CL_MEM_READ_WRITE | cl::CL_MEM_USE_HOST_PTR;
        // SAFETY: the caller's promise.
        create("clCreateBuffer", |status| unsafe {
            call!(self.handle, clCreateBuffer(self.handle, flags, size, start.cast(), status))
        })
        .map(Mem)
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
        create("clCreateImage", |status| unsafe {
            call!(self.handle, clCreateImage(self.handle, flags, &format, &description, ptr::null_mut(), status))
        })
        .map(Mem)
    }

    /// Those of two-dimensional images.
    pub fn image_formats(self, flags: cl::cl_mem_flags) -> Result<Vec<ImageFormat>> {
        let (mut formats, mut count) = ([[0_u32; 2]; 1024], 0);
        let (kind, list) = (cl::CL_MEM_OBJECT_IMAGE2D, formats.as_mut_ptr().cast());
        // SAFETY: a format is two words, and the array has the length given.
        let status =
            unsafe { call!(self.handle, clGetSupportedImageFormats(self.handle, flags, kind, 1024, list, &mut count)) };
        check(status, "clGetSupportedImageFormats")?;
        let format = |[channel_order, channel_type]: [u32; 2]| ImageFormat { channel_order, channel_type };
        Ok(formats.into_iter().take(count as usize).map(format).collect())
    }

    pub fn sampler(self, settings: v1::Sampler) -> Result<Sampler> {
        let v1::Sampler { normalized_coords, addressing_mode, filter_mode } = settings;
        // SAFETY: the context is live.
        create("clCreateSampler", |status| unsafe {
            call!(
                self.handle,
                clCreateSampler(self.handle, normalized_coords.into(), addressing_mode, filter_mode, status)
            )
        })
        .map(Sampler)
    }
}

impl Mem {
    pub fn sub_buffer(&self, origin: usize, size: usize) -> Result<Self> {
        let region = cl::cl_buffer_region { origin, size };
        // SAFETY: the information is of the type that `CL_BUFFER_CREATE_TYPE_REGION` takes.
        create("clCreateSubBuffer", |status| unsafe {
            call!(
                self.0,
                clCreateSubBuffer(self.0, 0, cl::CL_BUFFER_CREATE_TYPE_REGION, ptr::from_ref(&region).cast(), status)
            )
        })
        .map(Self)
    }
}
