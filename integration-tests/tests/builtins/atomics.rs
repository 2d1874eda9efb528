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

#[test]
fn every_way_of_adding_floats_loses_nothing_and_returns_what_it_found() {
    let source = "
    #define ADD(space) \\
        float reload_##space(volatile space float *p, float x) { \\
            union { uint bits; float value; } old, sum; \\
            do { old.value = *p; sum.value = old.value + x; } \\
            while (atomic_cmpxchg((volatile space uint *)p, old.bits, sum.bits) != old.bits); \\
            return old.value; \\
        }
    ADD(global) ADD(local)
    void subtract(volatile global float *p, float x) {
        float now = *p, old;
        do old = now, now = as_float(atomic_cmpxchg((volatile global uint *)p, as_uint(old), as_uint(old - x)));
        while (as_uint(now) != as_uint(old));
    }
    kernel void run(global float *sums, global uint *tickets) {
        uint i = get_global_id(0);
        local float in_group;
        if (get_local_id(0) == 0) in_group = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        reload_local(&in_group, 0.25f);
        if (i % 3) reload_global(sums, i & 7);
        subtract(sums + 1, 2);
        reload_global(sums + 4 + i * 7 % 4, 1);
        tickets[(uint)reload_global(sums + 2, 1)]++;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0) reload_global(sums + 3, in_group);
    }";
    let cl = Cl::new();
    let (sums, tickets) = (cl.buffer(&[0.0_f32; 8]), cl.buffer(&vec![0_u32; ITEMS]));
    let kernel = Kernel::create(&cl.build(source, "-cl-std=CL1.2"), "run").unwrap();
    cl.run(&kernel, &[sums.arg(), tickets.arg()], &[ITEMS], &[64]);
    let masked = (0..=u16::MAX).filter(|i| i % 3 != 0).map(|i| f32::from(i & 7)).sum();
    assert_eq!(cl.read(&sums), [masked, -131_072.0, 65536.0, 16384.0, 16384.0, 16384.0, 16384.0, 16384.0]);
    assert!(cl.read(&tickets).iter().all(|&count| count == 1));
}
