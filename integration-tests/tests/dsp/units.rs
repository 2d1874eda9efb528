use std::fs;

use crate::{Workshop, dsp, errors_of, example, output, status};
use ferricl_integration_tests::opencl3::error_codes::ClError;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Arg, Cl, Daemon, Transport, ferricl, role};
use opencl_sys as cl;

fn load(cl: &Cl, binary: &[u8]) -> Result<Program, ClError> {
    // SAFETY: the device is the context's.
    unsafe { Program::create_from_binary(&cl.context, &[cl.device.id()], &[binary]) }
}

fn install(daemon: &Daemon, unit: &std::path::Path) {
    fs::create_dir_all(daemon.state_dir.join("units")).unwrap();
    fs::copy(unit, daemon.state_dir.join("units").join(unit.file_name().unwrap())).unwrap();
}

#[test]
fn hello_example_runs_over_tcp_from_a_file_and_once_installed() {
    let (workshop, daemon) = (Workshop::new(), Daemon::start(Transport::Tcp));
    let (unit, host) = (workshop.unit("hello", &example("hello_unit.c")), workshop.host_program(&example("hello.c")));
    let hello = |binary: &str| {
        let mut command = ferricl();
        command
            .env("FERRICL_LOG", "warn")
            .args(["run", "--server", &daemon.address, "--device", "dsp", "--"])
            .arg(&host)
            .arg(binary);
        command
    };
    assert_eq!(output(&mut hello(unit.to_str().unwrap())), "Hello World\n");
    assert!(errors_of(&mut hello("units=hello")).contains("no unit named `hello`"));
    install(&daemon, &unit);
    assert_eq!(output(&mut hello("units=hello")), "Hello World\n");
}

#[test]
fn arguments_of_every_type_arrive() {
    let source = "#include <dsp_unit.h>
        static void take(double *out, long long a, signed char b, double c, float d, unsigned short e, int *scratch, long long f, short g) {
            *scratch = 100;
            double all[] = {a, b, c, d, e, *(volatile int *)scratch, f, g};
            for (int i = 0; i < 8; i++) out[i] = all[i];
        }
        DSP_UNIT(NULL, NULL, DSP_KERNEL(\"take\", take, 9, DSP_GLOBAL_POINTER, DSP_LONG_LONG, DSP_CHAR, DSP_DOUBLE, DSP_FLOAT,
                                        DSP_USHORT, DSP_LOCAL_POINTER, DSP_LONG_LONG, DSP_SHORT));";
    let (cl, workshop) = (dsp(), Workshop::new());
    let program = load(&cl, &fs::read(workshop.unit("take", &workshop.write("take.c", source))).unwrap()).unwrap();
    let (kernel, out) = (Kernel::create(&program, "take").unwrap(), cl.blank::<f64>(8));
    let values =
        [Arg::value(-1_i64 << 40), Arg::value(-3_i8), Arg::value(0.25), Arg::value(1.5_f32), Arg::value(65535_u16)];
    let arguments: Vec<_> =
        [out.arg()].into_iter().chain(values).chain([Arg::Local(4), Arg::value(7_i64), Arg::value(-9_i16)]).collect();
    cl.run(&kernel, &arguments, &[1], &[1]);
    assert_eq!(cl.read(&out), [-(40_f64.exp2()), -3.0, 0.25, 1.5, 65535.0, 100.0, 7.0, -9.0]);

    let refusal = |arguments: &[Arg]| cl.try_launch(&kernel, arguments, &[1], &[1]).map(drop).unwrap_err().0;
    assert_eq!(refusal(&[out.arg(), Arg::value(1_i32)]), cl::CL_INVALID_ARG_SIZE);
    assert_eq!(refusal(&[Arg::value(12345_u64)]), cl::CL_INVALID_MEM_OBJECT);
    assert_eq!(Kernel::create(&program, "give").map(drop).unwrap_err().0, cl::CL_INVALID_KERNEL_NAME);
}

