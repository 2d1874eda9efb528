//! Builds by the vendor's compiler.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Arg, Cl, Daemon, Running, Transport, rerun_as, role, use_a_vendors_driver};

use crate::vendors_device;

fn result(cl: &Cl, program: &Program) -> i32 {
    let out = cl.blank(1);
    cl.run(&Kernel::create(program, "k").unwrap(), &[out.arg()], &[1], &[]);
    cl.read(&out)[0]
}

#[test]
fn a_name_that_a_macro_gives_may_depend_on_an_earlier_one() {
    let (cl, dir) = (vendors_device(), tempfile::tempdir().unwrap());
    fs::create_dir(dir.path().join("sub dir")).unwrap();
    for (name, text) in [
        ("first.h", "#pragma once\n#include \"sub dir/second.h\"\n#define NEXT \"fast.h\""),
        ("sub dir/second.h", "#pragma once\n#include \"../first.h\""),
        ("fast.h", "#define SPEED 2"),
        ("slow.h", "#define SPEED 1"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let source = "
        #include FIRST
        #ifndef NEXT
        #define NEXT \"slow.h\"
        #endif
        #include NEXT
        #if __has_include(\"absent.h\") || !__has_include(<slow.h>)
        #include \"absent.h\"
        #endif
        kernel void k(global int *p) { *p = 100 * SPEED + __LINE__; }";
    let program = cl.build(source, &format!("-w -I {} -DFIRST=<first.h>", dir.path().display()));
    assert_eq!(result(&cl, &program), 210);
}

#[test]
fn options_and_include_paths_are_bytes() {
    let (cl, top) = (vendors_device(), tempfile::tempdir().unwrap());
    let dir = top.path().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("v.h"), b"#include \"\xfcber.h\"").unwrap();
    fs::write(dir.join(OsStr::from_bytes(b"\xfcber.h")), "#define V 1000").unwrap();
    let source = "#include <v.h>\nkernel void k(global int *p) { *p = V + (uchar)TEXT[0]; }";
    let program = Program::create_from_source(&cl.context, source).unwrap();
    let options = CString::new([b"-DTEXT=\\\"\xe9\\\" -I ", dir.as_os_str().as_bytes()].concat()).unwrap();
    assert_eq!(cl3::program::build_program(program.get(), &[], &options, None, std::ptr::null_mut()), Ok(()));
    assert_eq!(result(&cl, &program), 1000 + 0xe9);
}

#[test]
fn a_source_reaches_none_of_the_servers_files() {
    let (cl, dir) = (vendors_device(), tempfile::tempdir().unwrap());
    let secret = dir.path().join("secret.h");
    fs::write(&secret, "#error the_servers_secret\n#define READ 1").unwrap();
    // No scanner sees this directive, so the vendor's compiler tries to open the file itself.
    let hidden = format!("#??/\ninclude \"{}\"\nkernel void k(global int *p) {{ *p = READ; }}", secret.display());
    let log = cl.try_build(&hidden, "").unwrap_err();
    assert!(log.contains("secret.h") && !log.contains("the_servers_secret"), "{log}");
    let log = cl.try_build("#include \"absent.h\"", "").unwrap_err();
    assert!(log.contains("'absent.h' file not found"), "{log}");
}

#[test]
fn a_linked_kernel_takes_a_structure() {
    let cl = vendors_device();
    let sources = [
        "int twice(int x) { return 2 * x; }",
        "typedef struct { int a, b; } two; int twice(int); kernel void k(global int *p, two t) { *p = twice(t.b); }",
    ];
    let objects = sources.map(|source| {
        let mut program = Program::create_from_source(&cl.context, source).unwrap();
        program.compile(&[cl.device.id()], "", &[], &[]).unwrap();
        program
    });
    // SAFETY: the handles are live, and there is no callback.
    let linked = unsafe {
        let inputs = objects.each_ref().map(Program::get);
        cl3::program::link_program(cl.context.get(), &[cl.device.id()], c"", &inputs, None, std::ptr::null_mut())
    };
    let (kernel, out) = (Kernel::new(cl3::kernel::create_kernel(linked.unwrap(), c"k").unwrap()), cl.blank::<i32>(1));
    cl.run(&kernel, &[out.arg(), Arg::value([1, 21])], &[1], &[]);
    assert_eq!(cl.read(&out), [42]);
}

#[test]
fn a_binary_runs_on_a_daemon_that_never_built_it() {
    if let Some(path) = role() {
        let cl = Cl::new();
        let program = Program::create_and_build_from_binary(&cl.context, &[&fs::read(path).unwrap()], "").unwrap();
        return assert_eq!(result(&cl, &program), 6);
    }
    use_a_vendors_driver();
    let (cl, file) = (Cl::new(), tempfile::NamedTempFile::new().unwrap());
    let program = cl.build("kernel void k(global int *p) { *p = SIX; }", "-DSIX=6");
    fs::write(&file, &program.get_binaries().unwrap()[0]).unwrap();
    let other = Daemon::start(Transport::chosen());
    Running::start(&mut rerun_as(file.path().to_str().unwrap(), &other.address)).expect_success();
}

#[test]
fn a_header_that_has_changed_since_the_last_build_is_read_afresh() {
    let (cl, dir) = (vendors_device(), tempfile::tempdir().unwrap());
    for value in [1, 2] {
        fs::write(dir.path().join("v.h"), format!("#define V {value}")).unwrap();
        let source = "#include <v.h>\nkernel void k(global int *p) { *p = V; }";
        assert_eq!(result(&cl, &cl.build(source, &format!("-I {}", dir.path().display()))), value);
    }
}

/// With PoCL, such a program reaches the worker as its sources.
#[test]
fn a_program_of_many_kernels_runs_with_the_header_that_it_was_built_with() {
    let (cl, dir) = (vendors_device(), tempfile::tempdir().unwrap());
    let others: String = (0..12).map(|n| format!("kernel void k{n}(global int *p) {{ *p = {n}; }}\n")).collect();
    let source = format!("#include <v.h>\n{others}kernel void k(global int *p) {{ *p = V + W; }}");
    let programs = [1, 2].map(|value| {
        fs::write(dir.path().join("v.h"), format!("#define V {value}")).unwrap();
        cl.build(&source, &format!("-DW=10 -I {}", dir.path().display()))
    });
    assert_eq!(programs.map(|program| result(&cl, &program)), [11, 12]);
}

#[test]
fn warnings_are_hidden_only_from_the_build_that_asks() {
    let cl = vendors_device();
    let log =
        |options| cl.build("#warning beware\nkernel void k(int a) {}", options).get_build_log(cl.device.id()).unwrap();
    assert!(!log("-w -Werror").contains("beware") && log("").contains("beware"));
}
