//! OpenCL C's features, beyond its built-in functions.

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

#[track_caller]
fn results(source: &str, options: &str, count: usize) -> Vec<i32> {
    let cl = Cl::new();
    let out = cl.blank(count);
    cl.run(&Kernel::create(&cl.build(source, options), "run").unwrap(), &[out.arg()], &[1], &[]);
    cl.read(&out)
}

#[test]
fn what_the_device_advertises_is_defined_as_macros() {
    let cl = Cl::new();
    let features =
        cl.device.opencl_c_features().unwrap().into_iter().map(|feature| {
            String::from_utf8(feature.name.into_iter().take_while(|&byte| byte != 0).collect()).unwrap()
        });
    let names =
        features.chain(["cl_khr_fp16", "cl_khr_fp64", "__IMAGE_SUPPORT__", "__ENDIAN_LITTLE__"].map(str::to_owned));
    let mut source: String = names.map(|name| format!("#ifndef {name}\n#error {name}\n#endif\n")).collect();
    source +=
        "#if defined cl_khr_mipmap_image || defined __opencl_c_pipes || defined __NVPTX__ || defined __CUDA_ARCH__
        #error absent
        #endif
        kernel void run(global int *out) { out[0] = __OPENCL_VERSION__; out[1] = __OPENCL_C_VERSION__; }";
    assert_eq!(results(&source, "-cl-std=CL3.0", 2), [310, 300]);
}

#[test]
fn version_3_1_has_what_it_made_core() {
    let source = "kernel void run(global int *out) {
        out[0] = __OPENCL_C_VERSION__ + 1000 * (__OPENCL_C_VERSION__ == CL_VERSION_3_1);
        out[1] = bitfield_extract_unsigned(0x1234, 4, 8) + dot_acc_sat((char4)2, (uchar4)3, 100);
        out[2] = sub_group_shuffle(5, 0) + sub_group_rotate(6, 0) + sub_group_shuffle_up(7, 0) + sub_group_reduce_add((char)8);
        out[3] = work_group_reduce_add(to_global((int *)out) != NULL);
    }";
    assert_eq!(results(source, "-cl-std=CL3.1", 4), [1310, 0x23 + 124, 26, 1]);
    let versions = Cl::new().device.opencl_c_all_versions().unwrap();
    assert!(versions.iter().any(|listed| listed.version == opencl_sys::make_version(3, 1, 0)));
}

#[test]
fn the_default_version_is_1_2() {
    assert_eq!(results("kernel void run(global int *out) { *out = __OPENCL_C_VERSION__ + N; }", "-D N=1", 1), [121]);
}

#[test]
fn a_programs_functions_do_not_replace_the_librarys() {
    let source = "__attribute__((overloadable)) float sqrt(float x) { return 7; }
        inline int memcpy(int x) { return x + 1; }
        kernel void run(global int *out) { out[0] = sqrt(4.0f); out[1] = asinh(sinh(3.0f)) + 0.5f; out[2] = memcpy(1); }";
    assert_eq!(results(source, "", 3), [7, 3, 2]);
}

#[test]
fn a_program_keeps_names_that_extensions_have_taken() {
    for (definition, value) in [
        ("constant int bit_reverse[] = {0, 2, 1, 3};", "bit_reverse[1]"),
        ("int bit_reverse(uint x) { return 2 * x; }", "bit_reverse(get_global_size(0))"),
        ("uint bit_reverse(uint x) { return 2 * x; }", "bit_reverse(get_global_size(0))"),
        ("enum { bitfield_insert = 2 };", "bitfield_insert"),
    ] {
        let source = format!("{definition} kernel void run(global int *out) {{ *out = {value}; }}");
        assert_eq!(["", "-cl-std=CL3.0"].map(|options| results(&source, options, 1)), [[2], [2]], "{definition}");
    }
}

#[test]
fn a_generic_pointer_knows_where_it_points() {
    let source = "int space(int *p) { return !!to_global(p) + 2 * !!to_local(p) + 4 * !!to_private(p); }
        kernel void run(global int *out) {
            local int shared;
            int own;
            int *pointers[] = {out, &shared, &own};
            for (volatile int i = 0; i < 3; i++) out[i] = space(pointers[i]);
        }";
    assert_eq!(results(source, "-cl-std=CL3.0", 3), [1, 2, 4]);
}

