//! Creating and querying kernels.

use std::sync::Arc;

use opencl_sys as cl;

use super::{count, host_size};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Out};
use crate::object::handle::{self, Handle};
use crate::object::{Binary, Device, Kernel, Origin, Program};

pub fn create(program: Handle<Program>, name: In<u8>) -> Result<Arc<Kernel>> {
    let program = program.get()?;
    let executables = program.executables()?;
    let name = name.text().ok_or_else(|| error!(CL_INVALID_VALUE, "kernel_name is NULL"))?;
    Kernel::new(&program, &executables, &name)
}

pub fn create_all(program: Handle<Program>, entries: u32, kernels: Out<Handle<Kernel>>, found: Out<u32>) -> Result {
    let program = program.get()?;
    let executables = program.executables()?;
    // A function whose definition differs between devices is left out.
    let create = |name| Kernel::new(&program, &executables, name).ok();
    let all: Vec<_> = executables.kernel_names().into_iter().filter_map(create).collect();
    let total = count(all.len());
    if !kernels.is_null() {
        ensure!(entries >= total, CL_INVALID_VALUE, "num_kernels is {entries}, and the program has {total}");
        kernels.set_all(&all.into_iter().map(handle::publish).collect::<Vec<_>>());
    }
    found.set(total);
    Ok(())
}

pub fn clone(kernel: Handle<Kernel>) -> Result<Arc<Kernel>> {
    kernel.get()?.duplicate()
}

pub fn get_info(handle: Handle<Kernel>, name: u32) -> Result<Info> {
    let kernel = handle.get()?;
    Ok(match name {
        cl::CL_KERNEL_FUNCTION_NAME => Info::text(&kernel.info().name),
        cl::CL_KERNEL_NUM_ARGS => Info::of(count(kernel.info().parameters.len())),
        cl::CL_KERNEL_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_KERNEL_CONTEXT => Info::of(Handle::of(&kernel.program.context)),
        cl::CL_KERNEL_PROGRAM => Info::of(Handle::of(&kernel.program)),
        cl::CL_KERNEL_ATTRIBUTES if matches!(kernel.program.origin, Origin::Il { .. }) => Info::text(""),
        cl::CL_KERNEL_ATTRIBUTES => Info::text(&kernel.info().attributes),
        _ => return Err(Info::unknown(name)),
    })
}

/// The device that a query names, its binary, and the kernel's index in that binary. Null means the only device.
pub fn function_on(kernel: &Kernel, device: Handle<Device>) -> Result<(Arc<Device>, &Arc<Binary>, usize)> {
    let device = match kernel.program.devices.as_slice() {
        [only] if device.is_null() => only.clone(),
        _ => device.get()?,
    };
    let function = kernel.function_on(&device);
    let (binary, index) =
        function.ok_or_else(|| error!(CL_INVALID_DEVICE, "the kernel is not built for the device"))?;
    Ok((device, binary, index))
}

pub fn get_work_group_info(kernel: Handle<Kernel>, device: Handle<Device>, name: u32) -> Result<Info> {
    let kernel = kernel.get()?;
    let (device, binary, index) = function_on(&kernel, device)?;
    let built = &binary.kernels()[index];
    let required = |axis: usize| built.required_local_size.get(axis).map_or(0, |&size| host_size(size));
    Ok(match name {
        cl::CL_KERNEL_WORK_GROUP_SIZE => Info::of(host_size(built.max_work_group_size)),
        cl::CL_KERNEL_COMPILE_WORK_GROUP_SIZE => Info::list(&[0, 1, 2].map(required)),
        cl::CL_KERNEL_LOCAL_MEM_SIZE => Info::of(kernel.local_bytes(built)),
        cl::CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => Info::of(host_size(built.preferred_size_multiple)),
        cl::CL_KERNEL_PRIVATE_MEM_SIZE => Info::of(built.private_memory_bytes),
        // Zero would promise that nothing spills, and there is no machine code until the launch.
        cl::CL_KERNEL_SPILL_MEM_SIZE_INTEL if device.property(cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL).is_some() => {
            Info::of(built.private_memory_bytes.max(1))
        }
        cl::CL_KERNEL_GLOBAL_WORK_SIZE => bail!(CL_INVALID_VALUE, "only a built-in kernel has a global work size"),
        _ => return Err(Info::unknown(name)),
    })
}
