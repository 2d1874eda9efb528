//! The sub-group extensions, from OpenCL C and from the SPIR-V that Clang makes of the same source.

use std::io::Write;
use std::process::{Command, Stdio};

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;

/// The source, through Clang's own SPIR-V back end.
pub fn through_spirv(cl: &Cl, source: &str) -> Program {
    let mut clang = Command::new("clang-22");
    clang.args(["-c", "--target=spirv64", "-xcl", "-cl-std=CL3.0", "-O1", "-cl-no-stdinc", "-include", "opencl-c.h"]);
    clang.args(["-mllvm", "--spirv-ext=+SPV_KHR_subgroup_rotate,+SPV_INTEL_subgroups", "-o", "-", "-"]);
    let mut clang = clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang-22 is not installed");
    write!(clang.stdin.take().unwrap(), "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{source}").unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success());
    let (mut program, device) = (Program::create_from_il(&cl.context, &output.stdout).unwrap(), cl.device.id());
    program.build(&[device], "").map_err(|_| program.get_build_log(device).unwrap()).unwrap();
    program
}

/// One item's view of its sub-group.
struct View<'a> {
    lane: usize,
    width: usize,
    /// Each lane's `x`, if it is there and active.
    values: &'a [Option<i64>],
}

impl View<'_> {
    fn at(&self, lane: usize) -> Option<i64> {
        *self.values.get(lane)?
    }

    fn within(&self, lanes: std::ops::Range<usize>) -> impl Iterator<Item = i64> {
        lanes.filter_map(|lane| self.at(lane))
    }

    fn all(&self) -> impl Iterator<Item = i64> {
        self.within(0..self.width)
    }

    fn before(&self) -> impl Iterator<Item = i64> {
        self.within(0..self.lane)
    }

    fn so_far(&self) -> impl Iterator<Item = i64> {
        self.within(0..self.lane + 1)
    }

    fn cluster(&self) -> impl Iterator<Item = i64> {
        self.within(self.lane & !3..(self.lane | 3) + 1)
    }

    fn odd_lanes(&self) -> i64 {
        (0..self.width).filter(|&lane| self.at(lane).is_some_and(|x| x & 1 == 1)).map(|lane| 1 << lane).sum()
    }

    fn lane(&self) -> i64 {
        self.lane.try_into().unwrap()
    }
}

/// An expression of `x`, which is from -50 to 50, and its value where that is defined.
type Case = (&'static str, fn(&View) -> Option<i64>);

/// Has the items for which `active` holds evaluate each case.
fn check(active: &str, cases: &[Case]) {
    let (cl, columns) = (Cl::new(), cases.len() + 4);
    let stores: String = cases.iter().enumerate().map(|(n, case)| format!("out[4 + {n}] = {};\n", case.0)).collect();
    for (size, local, in_spirv) in [(0, [37, 1], false), (8, [3, 7], false), (16, [64, 2], true), (32, [75, 1], false)]
    {
        let attribute =
            if size > 0 { format!("__attribute__((intel_reqd_sub_group_size({size})))") } else { "".into() };
        let source = format!(
            "{attribute} kernel void run(global long *out) {{
                uint i = get_global_id(1) * get_global_size(0) + get_global_id(0), lane = get_sub_group_local_id();
                int x = (int)((i * 2654435761u >> 9) % 101) - 50;
                out += i * {columns};
                out[0] = lane; out[1] = get_max_sub_group_size(); out[2] = x; out[3] = {active};
                if ({active}) {{ {stores} }}
            }}"
        );
        let version = if size == 32 { "-cl-std=CL1.2" } else { "-cl-std=CL3.0" };
        let program = if in_spirv { through_spirv(&cl, &source) } else { cl.build(&source, version) };
        let out = cl.blank::<i64>(local[0] * local[1] * 2 * columns);
        cl.run(&Kernel::create(&program, "run").unwrap(), &[out.arg()], &[local[0], local[1] * 2], &local);
        let out = cl.read(&out);
        for items in Vec::from_iter(out.chunks(columns)).chunk_by(|_, next| next[0] != 0) {
            let values = Vec::from_iter(items.iter().map(|item| (item[3] != 0).then_some(item[2])));
            let width = items[0][1].try_into().unwrap();
            assert!(size == 0 || size == width);
            for (lane, item) in items.iter().enumerate().filter(|(_, item)| item[3] != 0) {
                for ((expression, expected), &got) in cases.iter().zip(&item[4..]) {
                    let expected = expected(&View { lane, width, values: &values }).unwrap_or(got);
                    assert_eq!(got, expected, "{expression} in lane {lane} of {values:?}, local size {local:?}");
                }
            }
        }
    }
}

