//! The pass-through agent. Each process loads one vendor's driver within a sandbox, and does one thing with it: it
//! lists the devices, does one user's builds, or serves one session.

mod backend;
mod build;
mod describe;
mod diagnose;
mod driver;
mod extensions;
mod identity;
mod installed;
mod launcher;
mod plugin;
mod process;

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use ferricl_core::WorkSize;
use ferricl_core::daemon::budget::CountedHeap;
use ferricl_ipc::frame;
use ferricl_proto::agent::v1::{DriverListing, WorkerReady};
use ferricl_proto::v1::{Device, DeviceKind};
use ferricl_sandbox::{Allowed, DriverSandbox, Gpus};

use crate::driver::{Context, KernelArgument, Platforms};
use crate::launcher::{
    DRIVER_VARIABLE, FILES_VARIABLE, GPU_VARIABLE, ROLE_VARIABLE, SECRET_VARIABLE, UNCONFINED_VARIABLE,
};
use crate::plugin::Drivers;

/// The most memory that a build may write to, with the driver's own.
const BUILD_MEMORY_BYTES: u64 = 16 << 30;

const NO_DEVICE: &str = "the driver has no device";

#[global_allocator]
static HEAP: CountedHeap = CountedHeap;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    ferricl_core::plugin::main(Drivers, work)
}

fn work() -> ExitCode {
    let role = env::var(ROLE_VARIABLE).unwrap_or_default();
    let outcome = match role.split_once(' ') {
        Some(("serve", device)) => process::exit(serve(device) == ExitCode::SUCCESS),
        Some(("build", device)) => build(device),
        _ if role == "try" => try_devices(),
        _ => list(),
    };
    process::exit(outcome.inspect_err(|error| eprintln!("{error}")).is_ok())
}

fn load() -> Outcome<(DriverSandbox, Platforms)> {
    let library = PathBuf::from(env::var_os(DRIVER_VARIABLE).ok_or("the daemon named no driver")?);
    let mut allowed = Allowed::by_operator()?;
    allowed.paths.extend(env::var_os(FILES_VARIABLE).iter().flat_map(env::split_paths).chain([library.clone()]));
    allowed
        .secrets
        .extend((0..).map_while(|number| env::var_os(format!("{SECRET_VARIABLE}{number}"))).map(PathBuf::from));
    let gpu = env::var(GPU_VARIABLE).unwrap_or_default();
    let sandbox = ferricl_sandbox::confine_driver(allowed, Gpus::parse(&gpu))?;
    if sandbox.is_unconfined && env::var(UNCONFINED_VARIABLE).as_deref() != Ok("true") {
        return Err(format!("the driver can no longer be confined: {}", sandbox.missing_layers.join("; ")).into());
    }
    process::make_home(&sandbox.scratch);
    Ok((sandbox, Platforms::load(&library)?))
}

fn open(platforms: &Platforms, identity: &str) -> Outcome<(Context, Device)> {
    let found = identity::list(platforms).into_iter().find(|(_, listed)| listed.identity == identity);
    let (device, _) = found.ok_or("the driver no longer has the device")?;
    let context = Context::new(device)?;
    let description = describe::describe(&context)?;
    Ok((context, description))
}

/// A driver for the host's own processor may have the system's linker finish each kernel.
fn runs_programs(device: &Device) -> bool {
    device.kind() == DeviceKind::Cpu
}

fn list() -> Outcome {
    let mut control = ferricl_sandbox::control_socket()?;
    let (sandbox, platforms) = load()?;
    let devices: Vec<_> = identity::list(&platforms).into_iter().map(|(_, listed)| listed).collect();
    if devices.is_empty() {
        return Err(NO_DEVICE.into());
    }
    Ok(frame::write(&mut control, &DriverListing { devices, unconfined: sandbox.is_unconfined })?)
}

/// Does on each device what a build and a worker would.
fn try_devices() -> Outcome {
    let (sandbox, platforms) = load()?;
    let opened = identity::list(&platforms).into_iter().map(|(_, listed)| open(&platforms, &listed.identity));
    let opened = opened.collect::<Outcome<Vec<_>>>()?;
    if opened.is_empty() {
        return Err(NO_DEVICE.into());
    }
    sandbox.narrow(BUILD_MEMORY_BYTES, opened.iter().any(|(_, device)| runs_programs(device)))?;
    let size = WorkSize { dimensions: 1, global_offset: [0; 3], global_size: [1; 3], local_size: None };
    for (context, _) in opened {
        let built = context.build_source(b"kernel void k(global float *p) { *p = sin((float)get_global_id(0)); }", c"");
        eprint!("{}", built.log);
        let (kernel, buffer) = (built.program?.kernel("k")?, context.buffer(opencl_sys::CL_MEM_READ_WRITE, 4)?);
        kernel.set(0, KernelArgument::Memory(Some(&buffer)))?;
        context.queue(false)?.launch(&kernel, &size, true)?.ok_or("the driver gave no event")?.wait()?;
    }
    Ok(())
}

fn build(identity: &str) -> Outcome {
    let control = ferricl_sandbox::control_socket()?;
    let (sandbox, platforms) = load()?;
    let (context, device) = open(&platforms, identity)?;
    sandbox.narrow(BUILD_MEMORY_BYTES, runs_programs(&device))?;
    let mut jobs = build::Jobs::new(context, device, sandbox.scratch);
    while ferricl_sandbox::run_job(&control, &mut jobs)? && jobs.tidy() {}
    Ok(())
}

fn serve(identity: &str) -> ExitCode {
    ferricl_core::run_worker(|| {
        let printed = process::Printed::capture()?;
        let (sandbox, platforms) = load()?;
        let (context, device) = open(&platforms, identity)?;
        let device = ferricl_core::with_session_limit(Device { mirrors_memory: true, ..device })?;
        let is_unified = context.device.info(opencl_sys::CL_DEVICE_HOST_UNIFIED_MEMORY).unwrap_or_default().word() != 0;
        let is_discrete = device.kind() != DeviceKind::Cpu && !is_unified;
        let backend = backend::PassThrough::new(context, &device, printed, &sandbox.scratch)?;
        sandbox.narrow(ferricl_core::address_space_limit(&device), runs_programs(&device))?;
        process::report_crashes()?;
        let missing_layers = sandbox.missing_layers;
        Ok((backend, WorkerReady { device: Some(device), missing_layers, is_discrete, ..WorkerReady::default() }))
    })
}
