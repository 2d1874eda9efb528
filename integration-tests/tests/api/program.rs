//! Programs: building, including, compiling, linking and binaries.

use std::fs;
use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{Mailbox, NULL, Object, buffer, build, contents, launch, program, set_argument};

/// Runs the kernel `k`, which stores one byte.
fn result(cl: &Cl, program: Object) -> u8 {
    let (kernel, byte) = (create!(clCreateKernel(program, c"k".as_ptr())).unwrap(), buffer(cl.context.get(), 0, &[0]));
    set_argument(kernel, 0, &byte);
    launch(cl.queue.get(), kernel, 1, &[]).unwrap();
    ok!(clReleaseKernel(kernel));
    contents(cl.queue.get(), byte)[0]
}

fn storing(cl: &Cl, prelude: &str, value: &str) -> Object {
    program(cl.context.get(), &format!("{prelude}\nkernel void k(global uchar *p) {{ *p = {value}; }}"))
}

fn log(cl: &Cl, program: Object) -> String {
    query!(clGetProgramBuildInfo(program, cl.device.id(), cl::CL_PROGRAM_BUILD_LOG)).text()
}

fn compile(program: Object, headers: &[(&std::ffi::CStr, Object)]) {
    let (mut names, headers): (Vec<_>, Vec<_>) = headers.iter().map(|&(name, header)| (name.as_ptr(), header)).unzip();
    let count = headers.len().try_into().unwrap();
    let (headers, names) = if count == 0 { (null(), NULL.cast()) } else { (headers.as_ptr(), names.as_mut_ptr()) };
    ok!(clCompileProgram(program, 0, null(), null(), count, headers, names, None, NULL));
}

fn link(cl: &Cl, options: &std::ffi::CStr, inputs: &[Object]) -> (Object, i32) {
    let (count, mut status) = (inputs.len().try_into().unwrap(), 1);
    let (context, options) = (cl.context.get(), options.as_ptr());
    (call!(clLinkProgram(context, 0, null(), options, count, inputs.as_ptr(), None, NULL, &raw mut status)), status)
}

#[test]
fn source_strings_are_joined() {
    let cl = Cl::new();
    let mut strings = [c"kernel void k(global uchar *p)unread".as_ptr(), c" { *p = 3; }".as_ptr()];
    let program =
        create!(clCreateProgramWithSource(cl.context.get(), 2, strings.as_mut_ptr(), [30, 0].as_ptr())).unwrap();
    let source = query!(clGetProgramInfo(program, cl::CL_PROGRAM_SOURCE)).text();
    assert_eq!(source, "kernel void k(global uchar *p) { *p = 3; }");
    assert_eq!((build(program, ""), result(&cl, program)), (0, 3));
}

#[test]
fn a_failed_build_leaves_its_diagnostics_and_can_be_tried_again() {
    let cl = Cl::new();
    let program = storing(&cl, "", "VALUE");
    let status = || query!(clGetProgramBuildInfo(program, cl.device.id(), cl::CL_PROGRAM_BUILD_STATUS)).value::<i32>();
    assert_eq!(status(), cl::CL_BUILD_NONE);
    assert_eq!((build(program, ""), status()), (cl::CL_BUILD_PROGRAM_FAILURE, cl::CL_BUILD_ERROR));
    assert!(log(&cl, program).contains("undeclared identifier 'VALUE'"));
    for options in ["-no-such-option", "-D \"VALUE=1"] {
        assert_eq!(build(program, options), cl::CL_INVALID_BUILD_OPTIONS, "{options}");
    }
    for (options, value) in [("-D \"VALUE=2 + 3\"", 5), ("-DVALUE=6", 6)] {
        assert_eq!((build(program, options), result(&cl, program)), (0, value));
        assert_eq!(
            query!(clGetProgramBuildInfo(program, cl.device.id(), cl::CL_PROGRAM_BUILD_OPTIONS)).text(),
            options
        );
    }
}

#[test]
fn includes_find_the_clients_files_as_they_are_now() {
    let (cl, dir) = (Cl::new(), tempfile::Builder::new().prefix("with space").tempdir().unwrap());
    fs::create_dir(dir.path().join("deep")).unwrap();
    fs::write(dir.path().join("deep/outer.h"), "#include \"../inner.h\"").unwrap();
    let options = format!("-I \"{}\"", dir.path().display());
    for (directive, value) in [("#include <deep/outer.h>", 1), ("#include <deep/outer.h>", 2)] {
        fs::write(dir.path().join("inner.h"), format!("#define VALUE {value}")).unwrap();
        let program = storing(&cl, directive, "VALUE");
        assert_eq!(build(program, &options), 0, "{}", log(&cl, program));
        assert_eq!(result(&cl, program), value);
    }
    let missing = storing(&cl, "#include \"missing.h\"", "0");
    assert_eq!(build(missing, &options), cl::CL_BUILD_PROGRAM_FAILURE);
    assert!(log(&cl, missing).contains("'missing.h' file not found"));
}

