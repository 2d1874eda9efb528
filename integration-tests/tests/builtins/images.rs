//! Reading, sampling and writing images in kernels.

use bytemuck::Pod;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::{ClMem, Image, Sampler};
use ferricl_integration_tests::{Arg, Cl};
use opencl_sys as cl;

use crate::kernel;

pub fn image<T: Pod>(cl: &Cl, image_type: u32, format: [u32; 2], size: [usize; 3], data: &[T]) -> Image {
    try_image(cl, image_type, format, size, data).unwrap()
}

/// `size` is the width, the height, and the depth or the number of layers.
pub fn try_image<T: Pod>(
    cl: &Cl,
    image_type: u32,
    [order, data_type]: [u32; 2],
    size: [usize; 3],
    data: &[T],
) -> Result<Image, i32> {
    let format = cl::cl_image_format { image_channel_order: order, image_channel_data_type: data_type };
    let description = cl::cl_image_desc {
        image_type,
        image_width: size[0],
        image_height: size[1],
        image_depth: size[2],
        image_array_size: size[2],
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: std::ptr::null_mut(),
    };
    let (flags, data) = (cl::CL_MEM_READ_WRITE | cl::CL_MEM_COPY_HOST_PTR, data.as_ptr().cast_mut().cast());
    // SAFETY: each caller passes as many pixels as `size` says, and they are only read.
    unsafe { Image::create(&cl.context, flags, &raw const format, &raw const description, data) }
        .map_err(|error| error.0)
}

/// The colours that expressions give, after `setup`, for an image `im` of this OpenCL C type.
pub fn colors(cl: &Cl, ty: &str, image: &Image, setup: &str, expressions: &[&str]) -> Vec<[f32; 4]> {
    let stores: String = expressions.iter().map(|color| format!("*out++ = convert_float4({color});\n")).collect();
    let source = format!("kernel void run({ty} im, global float4 *out) {{ {setup}\n{stores} }}");
    let out = cl.blank(expressions.len());
    cl.run(&kernel(cl, &source), &[Arg::Memory(image.get()), out.arg()], &[1], &[]);
    cl.read(&out)
}

#[test]
fn each_format_gives_its_colour_and_its_border() {
    let cl = Cl::new();
    let setup = "const sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;";
    let check = |format, bytes: &[u8], read: &str, color: [f32; 4], border_alpha: f32| {
        let image = image(&cl, cl::CL_MEM_OBJECT_IMAGE1D, format, [2, 1, 1], &[&vec![0; bytes.len()], bytes].concat());
        let reads = [&*format!("{read}(im, 1)"), &format!("{read}(im, border, 2)")];
        assert_eq!(colors(&cl, "image1d_t", &image, setup, &reads), [color, [0.0, 0.0, 0.0, border_alpha]]);
    };
    check([cl::CL_BGRA, cl::CL_UNORM_INT8], &[0, 1, 255, 2], "read_imagef", [1.0, 1.0 / 255.0, 0.0, 2.0 / 255.0], 0.0);
    check([cl::CL_RG, cl::CL_SNORM_INT8], &[0x80, 0x7f], "read_imagef", [-1.0, 1.0, 0.0, 1.0], 1.0);
    check([cl::CL_LUMINANCE, cl::CL_HALF_FLOAT], &[0, 0xc0], "read_imagef", [-2.0, -2.0, -2.0, 1.0], 1.0);
    check([cl::CL_A, cl::CL_FLOAT], &2.5_f32.to_le_bytes(), "read_imagef", [0.0, 0.0, 0.0, 2.5], 0.0);
    check([cl::CL_R, cl::CL_SIGNED_INT8], &[0xfe], "read_imagei", [-2.0, 0.0, 0.0, 1.0], 1.0);
    check([cl::CL_RA, cl::CL_UNSIGNED_INT16], &[0xff, 0xff, 3, 0], "read_imageui", [65535.0, 0.0, 0.0, 3.0], 0.0);
}

