//! Whole sessions, from encoded commands to encoded reports, on an agent that runs no machine code.

mod ordering;
mod transfers;
mod validation;

use std::collections::BTreeMap;

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Triple};
use opencl_sys as cl;

use crate::failure::Fatal;
use crate::inspector::{self, RGBA8, SHARED_START};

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
    let (reports, ending) = inspector::serve(stream);
    Outcome { reports, ending }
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
    Command::CreateBuffer(v1::CreateBuffer { memory, size, ..Default::default() })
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
    Command::Enqueue(v1::Enqueue {
        queue,
        event,
        wait_for: wait_for.into(),
        report: true,
        operation: Some(operation),
        ..Default::default()
    })
}

fn user_event(event: u64) -> Command {
    Command::CreateUserEvent(v1::CreateUserEvent { event })
}

fn set_user_event(event: u64, status: i32) -> Command {
    Command::SetUserEvent(v1::SetUserEvent { event, status, cancels: false })
}

fn release(object: v1::release::Object) -> Command {
    Command::Release(v1::Release { object: Some(object) })
}
