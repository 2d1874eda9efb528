use crate::check_each_item;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Cl};

#[test]
fn lanes_that_do_not_run_do_not_follow_their_pointers() {
    let source = "kernel void run(global uint *out) {
        size_t id = get_global_id(0);
        global uint *mine = id % 5 == 2 ? out + id : (global uint *)(id * 8);
        if (id % 5 == 2) *mine += 3 + *(global uchar *)mine;
    }";
    check_each_item(source, |id, _| if id % 5 == 2 { 3 } else { 0 });
}

#[test]
fn index_that_wraps_in_a_lane_that_does_not_run() {
    let source = "kernel void run(global uint *out) {
        uint before = (uint)get_global_id(0) - 2;
        if (before < get_global_size(0)) out[before] = before + 1;
    }";
    check_each_item(source, |id, size| if id + 2 < 3 * size { id + 1 } else { 0 });
}

#[test]
fn narrow_index_wraps_within_a_vector() {
    let source = "kernel void run(global uint *out) {
        local uint table[256];
        for (uint i = get_local_id(0); i < 256; i += get_local_size(0)) table[i] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = table[(uchar)(get_global_id(0) + 253)];
    }";
    check_each_item(source, |id, _| (id + 253) % 256);
}

#[test]
fn masked_indices_of_a_gather_stay_apart() {
    let source = "kernel void run(global uint *out) {
        constant uint table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
        uint id = get_global_id(0);
        out[id] = table[(out[id] + id * id + id / 2) % 8];
    }";
    check_each_item(source, |id, _| [3, 1, 4, 1, 5, 9, 2, 6][(id * id + id / 2) as usize % 8]);
}

#[test]
fn bounds_test_keeps_accesses_off_the_page_after_a_buffer() {
    let source = "kernel void run(global uchar *bytes, global float *words, int count) {
        int id = get_global_id(0) - 3;
        if (id >= 0 && id < count) { bytes[id] += 1; words[id] += 1; }
    }";
    let (cl, count) = (Cl::new(), 1_usize << 20);
    let (bytes, words) = (cl.buffer(&vec![1_u8; count]), cl.buffer(&vec![1_f32; count]));
    cl.run(&cl.kernel(source, "run"), &[bytes.arg(), words.arg(), Arg::value(1_i32 << 20)], &[count + 64], &[64]);
    assert!(cl.read(&bytes) == vec![2; count] && cl.read(&words) == vec![2.0; count]);
}

#[test]
fn large_private_array() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0), own[20000];
        for (uint i = 0; i < 20000; i++) own[i] = i ^ id;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[id] = own[id * 97] + own[19999];
    }";
    check_each_item(source, |id, _| ((id * 97) ^ id) + (19999 ^ id));
}

#[test]
fn build_log_says_why_a_kernel_stays_scalar() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0), own[400000];
        for (uint i = 0; i < 400000; i++) own[i] = i + id;
        out[id] = own[id * 1000];
    }";
    let cl = Cl::new();
    let (program, out) = (cl.build(source, ""), cl.blank::<u32>(8));
    let log = program.get_build_log(cl.device.id()).unwrap();
    assert!(log.contains("run") && log.contains("bytes of private memory"), "{log}");
    cl.run(&Kernel::create(&program, "run").unwrap(), &[out.arg()], &[8], &[8]);
    assert_eq!(cl.read(&out), (0..8).map(|id| id * 1001).collect::<Vec<_>>());
}

#[test]
fn private_array_read_in_other_sizes_than_it_was_written() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0);
        union { uint words[8]; uchar bytes[32]; ulong2 pairs[2]; } own = {{0}};
        own.bytes[id % 32] = id;
        own.words[(id / 4 + 1) % 8] = 5;
        ulong2 pair = own.pairs[id / 16 % 2];
        out[id] = (id / 8 % 2 ? pair.y : pair.x) >> id % 8 * 8 & 255;
    }";
    check_each_item(source, |id, _| id);
}

#[test]
fn every_lane_has_its_turn_at_an_atomic() {
    let source = "kernel void run(global uint *out) {
        local uint tickets, seen[64];
        if (get_local_id(0) == 0) tickets = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        seen[atomic_inc(&tickets)] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_global_id(0) % 2 == 0) atomic_add(out, seen[get_local_id(0)] + tickets);
    }";
    check_each_item(source, |id, size| if id == 0 { (3 * size).div_ceil(2) * (1 + size) } else { 0 });
}

