//! Accesses that are joined, checked for a line, loaded past their mask, or streamed.

use crate::{check_each_item, random};
use fastrand::Rng;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::{CL_MEM_READ_WRITE, ClMem};
use ferricl_integration_tests::{Arg, Cl};

const ITEMS: usize = 192;
const RECORD: usize = 24;

/// A kernel that loads and stores at random within its item's own record of `a` and of `b`, which may be one buffer.
fn shuffler(rng: &mut Rng) -> String {
    let element = rng.choice(["uchar", "ushort", "uint", "ulong"]).unwrap();
    let index = rng.choice(["int", "uint", "size_t"]).unwrap();
    let start = rng.choice(["id * 24", "id * size", "(id * 37 % 192) * 24", "(191 - id) * size"]).unwrap();
    let guard = rng.choice(["", "", "if (id % 7 == 3) return;", "if (id > 150) return;"]).unwrap();
    let mut statement = |_| {
        let [from, to] = [(); 2].map(|()| rng.choice(["a", "b"]).unwrap());
        let (first, other, count) = (rng.usize(..12), rng.usize(..12), rng.usize(1..12));
        let step = |k| match first % 3 {
            0 => format!("v = v * 3 + {from}[at + {other} + {k}];"),
            1 => format!("{to}[at + {first} + {k}] = v++;"),
            _ => format!("{to}[at + {first} + {k}] = v += {from}[at + {other} + {k}];"),
        };
        let mut order = Vec::from_iter(0..count);
        match rng.u8(..3) {
            0 => return format!("for ({index} k = 0; k < size - {}; k++) {}\n", RECORD - count, step("k".into())),
            1 => rng.shuffle(&mut order),
            _ => {}
        }
        order.into_iter().map(|k| step(k.to_string()) + "\n").collect()
    };
    let body: String = (0..5).map(&mut statement).collect();
    format!(
        "kernel void run(global {element} *a, global {element} *b, int size) {{
            {index} id = get_global_id(0) + get_global_size(0) * get_global_id(1), at = {start}; {guard}
            {element} v = id;\n{body} a[at + 23] = v;
        }}"
    )
}

#[test]
fn accesses_within_records_keep_their_order() {
    let cl = Cl::new();
    for seed in random::seeds(0..24) {
        let mut rng = Rng::with_seed(seed);
        let source = shuffler(&mut rng);
        let words = Vec::from_iter((0..ITEMS * RECORD).map(|_| rng.u64(..)));
        let (global, local) = rng.choice([([192, 1], [64, 1]), ([16, 12], [16, 4]), ([192, 1], [24, 1])]).unwrap();
        let [vector, scalar] = ["", "-cl-opt-disable"].map(|options| {
            let kernel = Kernel::create(&cl.build(&source, options), "run").unwrap();
            let (a, b) = (cl.buffer(&words), cl.buffer(&words));
            for second in [&b, &a] {
                cl.run(&kernel, &[a.arg(), second.arg(), Arg::value(24)], &global, &local);
            }
            [cl.read(&a), cl.read(&b)]
        });
        assert!(vector == scalar, "seed {seed} in {local:?}:\n{source}");
    }
}

#[test]
fn a_sub_buffer_is_not_apart_from_its_parent() {
    let source = "kernel void run(global uint *whole, global uint *part) {
        size_t id = get_global_id(0);
        whole[256 + id] = 1; part[id] = 2; whole[id] = whole[256 + id];
    }";
    let cl = Cl::new();
    let (kernel, whole, other) = (cl.kernel(source, "run"), cl.buffer(&[0_u32; 512]), cl.buffer(&[0_u32; 256]));
    // SAFETY: the range is within the buffer.
    let part = unsafe { whole.memory.create_sub_buffer(CL_MEM_READ_WRITE, 256, 256) }.unwrap();
    for (second, want) in [(other.arg(), 1), (Arg::Memory(part.get()), 2), (other.arg(), 1)] {
        cl.run(&kernel, &[whole.arg(), second], &[256], &[64]);
        assert_eq!(cl.read(&whole)[..256], [want; 256]);
    }
}

#[test]
fn indices_that_are_usually_in_line() {
    type Index = fn(i32, i32) -> i32;
    let cases: [(&str, Index); 7] = [
        ("clamp(id - 3, 0, n)", |id, n| (id - 3).clamp(0, n)),
        ("(id + 5) % n", |id, n| (id + 5) % n),
        ("id / n", |id, n| id / n),
        ("id % n + id / n * 2 * n", |id, n| id % n + id / n * 2 * n),
        ("2 * min(id, n)", |id, n| 2 * id.min(n)),
        ("id ^ n", |id, n| id ^ n),
        ("900 - id % n", |id, n| 900 - id % n),
    ];
    let cl = Cl::new();
    let table = cl.buffer(&Vec::from_iter(0..1024));
    for (text, index) in cases {
        let source = format!(
            "kernel void run(global const int *table, global int *out, int n) {{
                int id = get_global_id(0);
                if (id != 300) out[(id + n) % 384] = table[{text}];
            }}"
        );
        let kernel = cl.kernel(&source, "run");
        for n in [1, 7, 64, 128, 200] {
            let out = cl.buffer(&[-1; 384]);
            cl.run(&kernel, &[table.arg(), out.arg(), Arg::value(n)], &[384], &[64]);
            let want = (0..384).map(|at| (at + 384 - n) % 384).map(|id| if id == 300 { -1 } else { index(id, n) });
            assert_eq!(cl.read(&out), Vec::from_iter(want), "{text} with n = {n}");
        }
    }
}

