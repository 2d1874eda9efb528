//! A session's command stream, through the decoder, the checks and the scheduler.

use ferricl_core::inspector;
use ferricl_ipc::frame;
use ferricl_proto::v1::argument::Argument;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::record::Operation as Recorded;
use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{self, BufferLayout, Region, Triple};

pub fn run(stream: &[u8]) -> bool {
    inspector::serve(stream).1.is_ok()
}

/// One session with every kind of command, in batches of several sizes.
pub fn seeds() -> Vec<Vec<u8>> {
    let triple = |x, y, z| Some(Triple { x, y, z });
    let start = |offset| Some(Start::Buffer(BufferLayout { offset, row_pitch: 16, slice_pitch: 64 }));
    let bytes = |memory, offset| Some(Region { memory, size: triple(8, 2, 2), start: start(offset) });
    let pixels = Some(Region { memory: 3, size: triple(4, 2, 1), start: Some(Start::Pixel(Triple::default())) });
    let arguments = [
        Argument::Pointer(v1::Pointer { memory: 2, offset: 4 }),
        Argument::Value(vec![1; 4].into()),
        Argument::LocalBytes(64),
    ];
    let launch = v1::Launch {
        kernel: 1,
        arguments: arguments.map(|argument| v1::Argument { argument: Some(argument) }).into(),
        dimensions: 2,
        global_offset: triple(1, 1, 0),
        global_size: triple(8, 8, 1),
        local_size: triple(4, 2, 1),
        timeout_ms: 1,
    };
    let changes = bytes(1, 0).map(|region| v1::Region { size: triple(1024, 1, 1), ..region });
    let recorded = [
        Recorded::Launch(launch.clone()),
        Recorded::Copy(v1::Copy { source: pixels, target: bytes(2, 3) }),
        Recorded::Fill(v1::Fill { target: bytes(2, 0), pattern: vec![9].into() }),
    ];
    let operations = [
        Operation::Write(v1::Write { target: bytes(1, 0), data: vec![7; 8].into(), ..Default::default() }),
        Operation::Write(v1::Write {
            target: bytes(1, 9),
            data: vec![7; 3].into(),
            runs: vec![1, 2, 2, 1],
            ..Default::default()
        }),
        Operation::Read(v1::Read { source: changes, only_changes: true, ..Default::default() }),
        Operation::Launch(launch),
        Operation::Copy(v1::Copy { source: bytes(2, 3), target: pixels }),
        Operation::Fill(v1::Fill { target: pixels, pattern: vec![9; 4].into() }),
        Operation::Replay(v1::Replay { command_buffer: 1 }),
        Operation::Marker(v1::Marker { barrier: true }),
        Operation::Read(v1::Read { source: bytes(1, 5), ..Default::default() }),
    ];
    let enqueue = |(operation, event)| {
        let (wait_for, operation) = (vec![1, event - 1], Some(operation));
        Command::Enqueue(v1::Enqueue {
            queue: 1,
            event,
            wait_for,
            report: true,
            operation,
            acknowledged: Some(0),
            report_start: true,
        })
    };
    let image = v1::CreateImage {
        memory: 3,
        image_type: opencl_sys::CL_MEM_OBJECT_IMAGE2D,
        format: Some(inspector::RGBA8),
        size: triple(4, 4, 1),
        parent: 1,
        row_pitch: 16,
    };
    let mut commands = vec![
        Command::CreateQueue(v1::CreateQueue {
            queue: 1,
            out_of_order: true,
            profiling: true,
            compute_units: 1,
            strict_bounds: false,
        }),
        Command::CreateBuffer(v1::CreateBuffer { memory: 1, size: 1024, track_changes: true, ..Default::default() }),
        Command::CreateSubBuffer(v1::CreateSubBuffer { memory: 2, parent: 1, offset: 128, size: 256 }),
        Command::CreateImage(image),
        Command::CreateProgram(v1::CreateProgram { program: 1, binary: "p".into() }),
        Command::CreateKernel(v1::CreateKernel { kernel: 1, program: 1, name: "k".into() }),
        Command::CreateUserEvent(v1::CreateUserEvent { event: 1 }),
        Command::CreateCommandBuffer(v1::CreateCommandBuffer { command_buffer: 1 }),
    ];
    commands.extend(recorded.map(|it| Command::Record(v1::Record { command_buffer: 1, operation: Some(it) })));
    commands.extend(operations.into_iter().zip(2..).map(enqueue));
    commands.extend([
        Command::Release(v1::Release { object: Some(Object::Memory(1)) }),
        Command::SetUserEvent(v1::SetUserEvent { event: 1, status: 0, cancels: false }),
        Command::Data(v1::Data { event: 2, bytes: vec![8; 24].into() }),
    ]);
    let commands: Vec<_> = commands.into_iter().map(|command| v1::Command { command: Some(command) }).collect();
    let batch = |commands: &[_]| frame::encode(&v1::CommandBatch { commands: commands.into(), ..Default::default() });
    [1, 5, 100].map(|size| commands.chunks(size).flat_map(batch).flatten().collect()).into()
}
