//! A program that cannot run fails when it is built, with a log that says why.

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::program::Program;

#[track_caller]
fn assert_refused(source: &str, options: &str, reason: &str) {
    let cl = Cl::new();
    let mut program = Program::create_from_source(&cl.context, source).unwrap();
    program.build(&[cl.device.id()], options).expect_err("the program was built");
    let log = program.get_build_log(cl.device.id()).unwrap();
    assert!(log.contains(reason), "{log}");
}

#[test]
fn a_syntax_error_shows_its_line() {
    assert_refused("kernel void k() {\n  int x = ;\n}", "", "program.cl:2:11: error: expected expression");
}

#[test]
fn an_undefined_function_is_named() {
    assert_refused(
        "int absent(int);\nkernel void k() { absent(1); }",
        "",
        "program.cl:2: error: undefined function `absent`",
    );
}

#[test]
fn the_code_generators_primitives_are_out_of_reach() {
    assert_refused(
        "void *__ferricl_group_slots(void); kernel void k() { __ferricl_group_slots(); }",
        "",
        "undefined function",
    );
}

#[test]
fn an_undefined_variable_is_named() {
    assert_refused("extern constant int n; kernel void k(global int *p) { *p = n; }", "", "undefined variable `n`");
}

#[test]
fn recursion_is_refused() {
    let source =
        "int odd(int); int even(int n) { return !n || odd(n - 1); } int odd(int n) { return n && even(n - 1); }
        kernel void k(global int *p) { *p = even(*p); }";
    assert_refused(source, "", "`even` is recursive");
}

#[test]
fn assembly_and_another_devices_intrinsics_are_refused() {
    assert_refused(r#"kernel void k() { __asm__ volatile("nop"); }"#, "", "inline assembly is not supported");
    assert_refused(r#"__asm__("nop"); kernel void k() {}"#, "", "inline assembly is not supported");
    assert_refused("kernel void k(global int *p) { *p = __nvvm_read_ptx_sreg_tid_x(); }", "", "another device");
}

#[test]
fn misspelt_and_unsafe_options_are_refused() {
    let misspelt =
        ["-cl-fast-relaxed-maths", "-fast-relaxed-math", "-cl-mad_enable", "-mad-enable", "-Werorr", "-Weror"];
    for option in misspelt.into_iter().chain(["-load", "-include", "-fplugin=x", "-funsigned-char", "-create-library"])
    {
        assert_refused("kernel void k() {}", option, &format!("`{option}` is"));
    }
    assert_refused("kernel void k() {}", "-D", "`-D` needs a value");
    assert_refused("kernel void k() {}", "-cl-std=CL2.5", "this device reads CL1.0, CL1.1, CL1.2, CL2.0, CL3.0");
}

#[test]
fn the_log_names_what_opencl_c_2_0_lacks() {
    for source in [
        "kernel void k(read_only pipe int p) {}",
        "kernel void k() { enqueue_kernel(get_default_queue(), 0, ndrange_1D(1), ^{}); }",
    ] {
        assert_refused(source, "-cl-std=CL2.0", "without pipes, blocks and device-side enqueue");
    }
}

#[test]
fn werror_makes_a_warning_fatal() {
    let source = "#warning beware\nkernel void k() {}";
    Cl::new().build(source, "");
    assert_refused(source, "-Werror", "error: beware");
}

#[test]
fn a_variable_past_the_devices_limit_is_refused() {
    assert_refused("global char big[CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE + 1];", "-cl-std=CL3.0", "`big` takes");
}
