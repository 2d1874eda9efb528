use crate::check_each_item;

#[test]
fn items_leave_a_loop_at_different_times() {
    let source = "kernel void run(global uint *out) {
        uint n = get_global_id(0) + 1, steps = 0;
        for (; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
        out[get_global_id(0)] = steps;
    }";
    let next = |&n: &u32| (n != 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    check_each_item(source, |id, _| std::iter::successors(Some(id + 1), next).skip(1).map(|_| 1).sum());
}

#[test]
fn loop_with_two_entries() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0), left = id % 7, sum = 0;
        if (id % 3 == 0) goto second;
    first:
        sum = sum * 3 + 1;
    second:
        sum += left;
        if (left-- > 0) goto first;
        out[id] = sum;
    }";
    check_each_item(source, |id, _| {
        (0..id % 7).rev().fold(u32::from(id % 3 != 0) + id % 7, |sum, left| sum * 3 + 1 + left)
    });
}

#[test]
fn jump_out_of_two_loops() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0), i, j;
        for (i = 0; i < get_global_size(0); i++)
            for (j = 0; j < 5; j++)
                if (i * 5 + j == id) goto found;
    found:
        out[id] = i * 100 + j;
    }";
    check_each_item(source, |id, _| id / 5 * 100 + id % 5);
}

#[test]
fn division_by_zero_does_not_trap() {
    let source = "kernel void run(global uint *out) {
        int id = get_global_id(0), divisor = id % 3 - 1;
        long wide = (LONG_MIN + id / 3) / divisor;
        int narrow = (INT_MIN + id / 3) % divisor;
        out[id] = wide + narrow;
        barrier(CLK_GLOBAL_MEM_FENCE);
        out[id] = divisor == 1 ? out[id] : 1000 / (id + 1) - 1000 % (id + 1);
    }";
    check_each_item(source, |id, _| if id % 3 == 2 { id / 3 } else { (1000 / (id + 1)).wrapping_sub(1000 % (id + 1)) });
}
