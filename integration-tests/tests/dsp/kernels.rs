use crate::random;
use crate::{dsp, is_hexagon, status};
use ferricl_integration_tests::opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use ferricl_integration_tests::{Arg, Cl, another_client, role};

#[test]
fn device_is_a_32_bit_opencl_1_2_accelerator() {
    let cl = dsp();
    assert!(cl.device.version().unwrap().starts_with("OpenCL 1.2 "));
    assert!(!is_hexagon(&cl) || cl.device.name().unwrap().contains("emulated"));
    assert!(!cl.device.image_support().unwrap() && cl.device.max_work_group_size().unwrap() >= 16_384);
    let out = cl.blank::<u32>(2);
    cl.run(
        &cl.kernel("kernel void k(global uint *p) { p[0] = sizeof p; p[1] = sizeof(size_t); }", "k"),
        &[out.arg()],
        &[1],
        &[],
    );
    assert_eq!((cl.device.address_bits().unwrap(), cl.read(&out)), (32, vec![4, 4]));
    assert!(cl.try_build("kernel void k() {}", "-cl-std=CL3.0").is_err());
}

#[test]
fn generated_kernels_give_the_same_bits_as_in_c() {
    random::check(&dsp(), random::seeds(0..25), true, &[("", 1)]);
}

#[test]
fn constant_data_has_one_address_in_all_kernels() {
    let source = "constant int table[4] = {1, 2, 3, 4};
        kernel void keep(global int *p) { *p = (size_t)(table + 2); }
        kernel void find(global int *p) { *p = (constant int *)*p - table; }";
    let cl = dsp();
    let (program, word) = (cl.build(source, ""), cl.buffer(&[0]));
    for name in ["keep", "find"] {
        cl.run(
            &ferricl_integration_tests::opencl3::kernel::Kernel::create(&program, name).unwrap(),
            &[word.arg()],
            &[1],
            &[],
        );
    }
    assert_eq!(cl.read(&word), [2]);
}

#[test]
fn exact_arithmetic_gives_the_same_bits_as_on_the_cpu() {
    let source = "#define OPERATIONS(T, U) { T a = as_##T((U)in[i]), b = as_##T((U)in[i ^ 1]), c = -a * b; int e = in[i] % 300; \
        T results[] = {a / b, sqrt(a), fma(a, b, c), fmod(a, b), floor(a), ceil(a), rint(a), round(a), trunc(a), ldexp(a, e)}; \
        for (int k = 0; k < 10; k++) *out++ = isnan(results[k]) ? 0 : as_##U(results[k]); }
    kernel void k(global const ulong *in, global ulong *out) {
        size_t i = get_global_id(0);
        out += 22 * i;
        OPERATIONS(float, uint) OPERATIONS(double, ulong)
        vstore_half(isnan(as_float((uint)in[i])) ? 0 : as_float((uint)in[i]), 0, (global half *)out);
        out[1] = (long)in[i] / ((long)in[i ^ 1] >> i % 60 | 1) + in[i] % (in[i ^ 1] >> i % 60 | 1);
    }";
    let mut rng = fastrand::Rng::with_seed(1);
    let near_one = |bits: u64| bits & 0x81ff_ffff_87ff_ffff | 0x4000_0000_4000_0000;
    let input: Vec<u64> = (0..2048).map(|i| if i < 1024 { rng.u64(..) } else { near_one(rng.u64(..)) }).collect();
    let [cpu, dsp] = [Cl::new(), dsp()].map(|cl| {
        let (input, out) = (cl.buffer(&input), cl.blank::<u64>(22 * input.len()));
        cl.run(&cl.kernel(source, "k"), &[input.arg(), out.arg()], &[input.length], &[]);
        cl.read(&out)
    });
    let differing = cpu.iter().zip(&dsp).enumerate().find(|(_, (cpu, dsp))| cpu != dsp);
    assert_eq!(differing.map(|(index, results)| (index / 22, index % 22, results)), None);
}

#[test]
fn a_nan_survives_limits_and_mathematical_functions() {
    let source = "kernel void k(global int *out) {
        volatile float single = NAN;
        float x = single;
        double y = single;
        out[0] = isnan(x > 90 ? 90 : x) + isnan(y < 0 ? 0 : y) + isnan(exp(x)) + isnan(exp(y)) + isnan(erf(x));
    }";
    let cl = dsp();
    let out = cl.blank::<i32>(1);
    cl.run(&cl.kernel(source, "k"), &[out.arg()], &[1], &[]);
    assert_eq!(cl.read(&out), [5]);
}

