//! The calls of TI's extensions, and programs made of the DSP's installed units.

use std::sync::Arc;

use ferricl_proto::ti::KERNELS_PREFIX;
use opencl_sys as cl;

use super::program::{devices_of, inspect};
use crate::error::Result;
use crate::ffi::pointer::In;
use crate::object::handle::Handle;
use crate::object::{Binary, Context, Device, Kernel, Origin, Program};

pub fn set_kernel_timeout(kernel: Handle<Kernel>, milliseconds: u32) -> Result {
    kernel.get()?.settings().timeout_ms = milliseconds;
    Ok(())
}

pub fn create_program_with_built_in_kernels(
    context: Handle<Context>,
    count: u32,
    devices: In<Handle<Device>>,
    names: In<u8>,
) -> Result<Arc<Program>> {
    let context = context.get()?;
    let devices = devices_of(&context, &devices.list(count, "device_list")?)?;
    let list = names.text().ok_or_else(|| error!(CL_INVALID_VALUE, "kernel_names is NULL"))?;
    let names: Vec<&str> = list.split(';').map(str::trim).collect();
    let load = |device: &Arc<Device>| {
        let offered = || device.text(cl::CL_DEVICE_BUILT_IN_KERNELS).split_terminator(';');
        if let Some(name) = names.iter().find(|&&name| offered().all(|kernel| kernel != name)) {
            bail!(CL_INVALID_VALUE, "a device has no built-in kernel named `{name}`");
        }
        let units = inspect(&context, device, format!("{KERNELS_PREFIX}{list}").into())?;
        let mut info = units.info.clone();
        info.kernels.retain(|kernel| names.contains(&kernel.name.as_str()));
        Ok(Binary::new(units.bytes.clone(), info))
    };
    let binaries = devices.iter().map(load).collect::<Result<_>>()?;
    Ok(Program::new(context, devices, Origin::Binaries(binaries)))
}