#[test]
fn samplers_address_and_filter() {
    let cl = Cl::new();
    let pixels = [1.0_f32, 2.0, 4.0, 8.0, 11.0, 12.0, 14.0, 18.0];
    let image = image(&cl, cl::CL_MEM_OBJECT_IMAGE2D, [cl::CL_R, cl::CL_FLOAT], [4, 2, 1], &pixels);
    let source = "kernel void run(image2d_t im, sampler_t sampler, float2 at, global float *out) {
        *out = read_imagef(im, sampler, at).x;
    }";
    let (kernel, out) = (kernel(&cl, source), cl.blank::<f32>(1));
    for (normalized, addressing, filter, at, want) in [
        (false, cl::CL_ADDRESS_CLAMP_TO_EDGE, cl::CL_FILTER_NEAREST, [1e20_f32, -3.0], 8.0),
        (false, cl::CL_ADDRESS_CLAMP_TO_EDGE, cl::CL_FILTER_LINEAR, [2.0, 1.0], 8.0),
        (false, cl::CL_ADDRESS_CLAMP, cl::CL_FILTER_LINEAR, [4.0, 0.5], 4.0),
        (true, cl::CL_ADDRESS_REPEAT, cl::CL_FILTER_NEAREST, [-0.4, 1.75], 14.0),
        (true, cl::CL_ADDRESS_REPEAT, cl::CL_FILTER_LINEAR, [1.0, 0.25], 4.5),
        (true, cl::CL_ADDRESS_MIRRORED_REPEAT, cl::CL_FILTER_NEAREST, [1.1, -0.1], 8.0),
    ] {
        #[expect(deprecated)]
        let sampler = Sampler::create(&cl.context, normalized.into(), addressing, filter).unwrap();
        let arguments =
            [Arg::Memory(image.get()), Arg::value(sampler.get().expose_provenance()), Arg::value(at), out.arg()];
        cl.run(&kernel, &arguments, &[1], &[]);
        assert_eq!(cl.read(&out), [want], "at {at:?}");
    }
}

#[test]
fn a_layer_is_rounded_and_clamped_but_a_depth_is_filtered() {
    let cl = Cl::new();
    let setup = "const sampler_t linear = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;";
    let reads =
        ["read_imagef(im, linear, (float4)(0.5f, 0.5f, 1, 0))", "read_imagef(im, linear, (float4)(0.5f, 0.5f, 9, 0))"];
    for (image_type, ty, want) in [
        (cl::CL_MEM_OBJECT_IMAGE2D_ARRAY, "image2d_array_t", [2.0, 4.0]),
        (cl::CL_MEM_OBJECT_IMAGE3D, "image3d_t", [1.5, 0.0]),
    ] {
        let image = image(&cl, image_type, [cl::CL_R, cl::CL_FLOAT], [1, 1, 3], &[1.0_f32, 2.0, 4.0]);
        assert_eq!(Vec::from_iter(colors(&cl, ty, &image, setup, &reads).iter().map(|color| color[0])), want);
    }
}

#[test]
fn writes_saturate_and_stay_inside_the_image() {
    let cl = Cl::new();
    let check = |format, write: &str, read: &str, want: [f32; 4]| {
        let image = image(&cl, cl::CL_MEM_OBJECT_IMAGE3D, format, [2, 2, 2], &[0_u64; 8]);
        let setup = format!(
            "int4 at = (int4)(1, 0, 1, 0); {write};
            at = (int4)(2, 0, 0, 0); {write};
            atomic_work_item_fence(CLK_IMAGE_MEM_FENCE, memory_order_acq_rel, memory_scope_work_item);"
        );
        let reads = [
            &*format!("{read}(im, (int4)(1, 0, 1, 0))"),
            &format!("{read}(im, (int4)(0, 1, 0, 0))"),
            "get_image_dim(im)",
        ];
        assert_eq!(colors(&cl, "read_write image3d_t", &image, &setup, &reads), [want, [0.0; 4], [2.0, 2.0, 2.0, 0.0]]);
    };
    check(
        [cl::CL_ARGB, cl::CL_UNORM_INT8],
        "write_imagef(im, at, (float4)(2, 0.2f, NAN, -1))",
        "read_imagef",
        [1.0, 51.0 * (1.0 / 255.0), 0.0, 0.0],
    );
    check(
        [cl::CL_RGBA, cl::CL_SIGNED_INT8],
        "write_imagei(im, at, (int4)(999, -999, -3, 4))",
        "read_imagei",
        [127.0, -128.0, -3.0, 4.0],
    );
    check(
        [cl::CL_RGBA, cl::CL_HALF_FLOAT],
        "write_imagef(im, at, (float4)(0.5f, -3, 0, 1))",
        "read_imagef",
        [0.5, -3.0, 0.0, 1.0],
    );
}

