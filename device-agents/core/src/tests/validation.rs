use fastrand::Rng;
use ferricl_proto::v1::argument::Argument as Given;

use super::*;

const MAX: u64 = u64::MAX;

/// Queue 1, buffer 1 of 256 bytes, image 2 of 4 by 4 pixels, program 1 and kernel 1.
fn objects() -> Vec<Command> {
    vec![
        queue(1, false),
        buffer(1, 256),
        image(2, [4, 4, 1], 0, 0),
        Command::CreateProgram(v1::CreateProgram { program: 1, binary: Bytes::new() }),
        Command::CreateKernel(v1::CreateKernel { kernel: 1, program: 1, name: "k".into() }),
    ]
}

fn image(memory: u64, size: [u64; 3], parent: u64, row_pitch: u64) -> Command {
    let (image_type, format, size) = (cl::CL_MEM_OBJECT_IMAGE2D, Some(RGBA8), Some(triple(size)));
    Command::CreateImage(v1::CreateImage { memory, image_type, format, size, parent, row_pitch })
}

fn sub_buffer(memory: u64, parent: u64, offset: u64, size: u64) -> Command {
    Command::CreateSubBuffer(v1::CreateSubBuffer { memory, parent, offset, size })
}

/// A valid launch, as `change` leaves it.
fn launch(change: impl FnOnce(&mut v1::Launch)) -> Operation {
    let arguments = [Given::Memory(1), Given::Value(vec![0; 4].into()), Given::LocalBytes(900)];
    let arguments = arguments.map(|given| v1::Argument { argument: Some(given) }).into();
    let global_size = Some(triple([64, 8, 8]));
    let mut launch = v1::Launch { kernel: 1, arguments, dimensions: 3, global_size, ..Default::default() };
    change(&mut launch);
    Operation::Launch(launch)
}

fn with_argument(index: usize, given: Given) -> Operation {
    launch(|launch| launch.arguments[index].argument = Some(given))
}

fn with_local_size(size: [u64; 3]) -> Operation {
    launch(|launch| launch.local_size = Some(triple(size)))
}

fn fill(target: Option<v1::Region>, pattern_bytes: usize) -> Operation {
    Operation::Fill(v1::Fill { target, pattern: vec![1; pattern_bytes].into() })
}

#[test]
fn each_invalid_operation_fails_alone_with_its_code() {
    let cases = [
        (read(range(9, 0, 1)), cl::CL_INVALID_MEM_OBJECT),
        (read(None), cl::CL_INVALID_MEM_OBJECT),
        (read(range(1, 0, 257)), cl::CL_INVALID_VALUE),
        (read(range(1, MAX, 2)), cl::CL_INVALID_VALUE),
        (read(boxed(1, [1, 3, 1], [0, 1 << 63, 0])), cl::CL_INVALID_VALUE),
        (read(boxed(1, [8, MAX, MAX], [0, 0, 0])), cl::CL_INVALID_VALUE),
        (read(range(2, 0, 1)), cl::CL_INVALID_MEM_OBJECT),
        (read(pixels(2, [2, 1, 1], [3, 0, 0])), cl::CL_INVALID_VALUE),
        (write(range(1, 0, 1), &[1, 2], false), cl::CL_INVALID_VALUE),
        (Operation::Copy(v1::Copy { source: range(1, 0, 4), target: range(1, 8, 5) }), cl::CL_INVALID_VALUE),
        (fill(range(1, 0, 6), 4), cl::CL_INVALID_VALUE),
        (fill(range(1, 0, 6), 0), cl::CL_INVALID_VALUE),
        (launch(|launch| launch.kernel = 9), cl::CL_INVALID_KERNEL),
        (launch(|launch| launch.dimensions = 4), cl::CL_INVALID_WORK_DIMENSION),
        (launch(|launch| launch.global_size = Some(triple([MAX, 2, 1]))), cl::CL_INVALID_GLOBAL_WORK_SIZE),
        (launch(|launch| launch.global_offset = Some(triple([MAX, 0, 0]))), cl::CL_INVALID_GLOBAL_OFFSET),
        (launch(|launch| launch.arguments.clear()), cl::CL_INVALID_KERNEL_ARGS),
        (with_local_size([64, 1, 1]), cl::CL_INVALID_WORK_GROUP_SIZE),
        (with_local_size([0, 1, 1]), cl::CL_INVALID_WORK_GROUP_SIZE),
        (with_local_size([3, 1, 1]), cl::CL_INVALID_WORK_GROUP_SIZE),
        (with_local_size([1, 1, 8]), cl::CL_INVALID_WORK_ITEM_SIZE),
        (with_argument(0, Given::Memory(2)), cl::CL_INVALID_MEM_OBJECT),
        (with_argument(0, Given::Value(vec![1; 8].into())), cl::CL_INVALID_ARG_VALUE),
        (with_argument(0, Given::Pointer(v1::Pointer { memory: 1, offset: 257 })), cl::CL_INVALID_ARG_VALUE),
        (with_argument(1, Given::Value(vec![1; 8].into())), cl::CL_INVALID_ARG_SIZE),
        (with_argument(2, Given::LocalBytes(901)), cl::CL_OUT_OF_RESOURCES),
        (with_argument(2, Given::LocalBytes(MAX)), cl::CL_OUT_OF_RESOURCES),
    ];
    for (operation, status) in cases {
        let commands = [enqueue(1, 1, &[], operation.clone()), enqueue(1, 2, &[], launch(|_| ()))];
        let outcome = serve(objects().into_iter().chain(commands));
        assert_eq!(outcome.statuses(), [(1, status), (2, 0)], "{operation:?}");
    }
}