#[test]
fn an_index_whose_stride_wraps_to_nothing() {
    let source = "kernel void run(global uint *out) {
        uint id = get_global_id(0), zero = get_work_dim() - 1;
        out[id + (id * 65536u % (zero + 1)) * 65536u] = id;
    }";
    check_each_item(source, |id, _| id);
}

#[test]
fn an_atomic_at_an_index_of_three_bytes() {
    let source = "typedef struct { uchar r, g, b; } rgb;
    kernel void run(global const rgb *in, global uint *out) {
        local uint counts[64];
        union { rgb colour; uint word; } pixel = {.word = 0};
        counts[get_local_id(0)] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        pixel.colour = in[get_global_id(0)];
        atomic_inc(&counts[pixel.word & 255]);
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = counts[get_local_id(0)];
    }";
    let cl = Cl::new();
    let (pixels, out) = (cl.buffer(&Vec::from_iter((0..64).map(|red: u8| [red / 2, 200, 201]))), cl.blank::<u32>(64));
    cl.run(&cl.kernel(source, "run"), &[pixels.arg(), out.arg()], &[64], &[64]);
    assert_eq!(cl.read(&out), [[2; 32], [0; 32]].concat());
}

#[test]
fn division_by_what_every_item_shares() {
    let source = "kernel void run(global const uint *in, global uint4 *out, uint by) {
        uint id = get_global_id(0), x = in[id];
        out[id] = (uint4)(x / by, (int)x / (int)by, (int)x % (int)by, (ushort)x / (ushort)(by | 1));
    }";
    let cl = Cl::new();
    let kernel = cl.kernel(source, "run");
    for by in [1, 3, 7, 49, 641, 65_535, 6_700_417, 0x7fff_ffff, 0x8000_0000, u32::MAX - 2, u32::MAX] {
        let multiples =
            [0, 1, 2, 65_535 / by, u32::MAX / by / 2, u32::MAX / by].map(|count: u32| count.wrapping_mul(by));
        let edges = multiples.into_iter().chain([1 << 31, 65_535]).flat_map(|edge| [edge, edge.wrapping_neg()]);
        let inputs = Vec::from_iter(edges.flat_map(|edge| [0, 1, 2, u32::MAX].map(|near| edge.wrapping_add(near))));
        let (input, out) = (cl.buffer(&inputs), cl.blank::<[u32; 4]>(inputs.len()));
        cl.run(&kernel, &[input.arg(), out.arg(), Arg::value(by)], &[inputs.len()], &[inputs.len()]);
        let want = inputs.iter().map(|&x| {
            let signed = [i32::wrapping_div, i32::wrapping_rem].map(|divide| divide(x.cast_signed(), by.cast_signed()));
            [x / by, signed[0].cast_unsigned(), signed[1].cast_unsigned(), (x & 0xffff) / (by & 0xffff | 1)]
        });
        assert_eq!(cl.read(&out), Vec::from_iter(want), "by {by}");
    }
}

#[test]
fn a_row_of_the_items_own_length() {
    let source = "kernel void run(global uint *out) {
        local uint table[200];
        for (uint i = get_local_id(0); i < 200; i += get_local_size(0)) table[i] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        uint id = get_global_id(0);
        for (uint i = id / 2; i < id; i++) out[id] += table[i];
    }";
    check_each_item(source, |id, _| (id / 2..id).sum());
}

#[test]
fn bytes_under_a_mask_up_to_the_end_of_their_page() {
    let source = "kernel void run(global const uchar *in, global uint *out, int skip, int count) {
        int id = get_global_id(0), at = id + skip;
        if (at >= 0 && at < count && id % 3) out[id] = in[at];
    }";
    let cl = Cl::new();
    let (kernel, bytes) = (cl.kernel(source, "run"), Vec::from_iter((0..=250).cycle().take(4096)));
    let input = cl.buffer::<u8>(&bytes);
    for skip in [-70, -3, 0, 3990, 4093] {
        let out = cl.buffer(&[999_u32; 128]);
        cl.run(&kernel, &[input.arg(), out.arg(), Arg::value(skip), Arg::value(4096)], &[128], &[64]);
        let byte = |id: i32| bytes.get(usize::try_from(id + skip).ok().filter(|_| id % 3 != 0)?);
        assert_eq!(cl.read(&out), Vec::from_iter((0..128).map(|id| byte(id).map_or(999, |&byte| byte.into()))));
    }
}

#[test]
fn an_output_larger_than_the_caches() {
    let source = "kernel void run(global uint *out, uint skip, uint count) {
        uint id = get_global_id(0);
        if (id < count) out[id + skip] = id;
    }";
    let cl = Cl::new();
    let caches =
        cl.device.global_mem_cache_size().unwrap() * u64::from(cl.device.max_compute_units().unwrap().div_ceil(16));
    let items = u32::try_from(caches / 8).unwrap().clamp(1 << 10, 1 << 26).next_power_of_two();
    let (kernel, count) = (cl.kernel(source, "run"), items - 5);
    for skip in [0, 3] {
        let out = cl.buffer(&vec![0_u32; items as usize]);
        cl.run(&kernel, &[out.arg(), Arg::value(skip), Arg::value(count)], &[out.length], &[256]);
        let want = (0..skip).map(|_| 0).chain(0..count).chain((skip..5).map(|_| 0));
        assert!(cl.read(&out).into_iter().eq(want), "{skip} words in");
    }
}
