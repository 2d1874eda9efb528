//! Work-item functions, and the functions of work-groups and sub-groups.

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::{Kernel, get_kernel_sub_group_info};

use crate::{assert_in_kernel, kernel};

#[test]
fn the_last_group_of_a_dimension_may_be_smaller() {
    let source = "kernel void run(global uint4 *out) {
        out[get_global_linear_id()] = (uint4)(
            get_local_linear_id(), get_local_size(0) * get_local_size(1),
            get_group_id(0) + get_num_groups(0) * get_group_id(1), get_enqueued_local_size(0));
    }";
    let cl = Cl::new();
    let out = cl.blank::<[u32; 4]>(23 * 5);
    cl.run(&kernel(&cl, source), &[out.arg()], &[23, 5], &[10, 3]);
    let expected = (0..23 * 5).map(|i| (i % 23, i / 23)).map(|(x, y)| {
        let (width, height) = (if x < 20 { 10 } else { 3 }, if y < 3 { 3 } else { 2 });
        [y % 3 * width + x % 10, width * height, x / 10 + 3 * (y / 3), 10]
    });
    assert_eq!(cl.read(&out), Vec::from_iter(expected));
}

#[test]
fn dimensions_beyond_the_launch_have_one_item() {
    assert_in_kernel(
        "",
        &["get_work_dim() == 1", "get_global_size(2 * one) == 1 && get_num_groups(7) == 1", "get_local_id(3) == 0"],
    );
}

#[test]
fn a_kernel_that_sees_its_groups_gets_equal_ones() {
    let cl = Cl::new();
    let kernel = cl.kernel("kernel void run(global uint *out) { out[get_global_id(0)] = get_local_size(0); }", "run");
    for items in [1, 97, 1000, 10_007] {
        let out = cl.blank::<u32>(items);
        cl.run(&kernel, &[out.arg()], &[items], &[]);
        let sizes = cl.read(&out);
        assert!(sizes.iter().all(|&size| size == sizes[0]) && items.is_multiple_of(sizes[0] as usize), "{items}");
    }
}

#[test]
fn every_item_runs_once_whatever_local_size_the_device_picks() {
    let cl = Cl::new();
    let kernel = kernel(&cl, "kernel void run(global int *out) { out[get_global_linear_id()] += 1; }");
    for size in [&[1][..], &[10_007], &[4096], &[97, 31], &[1, 5000], &[130, 7, 3], &[64, 64], &[333]] {
        let out = cl.buffer(&vec![0; size.iter().product::<usize>() + 1]);
        cl.run(&kernel, &[out.arg()], size, &[]);
        let counts = cl.read(&out);
        assert!(counts[..out.length - 1].iter().all(|&count| count == 1) && counts[out.length - 1] == 0, "{size:?}");
    }
}

/// Each item reports its group's id, its own value, and five results of functions that start with `prefix`.
fn check_collectives(prefix: &str, id: &str, options: &str, local: [usize; 2]) {
    let source = format!(
        "kernel void run(global long8 *out) {{
            long x = (long)(get_global_linear_id() * 0x9e3779b97f4a7c15) >> 20;
            out[get_global_linear_id()] = (long8)({id}, x, {prefix}_reduce_max(x), {prefix}_scan_inclusive_add(x),
                {prefix}_scan_exclusive_min(x), {prefix}_broadcast(x, 0), {prefix}_any(x % 5 == 0) != 0, 0);
        }}"
    );
    let cl = Cl::new();
    let kernel = Kernel::create(&cl.build(&source, &format!("-cl-std=CL3.0 {options}")), "run").unwrap();
    let out = cl.blank::<[i64; 8]>(local[0] * local[1] * 3);
    cl.run(&kernel, &[out.arg()], &[local[0], local[1] * 3], &local);
    for group in cl.read(&out).chunk_by(|a, b| a[0] == b[0]) {
        let values: Vec<_> = group.iter().map(|item| item[1]).collect();
        for (index, item) in group.iter().enumerate() {
            let expected = [
                *values.iter().max().unwrap(),
                values[..=index].iter().sum(),
                values[..index].iter().copied().min().unwrap_or(i64::MAX),
                values[0],
                values.iter().any(|x| x % 5 == 0).into(),
            ];
            assert_eq!(item[2..7], expected, "item {index} with local size {local:?}");
        }
    }
}

