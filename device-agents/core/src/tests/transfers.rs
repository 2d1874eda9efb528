use fastrand::Rng;

use super::*;

const SIZE: usize = 3000;

/// A box that fits a buffer, and the place of each of its bytes.
fn any_box(rng: &mut Rng, memory: u64, size: [usize; 3]) -> (Option<v1::Region>, Vec<usize>) {
    let row_pitch = size[0] + rng.usize(..2) * rng.usize(..9);
    let slice_pitch = row_pitch * size[1] + rng.usize(..2) * rng.usize(..9);
    let offset = rng.usize(..=SIZE - slice_pitch * size[2]);
    let rows = (0..size[2]).flat_map(|z| (0..size[1]).map(move |y| offset + z * slice_pitch + y * row_pitch));
    let region = boxed(memory, size.map(|n| n as u64), [offset, row_pitch, slice_pitch].map(|n| n as u64));
    (region, rows.flat_map(|row| row..row + size[0]).collect())
}

#[test]
fn random_transfers_match_a_byte_by_byte_model() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut model = [[0_u8; SIZE]; 2];
        let mut commands = vec![queue(1, false), buffer(1, SIZE as u64), buffer(2, SIZE as u64)];
        let mut expected = BTreeMap::new();
        for event in 1..=40 {
            let (which, size) = (rng.usize(..2), [4 * rng.usize(1..20), rng.usize(1..6), rng.usize(1..5)]);
            let (region, places) = any_box(&mut rng, which as u64 + 1, size);
            let mut bytes = vec![0; places.len()];
            rng.fill(&mut bytes);
            match rng.u8(..4) {
                0 => {
                    let (first, rest) = bytes.split_at(rng.usize(..=bytes.len()));
                    commands.push(enqueue(1, event, &[], write(region, first, false)));
                    commands.extend(rest.chunks(rng.usize(1..200)).map(|piece| data(event, piece)));
                }
                1 => {
                    let pattern = Bytes::copy_from_slice(&bytes[..1 << rng.u8(..3)]);
                    bytes = pattern.repeat(places.len() / pattern.len());
                    commands.push(enqueue(1, event, &[], Operation::Fill(v1::Fill { target: region, pattern })));
                }
                2 => {
                    let (source, from) = any_box(&mut rng, 2 - which as u64, [size[0], size[2], size[1]]);
                    bytes = from.iter().map(|&place| model[1 - which][place]).collect();
                    commands.push(enqueue(1, event, &[], Operation::Copy(v1::Copy { source, target: region })));
                }
                _ => {
                    bytes = places.iter().map(|&place| model[which][place]).collect();
                    expected.insert(event, bytes.clone());
                    commands.push(enqueue(1, event, &[], read(region)));
                }
            }
            places.iter().zip(bytes).for_each(|(&place, byte)| model[which][place] = byte);
        }
        for (memory, contents) in (1..).zip(model) {
            commands.push(enqueue(1, 40 + memory, &[], read(range(memory, 0, SIZE as u64))));
            expected.insert(40 + memory, contents.into());
        }
        let outcome = serve(commands);
        assert_eq!(outcome.statuses(), Vec::from_iter((1..=42).map(|event| (event, 0))), "seed {seed}");
        assert!(outcome.data() == expected, "seed {seed}");
    }
}

#[test]
fn a_large_transfer_comes_back_whole_in_bounded_pieces() {
    let mut bytes = vec![0; (5 << 20) + 3];
    Rng::with_seed(1).fill(&mut bytes);
    let all = range(1, 0, bytes.len() as u64);
    let mut commands = vec![buffer(1, bytes.len() as u64), enqueue(0, 1, &[], write(all, &[], false))];
    commands.extend(bytes.chunks(ferricl_proto::CHUNK_BYTES).map(|piece| data(1, piece)));
    commands.push(enqueue(0, 2, &[1], read(all)));
    let outcome = serve(commands);
    assert!(outcome.data()[&2] == bytes);
    let too_long =
        |report: &Report| matches!(report, Report::Data(data) if data.bytes.len() > ferricl_proto::CHUNK_BYTES);
    assert!(!outcome.reports.iter().any(too_long));
}

#[test]
fn a_reused_allocation_starts_as_zeros() {
    let outcome = serve([
        buffer(1, 100),
        enqueue(0, 1, &[], write(range(1, 0, 100), &[7; 100], false)),
        release(v1::release::Object::Memory(1)),
        buffer(2, 120),
        enqueue(0, 2, &[], read(range(2, 0, 120))),
    ]);
    assert_eq!(outcome.data()[&2], [0; 120]);
}

#[test]
fn an_image_and_a_sub_buffer_share_their_parents_bytes() {
    let (image_type, size) = (cl::CL_MEM_OBJECT_IMAGE2D, Some(triple([3, 2, 1])));
    let outcome = serve([
        buffer(1, 256),
        Command::CreateSubBuffer(v1::CreateSubBuffer { memory: 2, parent: 1, offset: 128, size: 64 }),
        Command::CreateImage(v1::CreateImage {
            memory: 3,
            image_type,
            format: Some(RGBA8),
            size,
            parent: 2,
            row_pitch: 32,
        }),
        enqueue(0, 1, &[], write(pixels(3, [1, 1, 1], [2, 1, 0]), &[1, 2, 3, 4], false)),
        enqueue(0, 2, &[], read(range(1, 128 + 32 + 8, 4))),
    ]);
    assert_eq!(outcome.data()[&2], [1, 2, 3, 4]);
}
