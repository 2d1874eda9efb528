//! Items that wait for each other, on locks and on flags, all finish.

use crate::{BUILDS, check_each_item};
use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;

/// Runs `kernel void run(global uint *out)` on zeros, several times over, and gives what each launch leaves.
fn results(source: &str, words: usize, ranges: &[(&[usize], &[usize])]) -> Vec<Vec<u32>> {
    let (cl, mut results) = (Cl::new(), Vec::new());
    for options in BUILDS {
        let kernel = Kernel::create(&cl.build(source, &format!("-cl-std=CL3.0 {options}")), "run").unwrap();
        for (global, local) in ranges {
            let out = cl.buffer(&vec![0_u32; words]);
            cl.run(&kernel, &[out.arg()], global, local);
            results.push(cl.read(&out));
        }
    }
    results
}

#[test]
fn every_kind_of_lock_is_taken_in_turn() {
    let functions = "
        #define LOCK (volatile global uint *)out
        #define FLAG (global atomic_uint *)out
        bool try_lock(global uint *word) { return !atomic_cmpxchg(word, 0, 1); }";
    for body in [
        "for (bool done = false; !done;) if (!atomic_cmpxchg(LOCK, 0, 1)) { out[2]++; atomic_xchg(LOCK, 0); done = true; }",
        "while (atomic_xchg(LOCK, 1)); out[2]++; atomic_xchg(LOCK, 0);",
        "while (*LOCK || !try_lock(out)); out[2]++; mem_fence(CLK_GLOBAL_MEM_FENCE); *LOCK = 0;",
        "for (int tries = 0; tries < INT_MAX; tries++) if (try_lock(out)) { out[2]++; atomic_xchg(LOCK, 0); break; }",
        "uint old; do old = *LOCK & ~1; while (atomic_cmpxchg(LOCK, old, old | 1) != old); out[2]++; atomic_xchg(LOCK, 0);",
        "while (atomic_inc(LOCK)) atomic_dec(LOCK); atomic_inc(out + 2); atomic_dec(LOCK);",
        "while (atomic_inc(LOCK)) out[1]++; out[2]++; atomic_xchg(LOCK, 0);",
        "while (atomic_or(LOCK, 1)); atomic_inc(out + 2); atomic_and(LOCK, 0);",
        "uint free; do free = 0; while (!atomic_compare_exchange_weak(FLAG, &free, 1)); out[2]++; atomic_store(FLAG, 0);",
        "uint turn = atomic_inc(LOCK); while (atomic_add(out + 1, 0) != turn); out[2]++; atomic_inc(out + 1);",
        "uint i = 0; while (atomic_cmpxchg(out + i, 0, 1)) i ^= 1; atomic_inc(out + 2); atomic_xchg(out + i, 0);",
        "uint share = sub_group_reduce_max(1u); while (!try_lock(out)); out[2] += share; atomic_xchg(LOCK, 0);",
        "local uint lock; lock = 0; barrier(CLK_LOCAL_MEM_FENCE);
         while (atomic_xchg(&lock, 1)); atomic_inc(out + 2); atomic_xchg(&lock, 0);",
    ] {
        let source = format!("{functions} kernel void run(global uint *out) {{ {body} }}");
        assert!(results(&source, 3, &[(&[96], &[48])]).iter().all(|words| words[2] == 96), "{body}");
    }
}

#[test]
fn an_item_waits_for_a_later_one_of_its_group() {
    for wait in [
        "while (!*(volatile local uint *)next);",
        "while (!*next) mem_fence(CLK_LOCAL_MEM_FENCE);",
        "struct S { uint flag; } copy; do copy = *(volatile local struct S *)next; while (!copy.flag);",
        "for (int tries = 1; tries < 1000000 && !*(volatile local uint *)next; tries++) next[-1] = 0;",
    ] {
        let source = format!(
            "void await(local uint *next) {{ {wait} }}
            kernel void run(global uint *out) {{
                local uint flags[65];
                uint me = get_local_id(0);
                flags[me] = 0;
                flags[get_local_size(0)] = 100;
                barrier(CLK_LOCAL_MEM_FENCE);
                await(flags + me + 1);
                flags[me] = flags[me + 1] + 1;
                barrier(CLK_LOCAL_MEM_FENCE);
                out[get_global_id(0)] = flags[me] + 1000 * flags[0];
            }}"
        );
        check_each_item(&source, |id, size| 100 + size - id % size + 1000 * (100 + size));
    }
}

