use crate::check_each_item;
use ferricl_integration_tests::Cl;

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
fn kernel_that_cannot_see_its_groups_runs_every_item_once_in_any_size() {
    let cl = Cl::new();
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(1) * get_global_size(0) + get_global_id(0), sum = 0;
        for (uint i = 0; i < get_global_size(1); i++) sum += id;
        out[id] += sum;
    }";
    let kernel = cl.kernel(source, "run");
    let launches: [([usize; 2], &[usize]); 5] =
        [([100_003, 1], &[]), ([1 << 16, 2], &[]), ([65_537, 3], &[1, 1]), ([1030, 70], &[10, 7]), ([67, 5], &[])];
    for (global, local) in launches {
        let out = cl.blank::<u32>(global[0] * global[1]);
        cl.run(&kernel, &[out.arg()], &global, local);
        assert!(
            cl.read(&out).into_iter().map(|sum| sum as usize).eq((0..out.length).map(|id| id * global[1])),
            "{global:?}"
        );
    }
}

#[test]
fn groups_of_one_item_may_wait_for_each_other() {
    let source = "kernel void run(volatile global uint *words) {
        while (atomic_cmpxchg(words, 0, 1) != 0) {}
        words[1]++;
        atomic_xchg(words, 0);
    }";
    let cl = Cl::new();
    let words = cl.blank::<u32>(2);
    cl.run(&cl.kernel(source, "run"), &[words.arg()], &[1 << 16], &[1]);
    assert_eq!(cl.read(&words), [0, 1 << 16]);
}

#[test]
fn division_of_longs_that_mostly_fit_in_a_word() {
    let source = "kernel void run(global uint *out) {
        long id = get_global_id(0), x = id == 70 ? -1L << 40 : 0xfffffff0 - id, by = get_local_size(0) + 6;
        if (id % 9) out[id] = x / by + x % (id + 1) + (ulong)x / (id == 140 ? 1L << 32 : id);
    }";
    check_each_item(source, |id, size| {
        let (id, by) = (i64::from(id), i64::from(size) + 6);
        let x = if id == 70 { -1 << 40 } else { 0xffff_fff0 - id };
        let unsigned = |divisor: i64| (x.cast_unsigned() / divisor.cast_unsigned()).cast_signed();
        let sum = if id % 9 == 0 { 0 } else { x / by + x % (id + 1) + unsigned(if id == 140 { 1 << 32 } else { id }) };
        u32::try_from(sum & 0xffff_ffff).unwrap()
    });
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

#[test]
fn deep_tree_of_calls_that_pass_structures_by_value() {
    fn expected(depth: u32, a: u32, b: u32) -> u32 {
        let Some(below) = depth.checked_sub(1) else { return a.wrapping_mul(b) ^ 1 };
        expected(below, expected(below, a, b), b).wrapping_add(a)
    }
    const DEPTH: u32 = 14;
    let level = |below: u32| {
        format!("uint f{}(S s) {{ uint a = s.a; s.a = f{below}(s); return f{below}(s) + a; }}\n", below + 1)
    };
    let source = format!(
        "typedef struct {{ uint a, b; }} S;
        uint f0(S s) {{ s.b *= s.a; return s.b ^ 1; }}
        {}
        kernel void run(global uint *out) {{ S s = {{get_global_id(0), 3}}; out[s.a] = f{DEPTH}(s); }}",
        (0..DEPTH).map(level).collect::<String>()
    );
    check_each_item(&source, |id, _| expected(DEPTH, id, 3));
}

#[test]
fn deep_tree_of_calls_that_ask_about_their_item() {
    fn expected(depth: u32, x: u32, leaf: u32) -> u32 {
        let Some(below) = depth.checked_sub(1) else { return x.wrapping_mul(3) ^ leaf };
        expected(below, expected(below, x, leaf), leaf).wrapping_add(x)
    }
    const DEPTH: u32 = 16;
    let level = |below: u32| format!("uint f{}(uint x) {{ return f{below}(f{below}(x)) + x; }}\n", below + 1);
    let source = format!(
        "uint f0(uint x) {{ return x * 3 ^ (uint)(get_global_id(0) + get_local_size(0)); }}
        {}
        kernel void run(global uint *out) {{ out[get_global_id(0)] = f{DEPTH}(1); }}",
        (0..DEPTH).map(level).collect::<String>()
    );
    check_each_item(&source, |id, local| expected(DEPTH, 1, id + local));
}

#[test]
fn a_called_function_gets_shared_and_own_arguments() {
    let rounds = "x = (x ^ x >> 7) * 5 + shared + mixed;".repeat(40);
    let calls = "x = stir(x, get_local_size(0), 9); if (x & 1) x = stir(x, get_local_size(0) + 1, id);".repeat(8);
    let source = format!(
        "uint stir(uint x, uint shared, uint mixed) {{ {rounds} return shared & 1 ? x : ~x; }}
        kernel void run(global uint *out) {{ uint id = get_global_id(0), x = id; {calls} out[id] = x; }}"
    );
    let stir = |x: u32, shared: u32, mixed: u32| {
        let x = (0..40).fold(x, |x, _| (x ^ x >> 7).wrapping_mul(5).wrapping_add(shared + mixed));
        if shared & 1 == 1 { x } else { !x }
    };
    check_each_item(&source, |id, local| {
        (0..8).fold(id, |x, _| match stir(x, local, 9) {
            odd if odd & 1 == 1 => stir(odd, local + 1, id),
            even => even,
        })
    });
}

#[test]
fn a_branch_back_to_either_entry_of_a_loop() {
    let source = "kernel void run(global uint *out) {
        uint g = get_global_id(0), s = 1; volatile int turns = 0;
        if (g & 1) goto b;
        a: s += 10; if (g & 4) goto c;
        b: s *= 2;
        c: if (++turns < 3) { if (g & 2) goto b; goto a; }
        out[g] = s;
    }";
    check_each_item(source, |id, _| [148, 68, 88, 8, 31, 22, 44, 8][id as usize % 8]);
}