#[test]
fn hundreds_of_reads_from_two_images_in_every_lane() {
    const READS: u16 = 200;
    let cl = Cl::new();
    let images = [1.0, 64.0].map(|scale| {
        let pixels: Vec<f32> = (0..50_u16).map(|x| scale * f32::from(x)).collect();
        image(&cl, cl::CL_MEM_OBJECT_IMAGE2D, [cl::CL_R, cl::CL_FLOAT], [50, 1, 1], &pixels)
    });
    let read =
        |n: u16| format!("if (x % 3 != {}) sum += read_imagef(im{}, edge, (int2)(x + {n} - 100, 0)).x;", n % 3, n % 2);
    let source = format!(
        "kernel void run(image2d_t im0, image2d_t im1, global float *out) {{
            const sampler_t edge = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
            int x = get_global_id(0);
            float sum = 0;
            {}
            out[x] = sum;
        }}",
        (0..READS).map(read).collect::<String>()
    );
    let out = cl.blank::<f32>(37);
    let arguments = [Arg::Memory(images[0].get()), Arg::Memory(images[1].get()), out.arg()];
    cl.run(&kernel(&cl, &source), &arguments, &[out.length], &[]);
    let term = |x: u16, n: u16| f32::from((x + n).saturating_sub(100).min(49) << (n % 2 * 6));
    let sum = |x: u16| (0..READS).filter(|n| n % 3 != x % 3).map(|n| term(x, n)).sum::<f32>();
    assert_eq!(cl.read(&out), Vec::from_iter((0..37).map(sum)));
}

/// A kernel gets code of its own for its images' formats, unless it is unoptimised or has met too many.
#[test]
fn code_for_one_format_gives_the_general_codes_bits() {
    const SIZE: [usize; 3] = [37, 5, 1];
    let cl = Cl::new();
    let (float, signed, unsigned) = (("f", "float"), ("i", "int"), ("ui", "uint"));
    let cases = [
        (
            float,
            &[[cl::CL_R, cl::CL_UNORM_INT8], [cl::CL_BGRA, cl::CL_UNORM_INT8], [cl::CL_RG, cl::CL_SNORM_INT16]][..],
        ),
        (float, &[[cl::CL_RA, cl::CL_SNORM_INT8], [cl::CL_INTENSITY, cl::CL_UNORM_INT16]]),
        (float, &[[cl::CL_RGBA, cl::CL_HALF_FLOAT], [cl::CL_RGBA, cl::CL_FLOAT], [cl::CL_A, cl::CL_FLOAT]]),
        (signed, &[[cl::CL_RG, cl::CL_SIGNED_INT32], [cl::CL_RGBA, cl::CL_SIGNED_INT8]]),
        (unsigned, &[[cl::CL_RGBA, cl::CL_UNSIGNED_INT16]]),
    ];
    // These bytes make no NaN and no infinity, as halves or as floats.
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..16 * 37 * 5).map(|_| random.u8(..) & 0xbf));
    let mut kernels = std::collections::HashMap::new();
    for ((suffix, ty), &format) in cases.iter().flat_map(|(kind, formats)| formats.iter().map(move |it| (*kind, it))) {
        let source = format!(
            "{ty}4 read(image2d_t im, sampler_t sampler, int2 at) {{ return read_image{suffix}(im, sampler, at); }}
            kernel void run(image2d_t im, write_only image2d_t copy, global {ty}4 *out) {{
                const sampler_t border = CLK_ADDRESS_CLAMP, edge = CLK_ADDRESS_CLAMP_TO_EDGE;
                const sampler_t repeat = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT;
                int2 at = (int2)(get_global_id(0), get_global_id(1));
                out += 4 * (at.y * 37 + at.x);
                out[0] = read(im, border, at - 2);
                out[1] = read(im, edge, at + 2);
                out[2] = read_image{suffix}(im, edge, at.yx * 3);
                out[3] = read_image{suffix}(im, repeat, convert_float2(at) / 16 - 1);
                if (at.x % 5) write_image{suffix}(copy, at + (int2)(1, 0), read_image{suffix}(im, at));
            }}"
        );
        let results = ["", "-cl-opt-disable"].map(|options| {
            let build = || Kernel::create(&cl.build(&source, options), "run").unwrap();
            let kernel = kernels.entry((suffix, options)).or_insert_with(build);
            let images = [(); 2].map(|()| image(&cl, cl::CL_MEM_OBJECT_IMAGE2D, format, SIZE, &bytes));
            let out = cl.blank::<[u32; 4]>(4 * 37 * 5);
            // The second launch reads what the first has written.
            [[0, 1], [1, 0]].map(|order| {
                let [from, to] = order.map(|index| Arg::Memory(images[index].get()));
                cl.run(kernel, &[from, to, out.arg()], &SIZE[..2], &[]);
                cl.read(&out)
            })
        });
        assert!(results[0] == results[1] && results[0][0] != results[0][1], "{format:x?}");
    }
}
