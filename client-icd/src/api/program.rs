//! Creating and querying programs.

use std::sync::Arc;

use bytes::Bytes;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob};
use opencl_sys as cl;

use super::{count, device, host_size};
use crate::error::{Error, Result};
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Out};
use crate::link;
use crate::object::handle::Handle;
use crate::object::{Binary, Context, Device, Origin, Program, spirv};

/// The devices that `handles` name, which must be in `context`.
pub fn devices_of(context: &Context, handles: &[Handle<Device>]) -> Result<Vec<Arc<Device>>> {
    let devices = handles.iter().map(|device| device.get()).collect::<Result<Vec<_>>>()?;
    ensure!(devices.iter().all(|it| context.includes(it)), CL_INVALID_DEVICE, "a device is not in the context");
    Ok(devices)
}

pub fn create_with_source(
    context: Handle<Context>,
    count: u32,
    strings: In<In<u8>>,
    lengths: In<usize>,
) -> Result<Arc<Program>> {
    let context = context.get()?;
    let mut source = Vec::new();
    for (string, length) in strings.list(count, "strings")?.iter().zip(lengths.items().chain(std::iter::repeat(0))) {
        let text = if length == 0 { string.c_string() } else { string.bytes(length) };
        source.extend_from_slice(text.ok_or_else(|| error!(CL_INVALID_VALUE, "an entry of strings is NULL"))?);
    }
    source.retain(|&byte| byte != 0);
    Ok(Program::new(context.clone(), context.devices.clone(), Origin::Source(source.into())))
}

pub fn create_with_il(context: Handle<Context>, il: In<u8>, length: usize) -> Result<Arc<Program>> {
    let context = context.get()?;
    ensure!(context.any_device(Device::has_il), CL_INVALID_OPERATION, "no device of the context reads SPIR-V");
    let module = Bytes::copy_from_slice(il.bytes(length).ok_or_else(|| error!(CL_INVALID_VALUE, "il is NULL"))?);
    let constant_sizes = spirv::constant_sizes(&module).ok_or_else(|| error!(CL_INVALID_VALUE, "il is not SPIR-V"))?;
    Ok(Program::new(context.clone(), context.devices.clone(), Origin::Il { module, constant_sizes }))
}

pub fn create_with_binary(
    context: Handle<Context>,
    count: u32,
    devices: In<Handle<Device>>,
    lengths: In<usize>,
    binaries: In<In<u8>>,
    statuses: Out<i32>,
) -> Result<Arc<Program>> {
    let context = context.get()?;
    let devices = devices_of(&context, &devices.list(count, "device_list")?)?;
    let given = lengths.list(count, "lengths")?.into_iter().zip(binaries.list(count, "binaries")?);
    let load = |(device, (length, binary)): (&Arc<Device>, (usize, In<u8>))| match binary.bytes(length) {
        None | Some([]) => bail!(CL_INVALID_VALUE, "a binary is NULL or empty"),
        Some(bytes) => inspect(&context, device, Bytes::copy_from_slice(bytes)),
    };
    let loaded: Vec<_> = devices.iter().zip(given).map(load).collect();
    statuses.set_all(&loaded.iter().map(|it| it.as_ref().map_or_else(|error| error.code, |_| 0)).collect::<Vec<_>>());
    Ok(Program::new(context, devices, Origin::Binaries(loaded.into_iter().collect::<Result<_>>()?)))
}

/// Asks the daemon what a binary holds. Only it knows the format.
pub fn inspect(context: &Context, device: &Device, bytes: Bytes) -> Result<Arc<Binary>> {
    let inputs = vec![BuildInput { input: Some(Input::Binary(bytes)) }];
    let job = BuildJob { inputs, output: BinaryType::None.into(), ..BuildJob::default() };
    // This is the round trip of the build that follows, which then needs none.
    crate::stats::ask();
    let result = context.event_loop().run(link::build(device.remote, job))??;
    match result.status {
        cl::CL_SUCCESS => Ok(Binary::new(result.binary, result.info.unwrap_or_default())),
        code => Err(Error::new(code, result.log.trim_end().to_owned())),
    }
}