#[test]
fn a_failed_creation_fails_whatever_uses_it() {
    let placed =
        |address| Command::CreateBuffer(v1::CreateBuffer { memory: 3, size: 1, address, ..Default::default() });
    let cases = [
        (vec![buffer(3, 0)], cl::CL_INVALID_BUFFER_SIZE),
        (vec![buffer(3, MAX)], cl::CL_INVALID_BUFFER_SIZE),
        (vec![buffer(4, 8 << 20), buffer(3, 8 << 20)], cl::CL_MEM_OBJECT_ALLOCATION_FAILURE),
        (vec![buffer(4, 0), sub_buffer(3, 4, 0, 1)], cl::CL_INVALID_BUFFER_SIZE),
        (vec![sub_buffer(3, 1, 128, 129)], cl::CL_INVALID_VALUE),
        (vec![sub_buffer(3, 1, 4, 4)], cl::CL_MISALIGNED_SUB_BUFFER_OFFSET),
        (vec![image(3, [MAX, MAX, 1], 0, 0)], cl::CL_INVALID_IMAGE_DESCRIPTOR),
        (vec![image(3, [1, 1, 2], 0, 0)], cl::CL_INVALID_IMAGE_SIZE),
        (vec![image(3, [4, 4, 1], 1, 128)], cl::CL_INVALID_IMAGE_SIZE),
        (vec![placed(SHARED_START + 4096)], cl::CL_INVALID_VALUE),
        (vec![placed(SHARED_START + (1 << 20))], cl::CL_INVALID_VALUE),
    ];
    for (creations, status) in cases {
        let commands = objects().into_iter().chain(creations.clone()).chain([enqueue(1, 1, &[], read(range(3, 0, 1)))]);
        assert_eq!(serve(commands).statuses(), [(1, status)], "{creations:?}");
    }
}

#[test]
fn a_kernel_sees_a_placed_buffer_where_the_client_put_it() {
    let placed =
        Command::CreateBuffer(v1::CreateBuffer { memory: 3, size: 100, address: SHARED_START, ..Default::default() });
    let launch = enqueue(1, 1, &[], with_argument(0, Given::Pointer(v1::Pointer { memory: 3, offset: 5 })));
    let outcome = serve(objects().into_iter().chain([placed, launch]));
    assert_eq!(outcome.reports[0], Report::Printed(format!("{:#x}", SHARED_START + 5).into()));
}

#[test]
fn an_unknown_queue_or_event_fails_the_command() {
    let commands = [enqueue(9, 1, &[], launch(|_| ())), enqueue(1, 2, &[2], launch(|_| ()))];
    let statuses = serve(objects().into_iter().chain(commands)).statuses();
    assert_eq!(statuses, [(1, cl::CL_INVALID_COMMAND_QUEUE), (2, cl::CL_INVALID_EVENT_WAIT_LIST)]);
}

#[test]
fn a_repeated_launch_is_checked_against_its_queue_and_holds_no_released_buffer() {
    let again = |queue, event| enqueue(queue, event, &[], with_argument(0, Given::Memory(3)));
    let commands = [
        buffer(3, 8 << 20),
        again(1, 1),
        again(1, 2),
        again(1, 3),
        again(9, 4),
        release(v1::release::Object::Memory(3)),
        again(1, 5),
        buffer(4, 8 << 20),
        enqueue(1, 6, &[], with_argument(0, Given::Memory(4))),
    ];
    let statuses = serve(objects().into_iter().chain(commands)).statuses();
    assert_eq!(statuses[2..], [(3, 0), (4, cl::CL_INVALID_COMMAND_QUEUE), (5, cl::CL_INVALID_MEM_OBJECT), (6, 0)]);
}

