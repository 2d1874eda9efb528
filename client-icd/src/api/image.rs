//! Creating and querying images.

use std::sync::Arc;

use ferricl_proto::v1::{ImageFormat, SupportedImageFormat};
use opencl_sys as cl;

use super::buffer::max_allocation;
use super::{count, memory};
use crate::error::{Error, Result};
use crate::ffi::info::Info;
use crate::ffi::pointer::{HostPointer, In, Out};
use crate::object::handle::Handle;
use crate::object::{Attributes, Context, Device, Image, ImageType, Memory, pixel};

/// A `cl_image_format`: the channel order, then the channel type.
type Format = [u32; 2];

/// Channel orders in which one image's pixels can be viewed as another's.
const VIEWS: [(u32, u32); 5] = [
    (cl::CL_sBGRA, cl::CL_BGRA),
    (cl::CL_sRGBA, cl::CL_RGBA),
    (cl::CL_sRGB, cl::CL_RGB),
    (cl::CL_sRGBx, cl::CL_RGBx),
    (cl::CL_DEPTH, cl::CL_R),
];

pub fn create(
    context: Handle<Context>,
    flags: u64,
    format: In<Format>,
    description: In<cl::cl_image_desc>,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    make(context, In::NULL, flags, format, description.get(), host)
}

pub fn create_with_properties(
    context: Handle<Context>,
    properties: In<u64>,
    flags: u64,
    format: In<Format>,
    description: In<cl::cl_image_desc>,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    make(context, properties, flags, format, description.get(), host)
}

pub fn create_2d(
    context: Handle<Context>,
    flags: u64,
    format: In<Format>,
    width: usize,
    height: usize,
    row_pitch: usize,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    make_old(context, flags, format, (ImageType::Plane, [width, height, 1], [row_pitch, 0]), host)
}

pub fn create_3d(
    context: Handle<Context>,
    flags: u64,
    format: In<Format>,
    width: usize,
    height: usize,
    depth: usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    // These calls refuse a depth of one as they refuse a depth of zero.
    let size = [width, height, if depth == 1 { 0 } else { depth }];
    make_old(context, flags, format, (ImageType::Volume, size, [row_pitch, slice_pitch]), host)
}

/// The calls of OpenCL 1.0 have no descriptor, and report its faults as a bad size.
fn make_old(
    context: Handle<Context>,
    flags: u64,
    format: In<Format>,
    (image_type, [image_width, image_height, image_depth], pitches): (ImageType, [usize; 3], [usize; 2]),
    host: HostPointer,
) -> Result<Arc<Memory>> {
    let description = cl::cl_image_desc {
        image_type: image_type as u32,
        image_width,
        image_height,
        image_depth,
        image_array_size: 0,
        image_row_pitch: pitches[0],
        image_slice_pitch: pitches[1],
        num_mip_levels: 0,
        num_samples: 0,
        buffer: std::ptr::null_mut(),
    };
    make(context, In::NULL, flags, format, Some(description), host).map_err(|error| match error.code {
        cl::CL_INVALID_IMAGE_DESCRIPTOR => Error { code: cl::CL_INVALID_IMAGE_SIZE, ..error },
        _ => error,
    })
}

fn make(
    context: Handle<Context>,
    properties: In<u64>,
    flags: u64,
    format: In<Format>,
    description: Option<cl::cl_image_desc>,
    host: HostPointer,
) -> Result<Arc<Memory>> {
    let context = context.get()?;
    ensure!(context.any_device(Device::has_images), CL_INVALID_OPERATION, "no device of the context has images");
    let properties = memory::check_properties(properties)?;
    memory::check_flags(flags)?;
    let format = format.get().ok_or_else(|| error!(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR, "image_format is NULL"))?;
    let description = description.ok_or_else(|| error!(CL_INVALID_IMAGE_DESCRIPTOR, "image_desc is NULL"))?;
    let parent = Some(Handle::<Memory>::at(description.buffer.addr())).filter(|parent| !parent.is_null());
    let parent = parent.map(Handle::get).transpose();
    let parent = parent.map_err(|error| Error { code: cl::CL_INVALID_IMAGE_DESCRIPTOR, ..error })?;
    let inherited = parent.as_ref().map(|parent| memory::inherit_flags(flags, parent)).transpose()?;
    let backing = memory::backing(flags, host)?;
    let mut image = describe(format, &description, parent.is_some() || host.get().is_some())?;

    let capable = || context.devices.iter().filter(|device| device.has_images());
    if !capable().any(|device| image.check_on(device).is_ok()) {
        capable().try_for_each(|device| image.check_on(device))?;
    }

    let Some(parent) = parent else {
        ensure!(image.image_type != ImageType::LineBuffer, CL_INVALID_IMAGE_DESCRIPTOR, "the image needs a buffer");
        let (bytes, most) = (image.packed_bytes(), max_allocation(&context));
        ensure!(bytes as u64 <= most, CL_MEM_OBJECT_ALLOCATION_FAILURE, "the image takes {bytes} bytes, of {most}");
        let flags = if flags == 0 { cl::CL_MEM_READ_WRITE } else { flags };
        return Memory::new(context, Attributes { flags, size: span(&image), image: Some(image), properties }, backing);
    };
    context.check_owns("mem_object", &parent.context)?;
    match &parent.attributes.image {
        Some(original) => image = view_of_image(image, original)?,
        None => check_view_of_buffer(&image, &parent)?,
    }
    let flags = inherited.unwrap_or(flags);
    Ok(parent.view(0, Attributes { flags, size: span(&image), image: Some(image), properties }))
}