#[test]
fn arguments_beyond_the_registers_arrive() {
    // A float fills the register that a double has skipped, until one of them goes on the stack.
    let letters = "fdfifddldddfcdfilfsdi";
    let ty = |letter| match letter {
        'f' => ("float", "DSP_FLOAT", Arg::value(-1.5_f32), -1.5),
        'd' => ("double", "DSP_DOUBLE", Arg::value(0.1), 0.1),
        'l' => ("long long", "DSP_LONG_LONG", Arg::value(-5_i64 << 32), -5.0 * 32_f64.exp2()),
        'c' => ("signed char", "DSP_CHAR", Arg::value(-3_i8), -3.0),
        's' => ("short", "DSP_SHORT", Arg::value(-300_i16), -300.0),
        _ => ("int", "DSP_INT", Arg::value(7), 7.0),
    };
    let (mut parameters, mut body, mut types) = (String::new(), String::new(), String::new());
    for (index, (name, code, ..)) in letters.chars().map(ty).enumerate() {
        parameters += &format!(", {name} a{index}");
        body += &format!("out[{index}] = a{index};");
        types += &format!(", {code}");
    }
    let source = format!(
        "#include <dsp_unit.h>\nstatic void take(double *out{parameters}) {{ {body} }}
        DSP_UNIT(NULL, NULL, DSP_KERNEL(\"take\", take, {}, DSP_GLOBAL_POINTER{types}));",
        letters.len() + 1
    );
    let (cl, workshop) = (dsp(), Workshop::new());
    let program = load(&cl, &fs::read(workshop.unit("take", &workshop.write("take.c", source))).unwrap()).unwrap();
    let out = cl.blank::<f64>(letters.len());
    let (values, wanted): (Vec<_>, Vec<_>) = letters.chars().map(ty).map(|(.., value, number)| (value, number)).unzip();
    let arguments: Vec<_> = [out.arg()].into_iter().chain(values).collect();
    cl.run(&Kernel::create(&program, "take").unwrap(), &arguments, &[1], &[1]);
    assert_eq!(cl.read(&out), wanted);
}

#[test]
fn unit_learns_where_its_arguments_end() {
    let source = "#include <dsp_unit.h>
        static void measure(char *none, int address, char *first, char *second, unsigned *out) {
            const void *places[] = {out, out + 7, out + 8, out - 1, none, first + 1, second, (void *)address};
            for (int i = 0; i < 8; i++) out[i] = __bytes_from(places[i]);
        }
        DSP_UNIT(NULL, NULL, DSP_KERNEL(\"measure\", measure, 5, DSP_GLOBAL_POINTER, DSP_INT, DSP_LOCAL_POINTER,
                                        DSP_LOCAL_POINTER, DSP_GLOBAL_POINTER));";
    let (cl, workshop) = (dsp(), Workshop::new());
    let program =
        load(&cl, &fs::read(workshop.unit("measure", &workshop.write("measure.c", source))).unwrap()).unwrap();
    let out = cl.blank::<u32>(8);
    let arguments = [Arg::value(0_usize), Arg::value(4096), Arg::Local(10), Arg::Local(300), out.arg()];
    cl.run(&Kernel::create(&program, "measure").unwrap(), &arguments, &[1], &[1]);
    assert_eq!(cl.read(&out), [32, 4, 0, 0, 0, 9, 300, 0]);
}

#[test]
fn hello_example_keeps_within_its_buffer_whatever_size_it_is_told() {
    let (cl, workshop) = (dsp(), Workshop::new());
    let program = load(&cl, &fs::read(workshop.unit("hello", &example("hello_unit.c"))).unwrap()).unwrap();
    let kernel = Kernel::create(&program, "HelloKnl_funcA").unwrap();
    let (text, next) = (cl.buffer(&[1_u8; 6]), cl.buffer(&[1_u8; 6]));
    let statuses = [6, 7, 4096].map(|size| {
        status(&cl.try_launch(&kernel, &[text.arg(), Arg::value(size), Arg::value(0)], &[1], &[1]).unwrap())
    });
    assert_eq!((statuses, cl.read(&text), cl.read(&next)), ([0, -7102, -7102], b"Hello\0".into(), vec![1; 6]));
}

#[test]
fn installed_units_load_together_and_as_built_in_kernels() {
    if role().is_some() {
        let cl = dsp();
        assert_eq!(cl.device.built_in_kernels().unwrap(), "run_a;run_b");
        // SAFETY: the device is the context's.
        let built_in = |names| unsafe { Program::create_from_builtin_kernels(&cl.context, &[cl.device.id()], names) };
        assert_eq!(built_in("run_c").map(drop).unwrap_err().0, cl::CL_INVALID_VALUE);
        for program in [load(&cl, b"units=a,b\0").unwrap(), built_in("run_b").unwrap()] {
            cl.run(&Kernel::create(&program, "run_b").unwrap(), &[], &[1], &[1]);
        }
        return cl.run(&cl.kernel(r#"kernel void k() { printf("unit end\n"); }"#, "k"), &[], &[1], &[1]);
    }
    let (workshop, daemon) = (Workshop::new(), Daemon::start(Transport::chosen()));
    for name in ["a", "b"] {
        let source = format!(
            r#"#include <dsp_unit.h>
            #include <stdio.h>
            static void start(void) {{ puts("unit init {name}"); }}
            static void run(void) {{ printf("unit run %s %lld %.1f\n", "{name}", 1LL << 33, 0.5); }}
            static void stop(void) {{ puts("unit exit {name}"); }}
            DSP_UNIT(start, stop, DSP_KERNEL("run_{name}", run, 0));"#
        );
        install(&daemon, &workshop.unit(name, &workshop.write("unit.c", source)));
    }
    let mut client = daemon.client("loader");
    let run = "run b 8589934592 0.5";
    for line in ["init a", "init b", run, "exit b", "exit a", "init b", run, "exit b", "end"] {
        assert_eq!(client.line("unit "), line);
    }
    client.expect_success();
}

#[test]
fn damaged_unit_is_an_invalid_binary() {
    let (cl, workshop) = (dsp(), Workshop::new());
    let unit = fs::read(workshop.unit("hello", &example("hello_unit.c"))).unwrap();
    let mut flipped = unit.clone();
    flipped[unit.len() / 2] ^= 1;
    for damaged in [&flipped, &unit[..unit.len() - 1], b"\x7fELF"] {
        assert_eq!(load(&cl, damaged).map(drop).unwrap_err().0, cl::CL_INVALID_BINARY);
    }
}

#[test]
fn table_that_miscounts_its_arguments_is_refused() {
    let workshop = Workshop::new();
    workshop.write(
        "unit.c",
        "#include <dsp_unit.h>\nvoid f(int a) {}\nDSP_UNIT(NULL, NULL, DSP_KERNEL(\"f\", f, 2, DSP_INT));",
    );
    assert!(errors_of(workshop.compiler().args(["unit.c", "-o", "f.unit"])).contains("2 arguments, but 1 types"));
}
