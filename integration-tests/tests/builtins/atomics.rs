//! Atomics, with every core contending.

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;

use crate::{assert_in_kernel, kernel};

const ITEMS: usize = 1 << 16;

#[test]
fn no_update_is_lost() {
    let source = "kernel void run(global long *wide, global int *narrow) {
        int i = get_global_id(0);
        local int in_group;
        if (get_local_id(0) == 0) in_group = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_inc(&in_group);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0) atomic_add(narrow, in_group);
        atomic_min(narrow + 1, -i);
        atomic_max((global uint *)narrow + 2, -i);
        for (int old = 0, seen; (seen = atomic_cmpxchg(narrow + 3, old, old + 2)) != old;) old = seen;
        atom_add(wide, 1L << 32);
    }";
    let cl = Cl::new();
    let (wide, narrow) = (cl.buffer(&[0_i64]), cl.buffer(&[0_i32; 4]));
    let kernel = Kernel::create(&cl.build(source, "-cl-std=CL1.2"), "run").unwrap();
    cl.run(&kernel, &[wide.arg(), narrow.arg()], &[ITEMS], &[64]);
    assert_eq!((cl.read(&wide), cl.read(&narrow)), (vec![1 << 48], vec![65536, -65535, -1, 131_072]));
}

#[test]
fn c11_compare_exchange_adds_doubles() {
    let source = "kernel void run(global atomic_double *sum) {
        double old = atomic_load_explicit(sum, memory_order_relaxed, memory_scope_device);
        while (!atomic_compare_exchange_weak(sum, &old, old + 0.5)) {}
    }";
    let cl = Cl::new();
    let sum = cl.buffer(&[0.0_f64]);
    cl.run(&kernel(&cl, source), &[sum.arg()], &[ITEMS], &[]);
    assert_eq!(cl.read(&sum), [32768.0]);
}

#[test]
fn c11_atomics_return_what_was_there() {
    assert_in_kernel(
        "local atomic_uint n; local atomic_flag flag; atomic_init(&n, 6); atomic_flag_clear(&flag); uint guess = 9;",
        &[
            "atomic_fetch_xor(&n, 3) == 6 && atomic_exchange_explicit(&n, 8, memory_order_acq_rel) == 5",
            "!atomic_compare_exchange_strong(&n, &guess, 1) && guess == 8",
            "atomic_fetch_min(&n, -1) == 8 && atomic_load(&n) == 8",
            "!atomic_flag_test_and_set(&flag) && atomic_flag_test_and_set(&flag)",
        ],
    );
}
