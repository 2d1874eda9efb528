//! `cl_ext_float_atomics`.

use ferricl_integration_tests::{Arg, Cl};

use crate::kernel;

const ITEMS: usize = 1500;
const GROUP: usize = 100;

/// Runs `body` in each item of several groups, for the floats that eight words of `ty` then hold. They start as 1, and
/// so do the eight of the group's own that are named `near`.
fn words_after(ty: &str, body: &str) -> Vec<f32> {
    let source = format!(
        "#define RELAXED memory_order_relaxed, memory_scope_device
        typedef {ty} T;
        kernel void run(global atomic_{ty} *far, global float *out, int step) {{
            local atomic_{ty} near[8];
            int i = get_global_id(0), own = get_local_id(0);
            if (own < 8) atomic_store(&near[own], (T)1);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (step == 0 && i < 8) atomic_store(&far[i], (T)1);
            if (step == 1) {{ {body} }}
            if (step == 2 && i < 8) out[i] = atomic_load(&far[i]);
        }}"
    );
    let cl = Cl::new();
    let (kernel, words, out) = (kernel(&cl, &source), cl.blank::<f64>(8), cl.blank::<f32>(8));
    for step in 0..3 {
        cl.run(&kernel, &[words.arg(), out.arg(), Arg::value(step)], &[ITEMS], &[GROUP]);
    }
    cl.read(&out)
}

#[test]
fn no_update_of_global_memory_is_lost() {
    let body = "atomic_fetch_add_explicit(far, (T)1, RELAXED);
        if (i % 3) atomic_fetch_sub(far + 1, (T)1);
        if (i % 7) atomic_fetch_min_explicit(far + 2, (T)(i % 2 ? NAN : -i), RELAXED);
        if (i != 1499) atomic_fetch_max(far + 3, (T)i);
        atomic_fetch_add(far + 4 + i % 2, (T)(1 + i % 2));
        // Each item finds another count, so exactly one finds this.
        if (atomic_fetch_add(far + 6, (T)1) == 777) atomic_fetch_add(far + 7, atomic_exchange(near, (T)0));";
    for ty in ["half", "float", "double"] {
        assert_eq!(words_after(ty, body), [1501.0, -999.0, -1496.0, 1498.0, 751.0, 1501.0, 1501.0, 2.0], "{ty}");
    }
}

#[test]
fn nor_of_local_memory() {
    let body = "atomic_fetch_add(near, (T)1);
        atomic_fetch_sub(near + 1 + own % 2, (T)1);
        atomic_fetch_min(near + 3, (T)(own ? -own : NAN));
        atomic_fetch_max(near + 4 + own % 2, (T)own);
        atomic_fetch_add(own % 2 ? near + 6 : near + 7, (T)2);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < 8) atomic_store(far + i, atomic_load(near + i));";
    for ty in ["half", "float", "double"] {
        assert_eq!(words_after(ty, body), [101.0, -49.0, -49.0, -99.0, 98.0, 99.0, 101.0, 101.0], "{ty}");
    }
}
