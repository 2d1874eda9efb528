//! Kernels that require a size of their sub-groups, and Intel's block reads and writes, which rely on one.

use ferricl_integration_tests::opencl3::device::get_device_data;
use ferricl_integration_tests::opencl3::kernel::{Kernel, get_kernel_sub_group_info};
use ferricl_integration_tests::opencl3::memory::{ClMem, Image};
use ferricl_integration_tests::{Arg, Cl, ferricl, output};
use opencl_sys as cl;

use crate::sub_groups::through_spirv;

fn requiring(size: usize, kernel: &str) -> String {
    format!("__attribute__((intel_reqd_sub_group_size({size}))) kernel void run{kernel}")
}

fn ask(cl: &Cl, kernel: &Kernel, query: u32, local: usize) -> usize {
    let input = (&raw const local).cast();
    get_kernel_sub_group_info(kernel.get(), cl.device.id(), query, size_of::<usize>(), input).unwrap().to_size()
}

fn ask_required(cl: &Cl, kernel: &Kernel) -> usize {
    let bytes = get_kernel_sub_group_info(
        kernel.get(),
        cl.device.id(),
        cl::CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL,
        0,
        std::ptr::null(),
    );
    usize::from_ne_bytes(bytes.unwrap().to_vec_uchar().try_into().unwrap())
}

#[test]
fn each_listed_size_holds_whatever_the_options() {
    let cl = Cl::new();
    assert!(cl.device.extensions().unwrap().contains("cl_intel_required_subgroup_size"));
    let listed = get_device_data(cl.device.id(), cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL).unwrap();
    assert_eq!(listed, [8_usize, 16, 32].map(usize::to_ne_bytes).concat());
    let body =
        "(global uint2 *out) { out[get_global_id(0)] = (uint2)(get_max_sub_group_size(), sub_group_reduce_add(1)); }";
    for (size, options) in [(8, "-ferricl-scalar"), (16, "-g"), (32, "-cl-opt-disable"), (32, "")] {
        let program = cl.build(&requiring(size, body), options);
        assert_eq!(program.get_build_log(cl.device.id()).unwrap().contains("vectorised"), !options.is_empty());
        let kernel = Kernel::create(&program, "run").unwrap();
        assert_eq!(ask_required(&cl, &kernel), size);
        assert_eq!(kernel.attributes().unwrap(), format!("intel_reqd_sub_group_size({size})"));
        for local in [5, 64] {
            let out = cl.blank::<[u32; 2]>(local);
            cl.run(&kernel, &[out.arg()], &[local], &[local]);
            assert_eq!(cl.read(&out), vec![[size, size.min(local)].map(|it| it.try_into().unwrap()); local]);
            assert_eq!(ask(&cl, &kernel, cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, local), size);
        }
    }
}

#[test]
fn required_rows_of_eight_are_sub_groups_on_every_processor() {
    let source = tempfile::Builder::new().suffix(".cl").tempfile().unwrap();
    let body = "kernel void run(global int *p) { p += get_local_id(0); *p = intel_sub_group_shuffle(*p, 7); }";
    std::fs::write(&source, format!("__attribute__((reqd_work_group_size(8, 4, 1))) {body}")).unwrap();
    for target in ["x86-64", "x86-64-v4", "aarch64"] {
        let explained = output(ferricl().args(["compile", "--explain", "--target", target]).arg(source.path()));
        assert!(explained.contains("with 8 lanes"), "{explained}");
    }
}

#[test]
fn another_size_is_refused() {
    let log = Cl::new().try_build(&requiring(12, "() {}"), "").unwrap_err();
    assert!(log.contains("kernel `run` requires sub-groups of 12, and this device has [8, 16, 32]"), "{log}");
}

