//! Kernels whose neighbours in memory are neighbours in y or z, which are run with that dimension first.

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

const QUERIES: [&str; 7] =
    ["global_id", "local_id", "group_id", "global_size", "local_size", "num_groups", "global_offset"];

#[test]
fn every_query_keeps_its_dimension() {
    let answer = |query: &str| format!("(get_{query}(0) + 1000 * get_{query}(1) + 1000000 * get_{query}(2))");
    let sum =
        Vec::from_iter(QUERIES.iter().enumerate().map(|(bit, query)| format!("(wanted == {bit}) * {}", answer(query))));
    let source = format!(
        "kernel void run(global uint *out, uint wanted) {{
            uint x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
            out[(x * get_global_size(1) + y) * DEPTH + Z] = {};
        }}",
        sum.join(" + ")
    );
    let cl = Cl::new();
    let solid = "-DDEPTH=get_global_size(2) -DZ=get_global_id(2)-get_global_offset(2)";
    let cases = [
        ("-DDEPTH=1 -DZ=0", [96, 256, 1], [8, 32, 1]),
        (solid, [12, 30, 64], [3, 5, 16]),
        (solid, [256, 64, 1], [16, 4, 1]),
    ];
    for (options, global, local) in cases {
        let kernel = Kernel::create(&cl.build(&source, options), "run").unwrap();
        let (out, offset) = (cl.blank::<u32>(global.iter().product()), [5_usize, 7, 9]);
        for (wanted, query) in (0_u32..).zip(QUERIES) {
            // SAFETY: the arguments are the kernel's, and each array has three dimensions.
            unsafe {
                kernel.set_arg(0, &out.memory).and(kernel.set_arg(1, &wanted)).unwrap();
                cl.queue.enqueue_nd_range_kernel(kernel.get(), 3, offset.as_ptr(), global.as_ptr(), local.as_ptr(), &[])
            }
            .unwrap();
            let want = |at: usize| {
                let id = [at / global[2] / global[1], at / global[2] % global[1], at % global[2]];
                let of = |axis: usize| {
                    let (id, size, group) = (id[axis], global[axis], local[axis]);
                    [id + offset[axis], id % group, id / group, size, group, size / group, offset[axis]]
                        [wanted as usize]
                };
                u32::try_from(of(0) + 1000 * of(1) + 1_000_000 * of(2)).unwrap()
            };
            assert!(cl.read(&out).into_iter().eq((0..out.length).map(want)), "get_{query} in {local:?}");
        }
    }
}

#[test]
fn the_device_chooses_the_groups_of_any_range() {
    let source = "kernel void run(global uint *out, uint width) {
        out[get_global_id(0) * width + get_global_id(1)] += get_global_id(0) << 16 | get_global_id(1);
    }";
    let cl = Cl::new();
    let kernel = cl.kernel(source, "run");
    for (height, width) in [(3, 5), (128, 256), (131, 1031), (8192, 2), (1, 20_000)] {
        let out = cl.buffer(&vec![1_u32; (height * width) as usize]);
        cl.run(&kernel, &[out.arg(), Arg::value::<u32>(width)], &[height as usize, width as usize], &[]);
        let want = (0..height * width).map(|at| 1 + ((at / width) << 16) + at % width);
        assert!(cl.read(&out).into_iter().eq(want), "{height} by {width}");
    }
}

#[test]
fn sub_groups_that_only_some_local_sizes_use_lie_along_x() {
    let source = "kernel void run(global uint *out) {
        uint row = get_global_id(0);
        out[row * 128 + get_global_id(1)] = get_local_size(0) < 32 ? 1 : row - sub_group_reduce_min(row);
    }";
    let cl = Cl::new();
    let (kernel, out) =
        (Kernel::create(&cl.build(source, "-cl-std=CL3.0"), "run").unwrap(), cl.blank::<u32>(128 * 128));
    for local in [[16, 8], [32, 8]] {
        cl.run(&kernel, &[out.arg()], &[128, 128], &local);
    }
    assert!(cl.read(&out).into_iter().step_by(128).take(4).eq(0..4));
}

#[test]
fn regrouped_ranges_run_each_item_once() {
    let source = "kernel void run(global uint *straight, global uint *transposed) {
        uint x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
        uint width = get_global_size(0), height = get_global_size(1), id = (z * height + y) * width + x;
        straight[id] += id;
        transposed[PLACE] += id;
    }";
    let cl = Cl::new();
    for transposes in [false, true] {
        let options = if transposes { "-DPLACE=(z*width+x)*height+y" } else { "-DPLACE=id" };
        let kernel = Kernel::create(&cl.build(source, options), "run").unwrap();
        for ([width, height, depth], local) in [([320, 72, 1], [16, 24, 1]), ([1048, 20, 4], [8, 4, 2])] {
            let count = width * height * depth;
            let [straight, transposed] = [(); 2].map(|()| cl.buffer(&vec![0_u32; count]));
            cl.run(&kernel, &[straight.arg(), transposed.arg()], &[width, height, depth], &local);
            let (straight, transposed) = (cl.read(&straight), cl.read(&transposed));
            for (id, found) in straight.into_iter().enumerate() {
                let (x, y, z) = (id % width, id / width % height, id / width / height);
                let place = if transposes { (z * width + x) * height + y } else { id };
                assert_eq!([found as usize, transposed[place] as usize], [id; 2]);
            }
        }
    }
}