#[test]
fn two_items_pass_a_turn_to_and_fro_in_loops_of_their_own() {
    let source = "kernel void run(volatile global uint *out) {
        if (get_local_id(0) == 0) for (uint i = 0; i < 20; i += 2) { while (*out != i); *out = i + 1; }
        if (get_local_id(0) == 5) for (uint i = 1; i < 20; i += 2) { while (*out != i); *out = i + 1; }
    }";
    assert!(results(source, 1, &[(&[16], &[16])]).iter().all(|words| *words == [20]));
}

#[test]
fn an_item_waits_for_the_one_before_it_in_any_range() {
    let source = "kernel void run(volatile global uint *out) {
        size_t id = get_global_linear_id();
        if (id) while (!out[id - 1]);
        out[id] = id ? out[id - 1] + 1 : 1;
    }";
    let ranges: [(&[usize], &[usize]); 4] =
        [(&[1 << 15], &[1]), (&[256, 128], &[1, 1]), (&[256, 128], &[]), (&[1 << 15], &[8])];
    assert!(results(source, 1 << 15, &ranges).into_iter().all(|words| words.into_iter().eq(1..=1 << 15)));
}

#[test]
fn a_group_waits_for_the_one_before_it_at_barriers() {
    let source = "kernel void run(global uint *out) {
        local uint before;
        uint group = get_group_id(0);
        do {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (get_local_id(0) == 0) before = group ? atomic_or(out + group - 1, 0) : 100;
            barrier(CLK_LOCAL_MEM_FENCE);
        } while (!before);
        if (get_local_id(0) == 0) atomic_xchg(out + group, before + 1);
    }";
    let ranges: [(&[usize], &[usize]); 2] = [(&[1 << 15], &[1]), (&[1 << 17], &[4])];
    assert!(results(source, 1 << 15, &ranges).into_iter().all(|words| words.into_iter().eq(101..101 + (1 << 15))));
}

#[test]
fn as_many_groups_as_cores_meet_however_short_the_launch() {
    let source = "kernel void run(global uint *out, uint meet) {
        atomic_inc(out);
        while (meet && atomic_add(out, 0) < get_num_groups(0));
    }";
    let cl = Cl::new();
    let (kernel, groups) = (cl.kernel(source, "run"), cl.device.max_compute_units().unwrap());
    for meet in [0, 0, 0, 0, 1_u32] {
        let out = cl.buffer(&[0_u32]);
        cl.run(&kernel, &[out.arg(), ferricl_integration_tests::Arg::value(meet)], &[groups as usize], &[1]);
        assert_eq!(cl.read(&out), [groups]);
    }
}

#[test]
fn loops_on_atomics_that_end_by_themselves_keep_their_vectors() {
    let cl = Cl::new();
    let log = |body: &str| {
        let source =
            format!("kernel void run(global uint *out, uint n) {{ {body} out[n] = sub_group_reduce_add(n); }}");
        cl.build(&source, "-cl-std=CL3.0 -w").get_build_log(cl.device.id()).unwrap()
    };
    assert!(log("while (atomic_xchg(out, 1));").contains("its work-items may wait for each other"));
    let add = "{ uint old; do old = *(volatile global uint *)out;
        while (atomic_cmpxchg(out, old, as_uint(as_float(old) + n)) != old); }";
    for body in [
        add,
        "uint old, now = *out; do old = now, now = atomic_cmpxchg(out, old, old * n); while (now != old);",
        "global atomic_float *sum = (global atomic_float *)out; float old = atomic_load(sum);
         while (!atomic_compare_exchange_weak(sum, &old, old + n));",
        "uint2 old, now = vload2(0, out);
         do old = now, now.x = atomic_cmpxchg(out, old.x, as_uint(dot(as_float2(old), n))); while (now.x != old.x);",
        "for (uint old = *out, now; old < n; old = now) if ((now = atomic_cmpxchg(out, old, n)) == old) break;",
        &format!(
            "while (n % 7) {{ n = out[n]; {add} if (n % 3) {{ uint i = atomic_inc(out + 1); if (i < 9) out[i] = n; }} }}"
        ),
        "for (uint i; (i = atomic_inc(out)) < n;) out[i + 1] = i;",
        "for (uint i = 0; i < n && !*(volatile global uint *)out; i++) if (out[i + 1] == n) atomic_xchg(out, 1);",
        "for (uint i = out[n]; i < out[n + 1]; i++) if (!atomic_cmpxchg(out + out[i], 0, 1)) out[atomic_inc(out)] = i;",
        "for (uint slot = n; atomic_cmpxchg(out + slot, 0, n);) slot = (slot + 1) % 999;",
        "while (atomic_inc(out + 2 * n)) n = out[2 * n + 1];",
    ] {
        assert_eq!(log(body), "", "{body}");
    }
}