/// The bytes that an image takes in host memory, with the padding after its last row.
fn span(image: &Image) -> usize {
    image.whole.slice_pitch().saturating_mul(image.size[2])
}

/// `has_memory` says whether there is memory for the pitches to describe.
fn describe([channel_order, channel_type]: Format, description: &cl::cl_image_desc, has_memory: bool) -> Result<Image> {
    let format = ImageFormat { channel_order, channel_type };
    let Some(pixel_bytes) = pixel::size(format) else {
        bail!(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR, "order {channel_order:#x} and type {channel_type:#x} are no format");
    };
    let &cl::cl_image_desc { image_width: width, image_height: height, image_array_size: layers, .. } = description;
    let Some(image_type) = ImageType::from_code(description.image_type) else {
        bail!(CL_INVALID_IMAGE_DESCRIPTOR, "{:#x} is not an image type", description.image_type);
    };
    ensure!(
        description.num_mip_levels == 0 && description.num_samples == 0,
        CL_INVALID_IMAGE_DESCRIPTOR,
        "num_mip_levels and num_samples must be 0"
    );
    let size = match image_type {
        ImageType::Line | ImageType::LineBuffer => [width, 1, 1],
        ImageType::LineArray => [width, layers, 1],
        ImageType::Plane => [width, height, 1],
        ImageType::PlaneArray => [width, height, layers],
        ImageType::Volume => [width, height, description.image_depth],
    };
    ensure!(!size.contains(&0), CL_INVALID_IMAGE_SIZE, "the image's size {size:?} has a zero");
    let bytes = [width.saturating_mul(pixel_bytes), size[1], size[2]];
    image_type.lay_out(bytes, 0, 0).map_err(|error| Error { code: cl::CL_INVALID_IMAGE_SIZE, ..error })?;

    let given = [description.image_row_pitch, if image_type.has_slices() { description.image_slice_pitch } else { 0 }];
    ensure!(has_memory || given == [0, 0], CL_INVALID_IMAGE_DESCRIPTOR, "without host_ptr, the pitches must be 0");
    let row_pitch = if given[0] == 0 { bytes[0] } else { given[0] };
    ensure!(
        row_pitch >= bytes[0] && row_pitch.is_multiple_of(pixel_bytes) && given[1].is_multiple_of(row_pitch),
        CL_INVALID_IMAGE_DESCRIPTOR,
        "the pitches {given:?} are not whole pixels and whole rows, for rows of {} bytes",
        bytes[0]
    );
    let whole = image_type.lay_out(bytes, row_pitch, given[1]);
    let whole = whole.map_err(|error| Error { code: cl::CL_INVALID_IMAGE_DESCRIPTOR, ..error })?;
    Ok(Image { image_type, format, pixel_bytes, size, row_pitch, whole })
}

fn view_of_image(image: Image, original: &Image) -> Result<Image> {
    ensure!(
        [image.image_type, original.image_type] == [ImageType::Plane; 2] && image.size == original.size,
        CL_INVALID_IMAGE_DESCRIPTOR,
        "only a 2D image can view another, and it must have the same size"
    );
    let (ours, theirs) = (image.format.channel_order, original.format.channel_order);
    ensure!(
        image.format.channel_type == original.format.channel_type
            && (ours == theirs || VIEWS.contains(&(ours, theirs)) || VIEWS.contains(&(theirs, ours))),
        CL_INVALID_IMAGE_FORMAT_DESCRIPTOR,
        "the format is not compatible with that of mem_object"
    );
    Ok(Image { format: image.format, ..original.clone() })
}

