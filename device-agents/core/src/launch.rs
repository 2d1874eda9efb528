//! Checks a launch against its kernel and its device.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferricl_proto::v1::argument::Argument as Given;
use ferricl_proto::v1::{self, Device, KernelInfo, ParameterInfo, ParameterKind, Sampler};
use opencl_sys as cl;

use crate::failure::{Failure, require};
use crate::image::Image;
use crate::memory::{Memory, Storage};
use crate::objects::Objects;
use crate::size::{components, saturate};

pub struct Kernel<K> {
    /// The backend's.
    pub handle: K,
    pub info: Arc<KernelInfo>,
    /// Its index in its program's `ProgramInfo::kernels`.
    pub index: usize,
    pub(crate) has_been_launched: Cell<bool>,
}

/// A valid launch of at least one work-item.
pub struct KernelLaunch<K, S> {
    pub kernel: Rc<Kernel<K>>,
    /// One for each parameter, of the parameter's kind and size. Local arguments and the kernel's own local variables
    /// fit the device's local memory, before any padding for alignment. Repeats of a launch may share them.
    pub arguments: Arc<Vec<Argument>>,
    /// The storage of each image, and each buffer that is not null, in the order of the arguments.
    pub buffers: Vec<S>,
    pub size: WorkSize,
    /// How many compute units it may use: from 1 to all of the device's.
    pub compute_units: u32,
    /// How long one compute unit may spend on it, on a device that has timeouts.
    pub timeout: Option<Duration>,
}

impl<K, S: Clone> Clone for KernelLaunch<K, S> {
    fn clone(&self) -> Self {
        Self {
            kernel: Rc::clone(&self.kernel),
            arguments: Arc::clone(&self.arguments),
            buffers: self.buffers.clone(),
            ..*self
        }
    }
}

/// In unused dimensions, sizes are 1 and offsets 0. No size is zero, and neither the product of
/// the global sizes nor any `global_offset + global_size` overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkSize {
    /// From 1 to 3.
    pub dimensions: u32,
    pub global_offset: [u64; 3],
    pub global_size: [u64; 3],
    /// `None` leaves the choice to the device; a kernel with a required size always has `Some`. It
    /// is within the kernel's and the device's limits, and divides the global size unless the
    /// kernel allows non-uniform groups.
    pub local_size: Option<[u64; 3]>,
}

/// Addresses come from [`Storage::address`], and are valid while the launch's `buffers` are held.
#[derive(Clone, Debug)]
pub enum Argument {
    Value(Bytes),
    /// A buffer's start, aligned to 128 bytes, or a shared pointer `offset` bytes into it; and the size of
    /// the whole buffer. All are zero for the null pointer.
    Buffer {
        address: usize,
        offset: usize,
        size: usize,
    },
    /// The size of a local argument: never zero.
    Local(usize),
    Image(Image),
    Sampler(Sampler),
}

/// Gives `None` for a launch with no work-items, which succeeds and does nothing.
pub(crate) fn check<K, S: Storage>(
    launch: v1::Launch,
    kernel: &Rc<Kernel<K>>,
    compute_units: u32,
    device: &Device,
    memories: &Objects<Memory<S>>,
) -> Result<Option<KernelLaunch<K, S>>, Failure> {
    let size = work_size(&launch, &kernel.info, device)?;
    let timeout = (launch.timeout_ms > 0).then(|| Duration::from_millis(launch.timeout_ms.into()));
    let (arguments, buffers) = arguments(launch.arguments, &kernel.info, device, memories)?;
    let (kernel, arguments) = (Rc::clone(kernel), Arc::new(arguments));
    Ok(size.map(|size| KernelLaunch { kernel, arguments, buffers, size, compute_units, timeout }))
}

fn work_size(launch: &v1::Launch, kernel: &KernelInfo, device: &Device) -> Result<Option<WorkSize>, Failure> {
    let dimensions = launch.dimensions;
    require!(
        (1..=3).contains(&dimensions),
        cl::CL_INVALID_WORK_DIMENSION,
        "a launch has from 1 to 3 dimensions, not {dimensions}"
    );
    let used = |triple, unused: u64| {
        let mut values = components(triple);
        values[dimensions as usize..].fill(unused);
        values
    };
    let (global_size, global_offset) = (used(launch.global_size, 1), used(launch.global_offset, 0));
    if global_size.contains(&0) {
        return Ok(None);
    }
    let most = u64::MAX >> (64 - device.address_bits.clamp(1, 64));
    require!(
        product(global_size).is_some_and(|items| items <= most),
        cl::CL_INVALID_GLOBAL_WORK_SIZE,
        "a global size of {global_size:?} has more items than the device can count"
    );
    require!(
        (0..3).all(|i| global_offset[i] <= most - global_size[i]),
        cl::CL_INVALID_GLOBAL_OFFSET,
        "a global size of {global_size:?} at offset {global_offset:?} overflows"
    );
    let required = <[u64; 3]>::try_from(kernel.required_local_size.as_slice()).ok();
    let local_size = launch.local_size.map(|size| used(Some(size), 1)).or(required);
    if let Some(local_size) = local_size {
        check_local_size(local_size, global_size, kernel, device)?;
    }
    Ok(Some(WorkSize { dimensions, global_offset, global_size, local_size }))
}