#[test]
fn lanes_that_move_one_counter_get_ranges_of_their_own() {
    let source = "kernel void run(global int *counters, global int2 *out) {
        int id = get_global_id(0);
        if (id % 3 == 1) return;
        out[id] = (int2)(atomic_add(counters, id % 5 + 1), atomic_sub(counters + 1, 2));
        atomic_max(counters + 2, -5 - id);
        atomic_min(counters + 3, 500 - id);
        atomic_max((global uint *)counters + 4, 9 * id);
        atomic_min((global uint *)counters + 5, -id - 1);
    }";
    let cl = Cl::new();
    for local in [96, 24, 1] {
        let (counters, out) = (cl.buffer(&[0, 0, i32::MIN, i32::MAX, 0, -1]), cl.buffer(&[[0_i32; 2]; 192]));
        cl.run(&cl.kernel(source, "run"), &[counters.arg(), out.arg()], &[192], &[local]);
        let mut found = Vec::from_iter(cl.read(&out).into_iter().zip(0..).filter(|(_, id)| id % 3 != 1));
        found.sort_unstable();
        let total = found.iter().try_fold(0, |next, &([start, _], id)| (start == next).then_some(next + id % 5 + 1));
        found.sort_by_key(|&([_, down], _)| -down);
        assert!(found.iter().map(|&([_, down], _)| down).eq((0..128).map(|turn| -2 * turn)), "{found:?}");
        assert_eq!(cl.read(&counters), [total.unwrap(), -256, -5, 309, 1719, -192]);
    }
}

#[test]
fn distance_between_two_places_in_local_memory() {
    let source = "kernel void run(global uint *out) {
        local struct { char first; int second; } pair;
        out[get_global_id(0)] = (local char *)&pair.second - (local char *)&pair;
    }";
    check_each_item(source, |_, _| 4);
}

#[test]
fn index_from_the_low_half_of_a_packed_key() {
    let source = "kernel void run(global uint *out) {
        local uint table[8];
        for (uint i = get_local_id(0); i < 8; i += get_local_size(0)) table[i] = i * i;
        barrier(CLK_LOCAL_MEM_FENCE);
        ulong key = get_global_id(0) << 32;
        for (uint i = 0; i < get_num_groups(0); i++, key += get_num_groups(0))
            out[get_global_id(0)] += table[(uint)key] + (key >> 32);
    }";
    check_each_item(source, |id, _| 9 + 36 + 3 * id);
}

#[test]
fn private_array_that_ends_within_its_widest_access() {
    let source = "typedef ulong __attribute__((may_alias)) pair;
    kernel void run(global uint *out) {
        uint id = get_global_id(0), one[5], other[5];
        for (uint i = 0; i < 5; i++) { one[i] = id + i; other[i] = 7 * id + i; }
        ((pair *)one)[id % 2] += 1;
        ((pair *)other)[id % 2] += 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = 0; i < 5; i++) out[id] += one[(id + i) % 5] + other[(id + i) % 5];
    }";
    check_each_item(source, |id, _| 40 * id + 22);
}

#[test]
fn private_arrays_chosen_by_pointer_in_a_function_that_is_not_inlined() {
    let source = format!(
        "uint mix(uint x) {{
            uint even[8] = {{0}}, odd[8] = {{0}};
            (x % 2 ? odd : even)[x % 8] = x;
            {}
            return x + odd[x % 8];
        }}
        kernel void run(global uint *out) {{ uint x = get_global_id(0); {} out[get_global_id(0)] = x; }}",
        "even[(x + 1) % 8] += even[x % 8]; x += even[(x + 2) % 8];".repeat(8),
        "x = mix(x) + 1;".repeat(16)
    );
    let mix = |x: u32| if x % 2 == 1 { 2 * x } else { x };
    check_each_item(&source, |id, _| (0..16).fold(id, |x, _| mix(x) + 1));
}

#[test]
fn large_structures_are_copied_by_a_varying_index() {
    let source = "typedef struct { uint words[250]; } S;
    kernel void run(global uint *out) {
        uint id = get_global_id(0);
        S all[3] = {0};
        for (uint i = 0; i < 250; i++) all[id % 3].words[i] = id + i;
        S chosen = all[id / 2 % 3];
        if (id & 4) all[(id + 1) % 3] = chosen;
        out[id] = chosen.words[id] + 1000 * all[(id + 1) % 3].words[249 - id];
    }";
    check_each_item(source, |id, _| match id / 2 % 3 == id % 3 {
        true => 2 * id + if id & 4 == 0 { 0 } else { 249_000 },
        false => 0,
    });
}
