//! Puts a launch in shared memory, as a job for the cores.

use std::rc::Rc;
use std::time::Duration;

use ferricl_abi::call::ArgumentLayout;
use ferricl_abi::dsp::UnitType;
use ferricl_core::{Argument, Failure, Launch, saturate};
use ferricl_proto::agent::v1::KernelCode;
use opencl_sys::CL_INVALID_GLOBAL_WORK_SIZE;

use crate::memory::{ALIGNMENT, Block, Memory};
use crate::message::{self, ARGUMENTS_OFFSET, Request, Run};

/// Local memory has this much beyond its stated size, for aligning each argument.
pub const LOCAL_PADDING: u64 = 16 << 10;

/// The size of the groups that the device chooses.
const GROUP_ITEMS: u64 = 1024;

/// The id of a job that no launch asked for. Events are never zero.
const NO_LAUNCH: u64 = 0;

/// Where a kernel's code starts, and how it is called.
pub enum Entry {
    Kernel { address: u32, needs: KernelCode },
    Function { address: u32, types: Vec<UnitType> },
    Firmware { index: u32, types: Vec<UnitType> },
}

pub struct Job {
    pub launch: u64,
    /// For messages, such as "kernel `scale`".
    pub name: String,
    pub timeout: Option<Duration>,
    /// How many cores share it.
    pub parts: u32,
    /// The range and the arguments.
    pub block: Block,
    request: Request,
    /// For each part.
    private: Vec<Block>,
}

impl Job {
    fn new(
        memory: &Rc<Memory>,
        name: String,
        kind: Run,
        function: u32,
        range: &[u64],
        arguments: &[u8],
    ) -> Result<Self, Failure> {
        // A word of zeros ends a call's arguments.
        let size = u64::from(ARGUMENTS_OFFSET) + (arguments.len() + size_of::<u32>()) as u64;
        let block =
            memory.allocate(&memory.map.place.arguments, &name, size, ALIGNMENT).map_err(Failure::out_of_resources)?;
        block.write(0, &range.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>());
        block.write(ARGUMENTS_OFFSET, arguments);
        let request = Request { kind, function, job: block.address, ..Request::default() };
        Ok(Self { launch: NO_LAUNCH, name, timeout: None, parts: 1, block, request, private: Vec::new() })
    }

    /// Calls a function that takes nothing.
    pub fn call(memory: &Rc<Memory>, name: &str, function: u32) -> Result<Self, Failure> {
        Self::new(memory, name.into(), Run::Function, function, &[], &[])
    }

    /// The message for a core that has its local memory at `local`.
    pub fn request(&self, part: u32, local: u32) -> Request {
        let private = self.private.get(part as usize).map_or(0, |block| block.address);
        Request { first_group: part, group_step: self.parts, local, private, ..self.request }
    }
}

pub fn for_launch(launch: &Launch<'_>, entry: &Entry, memory: &Rc<Memory>) -> Result<Job, Failure> {
    let name = format!("kernel `{}`", launch.kernel.name);
    let job = match entry {
        Entry::Kernel { address, needs } => groups(launch, name, *address, needs, memory)?,
        Entry::Function { address, types } => call(launch, name, Run::Function, *address, types, memory)?,
        Entry::Firmware { index, types } => call(launch, name, Run::Kernel, *index, types, memory)?,
    };
    Ok(Job { launch: launch.id, timeout: launch.timeout, ..job })
}

fn check_local_bytes(bytes: usize, memory: &Memory) -> Result<u32, Failure> {
    let fits =
        u32::try_from(bytes).ok().filter(|_| bytes as u64 <= u64::from(memory.map.sizes.local.0) + LOCAL_PADDING);
    fits.ok_or_else(|| Failure::out_of_resources("the local arguments do not fit once they are aligned"))
}

/// What a core sees for an argument that is a memory object or a sampler.
fn device_address(argument: &Argument, memory: &Memory) -> Result<u32, Failure> {
    match argument {
        Argument::Buffer { address, offset: 0, .. } => Ok(memory.device_address(*address)),
        // A kernel that trusts its buffer's size would overrun it from there.
        Argument::Buffer { .. } => Err(Failure::out_of_resources("the DSP takes no pointer into a buffer")),
        _ => Err(Failure::out_of_resources("the DSP has no images")),
    }
}

fn groups(
    launch: &Launch<'_>,
    name: String,
    address: u32,
    needs: &KernelCode,
    memory: &Rc<Memory>,
) -> Result<Job, Failure> {
    let layout = ArgumentLayout::of(&launch.kernel.parameters);
    let (mut bytes, word) = (vec![0; layout.size], |argument: &_| device_address(argument, memory).map(u64::from));
    check_local_bytes(launch.pack_arguments(&mut bytes, &layout.offsets, saturate(needs.local_bytes), word)?, memory)?;

    let size = &launch.size;
    let local_size = size.local_size.unwrap_or_else(|| choose_local_size(size.global_size, launch.compute_units));
    let counts = [0, 1, 2].map(|axis| size.global_size[axis].div_ceil(local_size[axis]));
    let range = [&[size.dimensions.into()][..], &size.global_offset, &size.global_size, &local_size, &counts].concat();
    let mut job = Job::new(memory, name, Run::Groups, address, &range, &bytes)?;
    job.request.group_count = counts.iter().product::<u64>().try_into().unwrap_or(u32::MAX);
    job.parts = launch.compute_units.min(job.request.group_count);
    let private = needs
        .private_bytes_per_iteration
        .saturating_mul(local_size.iter().product())
        .saturating_add(needs.private_bytes);
    for _ in (0..job.parts).filter(|_| private > 0) {
        let block = memory.allocate(&memory.map.place.buffers, "a work-group's private memory", private, ALIGNMENT);
        job.private.push(block.map_err(Failure::out_of_resources)?);
    }
    Ok(job)
}

/// Rows as long as they can be, while every core still gets a group.
fn choose_local_size([x, y, z]: [u64; 3], cores: u32) -> [u64; 3] {
    let most = (x * y * z / u64::from(cores)).clamp(1, GROUP_ITEMS);
    [(1..=most).rfind(|&size| x.is_multiple_of(size)).unwrap_or(1), 1, 1]
}

/// Packs each argument with its type. The core puts them where its calling convention wants them.
fn call(
    launch: &Launch<'_>,
    name: String,
    kind: Run,
    function: u32,
    types: &[UnitType],
    memory: &Rc<Memory>,
) -> Result<Job, Failure> {
    if launch.size.global_size != [1; 3] {
        return Err(Failure::new(
            CL_INVALID_GLOBAL_WORK_SIZE,
            format!("{name} is a C function, and runs only as a task"),
        ));
    }
    let (mut bytes, mut local_bytes) = (Vec::new(), 0_usize);
    for (argument, ty) in launch.arguments.iter().zip(types) {
        let (size, mut value) = match argument {
            Argument::Value(value) => (0, value.to_vec()),
            Argument::Local(size) => {
                let start = local_bytes.next_multiple_of(ALIGNMENT as usize);
                local_bytes = start + size;
                check_local_bytes(local_bytes, memory)?;
                (*size, message::encode([check_local_bytes(start, memory)?]))
            }
            Argument::Buffer { size, .. } => (*size, message::encode([device_address(argument, memory)?])),
            _ => return Err(Failure::out_of_resources("the DSP has no images")),
        };
        value.resize(size_of::<u64>(), 0);
        bytes.extend(message::encode([ty.code.into(), size.try_into().unwrap_or(u32::MAX)]).into_iter().chain(value));
    }
    Job::new(memory, name, kind, function, &[], &bytes)
}
