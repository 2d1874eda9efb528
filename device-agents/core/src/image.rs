//! How an image's pixels lie in memory.

use ferricl_proto::v1::{CreateImage, Device, ImageFormat, property};
use opencl_sys as cl;

use crate::failure::{Failure, require};
use crate::size::{components, saturate};

/// Pixel `(x, y, z)` lies at `address + x * pixel_bytes + y * row_pitch + z * slice_pitch`.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub address: usize,
    /// A `cl_mem_object_type`.
    pub image_type: u32,
    /// One of the device's formats.
    pub format: ImageFormat,
    /// In pixels. An array's layers take the first dimension that it does not use.
    pub size: [usize; 3],
    pub pixel_bytes: usize,
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl Image {
    pub fn bytes(&self) -> usize {
        self.slice_pitch.saturating_mul(self.size[2])
    }
}

/// Validates a new image. It has no address yet.
pub(crate) fn lay_out(create: &CreateImage, parent_bytes: Option<usize>, device: &Device) -> Result<Image, Failure> {
    let format = create.format.unwrap_or_default();
    let supported = device.image_formats.iter().any(|entry| entry.format == Some(format));
    let Some(pixel_bytes) = pixel_bytes(format).filter(|_| supported) else {
        let ImageFormat { channel_order, channel_type } = format;
        let reason = format!("the device has no images of order {channel_order:#x} and type {channel_type:#x}");
        return Err(Failure::new(cl::CL_IMAGE_FORMAT_NOT_SUPPORTED, reason));
    };
    let size = components(create.size);
    let most = size_limits(create.image_type, device)?;
    require!(
        (0..3).all(|axis| (1..=most[axis]).contains(&size[axis])),
        cl::CL_INVALID_IMAGE_SIZE,
        "an image of this type has from [1, 1, 1] to {most:?} pixels, not {size:?}"
    );
    let size = size.map(saturate);
    let packed = size[0].saturating_mul(pixel_bytes);
    let row_pitch = match (create.parent, create.row_pitch) {
        (0, _) | (_, 0) => packed,
        (_, pitch) => saturate(pitch),
    };
    require!(
        row_pitch >= packed && row_pitch.is_multiple_of(pixel_bytes),
        cl::CL_INVALID_IMAGE_DESCRIPTOR,
        "a row pitch of {row_pitch} does not suit rows of {} pixels of {pixel_bytes} bytes",
        size[0]
    );
    let slice_pitch = row_pitch.saturating_mul(size[1]);
    let image_type = create.image_type;
    let image = Image { address: 0, image_type, format, size, pixel_bytes, row_pitch, slice_pitch };
    let bytes = image.bytes();
    let most = parent_bytes.unwrap_or(saturate(device.max_allocation_bytes));
    require!(
        bytes <= most,
        cl::CL_INVALID_IMAGE_SIZE,
        "an image of {size:?} pixels needs {bytes} bytes, and can have {most}"
    );
    Ok(image)
}

fn size_limits(image_type: u32, device: &Device) -> Result<[u64; 3], Failure> {
    let limit = |query| match device.properties.get(&query).and_then(|answer| answer.value.as_ref()) {
        Some(property::Value::Size(size)) => *size,
        _ => u64::MAX,
    };
    let width = limit(cl::CL_DEVICE_IMAGE2D_MAX_WIDTH);
    let height = limit(cl::CL_DEVICE_IMAGE2D_MAX_HEIGHT);
    let layers = limit(cl::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE);
    Ok(match image_type {
        cl::CL_MEM_OBJECT_IMAGE1D => [width, 1, 1],
        cl::CL_MEM_OBJECT_IMAGE1D_BUFFER => [limit(cl::CL_DEVICE_IMAGE_MAX_BUFFER_SIZE), 1, 1],
        cl::CL_MEM_OBJECT_IMAGE1D_ARRAY => [width, layers, 1],
        cl::CL_MEM_OBJECT_IMAGE2D => [width, height, 1],
        cl::CL_MEM_OBJECT_IMAGE2D_ARRAY => [width, height, layers],
        cl::CL_MEM_OBJECT_IMAGE3D => [
            limit(cl::CL_DEVICE_IMAGE3D_MAX_WIDTH),
            limit(cl::CL_DEVICE_IMAGE3D_MAX_HEIGHT),
            limit(cl::CL_DEVICE_IMAGE3D_MAX_DEPTH),
        ],
        other => {
            let reason = format!("{other:#x} is not an image type");
            return Err(Failure::new(cl::CL_INVALID_IMAGE_DESCRIPTOR, reason));
        }
    })
}

pub fn pixel_bytes(format: ImageFormat) -> Option<usize> {
    let channel_bytes = match format.channel_type {
        cl::CL_UNORM_SHORT_565 | cl::CL_UNORM_SHORT_555 => return Some(2),
        cl::CL_UNORM_INT_101010 | cl::CL_UNORM_INT_101010_2 => return Some(4),
        cl::CL_SNORM_INT8 | cl::CL_UNORM_INT8 | cl::CL_SIGNED_INT8 | cl::CL_UNSIGNED_INT8 => 1,
        cl::CL_SNORM_INT16 | cl::CL_UNORM_INT16 | cl::CL_HALF_FLOAT => 2,
        cl::CL_SIGNED_INT16 | cl::CL_UNSIGNED_INT16 => 2,
        cl::CL_SIGNED_INT32 | cl::CL_UNSIGNED_INT32 | cl::CL_FLOAT => 4,
        _ => return None,
    };
    let channels = match format.channel_order {
        cl::CL_R | cl::CL_A | cl::CL_INTENSITY | cl::CL_LUMINANCE | cl::CL_DEPTH => 1,
        cl::CL_RG | cl::CL_RA | cl::CL_Rx => 2,
        cl::CL_RGB | cl::CL_RGx | cl::CL_sRGB => 3,
        cl::CL_RGBA | cl::CL_BGRA | cl::CL_ARGB | cl::CL_ABGR | cl::CL_RGBx => 4,
        cl::CL_sRGBA | cl::CL_sBGRA | cl::CL_sRGBx => 4,
        _ => return None,
    };
    Some(channels * channel_bytes)
}