pub fn set_specialization_constant(program: Handle<Program>, id: u32, size: usize, value: In<u8>) -> Result {
    let program = program.get()?;
    ensure!(
        program.devices.iter().any(|it| it.has_il()),
        CL_INVALID_OPERATION,
        "no device of the program reads SPIR-V"
    );
    let Origin::Il { constant_sizes, .. } = &program.origin else {
        bail!(CL_INVALID_PROGRAM, "the program was not made by clCreateProgramWithIL");
    };
    let &wanted = constant_sizes.get(&id).ok_or_else(|| error!(CL_INVALID_SPEC_ID, "there is no constant {id}"))?;
    ensure!(size == wanted, CL_INVALID_VALUE, "spec_size is {size}, and constant {id} has {wanted} bytes");
    let value = value.bytes(size).ok_or_else(|| error!(CL_INVALID_VALUE, "spec_value is NULL"))?;
    program.set_constant(id, Bytes::copy_from_slice(value));
    Ok(())
}

pub fn get_info(handle: Handle<Program>, name: u32, size: usize, value: Out<u8>, size_ret: Out<usize>) -> Result {
    let program = handle.get()?;
    let binaries = || program.builds().into_iter().map(|it| it.binary.map(|it| it.bytes.clone()).unwrap_or_default());
    let info = match (name, &program.origin) {
        (cl::CL_PROGRAM_REFERENCE_COUNT, _) => Info::of(handle.references()),
        (cl::CL_PROGRAM_CONTEXT, _) => Info::of(Handle::of(&program.context)),
        (cl::CL_PROGRAM_NUM_DEVICES, _) => Info::of(count(program.devices.len())),
        (cl::CL_PROGRAM_DEVICES, _) => Info::list(&device::handles(&program.devices)),
        (cl::CL_PROGRAM_SOURCE, Origin::Source(text)) => Info::text(text),
        (cl::CL_PROGRAM_SOURCE, _) => Info::text(""),
        (cl::CL_PROGRAM_IL, Origin::Il { module, .. }) => Info::bytes(module),
        (cl::CL_PROGRAM_IL, _) => Info::bytes(&[]),
        (cl::CL_PROGRAM_BINARY_SIZES, _) => Info::list(&binaries().map(|binary| binary.len()).collect::<Vec<_>>()),
        (cl::CL_PROGRAM_BINARIES, _) => {
            // The value is the program's own array of pointers, which stays as it is.
            let needed = program.devices.len() * size_of::<usize>();
            ensure!(value.is_null() || size >= needed, CL_INVALID_VALUE, "param_value_size is {size}, not {needed}");
            binaries().zip(value.input::<Out<u8>>().items()).for_each(|(binary, target)| target.set_all(&binary));
            size_ret.set(needed);
            return Ok(());
        }
        (cl::CL_PROGRAM_NUM_KERNELS, _) => Info::of(program.executables()?.kernel_names().len()),
        (cl::CL_PROGRAM_KERNEL_NAMES, _) => Info::text(program.executables()?.kernel_names().join(";")),
        (cl::CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | cl::CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT, _) => {
            program.executables().map(|_| Info::of(false))?
        }
        _ => return Err(Info::unknown(name)),
    };
    info.give(size, value, size_ret)
}

/// The slot of the program's that stands for `device`.
pub fn slot_of(program: &Program, device: Handle<Device>) -> Result<usize> {
    let slot = program.slots_of(&*device.get()?).next();
    slot.ok_or_else(|| error!(CL_INVALID_DEVICE, "the device is not one of the program's"))
}

pub fn get_build_info(program: Handle<Program>, device: Handle<Device>, name: u32) -> Result<Info> {
    let program = program.get()?;
    let (builds, own) = (program.builds(), slot_of(&program, device)?);
    // A sub-device that has had no build of its own uses its parent's.
    let built = program.slots_of(&program.devices[own]).find(|&slot| builds[slot].status != cl::CL_BUILD_NONE);
    let build = &builds[built.unwrap_or(own)];
    let made = build.binary.as_ref().map(|binary| &binary.info);
    Ok(match name {
        cl::CL_PROGRAM_BUILD_STATUS => Info::of(build.status),
        cl::CL_PROGRAM_BUILD_OPTIONS => Info::text(&build.options),
        cl::CL_PROGRAM_BUILD_LOG => Info::text(&build.log),
        cl::CL_PROGRAM_BINARY_TYPE => Info::of(made.map_or(0, |info| info.binary_type)),
        cl::CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => Info::of(made.map_or(0, |it| host_size(it.variable_bytes))),
        _ => return Err(Info::unknown(name)),
    })
}