#[test]
fn sub_groups_of_a_required_size_take_turns_at_waiting() {
    let body = "(volatile global int *turn, global int *out) {
        int last = get_num_sub_groups() - 1, mine = last - get_sub_group_id();
        while (*turn != mine);
        out[get_global_id(0)] = sub_group_reduce_add(mine);
        if (get_sub_group_local_id() == 0) atomic_inc(turn);
    }";
    let cl = Cl::new();
    let (turn, out) = (cl.buffer(&[0]), cl.blank::<i32>(128));
    cl.run(&cl.kernel(&requiring(16, body), "run"), &[turn.arg(), out.arg()], &[128], &[128]);
    assert_eq!(cl.read(&out), Vec::from_iter((0..128).map(|i| 16 * (7 - i / 16))));
}

#[test]
fn a_blocks_elements_are_a_sub_group_apart() {
    let source = requiring(
        16,
        "(const global uint *in, global ushort *out) {
            uint4 four = intel_sub_group_block_read4(in + 64 * get_sub_group_id());
            intel_sub_group_block_write_us2(out + 32 * get_sub_group_id(), convert_ushort2(four.wy));
        }",
    );
    let cl = Cl::new();
    let (numbers, out) = (cl.buffer(&Vec::from_iter(0..128_u32)), cl.blank::<u16>(64));
    for program in [cl.build(&source, ""), through_spirv(&cl, &source)] {
        cl.run(&Kernel::create(&program, "run").unwrap(), &[numbers.arg(), out.arg()], &[32], &[32]);
        assert_eq!(cl.read(&out), Vec::from_iter([48..64, 16..32, 112..128, 80..96].into_iter().flatten()));
    }
}

#[test]
fn a_block_repeats_an_images_edge_and_writes_nothing_beyond_it() {
    let source = requiring(
        8,
        "(read_write image2d_t image, global uint2 *out) {
            uint lane = get_sub_group_local_id();
            out[lane] = intel_sub_group_block_read2(image, (int2)(-4, 1));
            work_group_barrier(CLK_IMAGE_MEM_FENCE);
            intel_sub_group_block_write_uc2(image, (int2)(16, -1), (uchar2)(9, lane));
            work_group_barrier(CLK_IMAGE_MEM_FENCE);
            out[8 + lane] = intel_sub_group_block_read2(image, (int2)(0, 0));
        }",
    );
    let (cl, mut pixels) = (Cl::new(), [10_u32, 11, 12, 13, 14, 20, 21, 22, 23, 24]);
    let format = cl::cl_image_format { image_channel_order: cl::CL_R, image_channel_data_type: cl::CL_UNSIGNED_INT32 };
    // SAFETY: zeros are a valid description, and `pixels` holds the whole image.
    let image = unsafe {
        let (image_type, flags) = (cl::CL_MEM_OBJECT_IMAGE2D, cl::CL_MEM_COPY_HOST_PTR);
        let shape = cl::cl_image_desc { image_type, image_width: 5, image_height: 2, ..std::mem::zeroed() };
        Image::create(&cl.context, flags, &raw const format, &raw const shape, pixels.as_mut_ptr().cast()).unwrap()
    };
    let (kernel, out) = (Kernel::create(&cl.build(&source, "-cl-std=CL3.0"), "run").unwrap(), cl.blank::<[u32; 2]>(16));
    cl.run(&kernel, &[Arg::Memory(image.get()), out.arg()], &[8], &[8]);
    let before = [20, 20, 21, 22, 23, 24, 24, 24].map(|pixel| [pixel; 2]);
    let after = [0, 1, 2, 3, 4, 4, 4, 4].map(|x| [if x < 4 { 10 + x } else { 0x0302_0100 }, 20 + x]);
    assert_eq!(cl.read(&out), [before, after].concat());
}

#[test]
fn an_old_source_keeps_its_own_use_of_a_sub_group_name() {
    let source = "constant int sub_group_any = 5; kernel void run(global int *out) { *out = sub_group_any; }";
    let cl = Cl::new();
    let out = cl.blank::<i32>(1);
    cl.run(&cl.kernel(source, "run"), &[out.arg()], &[1], &[]);
    assert_eq!(cl.read(&out), [5]);
}
