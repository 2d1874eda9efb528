//! Depth images, sRGB images, and colours as halves.

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::ClMem;
use ferricl_integration_tests::{Arg, Cl};
use opencl_sys as cl;

use crate::images::{colors, image, try_image};
use crate::kernel;

const FENCE: &str = "atomic_work_item_fence(CLK_IMAGE_MEM_FENCE, memory_order_acq_rel, memory_scope_work_item);";

#[test]
fn a_depth_is_one_float() {
    let cl = Cl::new();
    let plane = image(&cl, cl::CL_MEM_OBJECT_IMAGE2D, [cl::CL_DEPTH, cl::CL_FLOAT], [2, 1, 1], &[1.0_f32, 4.0]);
    let setup = "const sampler_t linear = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR, border = CLK_ADDRESS_CLAMP;";
    let reads = "(float4)(read_imagef(im, (int2)(1, 0)), read_imagef(im, linear, (float2)(1, 0.5f)),
        read_imagef(im, border, (int2)(2, 0)), get_image_channel_order(im) == CLK_DEPTH)";
    assert_eq!(colors(&cl, "image2d_depth_t", &plane, setup, &[reads]), [[4.0, 2.5, 0.0, 1.0]]);

    let format = [cl::CL_DEPTH, cl::CL_UNORM_INT16];
    let layers = image(&cl, cl::CL_MEM_OBJECT_IMAGE2D_ARRAY, format, [1, 1, 3], &[0_u16; 3]);
    let setup =
        format!("int4 z = (int4)(0, 0, 1, 0); write_imagef(im, z, 0.2f); write_imagef(im, 2 * z, 7.0f); {FENCE}");
    let reads =
        "(float4)(read_imagef(im, 0 * z), read_imagef(im, z), read_imagef(im, 2 * z), get_image_array_size(im))";
    assert_eq!(colors(&cl, "read_write image2d_array_depth_t", &layers, &setup, &[reads]), [[0.0, 0.2, 1.0, 3.0]]);

    let volume = try_image(&cl, cl::CL_MEM_OBJECT_IMAGE3D, format, [1, 1, 3], &[0_u16; 3]);
    assert_eq!(volume.err(), Some(cl::CL_IMAGE_FORMAT_NOT_SUPPORTED));
}

/// These are the values of both PoCL and Intel's runtime. Half of them are one ulp from the quotient.
#[test]
fn every_byte_is_read_as_its_product_with_the_reciprocal_of_255() {
    let source = "kernel void run(image1d_t im, global float *out) {
        out[get_global_id(0)] = read_imagef(im, (int)get_global_id(0)).x;
    }";
    let (cl, levels) = (Cl::new(), Vec::from_iter(0..=255_u8));
    let line = image(&cl, cl::CL_MEM_OBJECT_IMAGE1D, [cl::CL_R, cl::CL_UNORM_INT8], [256, 1, 1], &levels);
    let expected = Vec::from_iter(levels.iter().map(|&level| f32::from(level) * (1.0 / 255.0)));
    for options in ["", "-cl-opt-disable"] {
        let (run, out) = (Kernel::create(&cl.build(source, options), "run").unwrap(), cl.blank::<f32>(256));
        cl.run(&run, &[Arg::Memory(line.get()), out.arg()], &[256], &[]);
        assert_eq!(cl.read(&out), expected, "{options}");
    }
}

#[test]
fn every_srgb_level_becomes_linear_and_comes_back() {
    let source = "kernel void run(image1d_t im, write_only image1d_t copy, global float4 *out) {
        int x = get_global_id(0);
        write_imagef(copy, x, out[x] = read_imagef(im, x));
    }
    kernel void read(image1d_t im, global float4 *out) { out[get_global_id(0)] = read_imagef(im, (int)get_global_id(0)); }";
    let linear = |level: u8| match f32::from(level) / 255.0 {
        c if c <= 0.04045 => c / 12.92,
        c => ((c + 0.055) / 1.055).powf(2.4),
    };
    let (cl, pixels) = (Cl::new(), Vec::from_iter((0..=255_u8).map(|level| [level, !level, 0, level])));
    let line =
        |order, pixels: &[_]| image(&cl, cl::CL_MEM_OBJECT_IMAGE1D, [order, cl::CL_UNORM_INT8], [256, 1, 1], pixels);
    let (original, copy) = (line(cl::CL_sRGBA, &pixels), line(cl::CL_sBGRA, &[[0; 4]; 256]));
    let out = cl.blank::<[f32; 4]>(256);
    cl.run(&kernel(&cl, source), &[Arg::Memory(original.get()), Arg::Memory(copy.get()), out.arg()], &[256], &[]);
    let colours = cl.read(&out);
    for (&[red, green, _, alpha], got) in pixels.iter().zip(&colours) {
        let want = [linear(red), linear(green), 0.0, f32::from(alpha) / 255.0];
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 2e-6 * want), "{got:?} for {red}");
    }
    assert_eq!(colours[255], [1.0, 0.0, 0.0, 1.0]);
    // Unoptimised code is not made for one format.
    let read = Kernel::create(&cl.build(source, "-cl-opt-disable"), "read").unwrap();
    cl.run(&read, &[Arg::Memory(copy.get()), out.arg()], &[256], &[]);
    assert_eq!(cl.read(&out), colours);
}

#[test]
fn srgb_is_filtered_in_linear_light_and_saturates() {
    let cl = Cl::new();
    let line = image(&cl, cl::CL_MEM_OBJECT_IMAGE1D, [cl::CL_sRGBA, cl::CL_UNORM_INT8], [2, 1, 1], &[0, u32::MAX]);
    let setup = "const sampler_t linear = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;";
    assert_eq!(colors(&cl, "image1d_t", &line, setup, &["read_imagef(im, linear, 1.0f)"]), [[0.5; 4]]);
    let setup = format!("write_imagef(im, 1, (float4)(INFINITY, -1, NAN, 0.2f)); {FENCE}");
    assert_eq!(colors(&cl, "read_write image1d_t", &line, &setup, &["read_imagef(im, 1)"]), [[1.0, 0.0, 0.0, 0.2]]);
}

#[test]
fn colours_as_halves() {
    let cl = Cl::new();
    let setup = format!("write_imageh(im, (int2)0, (half4)(0.25h, 2, -3, 0)); {FENCE}");
    for (channel_type, want) in
        [(cl::CL_HALF_FLOAT, [0.25, 2.0, -3.0, 0.0]), (cl::CL_UNORM_INT16, [0.25, 1.0, 0.0, 0.0])]
    {
        let plane = image(&cl, cl::CL_MEM_OBJECT_IMAGE2D, [cl::CL_RGBA, channel_type], [1, 1, 1], &[0_u64]);
        assert_eq!(colors(&cl, "read_write image2d_t", &plane, &setup, &["read_imageh(im, (int2)0)"]), [want]);
    }
}
