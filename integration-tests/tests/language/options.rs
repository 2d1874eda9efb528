//! Build options that other runtimes accept.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::{CL_PROGRAM_BUILD_OPTIONS, Program};

fn result(cl: &Cl, program: &Program) -> i32 {
    let out = cl.buffer(&[0]);
    cl.run(&Kernel::create(program, "k").unwrap(), &[out.arg()], &[1], &[]);
    cl.read(&out)[0]
}

#[test]
fn options_and_include_paths_are_bytes() {
    let (cl, top) = (Cl::new(), tempfile::tempdir().unwrap());
    let dir = top.path().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("v.h"), b"#include \"\xfcber.h\"").unwrap();
    fs::write(dir.join(OsStr::from_bytes(b"\xfcber.h")), "int f(void) { return 1000; }").unwrap();
    let source = "#include <v.h>\nkernel void k(global int *p) { *p = f() + (uchar)TEXT[0]; }";
    let program = Program::create_from_source(&cl.context, source).unwrap();
    let options = CString::new([b"-DTEXT=\\\"\xe9\\\" -I ", dir.as_os_str().as_bytes()].concat()).unwrap();
    let built = cl3::program::build_program(program.get(), &[], &options, None, std::ptr::null_mut());
    assert_eq!(built, Ok(()), "{}", program.get_build_log(cl.device.id()).unwrap());
    assert_eq!(result(&cl, &program), 1000 + 0xe9);
    let given = cl3::program::get_program_build_data(program.get(), cl.device.id(), CL_PROGRAM_BUILD_OPTIONS);
    assert_eq!(given.unwrap(), options.as_bytes_with_nul());
}

#[test]
fn harmless_options_are_noted_in_the_log() {
    let cl = Cl::new();
    let options = [
        "-O3",
        "-O",
        "-Ofast",
        "-g0",
        "-Wall",
        "-Wextra",
        "-Wreorder",
        "-cl-nv-verbose",
        "-cl-nv-maxrregcount=32",
        "-cl-nv-opt-level 3",
        "-cl-intel-greater-than-4GB-buffer-required",
        "-fno-bin-llvmir",
        "-ffast-math",
        "-save-temps",
        "-mllvm -inline-threshold=9",
    ];
    let program = cl.build("kernel void k(global int *p) { *p = 7; }", &format!("-Werror {}", options.join(" ")));
    assert_eq!(result(&cl, &program), 7);
    let notes = options.map(|option| format!("note: `{option}` is not an OpenCL option, and is ignored\n"));
    assert_eq!(program.get_build_log(cl.device.id()).unwrap(), notes.concat());
}

#[test]
fn options_that_a_result_depends_on_are_honoured() {
    let cl = Cl::new();
    for (body, options, expected) in [
        ("*p = *p + INT_MAX + 1 > *p + INT_MAX;", "-fwrapv", 0),
        ("float x = 4097 + *p; *p = x * x - 16785408;", "-ffp-contract=off", 0),
        ("*p = 1; *(global float *)(p + get_global_id(0)) = 0; *p += 5;", "-fno-strict-aliasing", 5),
        ("*p = sizeof(1.0);", "-fsingle-precision-constant", 4),
        ("\n#warning beware\n*p = 3;", "-Werror -Wno-#warnings -Wno-such-warning", 3),
        ("int A = 2; *p = A;", "-DA=1 -UA", 2),
    ] {
        let program = cl.build(&format!("kernel void k(global int *p) {{ {body} }}"), options);
        assert_eq!(result(&cl, &program), expected, "{options}");
    }
}

#[test]
fn opencl_c_2_0_builds_with_what_the_device_has() {
    let source = "
        global int base = 1000;
        global atomic_int count = ATOMIC_VAR_INIT(0);
        void set(int *p, int value) { *p = value; }
        kernel void k(global int *p) {
            atomic_fetch_add_explicit(&count, 3, memory_order_relaxed, memory_scope_all_svm_devices);
            set(p, base + __OPENCL_C_VERSION__ + work_group_reduce_add(atomic_load(&count)));
        }";
    let cl = Cl::new();
    assert_eq!(result(&cl, &cl.build(source, "-cl-std=CL2.0 -Werror")), 1203);
}
