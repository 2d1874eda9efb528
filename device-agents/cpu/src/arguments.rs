//! Lays a launch's arguments out as its kernel reads them.

use ferricl_abi::call::{ALIGNMENT, ArgumentLayout};
use ferricl_abi::image::{self, Descriptor};
use ferricl_core::{Argument, Failure, Image, Launch};
use opencl_sys::CL_IMAGE_FORMAT_NOT_SUPPORTED;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Line([u8; ALIGNMENT]);

/// It is kept from launch to launch, because aligned memory is slow to allocate.
#[derive(Default)]
pub struct Arguments {
    block: Vec<Line>,
    /// The block points into this.
    images: Vec<Descriptor>,
    /// What a group needs, for the kernel's own variables and the local arguments after them.
    pub local_bytes: usize,
}

impl Arguments {
    pub fn pack(&mut self, launch: &Launch<'_>, layout: &ArgumentLayout, local_bytes: usize) -> Result<(), Failure> {
        let Self { block, images, .. } = self;
        images.clear();
        for argument in launch.arguments {
            if let Argument::Image(image) = argument {
                images.push(describe(image)?);
            }
        }
        let mut descriptors = images.iter().map(|descriptor| std::ptr::from_ref(descriptor).expose_provenance());

        block.resize(layout.size.div_ceil(ALIGNMENT), Line([0; ALIGNMENT]));
        // SAFETY: lines are plain bytes without padding, and there are enough of them.
        let bytes = unsafe { std::slice::from_raw_parts_mut(block.as_mut_ptr().cast::<u8>(), layout.size) };
        self.local_bytes = launch.pack_arguments(bytes, &layout.offsets, local_bytes, |argument| {
            Ok(match argument {
                Argument::Buffer { address, .. } => *address as u64,
                Argument::Sampler(sampler) => image::sampler_bits(sampler),
                _ => descriptors.next().unwrap_or_default() as u64,
            })
        })?;
        Ok(())
    }

    pub fn block(&self) -> *const u8 {
        self.block.as_ptr().cast()
    }
}

/// By the arguments' indices.
pub type Constants = std::collections::BTreeMap<u32, u64>;

/// With a stride up to this, neighbouring work-items' elements can still be loaded as whole vectors.
const LARGEST_FACTOR: u8 = 4;

/// The formats of a launch's images, its samplers, and its small strides. Code for them is shorter and faster than
/// general code.
pub fn constants<'a>(launch: &'a Launch<'_>) -> impl Iterator<Item = (u32, u64)> + 'a {
    (0_u32..).zip(launch.arguments).filter_map(|(index, argument)| match argument {
        Argument::Image(image) if image.bytes() < 1 << 31 => Some((index, image::format_bits(image.format))),
        Argument::Sampler(sampler) => Some((index, image::sampler_bits(sampler))),
        Argument::Value(bytes) if launch.kernel.parameters[index as usize].scales_ids => match **bytes {
            [factor @ 1..=LARGEST_FACTOR, ref rest @ ..] if rest.iter().all(|&byte| byte == 0) => {
                Some((index, factor.into()))
            }
            _ => None,
        },
        _ => None,
    })
}

fn describe(image: &Image) -> Result<Descriptor, Failure> {
    Descriptor::new(image.address, image.format, image.size, [image.pixel_bytes, image.row_pitch, image.slice_pitch])
        .ok_or_else(|| Failure::new(CL_IMAGE_FORMAT_NOT_SUPPORTED, "kernels cannot use an image of this format"))
}