#[test]
fn values_of_every_width_move_between_items() {
    check(
        "1",
        &[
            ("sub_group_shuffle((char)x, x & 3)", |it| it.at((it.at(it.lane)? & 3).try_into().ok()?)),
            ("sub_group_shuffle_xor((long)x << 33, 3) >> 33", |it| it.at(it.lane ^ 3)),
            ("sub_group_shuffle_up((half)x, 2)", |it| it.at(it.lane.checked_sub(2)?)),
            ("sub_group_shuffle_down((double)x, 1)", |it| it.at(it.lane + 1)),
            ("sub_group_rotate((short)x, -3)", |it| it.at((it.lane + it.width - 3) % it.width)),
            ("sub_group_clustered_rotate((float)x, 1, 4)", |it| it.at(it.lane & !3 | (it.lane + 1) & 3)),
            ("sub_group_broadcast((int3)(0, x, 1), 2).y", |it| it.at(2)),
            ("intel_sub_group_shuffle((float4)(x), 1).w", |it| it.at(1)),
            ("intel_sub_group_shuffle_xor((short2)(x), 1).y", |it| it.at(it.lane ^ 1)),
            ("intel_sub_group_shuffle_down(x, -x, 3)", |it| match it.lane + 3 {
                lane if lane < it.width => it.at(lane),
                lane => Some(-it.at(lane - it.width)?),
            }),
            ("intel_sub_group_shuffle_up(-x, x, 2)", |it| match it.lane {
                0 | 1 => Some(-it.at(it.lane + it.width - 2)?),
                lane => it.at(lane - 2),
            }),
        ],
    );
}

#[test]
fn narrow_types_reduce_and_scan() {
    check(
        "1",
        &[
            ("sub_group_reduce_add((uchar)x)", |it| Some(it.all().sum::<i64>() & 255)),
            ("sub_group_scan_exclusive_min((char)x)", |it| it.before().min().or(Some(127))),
            ("sub_group_scan_inclusive_add((half)x)", |it| Some(it.so_far().sum())),
            ("sub_group_reduce_max((short)x)", |it| it.all().max()),
        ],
    );
}

#[test]
fn only_active_items_vote() {
    check(
        "x % 3 != 0",
        &[
            ("sub_group_elect() != 0", |it| Some((it.before().count() == 0).into())),
            ("sub_group_non_uniform_all(x % 3) != 0", |_| Some(1)),
            ("sub_group_non_uniform_any(x > 40) != 0", |it| Some(it.all().any(|x| x > 40).into())),
            ("sub_group_non_uniform_all_equal((float)(x > -45)) != 0", |it| {
                Some((it.all().all(|x| x > -45) || it.all().all(|x| x <= -45)).into())
            }),
            ("sub_group_broadcast_first((long)x)", |it| it.all().next()),
            ("sub_group_ballot(x & 1).x", |it| Some(it.odd_lanes())),
            ("sub_group_inverse_ballot((uint4)(0xaaaaaaaa)) != 0", |it| Some(it.lane() & 1)),
            ("sub_group_ballot_bit_extract(sub_group_ballot(x & 1), 2) != 0", |it| Some(it.odd_lanes() >> 2 & 1)),
            ("sub_group_ballot_bit_count((uint4)(~0u))", |it| it.width.try_into().ok()),
            ("sub_group_ballot_exclusive_scan(sub_group_ballot(1))", |it| it.before().count().try_into().ok()),
            ("sub_group_ballot_find_msb(sub_group_ballot(x & 1))", |it| Some(it.odd_lanes().checked_ilog2()?.into())),
            ("get_sub_group_gt_mask().x", |it| Some((1 << it.width) - (2 << it.lane))),
        ],
    );
}

#[test]
fn only_active_items_reduce_and_scan() {
    check(
        "x % 3 != 0",
        &[
            ("sub_group_non_uniform_reduce_add((float)x)", |it| Some(it.all().sum())),
            ("sub_group_non_uniform_scan_inclusive_mul((long)x)", |it| it.so_far().reduce(i64::wrapping_mul)),
            ("sub_group_non_uniform_scan_exclusive_max((short)x)", |it| it.before().max().or(Some(-32768))),
            ("sub_group_non_uniform_scan_inclusive_xor(x)", |it| it.so_far().reduce(|a, b| a ^ b)),
            ("sub_group_non_uniform_scan_exclusive_logical_and(x & 6) != 0", |it| {
                Some(it.before().all(|x| x & 6 != 0).into())
            }),
            ("sub_group_clustered_reduce_min(x, 4)", |it| it.cluster().min()),
            ("sub_group_clustered_reduce_or((char)x, 4)", |it| it.cluster().reduce(|a, b| a | b)),
        ],
    );
}
