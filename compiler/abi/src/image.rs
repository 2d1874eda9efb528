//! What a kernel is given for an image or a sampler. The built-in library reads both.

use ferricl_proto::v1::{ImageFormat, Sampler};
use opencl_sys as cl;

const RED: u32 = 0;
const GREEN: u32 = 1;
const BLUE: u32 = 2;
const ALPHA: u32 = 3;

/// Each channel order, and the component that each of its channels holds.
const ORDERS: &[(u32, &[u32])] = &[
    (cl::CL_R, &[RED]),
    (cl::CL_A, &[ALPHA]),
    (cl::CL_RG, &[RED, GREEN]),
    (cl::CL_RA, &[RED, ALPHA]),
    (cl::CL_RGBA, &[RED, GREEN, BLUE, ALPHA]),
    (cl::CL_BGRA, &[BLUE, GREEN, RED, ALPHA]),
    (cl::CL_ARGB, &[ALPHA, RED, GREEN, BLUE]),
    (cl::CL_INTENSITY, &[RED]),
    (cl::CL_LUMINANCE, &[RED]),
    (cl::CL_DEPTH, &[RED]),
    (cl::CL_sRGBA, &[RED, GREEN, BLUE, ALPHA]),
    (cl::CL_sBGRA, &[BLUE, GREEN, RED, ALPHA]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
enum Encoding {
    Unorm,
    Snorm,
    Integer,
    HalfFloat,
    Float,
    /// As `Unorm`, with sRGB's curve on all but alpha.
    Srgb,
}

/// Each channel type, with its encoding, its bytes and its largest value as an integer.
const TYPES: &[(u32, Encoding, u32, u32)] = &[
    (cl::CL_UNORM_INT8, Encoding::Unorm, 1, 0xff),
    (cl::CL_UNORM_INT16, Encoding::Unorm, 2, 0xffff),
    (cl::CL_SNORM_INT8, Encoding::Snorm, 1, 0x7f),
    (cl::CL_SNORM_INT16, Encoding::Snorm, 2, 0x7fff),
    (cl::CL_SIGNED_INT8, Encoding::Integer, 1, 0x7f),
    (cl::CL_SIGNED_INT16, Encoding::Integer, 2, 0x7fff),
    (cl::CL_SIGNED_INT32, Encoding::Integer, 4, 0x7fff_ffff),
    (cl::CL_UNSIGNED_INT8, Encoding::Integer, 1, 0xff),
    (cl::CL_UNSIGNED_INT16, Encoding::Integer, 2, 0xffff),
    (cl::CL_UNSIGNED_INT32, Encoding::Integer, 4, 0xffff_ffff),
    (cl::CL_HALF_FLOAT, Encoding::HalfFloat, 2, 0),
    (cl::CL_FLOAT, Encoding::Float, 4, 0),
];

/// The formats that kernels can read and write.
pub fn formats() -> impl Iterator<Item = ImageFormat> {
    ORDERS.iter().flat_map(|&(channel_order, _)| {
        let allowed = TYPES.iter().filter(move |&&(channel_type, encoding, bytes, _)| match channel_order {
            cl::CL_BGRA | cl::CL_ARGB => bytes == 1,
            cl::CL_INTENSITY | cl::CL_LUMINANCE => encoding != Encoding::Integer,
            cl::CL_DEPTH => matches!(channel_type, cl::CL_UNORM_INT16 | cl::CL_FLOAT),
            cl::CL_sRGBA | cl::CL_sBGRA => channel_type == cl::CL_UNORM_INT8,
            _ => true,
        });
        allowed.map(move |&(channel_type, ..)| ImageFormat { channel_order, channel_type })
    })
}

/// It mirrors `Descriptor` in the library's `image.h`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Descriptor {
    address: u64,
    pitch: [u64; 3],
    size: [u32; 3],
    channel_order: u32,
    channel_type: u32,
    encoding: Encoding,
    channel_bytes: u32,
    channel_count: u32,
    channel_max: u32,
    channel_of: [i32; 4],
    component_of: [u32; 4],
}

impl Descriptor {
    /// `pitch` is the distance in bytes between pixels, rows and slices. `None` if kernels cannot
    /// use such an image.
    pub fn new(address: usize, format: ImageFormat, size: [usize; 3], pitch: [usize; 3]) -> Option<Self> {
        let ImageFormat { channel_order, channel_type } = format;
        let &(_, components) = ORDERS.iter().find(|order| order.0 == channel_order)?;
        let &(_, encoding, channel_bytes, channel_max) = TYPES.iter().find(|ty| ty.0 == channel_type)?;
        let mut channel_of = match channel_order {
            cl::CL_INTENSITY => [0; 4],
            cl::CL_LUMINANCE => [0, 0, 0, -1],
            _ => [-1; 4],
        };
        let mut component_of = [0; 4];
        for ((channel, slot), &component) in (0..).zip(&mut component_of).zip(components) {
            channel_of[component as usize] = channel;
            *slot = component;
        }
        let [width, height, depth] = size.map(|pixels| u32::try_from(pixels).ok());
        Some(Self {
            address: address as u64,
            pitch: pitch.map(|bytes| bytes as u64),
            size: [width?, height?, depth?],
            channel_order,
            channel_type,
            encoding: if matches!(channel_order, cl::CL_sRGBA | cl::CL_sBGRA) { Encoding::Srgb } else { encoding },
            channel_bytes,
            channel_count: components.len().try_into().ok()?,
            channel_max,
            channel_of,
            component_of,
        })
    }
}

/// A format as the constant that a kernel's code is made for.
pub fn format_bits(format: ImageFormat) -> u64 {
    u64::from(format.channel_order) << 32 | u64::from(format.channel_type)
}

/// The 32-bit words of a [`Descriptor`] that holds only the format with these bits.
pub fn format_words(bits: u64) -> Option<Vec<u32>> {
    let [channel_order, channel_type] = [bits >> 32, bits & 0xffff_ffff].map(|half| half.try_into().unwrap_or(0));
    let it = Descriptor::new(0, ImageFormat { channel_order, channel_type }, [0; 3], [0; 3])?;
    let mut words = vec![0; std::mem::offset_of!(Descriptor, channel_order) / 4];
    words.extend([channel_order, channel_type, it.encoding as u32, it.channel_bytes, it.channel_count, it.channel_max]);
    words.extend(it.channel_of.map(i32::cast_unsigned).into_iter().chain(it.component_of));
    Some(words)
}

/// The value that OpenCL C's `CLK_` constants would give this sampler.
pub fn sampler_bits(sampler: &Sampler) -> u64 {
    let addressing = match sampler.addressing_mode {
        cl::CL_ADDRESS_CLAMP_TO_EDGE => 2,
        cl::CL_ADDRESS_CLAMP => 4,
        cl::CL_ADDRESS_REPEAT => 6,
        cl::CL_ADDRESS_MIRRORED_REPEAT => 8,
        _ => 0,
    };
    let filter = if sampler.filter_mode == cl::CL_FILTER_LINEAR { 0x20 } else { 0x10 };
    u64::from(sampler.normalized_coords) | addressing | filter
}