#[test]
fn work_groups_reduce_scan_and_broadcast() {
    for local in [[1, 1], [37, 3], [1024, 4]] {
        check_collectives("work_group", "get_group_id(1)", "", local);
    }
}

#[test]
fn sub_groups_reduce_scan_and_broadcast() {
    let id = "get_group_id(1) * get_num_sub_groups() + get_sub_group_id()";
    for (options, local) in [("", [64, 1]), ("", [37, 1]), ("", [36, 3]), ("", [3, 8]), ("-ferricl-scalar", [5, 2])] {
        check_collectives("sub_group", id, options, local);
    }
}

#[test]
fn only_the_last_sub_group_of_an_edge_group_is_short() {
    let source = "kernel void run(global uint8 *out) {
        out[get_global_linear_id()] = (uint8)(
            get_local_linear_id(), get_local_size(0) * get_local_size(1) * get_local_size(2), get_max_sub_group_size(),
            get_sub_group_id(), get_sub_group_local_id(), get_sub_group_size(), get_num_sub_groups(),
            sub_group_reduce_add(1));
    }";
    let cl = Cl::new();
    let kernel = kernel(&cl, source);
    for (global, local) in [([53, 5, 3], [32, 3, 2]), ([128, 3, 1], [64, 2, 1]), ([10, 6, 2], [5, 3, 2])] {
        let out = cl.blank::<[u32; 8]>(global.iter().product());
        cl.run(&kernel, &[out.arg()], &global, &local);
        for [place, items, width, rest @ ..] in cl.read(&out) {
            let size = width.min(items - place / width * width);
            assert_eq!(rest, [place / width, place % width, size, items.div_ceil(width), size], "range {global:?}");
        }
    }
}

#[test]
fn the_host_and_the_kernel_agree_on_sub_groups() {
    let source =
        "kernel void run(global ulong2 *out) { *out = (ulong2)(get_max_sub_group_size(), get_num_sub_groups()); }";
    let cl = Cl::new();
    let (kernel, out) = (kernel(&cl, source), cl.blank::<usize>(2));
    for local in [[256_usize, 1], [64, 1], [37, 1], [36, 3], [3, 8]] {
        let (size, input) = (size_of_val(&local), local.as_ptr().cast());
        let ask =
            |query| get_kernel_sub_group_info(kernel.get(), cl.device.id(), query, size, input).unwrap().to_size();
        cl.run(&kernel, &[out.arg()], &local, &local);
        let queries =
            [opencl_sys::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, opencl_sys::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE];
        assert_eq!(cl.read(&out), queries.map(ask), "local size {local:?}");
    }
}

#[test]
fn some_local_size_has_the_most_sub_groups() {
    let cl = Cl::new();
    let kernel = kernel(&cl, "kernel void run(global ulong *out) { *out = get_num_sub_groups(); }");
    let ask = |query, input: &[usize]| {
        let pointer = input.first().map_or(std::ptr::null(), std::ptr::from_ref).cast();
        get_kernel_sub_group_info(kernel.get(), cl.device.id(), query, size_of_val(input), pointer).unwrap()
    };
    let most = ask(opencl_sys::CL_KERNEL_MAX_NUM_SUB_GROUPS, &[]).to_size();
    let (local, out) =
        (ask(opencl_sys::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT, &[most]).to_vec_size(), cl.blank::<usize>(1));
    cl.run(&kernel, &[out.arg()], &local, &local);
    assert_eq!(cl.read(&out), [most]);
}
