//! `volatile`, `restrict` and `constant` mean what they do for one item at a time.

use crate::{BUILDS, LOCAL_SIZES};
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::{
    CL_MEM_OBJECT_IMAGE1D_BUFFER, CL_MEM_READ_WRITE, CL_R, CL_UNSIGNED_INT32, ClMem, Image,
};
use ferricl_integration_tests::opencl3::types::{cl_image_desc, cl_image_format};
use ferricl_integration_tests::{Arg, Cl};

#[test]
fn volatile_keeps_fast_math_from_simplifying() {
    let cl = Cl::new();
    for (declarations, sum, rest) in [
        ("volatile float s, z;", "s", "z"),
        ("volatile float2 s, z;", "s.y", "z.x"),
        ("volatile float s[4];", "s[n]", "s[n + 1]"),
        ("volatile float s[4];", "s[i % 2]", "s[3]"),
        ("local volatile float s[128];", "s[get_local_id(0)]", "s[64 + get_local_id(0)]"),
        ("global volatile float *s = work;", "s[i]", "s[200 + i]"),
        ("global volatile float *s = work;", "s[2 * i]", "s[2 * i + 1]"),
        ("global volatile float *s = work;", "s[i * 7 % 199]", "s[200 + i * 7 % 199]"),
    ] {
        // The second sum is under a mask.
        let step = format!("{sum} = large + small; {rest} = {sum} - large; out[i] += small - {rest};");
        let source = format!(
            "kernel void run(global float *out, global float *work, int n) {{
                size_t i = get_global_id(0); float large = 1e8f + out[i], small = n + out[i] / 8; {declarations}
                {step} if (i % 3) {{ {step} }}
            }}"
        );
        let kernel = Kernel::create(&cl.build(&source, "-cl-fast-relaxed-math"), "run").unwrap();
        for local in [64, 37] {
            let (out, work) = (cl.buffer(&vec![0_f32; 2 * local]), cl.blank::<f32>(400));
            cl.run(&kernel, &[out.arg(), work.arg(), Arg::value(1)], &[out.length], &[local]);
            let want = Vec::from_iter((0..out.length).map(|i| if i % 3 == 0 { 1.0 } else { 2.0 }));
            assert_eq!(cl.read(&out), want, "{declarations} {sum} in groups of {local}");
        }
    }
}

#[test]
fn restrict_holds_back_no_store_from_a_sub_group() {
    let cl = Cl::new();
    for (space, meet) in
        [("local", "sub_group_barrier(CLK_LOCAL_MEM_FENCE)"), ("global", "sub_group_barrier(CLK_GLOBAL_MEM_FENCE)")]
    {
        let source = format!(
            "int next({space} int *restrict t, size_t l) {{ t[l] = l + 100; {meet}; int v = t[l + 1]; {meet}; t[l] = 0; return v; }}
            kernel void run(global int *out, {space} int *restrict t) {{ out[get_local_id(0)] = next(t, get_local_id(0)); }}"
        );
        let (out, words) = (cl.blank::<i32>(4), cl.blank::<i32>(64));
        let shared = if space == "local" { Arg::Local(256) } else { words.arg() };
        cl.run(&Kernel::create(&cl.build(&source, "-cl-std=CL3.0"), "run").unwrap(), &[out.arg(), shared], &[4], &[4]);
        assert_eq!(cl.read(&out)[..3], [101, 102, 103], "{space}");
    }
}

/// `write` sets word `i` of the buffer behind `in` to 9.
fn reads_around(write: &str, parameter: &str) -> String {
    format!(
        "kernel void run(global uint *out, constant uint *in, {parameter}) {{
            int i = get_global_id(0);
            uint before = in[i];
            {write};
            barrier(CLK_GLOBAL_MEM_FENCE | CLK_IMAGE_MEM_FENCE);
            if (!out[i]) out[i] = 10 * before + in[i];
        }}"
    )
}

#[test]
fn a_constant_argument_sees_the_launchs_own_stores() {
    let cl = Cl::new();
    for options in BUILDS {
        let source = reads_around("same[i] = 9", "global uint *same");
        let kernel = Kernel::create(&cl.build(&source, &format!("-cl-std=CL3.0 {options}")), "run").unwrap();
        for local in LOCAL_SIZES {
            let (out, fives) = (cl.buffer(&vec![0_u32; local]), cl.buffer(&vec![5_u32; local]));
            cl.run(&kernel, &[out.arg(), fives.arg(), fives.arg()], &[local], &[local]);
            assert_eq!(cl.read(&out), vec![59; local], "with options {options:?}");
        }
    }
}

#[test]
fn a_constant_argument_sees_stores_to_an_image_of_its_buffer() {
    let cl = Cl::new();
    let source = reads_around("write_imageui(same, i, (uint4)9)", "write_only image1d_buffer_t same");
    let (out, fives) = (cl.buffer(&[0_u32; 64]), cl.buffer(&[5_u32; 64]));
    let format = cl_image_format { image_channel_order: CL_R, image_channel_data_type: CL_UNSIGNED_INT32 };
    // SAFETY: zeros are a valid description, and there is no host pointer.
    let image = unsafe {
        let (image_type, buffer) = (CL_MEM_OBJECT_IMAGE1D_BUFFER, fives.memory.get());
        let description = cl_image_desc { image_type, image_width: 64, buffer, ..std::mem::zeroed() };
        Image::create(&cl.context, CL_MEM_READ_WRITE, &format, &description, std::ptr::null_mut()).unwrap()
    };
    let kernel = Kernel::create(&cl.build(&source, "-cl-std=CL3.0"), "run").unwrap();
    cl.run(&kernel, &[out.arg(), fives.arg(), Arg::Memory(image.get())], &[64], &[64]);
    assert_eq!(cl.read(&out), [59; 64]);
}