fn check_local_size(local: [u64; 3], global: [u64; 3], kernel: &KernelInfo, device: &Device) -> Result<(), Failure> {
    let required = &kernel.required_local_size;
    require!(
        required.is_empty() || *required == local,
        cl::CL_INVALID_WORK_GROUP_SIZE,
        "the kernel requires a local size of {required:?}, not {local:?}"
    );
    let most = kernel.max_work_group_size.min(device.max_work_group_size);
    require!(
        product(local).is_some_and(|items| (1..=most).contains(&items)),
        cl::CL_INVALID_WORK_GROUP_SIZE,
        "a work-group has from 1 to {most} items, not {local:?}"
    );
    require!(
        kernel.non_uniform_groups || (0..3).all(|i| global[i].is_multiple_of(local[i])),
        cl::CL_INVALID_WORK_GROUP_SIZE,
        "the local size {local:?} does not divide the global size {global:?}"
    );
    let most = &device.max_work_item_sizes;
    require!(
        local.iter().zip(most).all(|(size, most)| size <= most),
        cl::CL_INVALID_WORK_ITEM_SIZE,
        "the local size {local:?} is over the device's limits, {most:?}"
    );
    Ok(())
}

fn product([x, y, z]: [u64; 3]) -> Option<u64> {
    x.checked_mul(y)?.checked_mul(z)
}

fn arguments<S: Storage>(
    given: Vec<v1::Argument>,
    kernel: &KernelInfo,
    device: &Device,
    memories: &Objects<Memory<S>>,
) -> Result<(Vec<Argument>, Vec<S>), Failure> {
    require!(
        given.len() == kernel.parameters.len(),
        cl::CL_INVALID_KERNEL_ARGS,
        "kernel `{}` takes {} arguments, not {}",
        kernel.name,
        kernel.parameters.len(),
        given.len()
    );
    let (mut arguments, mut held) = (Vec::with_capacity(given.len()), Vec::new());
    let mut local_bytes = kernel.local_memory_bytes;
    for (index, (given, parameter)) in given.into_iter().zip(&kernel.parameters).enumerate() {
        let checked = argument(given.argument, parameter, memories, &mut held).map_err(|failure| {
            Failure::new(failure.status, format!("argument {index} of `{}`: {failure}", kernel.name))
        })?;
        if let Argument::Local(bytes) = checked {
            local_bytes = local_bytes.saturating_add(bytes as u64);
        }
        arguments.push(checked);
    }
    require!(
        local_bytes <= device.local_memory_bytes,
        cl::CL_OUT_OF_RESOURCES,
        "kernel `{}` needs {local_bytes} bytes of local memory, and the device has {}",
        kernel.name,
        device.local_memory_bytes
    );
    Ok((arguments, held))
}

fn argument<S: Storage>(
    given: Option<Given>,
    parameter: &ParameterInfo,
    memories: &Objects<Memory<S>>,
    held: &mut Vec<S>,
) -> Result<Argument, Failure> {
    use ParameterKind::{Constant, Global, Image, Local, Value};
    let mut hold = |id| memories.get(id).inspect(|&memory| held.push(memory.storage.clone()));
    match (parameter.kind(), given) {
        (Value, Some(Given::Value(bytes))) => {
            let (given, wanted) = (bytes.len(), parameter.size as usize);
            require!(given == wanted, cl::CL_INVALID_ARG_SIZE, "it has {wanted} bytes, not {given}");
            Ok(Argument::Value(bytes))
        }
        (Global | Constant, Some(Given::Memory(0))) => Ok(Argument::Buffer { address: 0, offset: 0, size: 0 }),
        (Global | Constant, Some(Given::Memory(id))) => pointer(hold(id)?, 0),
        (Global | Constant, Some(Given::Pointer(at))) => pointer(hold(at.memory)?, saturate(at.offset)),
        (Image, Some(Given::Memory(id))) => hold(id)?
            .image
            .map(Argument::Image)
            .ok_or_else(|| Failure::new(cl::CL_INVALID_MEM_OBJECT, "it is not an image")),
        (Local, Some(Given::LocalBytes(bytes))) => {
            require!(bytes > 0, cl::CL_INVALID_ARG_SIZE, "local memory cannot be empty");
            Ok(Argument::Local(saturate(bytes)))
        }
        (ParameterKind::Sampler, Some(Given::Sampler(sampler))) => {
            let Sampler { addressing_mode, filter_mode, .. } = sampler;
            require!(
                (cl::CL_ADDRESS_NONE..=cl::CL_ADDRESS_MIRRORED_REPEAT).contains(&addressing_mode)
                    && [cl::CL_FILTER_NEAREST, cl::CL_FILTER_LINEAR].contains(&filter_mode),
                cl::CL_INVALID_SAMPLER,
                "no sampler has the modes {addressing_mode:#x} and {filter_mode:#x}"
            );
            Ok(Argument::Sampler(sampler))
        }
        (kind, _) => {
            let reason = format!("it is not of its parameter's kind, {kind:?}");
            Err(Failure::new(cl::CL_INVALID_ARG_VALUE, reason))
        }
    }
}

fn pointer(memory: &Memory<impl Storage>, offset: usize) -> Result<Argument, Failure> {
    let size = memory.size;
    require!(memory.image.is_none(), cl::CL_INVALID_MEM_OBJECT, "it is not a buffer");
    require!(offset <= size, cl::CL_INVALID_ARG_VALUE, "offset {offset} is outside a buffer of {size} bytes");
    Ok(Argument::Buffer { address: memory.storage.address() + offset, offset, size })
}
