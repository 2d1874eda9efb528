//! A daemon with no compiler, and programs from `ferricl compile --target`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Cl, Daemon, Running, Transport, built, ferricl, rerun_as, role};
use tempfile::TempDir;

use crate::{assert_fails, in_source, output};

const SOURCE: &str = "
    global uint scale = 3;
    kernel void mirror(global uint *out) {
        local uint ids[256];
        ids[get_local_id(0)] = get_global_id(0) - get_global_offset(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        out[ids[get_local_id(0)]] = scale * ids[get_local_size(0) - 1 - get_local_id(0)];
    }
    kernel void ids(global uint *out) { out[get_global_id(0)] = get_group_id(0); }
    kernel void widths(global uint *out) { out[get_global_id(0)] = get_max_sub_group_size(); }";

const NATIVE: &str = if cfg!(target_arch = "x86_64") { "x86-64" } else { "aarch64" };
const FOREIGN: &str = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86-64" };

/// The programs are linked, not copied, so the directory is beside them.
fn without_compiler() -> (Daemon, TempDir) {
    let dir = tempfile::tempdir_in(built("ferricl").parent().unwrap()).unwrap();
    for name in ["ferricl", "ferricl-cpu-worker", "ferricl-dsp-worker"] {
        fs::hard_link(built(name), dir.path().join(name)).unwrap();
    }
    (Daemon::start_with(Transport::chosen(), Command::new(dir.path().join("ferricl")), None), dir)
}

fn compile(dir: &Path, name: &str, options: &[&str]) -> PathBuf {
    fs::write(dir.join("source.cl"), SOURCE).unwrap();
    let mut command = ferricl();
    output(
        command.current_dir(dir).args(["compile", "source.cl", "-o", name]).args(options).args(["--", "-cl-std=CL3.0"]),
    );
    dir.join(name)
}

fn run_kernels(binary: &Path) {
    let cl = Cl::new();
    let program = Program::create_and_build_from_binary(&cl.context, &[&fs::read(binary).unwrap()], "").unwrap();
    let mirror = Kernel::create(&program, "mirror").unwrap();
    for (local, offset) in [(1, 0), (24, 0), (37, 5), (64, 0), (128, 0), (64, 1 << 31), (37, 1 << 33)] {
        let out = cl.blank::<u32>(3 * local);
        // SAFETY: the argument is a buffer, and each pointer is to one size.
        unsafe {
            mirror.set_arg(0, &out.memory).unwrap();
            cl.queue.enqueue_nd_range_kernel(mirror.get(), 1, &offset, &out.length, &local, &[]).unwrap();
        }
        let expected = (0..out.length).map(|id| u32::try_from(3 * (id - id % local + local - 1 - id % local)).unwrap());
        assert_eq!(cl.read(&out), Vec::from_iter(expected), "in groups of {local} from {offset}");
    }

    // A compiler would make code of another kind for so many groups of one item.
    let (ids, out) = (Kernel::create(&program, "ids").unwrap(), cl.blank::<u32>(1 << 15));
    cl.run(&ids, &[out.arg()], &[out.length], &[1]);
    assert!(cl.read(&out).into_iter().eq(0..1 << 15));

    let (widths, out) = (Kernel::create(&program, "widths").unwrap(), cl.blank::<u32>(64));
    cl.run(&widths, &[out.arg()], &[64], &[64]);
    let (query, local) = (opencl_sys::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, 64_usize);
    let input = std::ptr::from_ref(&local).cast();
    let said = cl3::kernel::get_kernel_sub_group_info(widths.get(), cl.device.id(), query, size_of::<usize>(), input);
    assert_eq!(cl.read(&out), [u32::try_from(said.unwrap().to_size()).unwrap(); 64]);
}

#[test]
fn a_program_for_this_processor_runs_with_no_compiler() {
    if let Some(binary) = role() {
        return run_kernels(Path::new(&binary));
    }
    let (daemon, dir) = without_compiler();
    daemon.client(compile(dir.path(), "native", &["--target", NATIVE]).to_str().unwrap()).expect_success();
}

#[test]
fn a_program_for_any_processor_runs_with_a_compiler() {
    if let Some(binary) = role() {
        return run_kernels(Path::new(&binary));
    }
    let (daemon, dir) = (Daemon::start(Transport::chosen()), tempfile::tempdir().unwrap());
    daemon.client(compile(dir.path(), "foreign", &["--target", FOREIGN]).to_str().unwrap()).expect_success();
}

#[test]
fn other_programs_are_refused_with_the_remedy() {
    if let Some(dir) = role() {
        let cl = Cl::new();
        assert!(cl.try_build(SOURCE, "").err().unwrap().contains("no compiler"));
        for name in ["portable", "foreign"] {
            let binary = fs::read(Path::new(&dir).join(name)).unwrap();
            assert!(Program::create_and_build_from_binary(&cl.context, &[&binary], "").is_err());
        }
        return;
    }
    let (daemon, dir) = without_compiler();
    compile(dir.path(), "portable", &[]);
    compile(dir.path(), "foreign", &["--target", FOREIGN]);
    let mut client = Running::start(rerun_as(dir.path().to_str().unwrap(), &daemon.address).env("FERRICL_LOG", "warn"));
    client.expect_success();
    for reason in ["has no machine code", &format!("machine code for \"{FOREIGN}\""), &format!("--target {NATIVE}")] {
        assert!(client.errors().contains(reason), "{}", client.errors());
    }
}

#[test]
fn a_dsp_program_needs_no_target() {
    let (daemon, dir) = without_compiler();
    let (unit, host) = (dir.path().join("hello.unit"), dir.path().join("hello"));
    let compile = || {
        let mut command = ferricl();
        command.args(["compile", "--device", "dsp", "-o"]).arg(&unit).arg(in_source("examples/dsp/hello_unit.c"));
        command
    };
    assert_fails(compile().args(["--target", NATIVE]), "only a linked program for the CPU");
    output(&mut compile());
    output(Command::new("cc").arg(in_source("examples/dsp/hello.c")).arg("-o").arg(&host).arg("-lOpenCL"));
    let printed =
        output(ferricl().args(["run", "--server", &daemon.address, "--device", "dsp", "--"]).args([&host, &unit]));
    assert!(printed.to_lowercase().contains("hello"), "{printed}");
}

#[test]
fn code_for_arm_uses_neon() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.cl"), "kernel void k(global float *p) { p[get_global_id(0)] *= 3; }").unwrap();
    let assembly = output(ferricl().current_dir(&dir).args(["compile", "--target", "aarch64", "-S", "a.cl"]));
    assert!(assembly.lines().any(|line| line.contains("fmul") && line.contains(".4s")), "{assembly}");
}
