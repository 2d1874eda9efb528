//! Launching kernels.

use std::sync::Weak;

use ferricl_proto::ti;
use ferricl_proto::v1::argument::Argument as Kind;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{Argument, KernelInfo, Launch, ParameterInfo, ParameterKind, Pointer, QueryLocalSize};
use opencl_sys as cl;

use super::argument::about;
use super::command::Command;
use super::{host_size, query};
use crate::error::Result;
use crate::ffi::pointer::{In, Out};
use crate::layout::triple;
use crate::link::Work;
use crate::object::handle::Handle;
use crate::object::heap::Indirect;
use crate::object::{Access, Device, Kernel, Memory, Queue, Suggestion, Use, Value};

/// The sizes of a launch, with 1 in the dimensions that it does not use.
struct WorkSize {
    dimensions: u32,
    offset: Option<[usize; 3]>,
    global: [usize; 3],
    local: Option<[usize; 3]>,
}

pub fn enqueue_nd_range(
    command: Command,
    kernel: Handle<Kernel>,
    dimensions: u32,
    offset: In<usize>,
    global: In<usize>,
    local: In<usize>,
) -> Result {
    let kernel = kernel.get()?;
    launch(command, &kernel, WorkSize::read(dimensions, offset, global, local)?)
}

pub fn enqueue_task(command: Command, kernel: Handle<Kernel>) -> Result {
    launch(command, &*kernel.get()?, WorkSize { dimensions: 1, offset: None, global: [1; 3], local: Some([1; 3]) })
}

pub fn get_suggested_local_size(
    queue: Handle<Queue>,
    kernel: Handle<Kernel>,
    dimensions: u32,
    offset: In<usize>,
    global: In<usize>,
    suggested: Out<usize>,
) -> Result {
    let command = Command::new(queue, cl::CL_COMMAND_NDRANGE_KERNEL, (0, In::NULL, Out::NULL))?;
    let (queue, kernel, mut uses) = (&command.queue, kernel.get()?, Vec::new());
    let size = WorkSize::read(dimensions, offset, global, In::NULL)?;
    let question = (queue.id, size.global);
    let launch = describe(&command, &kernel, size, &mut uses)?;
    ensure!(launch.is_some(), CL_INVALID_GLOBAL_WORK_SIZE, "global_work_size is NULL or has a zero");
    ensure!(!suggested.is_null(), CL_INVALID_VALUE, "suggested_local_work_size is NULL");
    let known = kernel.settings().last_suggestion.clone().filter(|last| last.question == question);
    let answer = match known {
        Some(last) => last.answer,
        None => {
            let is_offered = queue.device.description().answers_local_size_queries;
            ensure!(is_offered, CL_INVALID_OPERATION, "the queue's device does not suggest local sizes");
            uses.iter().for_each(|used| _ = used.memory.create_on(&queue.session));
            let query = Operation::QueryLocalSize(QueryLocalSize { launch, queue: queue.id });
            query::ask(&queue.context, &queue.session, query, 3)?
        }
    };
    suggested.set_all(&answer[..answer.len().min(dimensions as usize)]);
    kernel.settings().last_suggestion = Some(Suggestion { question, answer });
    Ok(())
}

fn launch(command: Command, kernel: &Kernel, size: WorkSize) -> Result {
    let mut uses = Vec::new();
    let Some(launch) = describe(&command, kernel, size, &mut uses)? else { return command.pass() };
    // SYCL's runtime asks for indirect access on every device of a platform that has the extension's functions.
    let indirect = if command.queue.device.has_usm() { kernel.settings().indirect } else { Indirect::default() };
    command.reaching(indirect).submit(Work::Device(Operation::Launch(launch)), &uses)
}

/// Checks a launch, and lists the memory that it uses. `None` if it has no work-items.
fn describe(command: &Command, kernel: &Kernel, mut size: WorkSize, uses: &mut Vec<Use>) -> Result<Option<Launch>> {
    let queue = &command.queue;
    queue.context.check_owns("the kernel", &kernel.program.context)?;
    let Some((binary, index)) = kernel.function_on(&queue.device) else {
        bail!(CL_INVALID_PROGRAM_EXECUTABLE, "`{}` is not built for the queue's device", kernel.info().name);
    };
    let info = &binary.kernels()[index];
    let arguments = arguments(command, kernel, uses)?;
    if size.global.contains(&0) {
        let allowed = queue.device.version() >= (2, 1);
        ensure!(allowed, CL_INVALID_GLOBAL_WORK_SIZE, "global_work_size is NULL or has a zero");
        return Ok(None);
    }
    if let (None, &[x, y, z]) = (size.local, info.required_local_size.as_slice()) {
        size.local = Some([x, y, z].map(host_size));
    }
    size.check(&queue.device, info)?;
    let (local_bytes, most) = (kernel.local_bytes(info), queue.device.description().local_memory_bytes);
    ensure!(
        local_bytes <= most,
        CL_OUT_OF_RESOURCES,
        "`{}` needs {local_bytes} bytes of local memory, of {most}",
        info.name
    );
    Ok(Some(Launch {
        kernel: binary.kernel_on(index, &queue.session),
        arguments,
        dimensions: size.dimensions,
        global_offset: size.offset.map(triple),
        global_size: Some(triple(size.global)),
        local_size: size.local.map(triple),
        timeout_ms: if queue.flags & ti::QUEUE_TIMEOUT == 0 { 0 } else { kernel.settings().timeout_ms },
    }))
}

