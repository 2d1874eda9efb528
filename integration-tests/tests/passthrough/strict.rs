//! What a build costs, how SPIR-V is described, and where shared memory goes. PoCL stands in for a GPU's driver, through `strict.c`.

use std::fs;
use std::process::Command;
use std::ptr::{self, null_mut};

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::opencl3::svm::SvmVec;
use ferricl_integration_tests::{Arg, Cl, Daemon, Running, Transport, ferricl, output, rerun_as, role};
use opencl_sys as cl;
use tempfile::TempDir;

fn serve(transport: Transport) -> (Daemon, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let driver = dir.path().join("libstrict.so");
    crate::build_disguised_driver("strict.c", &driver, &[]);
    let mut command = ferricl();
    command.env("OCL_ICD_VENDORS", &driver);
    (Daemon::start_with_options(transport, command, None, &["--agents", "opencl"]), dir)
}

/// The process that built it, and how many builds that has made.
fn builder_of(cl: &Cl, program: &Program) -> (u32, u32) {
    let log = program.get_build_log(cl.device.id()).unwrap();
    let (process, builds) = log.trim().split_once(' ').unwrap();
    (process.parse().unwrap(), builds.parse().unwrap())
}

#[test]
fn a_user_keeps_its_builder_which_no_other_user_or_anonymous_client_gets() {
    if let Some(role) = role() {
        let cl = Cl::new();
        return println!("\nbuilt by {}", builder_of(&cl, &cl.build(&format!("kernel void {role}() {{}}"), "")).0);
    }
    let builder = |address: &str, name| Running::start(&mut rerun_as(name, address)).line("built by ");
    let (daemon, _driver) = serve(Transport::Tls);
    let local = format!("unix:{}", daemon.runtime_dir().join("compute.sock").display());
    let first = builder(&daemon.address, "a");
    assert_eq!(builder(&daemon.address, "b"), first);
    assert_ne!(builder(&local, "c"), first);
    let (open, _driver) = serve(Transport::Tcp);
    assert_ne!(builder(&open.address, "a"), builder(&open.address, "b"));
}

#[test]
fn a_source_is_compiled_once_and_its_worker_gets_the_drivers_cache() {
    if role().is_none() {
        return serve(Transport::Unix).0.client("client").expect_success();
    }
    let (cl, source) = (Cl::new(), "typedef ulong word; kernel void k(global word *p, word w) { *p = w + N; }");
    cl.build(source, "-DN=1");
    let (process, builds) = builder_of(&cl, &cl.build(source, "-DN=2"));
    let mut object = Program::create_from_source(&cl.context, source).unwrap();
    object.compile(&[cl.device.id()], "-DN=3", &[], &[]).unwrap();
    // SAFETY: the handles are live, and there is no callback.
    unsafe { cl3::program::link_program(cl.context.get(), &[], c"", &[object.get()], None, null_mut()) }.unwrap();
    let last = cl.build(source, "-DN=4");
    assert_eq!(builder_of(&cl, &last), (process, builds + 2));
    let out = cl.blank::<u64>(1);
    cl.run(&Kernel::create(&last, "k").unwrap(), &[out.arg(), Arg::value(30_u64)], &[1], &[]);
    assert_eq!(cl.read(&out), [34]);

    let hidden = cl.kernel("typedef sampler_t word; kernel void k(word w) {}", "k");
    assert_eq!(cl.try_launch(&hidden, &[Arg::value(0x1000_u64)], &[1], &[]).unwrap_err().0, cl::CL_INVALID_SAMPLER);
}

#[test]
fn shared_memory_avoids_addresses_that_the_program_uses() {
    const TAKEN: std::ops::Range<usize> = 0x10_0000_0000..0x10_0040_0000;
    if role().is_none() {
        return serve(Transport::Unix).0.client("client").expect_success();
    }
    let (start, flags) = (ptr::without_provenance_mut(TAKEN.start), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without `MAP_FIXED`, the call replaces nothing.
    assert_eq!(unsafe { libc::mmap(start, TAKEN.len(), libc::PROT_NONE, flags, -1, 0) }, start);
    let cl = Cl::new();
    let mut shared = SvmVec::<u64>::allocate(&cl.context, 2).unwrap();
    assert!(shared.as_ptr().addr() >= TAKEN.end);
    let (kernel, inside) = (cl.kernel("kernel void k(global ulong *p) { *p = (ulong)p; }", "k"), &raw mut shared[1]);
    // SAFETY: it points into the allocation.
    unsafe { kernel.set_arg_svm_pointer(0, inside.cast()) }.unwrap();
    cl.run(&kernel, &[], &[1], &[]);
    assert_eq!(*shared, [0, inside.addr() as u64]);
}

#[test]
fn a_modules_parameter_is_a_value_only_if_the_driver_agrees() {
    if role().is_none() {
        return serve(Transport::Unix).0.client("client").expect_success();
    }
    let text = r#"OpCapability Addresses OpCapability Kernel OpCapability Int64 OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %k "k" OpEntryPoint Kernel %lies "lies"
        %file = OpString "k.cl"
        OpSource OpenCL_C 100000 %file "kernel void k(global ulong *p, ulong v) { *p = v; }
            kernel void lies(global ulong *p, global ulong *v) { *p = *v; }"
        %void = OpTypeVoid  %ulong = OpTypeInt 64 0  %pointer = OpTypePointer CrossWorkgroup %ulong
        %signature = OpTypeFunction %void %pointer %ulong
        %k = OpFunction %void None %signature  %a = OpFunctionParameter %pointer  %b = OpFunctionParameter %ulong
        OpFunctionEnd
        %lies = OpFunction %void None %signature  %c = OpFunctionParameter %pointer  %d = OpFunctionParameter %ulong
        OpFunctionEnd"#;
    let (cl, dir) = (Cl::new(), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("text"), text).unwrap();
    output(Command::new("spirv-as").current_dir(&dir).args(["--target-env", "spv1.0", "-o", "module", "text"]));
    let mut program = Program::create_from_il(&cl.context, &fs::read(dir.path().join("module")).unwrap()).unwrap();
    program.build(&[cl.device.id()], "").unwrap();
    let out = cl.blank::<u64>(1);
    let arguments = [out.arg(), Arg::value(0x1000_u64)];
    cl.run(&Kernel::create(&program, "k").unwrap(), &arguments, &[1], &[]);
    assert_eq!(cl.read(&out), [0x1000]);
    assert!(cl.try_launch(&Kernel::create(&program, "lies").unwrap(), &arguments, &[1], &[]).is_err());
}
