//! Many groups of one item are run side by side, and none can tell.

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;

/// Enough for a machine of 64 cores to run them so.
const ITEMS: u32 = 1 << 15;

fn run(source: &str, words: u32) -> Vec<u32> {
    let cl = Cl::new();
    let (kernel, out) = (Kernel::create(&cl.build(source, "-cl-std=CL3.0"), "run").unwrap(), cl.blank(words as usize));
    let (offset, global, local) = ([5, 9], [ITEMS as usize / 2, 2], [1, 1]);
    // SAFETY: the argument is a buffer, and each array has two sizes.
    unsafe {
        kernel.set_arg(0, &out.memory).unwrap();
        cl.queue
            .enqueue_nd_range_kernel(kernel.get(), 2, offset.as_ptr(), global.as_ptr(), local.as_ptr(), &[])
            .unwrap();
    }
    cl.read(&out)
}

#[test]
fn each_sees_a_group_of_its_own() {
    let source = "kernel void run(global uint *out) {
        uint id = get_group_id(1) * get_num_groups(0) + get_group_id(0);
        if (id % 3) barrier(CLK_GLOBAL_MEM_FENCE);
        out += 4 * id;
        out[0] = get_global_id(0) + 100000 * get_global_id(1);
        out[1] = get_local_id(0) + get_local_linear_id() + get_sub_group_local_id() + get_sub_group_id();
        out[2] = get_local_size(0) * get_enqueued_local_size(0) * get_sub_group_size() * get_num_sub_groups();
        out[3] = sub_group_reduce_add(id) + sub_group_broadcast(id, 0) + sub_group_any(id == 7);
    }";
    let words = |id| [5 + id % (ITEMS / 2) + 100_000 * (9 + id / (ITEMS / 2)), 0, 1, 2 * id + u32::from(id == 7)];
    assert!(run(source, 4 * ITEMS).into_iter().eq((0..ITEMS).flat_map(words)));
}

#[test]
fn each_has_local_memory_of_its_own() {
    let source = "kernel void run(global uint *out) {
        local uint words[4];
        uint id = get_global_linear_id();
        for (int i = 0; i < 4; i++) words[i] = id + i;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[id] = words[id % 4] + work_group_reduce_add(id);
    }";
    assert!(run(source, ITEMS).into_iter().eq((0..ITEMS).map(|id| 2 * id + id % 4)));
}

#[test]
fn they_can_take_turns_by_a_lock() {
    let locks = [
        ("while (atomic_cmpxchg(out, 0, 1));", "atomic_xchg(out, 0);"),
        ("uint turn = atomic_inc(out); while (((volatile global uint *)out)[1] != turn);", "atomic_inc(out + 1);"),
    ];
    for (lock, unlock) in locks {
        let source = format!("kernel void run(global uint *out) {{ {lock} out[2] += 1; {unlock} }}");
        // A ticket lock crawls when a thread that holds a ticket is not running, so only a few take part.
        let source = source.replacen('{', "{ if (get_global_linear_id() % 4096 > 3) return;", 1);
        assert_eq!(run(&source, 3)[2], 4 * ITEMS / 4096);
    }
}