impl WorkSize {
    fn read(dimensions: u32, offset: In<usize>, global: In<usize>, local: In<usize>) -> Result<Self> {
        ensure!((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION, "work_dim is {dimensions}, not from 1 to 3");
        let read = |sizes: In<usize>, rest| {
            let mut given = sizes.items().take(dimensions as usize);
            (!sizes.is_null()).then(|| std::array::from_fn(|_| given.next().unwrap_or(rest)))
        };
        Ok(Self {
            dimensions,
            offset: read(offset, 0),
            global: read(global, 1).unwrap_or_default(),
            local: read(local, 1),
        })
    }

    fn check(&self, device: &Device, kernel: &KernelInfo) -> Result {
        let (description, global, offset) = (device.description(), self.global, self.offset.unwrap_or_default());
        let bits = description.address_bits.clamp(1, 64);
        let fits = |size: usize| size as u64 <= u64::MAX >> (64 - bits);
        ensure!(global.into_iter().all(fits), CL_INVALID_GLOBAL_WORK_SIZE, "{global:?} does not fit in {bits} bits");
        ensure!(
            (0..3).all(|axis| global[axis].checked_add(offset[axis]).is_some_and(fits)),
            CL_INVALID_GLOBAL_OFFSET,
            "{global:?} items from {offset:?} have ids that do not fit in {bits} bits"
        );
        let Some(local) = self.local else { return Ok(()) };
        let (required, limits) = (&kernel.required_local_size, &description.max_work_item_sizes);
        ensure!(
            required.iter().zip(local).all(|(&required, given)| required == given as u64),
            CL_INVALID_WORK_GROUP_SIZE,
            "local_work_size is {local:?}, and the kernel requires {required:?}"
        );
        ensure!(
            limits.iter().zip(local).all(|(&limit, given)| given as u64 <= limit),
            CL_INVALID_WORK_ITEM_SIZE,
            "local_work_size is {local:?}, and the device's limits are {limits:?}"
        );
        let (items, most) = (
            local.into_iter().fold(1, usize::saturating_mul),
            kernel.max_work_group_size.max(kernel.tolerated_group_size),
        );
        ensure!(
            (1..=most).contains(&(items as u64)),
            CL_INVALID_WORK_GROUP_SIZE,
            "local_work_size {local:?} has {items} items, not from 1 to {most}"
        );
        ensure!(
            kernel.non_uniform_groups || (0..3).all(|axis| global[axis].is_multiple_of(local[axis])),
            CL_INVALID_WORK_GROUP_SIZE,
            "local_work_size {local:?} does not divide {global:?}, and the kernel was built for uniform groups"
        );
        Ok(())
    }
}

/// Copies the kernel's arguments, and lists the memory that they reach.
fn arguments(command: &Command, kernel: &Kernel, uses: &mut Vec<Use>) -> Result<Vec<Argument>> {
    let settings = kernel.settings();
    let mut arguments = Vec::with_capacity(settings.arguments.len());
    for (index, (value, parameter)) in settings.arguments.iter().zip(&kernel.info().parameters).enumerate() {
        let argument = encode(command, value.as_ref(), parameter, uses).map_err(|error| about(kernel, index, error))?;
        arguments.push(Argument { argument: Some(argument) });
    }
    let reachable = settings.reachable.iter().chain(&settings.reachable_usm).filter_map(Weak::upgrade);
    uses.extend(reachable.map(|memory| memory.used(Access::Write)));
    for store in uses.iter().map(|used| &used.memory.store).filter(|store| store.is_shared_virtual()) {
        ensure!(
            command.queue.device.has_svm(),
            CL_INVALID_OPERATION,
            "the kernel uses SVM, and the queue's device has none"
        );
        ensure!(
            store.has_address_on(&command.queue.session),
            CL_INVALID_OPERATION,
            "the kernel uses another device's shared memory, which a vendor's driver cannot share: give each device a context"
        );
    }
    Ok(arguments)
}

fn encode(command: &Command, value: Option<&Value>, parameter: &ParameterInfo, uses: &mut Vec<Use>) -> Result<Kind> {
    let mut id_of = |memory: &Weak<Memory>| {
        let memory = memory.upgrade().ok_or_else(|| error!(CL_INVALID_KERNEL_ARGS, "its memory has been released"))?;
        // `const` is ignored, because it can be cast away. So is `CL_MEM_READ_ONLY` on a host pointer, because other
        // runtimes let a kernel write to one.
        let is_tracked = memory.has_flags(cl::CL_MEM_USE_HOST_PTR) && command.queue.device.description().tracks_changes;
        let only_read = (memory.has_flags(cl::CL_MEM_READ_ONLY) && !is_tracked)
            || parameter.kind() == ParameterKind::Constant
            || parameter.only_read
            || parameter.access_qualifier == cl::CL_KERNEL_ARG_ACCESS_READ_ONLY;
        uses.push(memory.used(if only_read { Access::Read } else { Access::Write }));
        command.check_on_device(&memory).map(|()| memory.id())
    };
    Ok(match value.ok_or_else(|| error!(CL_INVALID_KERNEL_ARGS, "it has not been set"))? {
        Value::Bytes(bytes) => Kind::Value(bytes.clone()),
        Value::Null => Kind::Memory(0),
        Value::Memory(memory) => Kind::Memory(id_of(memory)?),
        Value::Pointer(memory, offset) => Kind::Pointer(Pointer { memory: id_of(memory)?, offset: *offset as u64 }),
        // The protocol has no empty local argument, and neither has a driver from before OpenCL 3.1.
        Value::Local(bytes) => Kind::LocalBytes((*bytes).max(1) as u64),
        Value::Sampler(sampler) => Kind::Sampler(*sampler),
    })
}
