//! A kernel's arguments. The build said what each parameter is, so nothing is guessed from a size.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use ferricl_proto::v1::{ParameterInfo, ParameterKind};
use opencl_sys as cl;

use super::version::minor_of_platform;
use crate::error::{Error, Result};
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Opaque};
use crate::object::handle::{Handle, Object};
use crate::object::{Device, ImageType, Kernel, Memory, Sampler, Value, svm};

fn parameter(kernel: &Kernel, index: u32) -> Result<&ParameterInfo> {
    let info = kernel.info();
    let missing =
        || error!(CL_INVALID_ARG_INDEX, "arg_index is {index}, and `{}` has {}", info.name, info.parameters.len());
    info.parameters.get(index as usize).ok_or_else(missing)
}

/// Says which argument an error is about.
pub fn about(kernel: &Kernel, index: usize, error: Error) -> Error {
    let info = kernel.info();
    let reason = format!("argument {index} (`{}`) of `{}`: {}", info.parameters[index].name, info.name, error.reason);
    Error { reason, ..error }
}

fn store(kernel: &Kernel, index: u32, value: Result<Value>) -> Result {
    let value = value.map_err(|error| about(kernel, index as usize, error))?;
    kernel.settings().arguments[index as usize] = Some(value);
    Ok(())
}

pub fn set(kernel: Handle<Kernel>, index: u32, size: usize, value: In<u8>) -> Result {
    let kernel = kernel.get()?;
    store(&kernel, index, check(&kernel, parameter(&kernel, index)?, size, value))
}

fn check(kernel: &Kernel, parameter: &ParameterInfo, size: usize, value: In<u8>) -> Result<Value> {
    let context = &kernel.program.context;
    match parameter.kind() {
        ParameterKind::Value => {
            let (wanted, name) = (parameter.size as usize, &parameter.type_name);
            ensure!(!value.is_null(), CL_INVALID_ARG_VALUE, "arg_value is NULL");
            ensure!(size == wanted, CL_INVALID_ARG_SIZE, "arg_size is {size}, and a `{name}` has {wanted} bytes");
            Ok(Value::Bytes(Bytes::copy_from_slice(value.bytes(size).unwrap_or_default())))
        }
        ParameterKind::Local => {
            ensure!(value.is_null(), CL_INVALID_ARG_VALUE, "arg_value must be NULL for local memory");
            ensure!(size > 0 || minor_of_platform() > 0, CL_INVALID_ARG_SIZE, "arg_size is 0, which needs OpenCL 3.1");
            Ok(Value::Local(size))
        }
        ParameterKind::Sampler => {
            let sampler = handle::<Sampler>(size, value)?.get()?;
            context.check_owns("the sampler", &sampler.context)?;
            Ok(Value::Sampler(sampler.settings))
        }
        kind @ (ParameterKind::Global | ParameterKind::Constant | ParameterKind::Image) => {
            let handle = handle::<Memory>(size, value)?;
            if handle.is_null() && kind != ParameterKind::Image {
                return Ok(Value::Null);
            }
            let memory = handle.get()?;
            context.check_owns("it", &memory.context)?;
            check_memory(parameter, &memory)?;
            Ok(Value::Memory(Arc::downgrade(&memory)))
        }
        ParameterKind::Unspecified => bail!(CL_INVALID_ARG_VALUE, "this client does not know its kind"),
    }
}

fn handle<T: Object>(size: usize, value: In<u8>) -> Result<Handle<T>> {
    let wanted = size_of::<Handle<T>>();
    ensure!(size == wanted, CL_INVALID_ARG_SIZE, "arg_size is {size}, and a {}'s handle has {wanted} bytes", T::NOUN);
    Ok(value.cast().get().unwrap_or(Handle::NULL))
}

fn check_memory(parameter: &ParameterInfo, memory: &Memory) -> Result {
    let image = match (&memory.attributes.image, parameter.kind() == ParameterKind::Image) {
        (None, false) => return Ok(()),
        (Some(image), true) => image,
        (None, true) => bail!(CL_INVALID_MEM_OBJECT, "a buffer is given for an image"),
        (Some(_), false) => bail!(CL_INVALID_MEM_OBJECT, "an image is given for a pointer"),
    };
    ensure!(
        ImageType::from_name(&parameter.type_name).is_none_or(|wanted| wanted == image.image_type),
        CL_INVALID_MEM_OBJECT,
        "an {} is given for an {}",
        image.image_type.name(),
        parameter.type_name
    );
    let forbidden = match parameter.access_qualifier {
        cl::CL_KERNEL_ARG_ACCESS_READ_ONLY => cl::CL_MEM_WRITE_ONLY,
        cl::CL_KERNEL_ARG_ACCESS_WRITE_ONLY => cl::CL_MEM_READ_ONLY,
        _ => 0,
    };
    ensure!(!memory.has_flags(forbidden), CL_INVALID_ARG_VALUE, "the image's flags forbid the kernel's access");
    Ok(())
}

