//! Pixel formats: their sizes, and how a fill colour is stored in each.

use ferricl_proto::v1::ImageFormat;
use opencl_sys as cl;

/// A channel that holds nothing.
const PADDING: usize = 4;

/// Which of red, green, blue and alpha each channel holds.
fn channels(order: cl::cl_channel_order) -> Option<&'static [usize]> {
    Some(match order {
        cl::CL_R | cl::CL_DEPTH | cl::CL_LUMINANCE | cl::CL_INTENSITY => &[0],
        cl::CL_A => &[3],
        cl::CL_RG => &[0, 1],
        cl::CL_RA => &[0, 3],
        cl::CL_Rx => &[0, PADDING],
        cl::CL_RGB | cl::CL_sRGB => &[0, 1, 2],
        cl::CL_RGx => &[0, 1, PADDING],
        cl::CL_RGBA | cl::CL_sRGBA => &[0, 1, 2, 3],
        cl::CL_BGRA | cl::CL_sBGRA => &[2, 1, 0, 3],
        cl::CL_ARGB => &[3, 0, 1, 2],
        cl::CL_ABGR => &[3, 2, 1, 0],
        cl::CL_RGBx | cl::CL_sRGBx => &[0, 1, 2, PADDING],
        _ => return None,
    })
}

/// The bits of each channel of a packed type, from the most significant.
fn packed_bits(channel_type: cl::cl_channel_type) -> Option<&'static [u32]> {
    Some(match channel_type {
        cl::CL_UNORM_SHORT_565 => &[5, 6, 5],
        cl::CL_UNORM_SHORT_555 => &[5, 5, 5],
        cl::CL_UNORM_INT_101010 => &[10, 10, 10],
        cl::CL_UNORM_INT_101010_2 => &[10, 10, 10, 2],
        _ => return None,
    })
}

fn channel_bits(channel_type: cl::cl_channel_type) -> Option<u32> {
    Some(match channel_type {
        cl::CL_SNORM_INT8 | cl::CL_UNORM_INT8 | cl::CL_SIGNED_INT8 | cl::CL_UNSIGNED_INT8 => 8,
        cl::CL_SNORM_INT16 | cl::CL_UNORM_INT16 | cl::CL_SIGNED_INT16 | cl::CL_UNSIGNED_INT16 | cl::CL_HALF_FLOAT => 16,
        cl::CL_SIGNED_INT32 | cl::CL_UNSIGNED_INT32 | cl::CL_FLOAT => 32,
        _ => return None,
    })
}

/// The size of a pixel, if OpenCL defines the format.
pub fn size(format: ImageFormat) -> Option<usize> {
    let count = channels(format.channel_order)?.len();
    let Some(bits) = packed_bits(format.channel_type) else {
        return Some(count * channel_bits(format.channel_type)? as usize / 8);
    };
    let orders: &[_] = if bits.len() == 4 { &[cl::CL_RGBA] } else { &[cl::CL_RGB, cl::CL_RGBx] };
    orders.contains(&format.channel_order).then(|| bits.iter().sum::<u32>().div_ceil(8) as usize)
}

/// One pixel of `colour`, whose words are floats or integers as the format calls for.
pub fn encode(format: ImageFormat, colour: [u32; 4]) -> Option<Vec<u8>> {
    if let Some(bits) = packed_bits(format.channel_type) {
        let fields = bits.iter().zip(colour);
        let packed = fields.fold(0, |all, (&bits, word)| all << bits | scale(f32::from_bits(word), 0.0, bits));
        return Some(packed.to_le_bytes()[..size(format)?].to_vec());
    }
    let bits = channel_bits(format.channel_type)?;
    let srgb = matches!(format.channel_order, cl::CL_sRGB | cl::CL_sRGBx | cl::CL_sRGBA | cl::CL_sBGRA);
    let mut pixel = Vec::new();
    for &channel in channels(format.channel_order)? {
        let word = colour.get(channel).copied().unwrap_or(0);
        let float = f32::from_bits(word);
        let value = match format.channel_type {
            cl::CL_UNORM_INT8 if srgb && channel < 3 => scale(to_srgb(float), 0.0, bits),
            cl::CL_UNORM_INT8 | cl::CL_UNORM_INT16 => scale(float, 0.0, bits),
            cl::CL_SNORM_INT8 | cl::CL_SNORM_INT16 => scale(float, f32::NEG_INFINITY, bits - 1),
            cl::CL_SIGNED_INT8 | cl::CL_SIGNED_INT16 => {
                word.cast_signed().clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1).cast_unsigned()
            }
            cl::CL_UNSIGNED_INT8 | cl::CL_UNSIGNED_INT16 => word.min((1 << bits) - 1),
            cl::CL_HALF_FLOAT => half::f16::from_f32(float).to_bits().into(),
            _ => word,
        };
        pixel.extend(&value.to_le_bytes()[..bits as usize / 8]);
    }
    Some(pixel)
}

/// Scales 1.0 to the largest number of `bits` bits, rounding to even and saturating. NaN becomes zero.
#[allow(clippy::cast_possible_truncation)]
fn scale(value: f32, least: f32, bits: u32) -> u32 {
    let most = ((1 << bits) - 1) as f32;
    ((value * most).clamp(least.max(-most - 1.0), most).round_ties_even() as i32).cast_unsigned()
}

fn to_srgb(linear: f32) -> f32 {
    if linear > 0.003_130_8 { 1.055 * linear.powf(1.0 / 2.4) - 0.055 } else { 12.92 * linear }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(channel_order: u32, channel_type: u32, colour: [f32; 4]) -> Vec<u8> {
        encode(ImageFormat { channel_order, channel_type }, colour.map(f32::to_bits)).unwrap()
    }

    #[test]
    fn colours_are_ordered_rounded_and_saturated() {
        assert_eq!(floats(cl::CL_BGRA, cl::CL_UNORM_INT8, [2.0, 0.5, -1.0, f32::NAN]), [0, 128, 255, 0]);
        assert_eq!(floats(cl::CL_RA, cl::CL_SNORM_INT8, [-1.0, 0.0, 0.0, -9.0]), [0x81, 0x80]);
        assert_eq!(floats(cl::CL_sRGBA, cl::CL_UNORM_INT8, [0.5, 0.0, 1.0, 0.5]), [188, 0, 255, 128]);
        assert_eq!(floats(cl::CL_RGB, cl::CL_UNORM_SHORT_565, [1.0, 0.0, 1.0, 0.0]), 0xf81f_u16.to_le_bytes());
        assert_eq!(floats(cl::CL_R, cl::CL_HALF_FLOAT, [1.0; 4]), 0x3c00_u16.to_le_bytes());
    }

    #[test]
    fn integers_saturate() {
        let format = ImageFormat { channel_order: cl::CL_RG, channel_type: cl::CL_SIGNED_INT8 };
        assert_eq!(encode(format, [1000, (-1000_i32).cast_unsigned(), 0, 0]).unwrap(), [0x7f, 0x80]);
    }
}