#[test]
fn a_macro_can_name_the_file_to_include() {
    let (cl, dir) = (Cl::new(), tempfile::Builder::new().prefix("headers").tempdir().unwrap());
    fs::write(dir.path().join("inc_value.h"), "#define VALUE 8").unwrap();
    let prelude = "#define TEXT(x) #x\n#define QUOTE(x) TEXT(x)\n#include QUOTE(ROOT/inc_value.h)";
    let program = storing(&cl, prelude, "VALUE");
    assert_eq!(build(program, &format!("-D ROOT={}", dir.path().display())), 0, "{}", log(&cl, program));
    assert_eq!(result(&cl, program), 8);
}

#[test]
fn a_macro_can_paste_the_name_of_the_file_together() {
    let (cl, dir) = (Cl::new(), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("real_f32.h"), "#define VALUE 32").unwrap();
    let program = storing(&cl, "#define HEADER(bits) <real_f##bits.h>\n#include HEADER(32)", "VALUE");
    assert_eq!(build(program, &format!("-I {}", dir.path().display())), 0, "{}", log(&cl, program));
    assert_eq!(result(&cl, program), 32);
}

#[test]
fn includes_are_found_in_the_clients_working_directory() {
    if role().is_some() {
        let cl = Cl::new();
        let program = storing(&cl, "#include \"here.h\"", "VALUE");
        return assert_eq!((build(program, ""), result(&cl, program)), (0, 4));
    }
    let (daemon, dir) = (Daemon::start(Transport::chosen()), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("here.h"), "#define VALUE 4").unwrap();
    Running::start(rerun_as("client", &daemon.address).current_dir(&dir)).expect_success();
}

#[test]
fn a_build_with_a_callback_runs_in_the_background() {
    extern "C" fn built(program: Object, user_data: Object) {
        Mailbox::post(user_data, query!(clGetProgramInfo(program, cl::CL_PROGRAM_KERNEL_NAMES)).0);
    }
    let (cl, mailbox) = (Cl::new(), Mailbox::<Result<Vec<u8>, i32>>::new());
    let start = |program| ok!(clBuildProgram(program, 0, null(), null(), Some(built), mailbox.user_data));
    let (good, bad) = (storing(&cl, "", "7"), storing(&cl, "", "oops"));
    start(bad);
    ok!(clReleaseProgram(bad));
    assert_eq!(mailbox.next(), Err(cl::CL_INVALID_PROGRAM_EXECUTABLE));
    start(good);
    assert_eq!(result(&cl, good), 7);
    assert_eq!(mailbox.next(), Ok(b"k\0".to_vec()));
}

#[test]
fn objects_with_embedded_headers_link_through_a_library() {
    let cl = Cl::new();
    let [header, shadowed, twice] =
        ["int twice(int);", "#error", "int twice(int x) { return 2 * x; }"].map(|text| program(cl.context.get(), text));
    let main = storing(&cl, "#include \"dir/twice.h\"", "twice(21)");
    assert_eq!(link(&cl, c"", &[main]), (NULL, cl::CL_INVALID_OPERATION));
    compile(main, &[(c"dir/twice.h", header), (c"dir/twice.h", shadowed)]);
    compile(twice, &[]);

    let (unresolved, status) = link(&cl, c"", &[main]);
    assert_eq!(status, cl::CL_LINK_PROGRAM_FAILURE);
    // A vendor's linker may give no log.
    assert!(
        ferricl_integration_tests::vendors_driver().is_some() || log(&cl, unresolved).contains("twice"),
        "{}",
        log(&cl, unresolved)
    );
    let (library, _) = link(&cl, c"-create-library", &[twice]);
    let kind: u32 = query!(clGetProgramBuildInfo(library, cl.device.id(), cl::CL_PROGRAM_BINARY_TYPE)).value();
    assert_eq!(kind, cl::CL_PROGRAM_BINARY_TYPE_LIBRARY);
    let (executable, status) = link(&cl, c"", &[main, library]);
    assert_eq!((status, result(&cl, executable)), (0, 42));
    assert_eq!(build(executable, ""), cl::CL_INVALID_OPERATION);
}

#[test]
fn a_binary_loads_again_unless_it_is_damaged() {
    let cl = Cl::new();
    let mut binary = cl.build("kernel void k(global uchar *p) { *p = 9; }", "").get_binaries().unwrap().remove(0);
    let load = |binary: &[u8]| {
        let (context, mut status) = (cl.context.get(), 1);
        let loaded = create!(clCreateProgramWithBinary(
            context,
            1,
            &cl.device.id(),
            &binary.len(),
            &binary.as_ptr(),
            &raw mut status
        ));
        assert_eq!(loaded.err().unwrap_or(0), status);
        loaded
    };
    let loaded = load(&binary).unwrap();
    assert_eq!(result(&cl, loaded), 9);
    assert_eq!((build(loaded, ""), result(&cl, loaded)), (0, 9));
    assert_eq!(load(&binary[..binary.len() - 1]), Err(cl::CL_INVALID_BINARY));
    let middle = binary.len() / 2;
    binary[middle] ^= 1;
    assert_eq!(load(&binary), Err(cl::CL_INVALID_BINARY));
}
