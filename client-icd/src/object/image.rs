//! An image's shape. As in the protocol, an array's layers take the first dimension that it does not use.

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::{CreateImage, ImageFormat};
use opencl_sys as cl;

use super::Device;
use crate::error::Result;
use crate::layout::{Layout, triple};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum ImageType {
    Line = cl::CL_MEM_OBJECT_IMAGE1D,
    LineBuffer = cl::CL_MEM_OBJECT_IMAGE1D_BUFFER,
    LineArray = cl::CL_MEM_OBJECT_IMAGE1D_ARRAY,
    Plane = cl::CL_MEM_OBJECT_IMAGE2D,
    PlaneArray = cl::CL_MEM_OBJECT_IMAGE2D_ARRAY,
    Volume = cl::CL_MEM_OBJECT_IMAGE3D,
}

impl ImageType {
    const ALL: [Self; 6] = [Self::Line, Self::LineBuffer, Self::LineArray, Self::Plane, Self::PlaneArray, Self::Volume];

    pub fn from_code(code: cl::cl_mem_object_type) -> Option<Self> {
        Self::ALL.into_iter().find(|&image_type| image_type as u32 == code)
    }

    /// The type that OpenCL C calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|image_type| image_type.name() == name.replace("_depth", ""))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Line => "image1d_t",
            Self::LineBuffer => "image1d_buffer_t",
            Self::LineArray => "image1d_array_t",
            Self::Plane => "image2d_t",
            Self::PlaneArray => "image2d_array_t",
            Self::Volume => "image3d_t",
        }
    }

    pub fn has_slices(self) -> bool {
        matches!(self, Self::LineArray | Self::PlaneArray | Self::Volume)
    }

    /// The largest such image that `device` takes.
    pub fn limits(self, device: &Device) -> [u64; 3] {
        let width = device.number(cl::CL_DEVICE_IMAGE2D_MAX_WIDTH);
        let height = device.number(cl::CL_DEVICE_IMAGE2D_MAX_HEIGHT);
        let layers = device.number(cl::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE);
        match self {
            Self::Line => [width, 1, 1],
            Self::LineBuffer => [device.number(cl::CL_DEVICE_IMAGE_MAX_BUFFER_SIZE), 1, 1],
            Self::LineArray => [width, layers, 1],
            Self::Plane => [width, height, 1],
            Self::PlaneArray => [width, height, layers],
            Self::Volume => {
                [cl::CL_DEVICE_IMAGE3D_MAX_WIDTH, cl::CL_DEVICE_IMAGE3D_MAX_HEIGHT, cl::CL_DEVICE_IMAGE3D_MAX_DEPTH]
                    .map(|limit| device.number(limit))
            }
        }
    }

    /// Lays out a box of `bytes` by rows by slices with a program's pitches, where zero means packed.
    pub fn lay_out(self, bytes: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Result<Layout> {
        let or = |pitch: usize, packed: usize| if pitch == 0 { packed } else { pitch };
        let row_pitch = or(row_pitch, bytes[0]);
        let step = if self == Self::LineArray { or(slice_pitch, row_pitch) } else { row_pitch };
        let slice = step.saturating_mul(bytes[1]);
        Layout::new([0; 3], bytes, step, if self == Self::LineArray { slice } else { or(slice_pitch, slice) })
    }
}

#[derive(Clone)]
pub struct Image {
    pub image_type: ImageType,
    pub format: ImageFormat,
    pub pixel_bytes: usize,
    pub size: [usize; 3],
    /// As the program gave it, or packed.
    pub row_pitch: usize,
    /// The whole image in host memory.
    pub whole: Layout,
}

impl Image {
    /// The bytes between slices or layers, or zero if it has neither.
    pub fn slice_pitch(&self) -> usize {
        match self.image_type {
            ImageType::LineArray => self.whole.row_pitch(),
            ImageType::PlaneArray | ImageType::Volume => self.whole.slice_pitch(),
            _ => 0,
        }
    }

    pub fn packed_bytes(&self) -> usize {
        self.whole.bytes()
    }

    /// Where a box of pixels lies in host memory.
    pub fn layout_of(&self, origin: [usize; 3], size: [usize; 3]) -> Result<Layout> {
        ensure!(!size.contains(&0), CL_INVALID_VALUE, "the region {size:?} has a zero");
        ensure!(
            (0..3).all(|axis| origin[axis].checked_add(size[axis]).is_some_and(|end| end <= self.size[axis])),
            CL_INVALID_VALUE,
            "the region {size:?} at {origin:?} is not within the image's {:?} pixels",
            self.size
        );
        let in_bytes = |[x, y, z]: [usize; 3]| [x * self.pixel_bytes, y, z];
        Layout::new(in_bytes(origin), in_bytes(size), self.whole.row_pitch(), self.whole.slice_pitch())
    }

    /// Checks that `device` can hold this image.
    pub fn check_on(&self, device: &Device) -> Result {
        ensure!(device.has_images(), CL_INVALID_OPERATION, "the device has no images");
        let (size, most) = (self.size, self.image_type.limits(device));
        ensure!(
            (0..3).all(|axis| size[axis] as u64 <= most[axis]),
            CL_INVALID_IMAGE_SIZE,
            "the image has {size:?} pixels, and the device's limit is {most:?}"
        );
        ensure!(
            device.description().image_formats.iter().any(|entry| entry.format == Some(self.format)),
            CL_IMAGE_FORMAT_NOT_SUPPORTED,
            "the device has no images of channel order {:#x} and type {:#x}",
            self.format.channel_order,
            self.format.channel_type
        );
        ensure!(
            self.format.channel_order != cl::CL_DEPTH
                || matches!(self.image_type, ImageType::Plane | ImageType::PlaneArray),
            CL_IMAGE_FORMAT_NOT_SUPPORTED,
            "a depth image must be 2D, or an array of 2D images"
        );
        Ok(())
    }

    pub(super) fn create(&self, memory: u64, parent: u64, row_pitch: usize) -> Command {
        Command::CreateImage(CreateImage {
            memory,
            image_type: self.image_type as u32,
            format: Some(self.format),
            size: Some(triple(self.size)),
            parent,
            row_pitch: row_pitch as u64,
        })
    }
}
