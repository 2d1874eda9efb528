//! What a program defines is there, once, and is its own whatever it is named.

use std::ffi::CString;

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::opencl3::types::cl_program;

/// Runs the kernels in turn on one buffer, and gives its first word.
fn result_of(cl: &Cl, program: cl_program, kernels: &[&str]) -> i64 {
    let out = cl.buffer(&[0_i64; 64]);
    for name in kernels {
        let kernel = cl3::kernel::create_kernel(program, &CString::new(*name).unwrap()).unwrap();
        cl.run(&Kernel::new(kernel), &[out.arg()], &[1], &[]);
    }
    cl.read(&out)[0]
}

#[track_caller]
fn assert_gives(source: &str, kernels: &[&str], expected: i64) {
    let cl = Cl::new();
    for options in ["-cl-std=CL3.0 -Werror", "-cl-std=CL3.0 -cl-opt-disable"] {
        assert_eq!(result_of(&cl, cl.build(source, options).get(), kernels), expected, "{source} with {options}");
    }
}

#[test]
fn an_inline_definition_is_enough() {
    for start in [
        "__attribute__((noinline)) inline",
        "__attribute__((noinline, gnu_inline)) extern inline",
        "__attribute__((noinline, overloadable)) inline",
        "inline int f(int); __attribute__((optnone)) inline",
        "extern inline",
    ] {
        assert_gives(
            &format!("{start} int f(int x) {{ return x + 7; }} kernel void k(global long *p) {{ *p = f(*p); }}"),
            &["k"],
            7,
        );
    }
    assert_gives("inline kernel void k(global long *p) { *p += 7; }", &["k"], 7);
    let source = "inline kernel void k(global long *); kernel void twice(global long *p) { k(p); k(p); }
        inline kernel void k(global long *p) { *p += 7; }";
    assert_gives(source, &["k", "twice"], 21);
}

#[test]
fn units_may_share_inline_definitions() {
    let cl = Cl::new();
    let header = "__attribute__((noinline)) inline int f(int x) { return x + 7; }
        inline kernel void shared(global long *p) { *p *= 2; }";
    let units =
        ["int g(int x) { return f(x); }", "int g(int); kernel void k(global long *p) { *p = f(g(*p)); }"].map(|text| {
            let mut program = Program::create_from_source(&cl.context, &format!("{header}{text}")).unwrap();
            program.compile(&[cl.device.id()], "", &[], &[]).unwrap();
            program
        });
    let inputs = units.each_ref().map(Program::get);
    // SAFETY: the handles are live, and there is no callback.
    let linked = unsafe { cl3::program::link_program(cl.context.get(), &[], c"", &inputs, None, std::ptr::null_mut()) };
    assert_eq!(result_of(&cl, linked.unwrap(), &["k", "shared"]), 28);
}

#[test]
fn a_name_from_the_c_library_is_the_programs_own() {
    for (source, expected) in [
        ("static float fmodf(float x, float y) { return x - y * floor(x / y); } BODY(*p = fmodf(-1.0f, 8.0f))", 7),
        ("float sqrtf(float x) { return x + 1; } int ffs(int x) { return x; } BODY(*p = sqrtf(16) + ffs(8))", 25),
        // The compiler makes calls of its own to these.
        (
            "void memcpy(global long *p) { *p += 1; } typedef struct { long a[30]; } S;
          BODY(memcpy(p); __builtin_memcpy(p + 1, p, 8 * *p); ((global S *)p)[1] = *(global S *)p; *p += p[31])",
            2,
        ),
        ("global int fmodf = 5; BODY(*p = __builtin_exp2f(*p + 3) + fmodf); global int exp2f = 1;", 13),
        // The vector form of a built-in function is made from its scalar form.
        (
            "__attribute__((overloadable)) float cbrt(float x) { return 1; }
          __attribute__((overloadable)) float2 cbrt(float2);
          BODY(*p = cbrt(*p + 8.0f) + 10 * rint(cbrt((float2)(*p + 8)).x))",
            21,
        ),
    ] {
        assert_gives(
            &format!("#define BODY(...) kernel void k(global long *p) {{ __VA_ARGS__; }}\n{source}"),
            &["k"],
            expected,
        );
    }
    assert_gives("kernel void memset(global long *p) { __builtin_memset(p, 1, *p + 2); }", &["memset"], 0x101);
}

#[test]
fn constant_data_has_one_address() {
    let table = "constant int table[4] = {1, 2, 3, 4};";
    for source in [
        format!("{table} constant int *global third = table + 2; #define THIRD third\n#define FIRST table"),
        format!(
            "{table} constant int *constant thirds[] = {{table + 2}}; #define THIRD thirds[*p]\n#define FIRST table"
        ),
        "const global int table[4] = {1, 2, 3, 4}; #define THIRD (table + 2)\n#define FIRST table".into(),
        "constant char *text(void) { return \"\\1\\2\\3\"; } #define THIRD (text() + 2)\n#define FIRST text()".into(),
    ] {
        let kernels = "kernel void keep(global long *p) { *p = (long)THIRD; }
            kernel void find(global long *p) { *p = (*p - (long)FIRST) / sizeof *FIRST + 10 * FIRST[p[1] + 2]; }";
        assert_gives(&format!("{}\n{kernels}", source.replacen("#define", "\n#define", 1)), &["keep", "find"], 32);
    }
}

#[test]
fn a_last_line_needs_no_newline() {
    let cl = Cl::new();
    assert_eq!(
        result_of(&cl, cl.build("kernel void k(global long *p) { *p = __LINE__; } // end", "-Werror").get(), &["k"]),
        1
    );
}

#[test]
fn a_binary_of_the_first_revision_is_described_anew() {
    let (cl, options) = (Cl::new(), "-cl-std=CL3.0");
    let source = "kernel void k(global long *p) { *p = 6 + sub_group_reduce_add(1); }";
    let binary = cl.build(source, options).get_binaries().unwrap().remove(0);
    // The revision is the last field, and the checksum of the fields comes after the magic and the version.
    let (header, fields) = (&binary[..12], binary[16..].strip_suffix(&[6 << 3, 1]).unwrap());
    let old = [header, &crc32fast::hash(fields).to_le_bytes(), fields].concat();
    let program = Program::create_and_build_from_binary(&cl.context, &[&old], options).unwrap();
    assert_eq!(result_of(&cl, program.get(), &["k"]), 7);
    assert!(program.get_binaries().unwrap()[0].ends_with(&[6 << 3, 1]));
}