#[test]
fn kernels_share_program_scope_variables_and_programs_do_not() {
    let source = "int counts[2] = {10, 20};
        global int *global chosen = counts + 1;
        kernel void add() { static int step = 1; *chosen += step++; }
        kernel void get(global int *out) { *out = counts[1]; }";
    let cl = Cl::new();
    for _ in 0..2 {
        let (program, out) = (cl.build(source, "-cl-std=CL3.0"), cl.blank::<i32>(1));
        let [add, get] = ["add", "get"].map(|name| Kernel::create(&program, name).unwrap());
        cl.run(&add, &[], &[1], &[]);
        cl.run(&add, &[], &[1], &[]);
        cl.run(&get, &[out.arg()], &[1], &[]);
        assert_eq!(cl.read(&out), [23]);
    }
}

#[test]
fn arguments_of_every_size_arrive_intact() {
    let source = "typedef struct { char c; double d; short s[3]; } Record;
        kernel void run(char a, int3 b, Record r, local int *small, local long16 *big, long16 v, global long *out) {
            *small = a, *big = v;
            vstore4((long4)(*small + b.z, r.c + r.d + r.s[2], big->sf, (size_t)big % 128), 0, out);
        }";
    let cl = Cl::new();
    let out = cl.blank::<i64>(4);
    let (record, vector) = ([1, 20_f64.to_bits(), 300 << 32], [9_i64; 16]);
    let [a, b, r, v] = [Arg::value(-1_i8), Arg::value([0, 0, 6, 0]), Arg::value(record), Arg::value(vector)];
    cl.run(&cl.kernel(source, "run"), &[a, b, r, Arg::Local(4), Arg::Local(128), v, out.arg()], &[1], &[]);
    assert_eq!(cl.read(&out), [5, 321, 9, 0]);
}

#[test]
fn a_kernel_reports_its_attributes_and_local_memory() {
    let source = "__attribute__((vec_type_hint(uchar4), reqd_work_group_size(4, 2, 1)))
        kernel void inner(global int *out) { local int a[10]; local long b; a[*out] = b; }
        kernel void outer(global int *out) { inner(out); }";
    let cl = Cl::new();
    let [inner, outer] = ["inner", "outer"].map(|name| cl.kernel(source, name));
    assert_eq!(inner.attributes().unwrap(), "reqd_work_group_size(4,2,1) vec_type_hint(uchar4)");
    assert_eq!(outer.get_local_mem_size(cl.device.id()).unwrap(), 48);
}

#[test]
fn one_kernel_runs_at_many_local_sizes() {
    let cl = Cl::new();
    let kernel = cl.kernel("kernel void run(global uint *out) { out[get_global_id(0)] = get_local_id(0); }", "run");
    let out = cl.blank::<u32>(240);
    for local in [1, 2, 3, 4, 5, 16, 48, 240, 2] {
        cl.run(&kernel, &[out.arg()], &[240], &[local as usize]);
        assert_eq!(cl.read(&out), Vec::from_iter((0..240).map(|i| i % local)));
    }
}

#[test]
fn subnormals_are_flushed_only_on_request() {
    let source = "kernel void run(global float *out) { volatile float tiny = 0x1p-149f; *out = tiny * 3; }";
    assert_eq!(["-cl-denorms-are-zero", ""].map(|options| results(source, options, 1)), [[0], [3]]);
}

#[test]
fn an_incompatible_pointer_is_only_a_warning() {
    let source = "kernel void run(global int *out) { global int2 *pair = out; *pair = 4; }";
    assert_eq!(results(source, "", 2), [4, 4]);
}

#[test]
fn pragma_once_knows_a_header_through_a_link_and_from_its_twin() {
    let dir = tempfile::tempdir().unwrap();
    for (name, value) in [("a", 3), ("b", 40)] {
        let directory = dir.path().join(name);
        std::fs::create_dir(&directory).unwrap();
        std::fs::write(directory.join("all.h"), "#pragma once\n#include \"own.h\"").unwrap();
        std::fs::write(directory.join("own.h"), format!("int {name}(void) {{ return {value}; }}")).unwrap();
    }
    std::os::unix::fs::symlink("a", dir.path().join("linked")).unwrap();
    std::os::unix::fs::symlink("b/all.h", dir.path().join("linked.h")).unwrap();
    let includes =
        ["a/all.h", "linked/all.h", "b/all.h", "a/../b/all.h", "linked.h"].map(|h| format!("#include <{h}>\n"));
    let source = includes.concat() + "kernel void run(global int *out) { *out = a() + b(); }";
    let cl = Cl::new();
    let kernel = Kernel::create(&cl.build(&source, &format!("-I {}", dir.path().display())), "run").unwrap();
    let out = cl.blank::<i32>(1);
    cl.run(&kernel, &[out.arg()], &[1], &[]);
    assert_eq!(cl.read(&out), [43]);
}