fn check_view_of_buffer(image: &Image, buffer: &Memory) -> Result {
    let context = &buffer.context;
    match image.image_type {
        ImageType::LineBuffer => {}
        ImageType::Plane => {
            let bytes = |name| {
                let pixels = context.devices.iter().map(|device| device.number(name)).max().unwrap_or(0);
                pixels.saturating_mul(image.pixel_bytes as u64)
            };
            let pitch = bytes(cl::CL_DEVICE_IMAGE_PITCH_ALIGNMENT);
            ensure!(pitch > 0, CL_INVALID_OPERATION, "no device of the context makes a 2D image from a buffer");
            ensure!(
                (image.row_pitch as u64).is_multiple_of(pitch),
                CL_INVALID_IMAGE_FORMAT_DESCRIPTOR,
                "the row pitch {} is not a multiple of {pitch} bytes",
                image.row_pitch
            );
            let base = bytes(cl::CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT).max(1);
            ensure!(
                !buffer.has_flags(cl::CL_MEM_USE_HOST_PTR)
                    || ((buffer.store.mirror()?.address() + buffer.range().start) as u64).is_multiple_of(base),
                CL_INVALID_IMAGE_FORMAT_DESCRIPTOR,
                "the buffer's host_ptr is not a multiple of {base} bytes"
            );
        }
        other => bail!(CL_INVALID_IMAGE_DESCRIPTOR, "an {} cannot be made from a buffer", other.name()),
    }
    let (needed, size) = (span(image), buffer.attributes.size);
    ensure!(needed <= size, CL_INVALID_IMAGE_SIZE, "the image takes {needed} bytes, and the buffer has {size}");
    Ok(())
}

pub fn get_supported_formats(
    context: Handle<Context>,
    flags: u64,
    image_type: u32,
    entries: u32,
    formats: Out<Format>,
    found: Out<u32>,
) -> Result {
    let context = context.get()?;
    memory::check_flags(flags & !cl::CL_MEM_KERNEL_READ_AND_WRITE)?;
    let Some(image_type) = ImageType::from_code(image_type) else {
        bail!(CL_INVALID_VALUE, "{image_type:#x} is not an image type");
    };
    ensure!(entries > 0 || formats.is_null(), CL_INVALID_VALUE, "num_entries is 0 and image_formats is not NULL");
    let both_at_once = flags & cl::CL_MEM_KERNEL_READ_AND_WRITE != 0;
    let (reads, writes) = (flags & cl::CL_MEM_WRITE_ONLY == 0, both_at_once || flags & cl::CL_MEM_READ_ONLY == 0);
    let mut supported = Vec::new();
    for device in &context.devices {
        if writes && image_type == ImageType::Volume && !device.has_extension("cl_khr_3d_image_writes") {
            continue;
        }
        for &SupportedImageFormat { format, read, write, read_write } in &device.description().image_formats {
            let ImageFormat { channel_order, channel_type } = format.unwrap_or_default();
            let flat = matches!(image_type, ImageType::Plane | ImageType::PlaneArray);
            let usable = (read || !reads) && (write || !writes) && (read_write || !both_at_once);
            if usable && (flat || channel_order != cl::CL_DEPTH) && !supported.contains(&[channel_order, channel_type])
            {
                supported.push([channel_order, channel_type]);
            }
        }
    }
    found.set(count(supported.len()));
    formats.set_all(&supported[..supported.len().min(entries as usize)]);
    Ok(())
}

pub fn get_info(memory: Handle<Memory>, name: u32) -> Result<Info> {
    let memory = memory.get()?;
    let image =
        memory.attributes.image.as_ref().ok_or_else(|| error!(CL_INVALID_MEM_OBJECT, "a buffer is not an image"))?;
    let [height, depth, layers] = match (image.image_type, image.size) {
        (ImageType::Line | ImageType::LineBuffer, _) => [0; 3],
        (ImageType::LineArray, [_, layers, _]) => [0, 0, layers],
        (ImageType::Plane, [_, height, _]) => [height, 0, 0],
        (ImageType::PlaneArray, [_, height, layers]) => [height, 0, layers],
        (ImageType::Volume, [_, height, depth]) => [height, depth, 0],
    };
    let buffer = memory.parent().map(|(parent, _)| parent).filter(|parent| parent.attributes.image.is_none());
    Ok(match name {
        cl::CL_IMAGE_FORMAT => Info::list(&[image.format.channel_order, image.format.channel_type]),
        cl::CL_IMAGE_ELEMENT_SIZE => Info::of(image.pixel_bytes),
        cl::CL_IMAGE_ROW_PITCH => Info::of(image.row_pitch),
        cl::CL_IMAGE_SLICE_PITCH => Info::of(image.slice_pitch()),
        cl::CL_IMAGE_WIDTH => Info::of(image.size[0]),
        cl::CL_IMAGE_HEIGHT => Info::of(height),
        cl::CL_IMAGE_DEPTH => Info::of(depth),
        cl::CL_IMAGE_ARRAY_SIZE => Info::of(layers),
        cl::CL_IMAGE_BUFFER => Info::of(buffer.map_or(Handle::NULL, Handle::of)),
        cl::CL_IMAGE_NUM_MIP_LEVELS | cl::CL_IMAGE_NUM_SAMPLES => Info::of(0_u32),
        _ => return Err(Info::unknown(name)),
    })
}
