use std::process::Command;

use crate::{Workshop, dsp, errors_of, example, is_hexagon, output};
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Daemon, Transport, ferricl};

fn run_with(source: &str, options: &str, words: usize) -> Vec<u32> {
    let cl = dsp();
    let out = cl.blank::<u32>(words);
    cl.run(&Kernel::create(&cl.build(source, options), "k").unwrap(), &[out.arg()], &[1], &[]);
    cl.read(&out)
}

#[test]
fn fir_example_matches_the_host_over_tcp() {
    let (workshop, daemon) = (Workshop::new(), Daemon::start(Transport::Tcp));
    let object = workshop.object("fir filter", &std::fs::read_to_string(example("fir_filter.c")).unwrap());
    let host = workshop.host_program(&example("fir.c"));
    let printed =
        output(ferricl().args(["run", "--server", &daemon.address, "--device", "dsp", "--"]).arg(host).arg(object));
    assert!(printed.contains("Every sample matches"), "{printed}");
}

#[test]
fn archive_gives_only_the_members_that_are_needed() {
    let workshop = Workshop::new();
    let members = [
        workshop.object("inner", "int inner(int x) { return x + 1; }"),
        workshop.object("outer", "int inner(int); int outer(int x) { return 2 * inner(x); }"),
        workshop.object("unused", "int missing(void); int unused(void) { return missing(); }"),
    ];
    output(Command::new("ar").arg("rc").arg(workshop.path("lib.a")).args(members));
    let options = workshop.path("lib.a").display().to_string();
    assert_eq!(run_with("int outer(int); kernel void k(global int *p) { *p = outer(20); }", &options, 1), [42]);
}

#[test]
fn c_has_data_a_heap_function_pointers_and_its_own_sections() {
    let source = r#"#include <stdint.h>
        #include <stdlib.h>
        #include <string.h>
        __attribute__((section(".fast"))) int fast[2] = {5, 6};
        static short counts[100];
        static int twice(int x) { return 2 * x; }
        int (*volatile operation)(int) = twice;
        void work(uint32_t *out, int choice) {
            char *text = strcpy(malloc(10), "hexagon");
            text = realloc(text, 5000);
            switch (choice) { case 0: counts[1]++; case 1: counts[7] += 2; case 2: counts[9] = 3; case 3: counts[choice] -= 4; case 4: fast[1]++; }
            out[0] = strlen(text); out[1] = operation(fast[1]) + counts[7]; out[2] = (uintptr_t)fast >> 24;
            out[3] = (uintptr_t)memalign(4096, 1) % 4096; out[4] = !malloc(1 << 30);
            free(text);
        }"#;
    let workshop = Workshop::new();
    let caller = "void work(global uint *, int); kernel void k(global uint *p) { work(p, 1); }";
    assert_eq!(run_with(caller, &workshop.object("work", source), 5), [7, 16, 0x8f, 0, 1]);
}

#[test]
fn tis_dialect_may_call_c_without_a_declaration() {
    let workshop = Workshop::new();
    let object = workshop.object("set", "void set(int *p, double a, int b) { *p = 10 * a + b; }");
    assert_eq!(run_with("kernel void k(global int *p) { set((void *)p, 1.5, 9); }", &object, 1), [24]);
}

#[test]
fn link_errors_name_their_cause() {
    let (cl, workshop) = (dsp(), Workshop::new());
    let calls = "int f(void); kernel void k(global int *p) { *p = f(); }";
    let [one, two] =
        [1, 2].map(|value| workshop.object(&format!("f{value}"), &format!("int f(void) {{ return {value}; }}")));
    let text = workshop.write("text.o", "not an object").display().to_string();
    let cases = [
        (String::new(), "undefined symbol `f`"),
        (format!("{one} {two}"), "`f` is defined twice"),
        ("absent.o".into(), "cannot link `absent.o`"),
        (text, if is_hexagon(&cl) { "not a Hexagon object" } else { "not an Arm object" }),
    ];
    for (options, reason) in cases {
        let log = cl.try_build(calls, &options).map(drop).unwrap_err();
        assert!(log.contains(reason), "{log}");
    }
}

#[test]
fn compile_reports_errors_and_spares_its_input() {
    let workshop = Workshop::new();
    workshop.write("bad.c", "int f(void) { return }");
    assert!(errors_of(workshop.compiler().args(["-c", "bad.c", "-o", "bad.o"])).contains("bad.c:1:"));
    assert!(!workshop.path("bad.o").exists());
    assert!(errors_of(workshop.compiler().args(["-c", "bad.c", "-o", "./bad.c"])).contains("also an input"));
}

#[test]
fn compile_builds_for_the_cpu_too() {
    use ferricl_integration_tests::opencl3::program::Program;
    let (cl, workshop) = (ferricl_integration_tests::Cl::new(), Workshop::new());
    let source = workshop.write("k.cl", "kernel void k(global int *p) { *p = VALUE; }");
    output(ferricl().args(["compile", "-DVALUE=8", "-o"]).arg(workshop.path("k.bin")).arg(&source));
    let binary = std::fs::read(workshop.path("k.bin")).unwrap();
    let (program, out) =
        (Program::create_and_build_from_binary(&cl.context, &[&binary], "").unwrap(), cl.blank::<i32>(1));
    cl.run(&Kernel::create(&program, "k").unwrap(), &[out.arg()], &[1], &[]);
    assert_eq!(cl.read(&out), [8]);
    assert!(Program::create_and_build_from_binary(&dsp().context, &[&binary], "").is_err());
    assert!(output(ferricl().args(["compile", "-S", "-DVALUE=8"]).arg(source)).contains("__ferricl_run_group:"));
}