fn check_svm(kernel: &Kernel) -> Result {
    ensure!(
        kernel.program.context.any_device(Device::has_svm),
        CL_INVALID_OPERATION,
        "no device of the context has SVM"
    );
    Ok(())
}

/// Takes SVM and unified shared memory alike.
pub fn set_pointer(kernel: Handle<Kernel>, index: u32, pointer: Opaque) -> Result {
    let kernel = kernel.get()?;
    check_svm(&kernel)?;
    let value = match (parameter(&kernel, index)?.kind(), svm::find(&kernel.program.context, pointer.0)) {
        (ParameterKind::Global | ParameterKind::Constant, found) => match found {
            Some((memory, offset)) => Ok(Value::Pointer(Arc::downgrade(&memory), offset)),
            None if pointer.0 == 0 => Ok(Value::Null),
            None => Err(error!(CL_INVALID_ARG_VALUE, "{:#x} is in no allocation of this context", pointer.0)),
        },
        _ => Err(error!(CL_INVALID_ARG_VALUE, "it is not a pointer to global or constant memory")),
    };
    store(&kernel, index, value)
}

pub fn set_exec_info(kernel: Handle<Kernel>, name: u32, size: usize, value: In<u8>) -> Result {
    let kernel = kernel.get()?;
    let flag = || {
        ensure!(size == size_of::<u32>(), CL_INVALID_VALUE, "param_value_size is not that of a cl_bool");
        Ok(value.cast::<u32>().require("param_value")? != cl::CL_FALSE)
    };
    // The first three are taken on any device, because SYCL's runtime sets them whenever the platform has USM's functions.
    match name {
        cl::CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL => kernel.settings().indirect.host = flag()?,
        cl::CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL => kernel.settings().indirect.shared = flag()?,
        cl::CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL => kernel.settings().indirect.device = flag()?,
        cl::CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => kernel.settings().reachable_usm = allocations(&kernel, size, value)?,
        cl::CL_KERNEL_EXEC_INFO_SVM_PTRS => kernel.settings().reachable = allocations(&kernel, size, value)?,
        cl::CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM => {
            check_svm(&kernel)?;
            ensure!(!flag()?, CL_INVALID_OPERATION, "no device has system SVM");
        }
        _ => bail!(CL_INVALID_VALUE, "{name:#x} is not execution information"),
    }
    Ok(())
}

/// The allocations that a list of pointers lead into.
fn allocations(kernel: &Kernel, size: usize, list: In<u8>) -> Result<Vec<Weak<Memory>>> {
    check_svm(kernel)?;
    ensure!(!list.is_null() || size == 0, CL_INVALID_VALUE, "param_value is NULL");
    ensure!(size.is_multiple_of(size_of::<usize>()), CL_INVALID_VALUE, "{size} bytes are not whole pointers");
    let pointers = list.cast::<usize>().items().take(size / size_of::<usize>());
    let found = pointers.filter_map(|address| svm::find(&kernel.program.context, address));
    Ok(found.map(|(memory, _)| Arc::downgrade(&memory)).collect())
}

pub fn get_info(kernel: Handle<Kernel>, index: u32, name: u32) -> Result<Info> {
    let kernel = kernel.get()?;
    let parameter = parameter(&kernel, index)?;
    ensure!(
        kernel.executables.describes_arguments && !parameter.type_name.is_empty(),
        CL_KERNEL_ARG_INFO_NOT_AVAILABLE,
        "the program was not built from source with -cl-kernel-arg-info"
    );
    Ok(match name {
        cl::CL_KERNEL_ARG_ADDRESS_QUALIFIER => Info::of(match parameter.kind() {
            ParameterKind::Global | ParameterKind::Image => cl::CL_KERNEL_ARG_ADDRESS_GLOBAL,
            ParameterKind::Constant => cl::CL_KERNEL_ARG_ADDRESS_CONSTANT,
            ParameterKind::Local => cl::CL_KERNEL_ARG_ADDRESS_LOCAL,
            _ => cl::CL_KERNEL_ARG_ADDRESS_PRIVATE,
        }),
        cl::CL_KERNEL_ARG_ACCESS_QUALIFIER => Info::of(parameter.access_qualifier),
        cl::CL_KERNEL_ARG_TYPE_NAME => Info::text(&parameter.type_name),
        cl::CL_KERNEL_ARG_TYPE_QUALIFIER => Info::of(parameter.type_qualifiers),
        cl::CL_KERNEL_ARG_NAME => Info::text(&parameter.name),
        _ => return Err(Info::unknown(name)),
    })
}
