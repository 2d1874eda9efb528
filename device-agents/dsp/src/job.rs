//! Puts a launch in shared memory, as a job for the cores.

use std::rc::Rc;
use std::time::Duration;

use ferricl_abi::call::ArgumentLayout;
use ferricl_abi::dsp::{MOST_UNIT_ARGUMENTS, UnitType};
use ferricl_core::{Argument, Failure, Launch, saturate};
use ferricl_proto::agent::v1::KernelCode;
use opencl_sys::CL_INVALID_GLOBAL_WORK_SIZE;

use crate::memory::{ALIGNMENT, Block, Memory};
use crate::message::{self, ARGUMENTS_OFFSET, Request};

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
    /// The offsets in `block` of a call's local pointers, which depend on the core.
    local_pointers: Vec<(u32, u32)>,
}

impl Job {
    fn new(memory: &Rc<Memory>, name: String, function: u32, range: &[u64], arguments: &[u8]) -> Result<Self, Failure> {
        // The monitor reads a call's longest list of arguments, however few there are.
        let size = u64::from(ARGUMENTS_OFFSET) + arguments.len().max(8 * (MOST_UNIT_ARGUMENTS + 3)) as u64;
        let block =
            memory.allocate(&memory.map.place.arguments, &name, size, ALIGNMENT).map_err(Failure::out_of_resources)?;
        block.write(0, &range.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>());
        block.write(ARGUMENTS_OFFSET, arguments);
        let request = Request { is_call: range.is_empty(), function, job: block.address, ..Request::default() };
        let (private, local_pointers) = Default::default();
        Ok(Self { launch: NO_LAUNCH, name, timeout: None, parts: 1, block, request, private, local_pointers })
    }

    /// Calls a function that takes nothing.
    pub fn call(memory: &Rc<Memory>, name: &str, function: u32) -> Result<Self, Failure> {
        Self::new(memory, name.into(), function, &[], &[])
    }

    /// The message for a core that has its local memory at `local`.
    pub fn request(&self, part: u32, local: u32) -> Request {
        for &(place, offset) in &self.local_pointers {
            self.block.write(place, &message::encode([local + offset]));
        }
        let private = self.private.get(part as usize).map_or(0, |block| block.address);
        Request { first_group: part, group_step: self.parts, local, private, ..self.request }
    }
}

pub fn for_launch(launch: &Launch<'_>, entry: &Entry, memory: &Rc<Memory>) -> Result<Job, Failure> {
    let name = format!("kernel `{}`", launch.kernel.name);
    let job = match entry {
        Entry::Kernel { address, needs } => groups(launch, name, *address, needs, memory)?,
        Entry::Function { address, types } => call(launch, name, *address, types, memory)?,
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
        Argument::Buffer { address, .. } => Ok(memory.device_address(*address)),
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
    let mut job = Job::new(memory, name, address, &range, &bytes)?;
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

/// Lays the arguments out in words, as Hexagon's calling convention does.
fn call(
    launch: &Launch<'_>,
    name: String,
    address: u32,
    types: &[UnitType],
    memory: &Rc<Memory>,
) -> Result<Job, Failure> {
    if launch.size.global_size != [1; 3] {
        return Err(Failure::new(
            CL_INVALID_GLOBAL_WORK_SIZE,
            format!("{name} is a C function, and runs only as a task"),
        ));
    }
    let (mut bytes, mut local_bytes, mut local_pointers) = (Vec::new(), 0_usize, Vec::new());
    for (argument, ty) in launch.arguments.iter().zip(types) {
        let mut word = match argument {
            Argument::Value(value) => value.to_vec(),
            Argument::Local(size) => {
                let place = ARGUMENTS_OFFSET + u32::try_from(bytes.len()).expect("there are few arguments");
                let start = local_bytes.next_multiple_of(ALIGNMENT as usize);
                local_bytes = start + size;
                check_local_bytes(local_bytes, memory)?;
                local_pointers.push((place, check_local_bytes(start, memory)?));
                Vec::new()
            }
            _ => message::encode([device_address(argument, memory)?]),
        };
        let is_negative = ty.is_signed && word.last().is_some_and(|high| high & 0x80 != 0);
        word.resize(word.len().max(size_of::<u32>()), if is_negative { 0xff } else { 0 });
        bytes.resize(bytes.len().next_multiple_of(word.len()), 0);
        bytes.extend(word);
    }
    Ok(Job { local_pointers, ..Job::new(memory, name, address, &[], &bytes)? })
}
