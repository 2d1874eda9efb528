//! Creating and querying kernels.

use std::sync::Arc;

use ferricl_proto::v1::KernelInfo;
use opencl_sys as cl;

use super::{count, host_size};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Out};
use crate::object::handle::{self, Handle};
use crate::object::{Device, Kernel, Origin, Program};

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
    Ok(kernel.get()?.duplicate())
}

pub fn get_info(handle: Handle<Kernel>, name: u32, size: usize, value: Out<u8>, size_ret: Out<usize>) -> Result {
    let kernel = handle.get()?;
    let info = match name {
        cl::CL_KERNEL_FUNCTION_NAME => Info::text(&kernel.info().name),
        cl::CL_KERNEL_NUM_ARGS => Info::of(count(kernel.info().parameters.len())),
        cl::CL_KERNEL_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_KERNEL_CONTEXT => Info::of(Handle::of(&kernel.program.context)),
        cl::CL_KERNEL_PROGRAM => Info::of(Handle::of(&kernel.program)),
        cl::CL_KERNEL_ATTRIBUTES if matches!(kernel.program.origin, Origin::Il { .. }) => Info::text(""),
        cl::CL_KERNEL_ATTRIBUTES => Info::text(&kernel.info().attributes),
        _ => return Err(Info::unknown(name)),
    };
    info.give(size, value, size_ret)
}

/// The kernel as `device` has it. A null device means the only one.
fn info_on(kernel: &Kernel, device: Handle<Device>) -> Result<&KernelInfo> {
    let device = match kernel.program.devices.as_slice() {
        [only] if device.is_null() => only.clone(),
        _ => device.get()?,
    };
    let function = kernel.function_on(&device);
    let (binary, index) =
        function.ok_or_else(|| error!(CL_INVALID_DEVICE, "the kernel is not built for the device"))?;
    Ok(&binary.kernels()[index])
}

pub fn get_work_group_info(
    kernel: Handle<Kernel>,
    device: Handle<Device>,
    name: u32,
    size: usize,
    value: Out<u8>,
    size_ret: Out<usize>,
) -> Result {
    let kernel = kernel.get()?;
    let built = info_on(&kernel, device)?;
    let required = |axis: usize| built.required_local_size.get(axis).map_or(0, |&size| host_size(size));
    let info = match name {
        cl::CL_KERNEL_WORK_GROUP_SIZE => Info::of(host_size(built.max_work_group_size)),
        cl::CL_KERNEL_COMPILE_WORK_GROUP_SIZE => Info::of([0, 1, 2].map(required)),
        cl::CL_KERNEL_LOCAL_MEM_SIZE => Info::of(kernel.local_bytes(built)),
        cl::CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => Info::of(host_size(built.preferred_size_multiple)),
        cl::CL_KERNEL_PRIVATE_MEM_SIZE => Info::of(built.private_memory_bytes),
        cl::CL_KERNEL_GLOBAL_WORK_SIZE => bail!(CL_INVALID_VALUE, "only a built-in kernel has a global work size"),
        _ => return Err(Info::unknown(name)),
    };
    info.give(size, value, size_ret)
}

pub fn get_sub_group_info(
    kernel: Handle<Kernel>,
    device: Handle<Device>,
    name: u32,
    input_size: usize,
    input: In<usize>,
    size: usize,
    value: Out<u8>,
    size_ret: Out<usize>,
) -> Result {
    let kernel = kernel.get()?;
    let built = info_on(&kernel, device)?;
    let (width, most) = (host_size(built.sub_group_size), host_size(built.max_work_group_size));
    ensure!(width > 0, CL_INVALID_OPERATION, "the device has no sub-groups");
    let items = |dimensions: usize| {
        let given = input_size / size_of::<usize>();
        ensure!(
            !input.is_null() && input_size.is_multiple_of(size_of::<usize>()) && (1..=dimensions).contains(&given),
            CL_INVALID_VALUE,
            "input_value must hold from 1 to {dimensions} sizes"
        );
        Ok(input.items().take(given).fold(1, usize::saturating_mul))
    };
    let width = if built.sub_groups_are_rows && name != cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT {
        items(3).map_or(width, |_| input.get().unwrap_or(1).max(1))
    } else {
        width
    };
    let info = match name {
        cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE => Info::of(items(3)?.min(width)),
        cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => Info::of(items(3)?.div_ceil(width)),
        cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => {
            let items = items(1)?.saturating_mul(width);
            let local = if (1..=most).contains(&items) { [items, 1, 1] } else { [0; 3] };
            let dimensions = if value.is_null() { 3 } else { (size / size_of::<usize>()).clamp(1, 3) };
            Info::of(&local[..dimensions])
        }
        cl::CL_KERNEL_MAX_NUM_SUB_GROUPS => Info::of(most),
        cl::CL_KERNEL_COMPILE_NUM_SUB_GROUPS => Info::of(0_usize),
        _ => return Err(Info::unknown(name)),
    };
    info.give(size, value, size_ret)
}
