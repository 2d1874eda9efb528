use crate::check_each_item;
use ferricl_integration_tests::Cl;

fn group_of(id: u32, size: u32) -> std::ops::Range<u32> {
    id - id % size..id - id % size + size
}

#[test]
fn barrier_in_a_loop_passes_values_round_the_group() {
    let source = "kernel void run(global uint *out) {
        local uint ring[64];
        uint me = get_local_id(0), size = get_local_size(0), held = get_global_id(0), sum = 0;
        for (uint turn = 0; turn < size + get_group_id(0) * size; turn++) {
            ring[me] = held;
            barrier(CLK_LOCAL_MEM_FENCE);
            held = ring[(me + 1) % size];
            sum += held;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        out[get_global_id(0)] = sum;
    }";
    check_each_item(source, |id, size| group_of(id, size).sum::<u32>() * (id / size + 1));
}

#[test]
fn barrier_under_a_condition_that_only_looks_divergent() {
    let source = "kernel void run(global uint *out) {
        local uint words[64];
        uint id = get_global_id(0), me = get_local_id(0), size = get_local_size(0), result = 7;
        if (id / size == 1) {
            words[me] = id;
            barrier(CLK_LOCAL_MEM_FENCE);
            result = words[size - 1 - me];
        }
        out[id] = result;
    }";
    check_each_item(source, |id, size| if id / size == 1 { 3 * size - 1 - id } else { 7 });
}

#[test]
fn first_item_works_while_the_others_wait() {
    let source = "kernel void run(global uint *out) {
        local uint words[64], total;
        words[get_local_id(0)] = get_global_id(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0) {
            total = 0;
            for (uint i = 0; i < get_local_size(0); i++) total += words[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = total;
    }";
    check_each_item(source, |id, size| group_of(id, size).sum());
}

#[test]
fn items_that_return_before_a_barrier_harm_no_others() {
    let source = "kernel void run(global uint *out) {
        local uint words[64];
        uint me = get_local_id(0), half_size = (get_local_size(0) + 1) / 2;
        if (me >= half_size) return;
        words[me] = me + 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = words[half_size - 1 - me];
    }";
    check_each_item(source, |id, size| size.div_ceil(2).saturating_sub(id % size));
}

#[test]
fn private_array_outlasts_a_barrier_in_a_called_function() {
    let source = "void meet(void) { barrier(CLK_GLOBAL_MEM_FENCE); }
    kernel void run(global uint *restrict out) {
        uint id = get_global_id(0), own[50];
        for (uint i = 0; i < 50; i++) own[(i + id) % 50] = i * id;
        out[id] = id;
        meet();
        uint first = out[id - get_local_id(0)];
        meet();
        out[id] = own[(7 + id) % 50] + first;
    }";
    check_each_item(source, |id, size| 7 * id + group_of(id, size).start);
}

#[test]
fn many_conditional_barriers_share_their_code() {
    let step = |i: u32| {
        format!(
            "if (flags >> {} & 1) {{
                words[me] = value + {i}; barrier(CLK_LOCAL_MEM_FENCE);
                value = words[(me + 1) % 16]; barrier(CLK_LOCAL_MEM_FENCE);
            }}",
            i % 32
        )
    };
    let source = format!(
        "kernel void run(global uint *out, uint flags) {{
            local uint words[16];
            uint me = get_local_id(0), value = me;
            {}
            out[me] = value;
        }}",
        (0..128).map(step).collect::<String>()
    );
    let (cl, flags) = (Cl::new(), 0x8421_1249_u32);
    let out = cl.blank::<u32>(16);
    cl.run(&cl.kernel(&source, "run"), &[out.arg(), ferricl_integration_tests::Arg::value(flags)], &[16], &[16]);
    let taken: Vec<u32> = (0..128).filter(|i| flags >> (i % 32) & 1 == 1).collect();
    let shift = 4 * flags.count_ones();
    assert_eq!(cl.read(&out), (0..16).map(|me| (me + shift) % 16 + taken.iter().sum::<u32>()).collect::<Vec<_>>());
}

#[test]
fn items_that_wait_at_different_barriers_all_finish() {
    let source = "kernel void run(global uint *out) {
        global uint *mine = out + get_global_id(0);
        if (get_local_id(0) < 5) { *mine = 1; barrier(CLK_GLOBAL_MEM_FENCE); *mine += 2; }
        else { *mine = 5; barrier(CLK_GLOBAL_MEM_FENCE); *mine *= 3; }
    }";
    check_each_item(source, |id, size| if id % size < 5 { 3 } else { 15 });
}

#[test]
fn what_only_the_first_item_loads_outlasts_the_others_stores() {
    let cl = Cl::new();
    for (words, guarded) in [
        ("local int t[256]", "if (me == 0) old = t[0];"),
        ("local int t[256]", "for (int i = 0; i < n; i++) if (me == 0) old = t[0] + i - 6;"),
        ("global int *t = out + 1", "old = t[0] * 2 - 7;"),
    ] {
        let source = format!(
            "kernel void run(global int *out, int n) {{
                {words}; int me = get_local_id(0), old = 0;
                t[me] = n; barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
                {guarded}
                t[me] = 100; barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
                if (me == 0) out[0] = old;
            }}"
        );
        for options in crate::BUILDS {
            let kernel = ferricl_integration_tests::opencl3::kernel::Kernel::create(&cl.build(&source, options), "run");
            let out = cl.blank::<i32>(257);
            cl.run(&kernel.unwrap(), &[out.arg(), ferricl_integration_tests::Arg::value(7)], &[256], &[256]);
            assert_eq!(cl.read(&out)[0], 7, "{guarded} with options {options:?}");
        }
    }
}

#[test]
fn a_local_address_inside_a_structure_is_the_groups_own() {
    for view in
        ["view(words, 4).data", "views(words).both[1].data - 2", "(local uint *)as_ulong(as_uint2(pair(words).x))"]
    {
        let source = format!(
            "typedef struct {{ local uint *data; int stride; }} Tile;
            typedef struct {{ Tile both[2]; }} Tiles;
            Tile view(local uint *data, int stride) {{ Tile tile = {{data, stride}}; return tile; }}
            Tiles views(local uint *data) {{ Tiles tiles = {{{{{{data, 1}}, {{data + 2, 1}}}}}}; return tiles; }}
            ulong2 pair(local uint *data) {{ return (ulong2)((ulong)data, 1); }}
            kernel void run(global uint *out) {{
                local uint words[64];
                uint me = get_local_id(0);
                words[me] = 0;
                ({view})[me] = me + 1;
                out[get_global_id(0)] = words[me];
            }}"
        );
        check_each_item(&source, |id, size| id % size + 1);
    }
}