#[test]
fn malformed_traffic_ends_the_session_and_says_why() {
    let cases = [
        (vec![buffer(1, 1)], "zero or in use"),
        (vec![queue(0, false)], "zero or in use"),
        (vec![release(v1::release::Object::Kernel(9))], "no kernel 9"),
        (vec![user_event(5), user_event(5)], "must rise"),
        (vec![user_event(5), set_user_event(5, 0), set_user_event(5, 0)], "not a user event"),
        (vec![data(7, &[1])], "no write 7"),
        (vec![enqueue(1, 1, &[], write(range(1, 0, 1), &[], false)), data(1, &[1, 2])], "more bytes"),
    ];
    for (commands, hint) in cases {
        let message = serve(objects().into_iter().chain(commands)).ending.unwrap_err().to_string();
        assert!(message.contains(hint), "{message}");
    }
}

/// Mostly small, so that commands often get past the first checks, and otherwise near an overflow.
fn any_number(rng: &mut Rng) -> u64 {
    match rng.u8(..12) {
        0 => MAX - rng.u64(..3),
        1 => (1 << rng.u8(..64)) + rng.u64(..2),
        2 => rng.u64(..300),
        _ => rng.u64(1..5),
    }
}

fn any_three(rng: &mut Rng) -> [u64; 3] {
    [(); 3].map(|()| any_number(rng))
}

fn any_region(rng: &mut Rng) -> Option<v1::Region> {
    let (memory, size) = (rng.u64(1..5), any_three(rng).map(|size| if rng.bool() { 1 } else { size }));
    if rng.bool() {
        boxed(memory, size, any_three(rng))
    } else {
        pixels(memory, size, any_three(rng).map(|n| n - n.min(3)))
    }
}

fn any_session(rng: &mut Rng) -> Vec<Command> {
    let mut commands = objects();
    commands.push(sub_buffer(3, rng.u64(..3), any_number(rng) & !127, any_number(rng)));
    commands.push(image(4, [any_number(rng), any_number(rng), 1], rng.u64(..4), any_number(rng) & !3));
    commands.extend((1..=30).map(|event| {
        let operation = match rng.u8(..4) {
            0 => read(any_region(rng)),
            1 => fill(any_region(rng), rng.usize(..5)),
            2 => Operation::Copy(v1::Copy { source: any_region(rng), target: any_region(rng) }),
            _ => launch(|launch| {
                launch.dimensions = rng.u32(..5);
                let mut any = || Some(triple(any_three(rng)));
                (launch.global_size, launch.global_offset, launch.local_size) = (any(), any(), any());
                launch.arguments[2].argument = Some(Given::LocalBytes(any_number(rng)));
            }),
        };
        enqueue(1, event, &[], operation)
    }));
    commands
}

#[test]
fn any_numbers_get_one_completion_each_in_order() {
    let mut succeeded = 0;
    for seed in 0..1000 {
        let outcome = serve(any_session(&mut Rng::with_seed(seed)));
        assert!(outcome.completions().map(|completion| completion.event).eq(1..=30), "seed {seed}");
        assert!(outcome.completions().all(|done| (done.status == 0) == done.reason.is_empty()), "seed {seed}");
        succeeded += outcome.completions().filter(|completion| completion.status == 0).count();
    }
    assert!(succeeded > 1000, "too few commands were valid to test much: {succeeded}");
}

#[test]
fn a_damaged_stream_is_served_or_refused_as_malformed() {
    let mut refused = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let transfer = [enqueue(1, 31, &[], write(range(1, 0, 99), &[], false)), data(31, &[1; 99])];
        let mut stream = encode(any_session(&mut rng).into_iter().chain(transfer));
        for _ in 0..rng.u8(1..4) {
            let place = rng.usize(..stream.len());
            stream[place] = rng.u8(..);
        }
        stream.truncate(stream.len() - rng.usize(..2) * rng.usize(..200));
        match serve_bytes(&stream).ending {
            Ok(()) => {}
            Err(Fatal::Malformed(_)) => refused += 1,
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!((1000..2900).contains(&refused), "{refused}");
}