#[test]
fn rotations_wrap_their_amounts() {
    let body = "volatile uint32_t by = 100; uint32_t word = 0x80000001; uint64_t pair = word;
        out[0] = __builtin_rotateleft32(word, by); out[1] = __builtin_rotateright64(pair, by) >> 32;";
    assert_eq!(crate::in_both_languages(&dsp(), body, 2), [[0x18, 0x0800_0000]; 2]);
}

#[test]
fn large_groups_meet_at_barriers_and_atomics_are_exact_across_cores() {
    let source = "kernel void k(global uint *total, local uint *words) {
        words[get_local_id(0)] = get_local_id(0) % 3;
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_add(total, words[get_local_size(0) - 1 - get_local_id(0)]);
    }";
    let cl = dsp();
    let total = cl.blank::<u32>(1);
    cl.run(&cl.kernel(source, "k"), &[total.arg(), Arg::Local(4 << 14)], &[8 << 14], &[1 << 14]);
    assert_eq!(cl.read(&total), [8 * (0..1 << 14).map(|id| id % 3).sum::<u32>()]);
}

#[test]
fn tasks_on_an_out_of_order_queue_run_at_once() {
    let source = "kernel void meet(volatile global uint *arrived, uint all) {
        atomic_or(arrived, 1 << __core_num());
        for (ulong start = __clock64(); popcount(*arrived) < all;)
            if (__clock64() - start > 60000000ul * __dsp_frequency()) return;
    }";
    let mut cl = dsp();
    cl.queue =
        CommandQueue::create_default_with_properties(&cl.context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0).unwrap();
    let (kernel, arrived, cores) =
        (cl.kernel(source, "meet"), cl.blank::<u32>(1), cl.device.max_compute_units().unwrap());
    let tasks: Vec<_> =
        (0..cores).map(|_| cl.try_launch(&kernel, &[arrived.arg(), Arg::value(cores)], &[1], &[1]).unwrap()).collect();
    assert!(tasks.iter().all(|task| status(task) == 0));
    assert_eq!(cl.read(&arrived), [(1 << cores) - 1]);
}

#[test]
fn new_code_at_an_old_address_runs_afresh() {
    let cl = dsp();
    let out = cl.blank::<u32>(4);
    for value in [11, 22, 33] {
        let kernel = cl.kernel(&format!("kernel void k(global uint *p) {{ p[get_global_id(0)] = {value}; }}"), "k");
        cl.run(&kernel, &[out.arg()], &[4], &[1]);
        assert_eq!(cl.read(&out), [value; 4]);
    }
}

#[test]
fn printf_reaches_the_client() {
    if role().is_some() {
        let cl = dsp();
        return cl.run(
            &cl.kernel(
                r#"kernel void k() { printf("dsp: %s %v2hd %.1f %ld\n", "text", (short2)(1, -2), 2.5f, -1L << 40); }"#,
                "k",
            ),
            &[],
            &[1],
            &[],
        );
    }
    assert_eq!(another_client("printer").line("dsp: "), "text 1,-2 2.5 -1099511627776");
}

#[test]
fn writes_and_tasks_wait_their_turn_however_many_pile_up_behind_slow_kernels() {
    const SOURCE: &str = "kernel void k(global int *count, ulong cycles) { __cycle_delay(cycles); atomic_inc(count); }";
    let mut cl = dsp();
    let (slow, count, mut large) = (cl.kernel(SOURCE, "k"), cl.buffer(&[0]), cl.blank::<u8>(300 << 20));
    cl.try_launch(&slow, &[count.arg(), Arg::value(1_000_000_000_u64)], &[1], &[]).unwrap();
    cl.write(&mut large, &vec![1; 300 << 20]);

    cl.queue =
        CommandQueue::create_default_with_properties(&cl.context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0).unwrap();
    for task in 0..10_000 {
        let cycles = if task < 4 { 1_000_000_000_u64 } else { 0 };
        cl.try_launch(&slow, &[count.arg(), Arg::value(cycles)], &[1], &[]).unwrap();
    }
    cl.queue.finish().unwrap();
    assert_eq!(cl.read(&count), [10_001]);
}
