//! Whole sessions, from encoded commands to encoded reports, on an agent that runs no machine code.

mod ordering;
mod transfers;
mod validation;

use std::collections::BTreeMap;

use bytes::Bytes;
use ferricl_proto::frame;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, ParameterKind, Triple};
use opencl_sys as cl;

use crate::failure::Fatal;
use crate::session::Session;
use crate::{Agent, Argument, Failure, Host, Launch};

const RGBA8: v1::ImageFormat = v1::ImageFormat { channel_order: cl::CL_RGBA, channel_type: cl::CL_UNORM_INT8 };
const SHARED_START: u64 = 0x2000_0000_0000;

/// Its one kernel, `k(global, int, local)`, asserts what [`Launch`] promises.
struct Inspector;

impl Agent for Inspector {
    type Program = ();

    fn describe(&self) -> v1::Device {
        v1::Device {
            compute_units: 2,
            address_bits: 64,
            global_memory_bytes: 16 << 20,
            max_allocation_bytes: 8 << 20,
            local_memory_bytes: 1000,
            max_work_group_size: 64,
            max_work_item_sizes: vec![64, 64, 4],
            image_formats: vec![v1::SupportedImageFormat { format: Some(RGBA8), ..Default::default() }],
            shared_addresses: Some(v1::AddressRange { start: SHARED_START, size: 1 << 20 }),
            ..Default::default()
        }
    }

    fn load_program(&mut self, _: Bytes) -> Result<((), v1::ProgramInfo), Failure> {
        let parameter = |kind: ParameterKind| v1::ParameterInfo { kind: kind.into(), size: 4, ..Default::default() };
        let parameters = [ParameterKind::Global, ParameterKind::Value, ParameterKind::Local].map(parameter).into();
        let kernel = v1::KernelInfo {
            name: "k".into(),
            parameters,
            max_work_group_size: 32,
            local_memory_bytes: 100,
            ..Default::default()
        };
        Ok(((), v1::ProgramInfo { kernels: vec![kernel], ..Default::default() }))
    }

    fn launch(&mut self, (): &mut (), launch: &Launch<'_>, host: &mut dyn Host) -> Result<crate::Progress, Failure> {
        let [Argument::Buffer { address, .. }, Argument::Value(value), Argument::Local(1..=900)] = launch.arguments
        else {
            panic!("unchecked arguments: {launch:?}");
        };
        let (size, local) = (launch.size, launch.size.local_size.unwrap_or([1; 3]));
        assert!(value.len() == 4 && local.iter().product::<u64>() <= 32 && local[2] <= 4, "{launch:?}");
        assert!(size.global_size.iter().product::<u64>() > 0, "{launch:?}");
        for (axis, local) in local.into_iter().enumerate() {
            assert!(size.global_size[axis].is_multiple_of(local), "{launch:?}");
            assert!(size.global_size[axis].checked_add(size.global_offset[axis]).is_some(), "{launch:?}");
        }
        host.print(format!("{address:#x}").as_bytes());
        Ok(crate::Progress::Ended)
    }
}

struct Outcome {
    reports: Vec<Report>,
    ending: Result<(), Fatal>,
}

impl Outcome {
    fn completions(&self) -> impl Iterator<Item = &v1::Completion> {
        self.reports.iter().filter_map(|report| match report {
            Report::Completion(completion) => Some(completion),
            _ => None,
        })
    }

    /// Each event and its status, in the order reported.
    fn statuses(&self) -> Vec<(u64, i32)> {
        self.completions().map(|completion| (completion.event, completion.status)).collect()
    }

    /// The bytes of each read.
    fn data(&self) -> BTreeMap<u64, Vec<u8>> {
        let mut reads = BTreeMap::<_, Vec<u8>>::new();
        for report in &self.reports {
            if let Report::Data(data) = report {
                reads.entry(data.event).or_default().extend(&data.bytes);
            }
        }
        reads
    }
}

fn encode(commands: impl IntoIterator<Item = Command>) -> Vec<u8> {
    let commands: Vec<_> = commands.into_iter().map(|command| v1::Command { command: Some(command) }).collect();
    let batch = |commands: &[_]| {
        frame::encode(&v1::CommandBatch { commands: commands.to_vec(), ..Default::default() }).unwrap()
    };
    commands.chunks(7).flat_map(batch).collect()
}

fn serve_bytes(stream: &[u8]) -> Outcome {
    let mut written = Vec::new();
    let ending = Session::new(Inspector, Inspector.describe(), &mut written).serve(stream);
    let mut written = written.as_slice();
    let batches = std::iter::from_fn(|| frame::read::<v1::ReportBatch>(&mut written).unwrap());
    Outcome { reports: batches.flat_map(|batch| batch.reports).map(|report| report.report.unwrap()).collect(), ending }
}

fn serve(commands: impl IntoIterator<Item = Command>) -> Outcome {
    serve_bytes(&encode(commands))
}

fn triple([x, y, z]: [u64; 3]) -> Triple {
    Triple { x, y, z }
}

fn queue(queue: u64, out_of_order: bool) -> Command {
    Command::CreateQueue(v1::CreateQueue { queue, out_of_order, ..Default::default() })
}

fn buffer(memory: u64, size: u64) -> Command {
    Command::CreateBuffer(v1::CreateBuffer { memory, size, address: 0, on_chip: false })
}

fn boxed(memory: u64, size: [u64; 3], [offset, row_pitch, slice_pitch]: [u64; 3]) -> Option<v1::Region> {
    let start = Some(v1::region::Start::Buffer(v1::BufferLayout { offset, row_pitch, slice_pitch }));
    Some(v1::Region { memory, size: Some(triple(size)), start })
}

fn range(memory: u64, offset: u64, size: u64) -> Option<v1::Region> {
    boxed(memory, [size, 1, 1], [offset, 0, 0])
}

fn pixels(memory: u64, size: [u64; 3], origin: [u64; 3]) -> Option<v1::Region> {
    Some(v1::Region { memory, size: Some(triple(size)), start: Some(v1::region::Start::Pixel(triple(origin))) })
}

fn read(source: Option<v1::Region>) -> Operation {
    Operation::Read(v1::Read { source, ..Default::default() })
}

fn write(target: Option<v1::Region>, first: &[u8], on_request: bool) -> Operation {
    Operation::Write(v1::Write { target, data: Bytes::copy_from_slice(first), on_request, ..Default::default() })
}

fn data(event: u64, bytes: &[u8]) -> Command {
    Command::Data(v1::Data { event, bytes: Bytes::copy_from_slice(bytes) })
}

fn enqueue(queue: u64, event: u64, wait_for: &[u64], operation: Operation) -> Command {
    Command::Enqueue(v1::Enqueue { queue, event, wait_for: wait_for.into(), report: true, operation: Some(operation) })
}

fn user_event(event: u64) -> Command {
    Command::CreateUserEvent(v1::CreateUserEvent { event })
}

fn set_user_event(event: u64, status: i32) -> Command {
    Command::SetUserEvent(v1::SetUserEvent { event, status })
}

fn release(object: v1::release::Object) -> Command {
    Command::Release(v1::Release { object: Some(object) })
}
