//! What differs between Hexagon and Arm's cores.

use std::process::Command;

use crate::{DEFAULT_MAP, Workshop, dsp, errors_of, example, output, status};
use ferricl_integration_tests::{Arg, Cl, ferricl};

/// The tests of this suite that depend most on the processor's code, calling convention and library.
const ON_EACH_CORE: &[&str] = &[
    "extensions::abort_and_exit_fail_only_their_own_launch",
    "builtins::dot_products_heed_each_operands_sign",
    "kernels::exact_arithmetic_gives_the_same_bits_as_on_the_cpu",
    "kernels::new_code_at_an_old_address_runs_afresh",
    "kernels::printf_reaches_the_client",
    "processors::conversions_atomics_and_structures_are_as_on_the_cpu",
    "processors::fault_within_an_atomic_holds_up_no_later_one",
    "units::arguments_beyond_the_registers_arrive",
];

#[test]
fn arms_cores_run_opencl_c_and_c() {
    let workshop = Workshop::new();
    for processor in ["cortex-r5", "cortex-m4", "cortex-m7"] {
        let map = workshop.write("map.toml", format!("processor = {processor:?}\n{DEFAULT_MAP}"));
        let mut suite = Command::new(std::env::current_exe().unwrap());
        suite.env("FERRICL_DSP_MEMORY_MAP", map).env_remove("FERRICL_TEST_SERVER").arg("--exact").args(ON_EACH_CORE);
        let printed = output(&mut suite);
        assert!(printed.contains(&format!("{} passed", ON_EACH_CORE.len())), "{processor}: {printed}");
    }
}

#[test]
fn conversions_atomics_and_structures_are_as_on_the_cpu() {
    let source = "typedef struct { char tag; float4 four; short last; } Item;
    constant Item items[2] = {{1, (float4)(2, 3, 4, 5), 6}, {7, (float4)(8, 9, 10, 11), 12}};
    #define BITS(x) (isnan(x) ? 0 : as_ulong((double)(x)))
    kernel void k(global const ulong *in, global ulong *out, Item given) {
        size_t i = get_global_id(0);
        ulong n = in[i] >> i % 64;
        double a = as_double(in[i]), b = as_double(in[i ^ 1]);
        float f = as_float((uint)in[i]);
        ulong results[] = {BITS(a + b), BITS(a - b), BITS(a * b), BITS((float)a), BITS(f), BITS((float)n), BITS((double)n),
            BITS((float)-(long)(n / 2)), BITS((double)(int)n), convert_long_sat(a), convert_ulong_sat(f), convert_int_sat(a),
            (a < b) + 2 * (a == b) + 4 * (a >= b) + 8 * isunordered(a, b), BITS(vload_half(i, (global half *)in)),
            items[i % 2].four.y + items[i % 2].last + given.four.x + given.last};
        for (int k = 0; k < 15; k++) out[1 + 15 * i + k] = results[k];
        atom_add(out, n);
    }";
    let edges =
        [0.0, -0.0, f64::INFINITY, -f64::INFINITY, f64::NAN, 5e-324, -f64::MAX, 1.0, -1.0, 9.223372036854776e18];
    let pairs = edges.iter().flat_map(|a| edges.iter().flat_map(|b| [a.to_bits(), b.to_bits()]));
    let mut rng = fastrand::Rng::with_seed(2);
    let random = (0..1848)
        .map(|i| if i < 600 { rng.u64(..) } else { rng.u64(..) & 0x83ff_ffff_8fff_ffff | 0x4000_0000_4000_0000 });
    let input: Vec<u64> = pairs.chain(random).collect();
    let given = [0, 0, 0, 0, 100_f32.to_bits(), 0, 0, 0, 1000, 0, 0, 0];
    let [cpu, dsp] = [Cl::new(), dsp()].map(|cl| {
        let (input, out) = (cl.buffer(&input), cl.blank::<u64>(1 + 15 * input.len()));
        cl.run(&cl.kernel(source, "k"), &[input.arg(), out.arg(), Arg::value(given)], &[input.length], &[]);
        cl.read(&out)
    });
    let differing = cpu[1..].iter().zip(&dsp[1..]).enumerate().find(|(_, (cpu, dsp))| cpu != dsp);
    assert_eq!(differing.map(|(index, results)| (index / 15, index % 15, results)), None);
    assert_eq!((dsp[0], dsp[15]), (cpu[0], 1109));
}

#[test]
fn fault_within_an_atomic_holds_up_no_later_one() {
    let source = "kernel void k(global long *sum, uint at) { atom_add(at ? (global long *)at : sum, 5); }";
    let cl = dsp();
    let (kernel, sum) = (cl.kernel(source, "k"), cl.buffer(&[0_i64]));
    let statuses =
        [64_u32, 0].map(|at| status(&cl.try_launch(&kernel, &[sum.arg(), Arg::value(at)], &[1], &[1]).unwrap()));
    assert_eq!((statuses, cl.read(&sum)), ([opencl_sys::CL_OUT_OF_RESOURCES, 0], vec![5]));
}

#[test]
fn processor_at_the_end_of_the_map_is_sent_to_its_top() {
    let workshop = Workshop::new();
    let map = workshop.write("map.toml", format!("{DEFAULT_MAP}processor = \"cortex-r5\""));
    let errors = errors_of(workshop.compiler().env("FERRICL_DSP_MEMORY_MAP", map).arg("--linker-script"));
    assert!(errors.contains("move it to the top"), "{errors}");
}

#[test]
fn code_for_another_processor_or_calling_convention_is_refused() {
    let workshop = Workshop::new();
    let compile = |target, arguments: &[&str]| {
        let mut command = workshop.compiler();
        command.args(["--target", target]).args(arguments);
        command
    };
    workshop.write("f.c", "float f(float x) { return x + 1; }");
    output(&mut compile("cortex-m4", &["-c", "f.c", "-o", "m4.o"]));
    assert!(errors_of(&mut compile("hexagon", &["m4.o", "-o", "f.unit"])).contains("not a Hexagon object"));
    output(Command::new("clang-22").current_dir(workshop.path("")).args(["--target=armv7r-none-eabi", "-c", "f.c"]));
    assert!(errors_of(&mut compile("cortex-r5", &["f.o", "-o", "f.unit"])).contains("-mfloat-abi=hard"));

    output(&mut compile("cortex-m7", &[example("hello_unit.c").to_str().unwrap(), "-o", "m7.unit"]));
    let errors = errors_of(&mut compile("cortex-r5", &["m7.unit", "-o", "r5.unit"]));
    assert!(errors.contains(r#"built for "cortex-m7", and this device is "cortex-r5""#), "{errors}");
    assert!(
        errors_of(ferricl().args(["compile", "--target", "cortex-r5", "-S"]).arg(workshop.path("f.c")))
            .contains("--device dsp")
    );
}
