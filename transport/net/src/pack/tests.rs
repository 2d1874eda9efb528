use std::time::{Duration, Instant};

use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{CommandBatch, Packing, ReportBatch};

use super::*;

const PIECE: usize = CONTENT_BYTES;
const GIGABIT: u64 = 125_000_000;

#[test]
fn a_packed_batch_is_what_protobuf_would_write() {
    let packed = Packed { head: "head".into(), ..Packed::default() };
    let commands = frame::encode(&CommandBatch { packed: Some(packed.clone()), ..Default::default() }).unwrap();
    let reports = frame::encode(&ReportBatch { packed: Some(packed.clone()), ..Default::default() }).unwrap();
    assert!(encode(&packed) == commands && commands == reports);
}

#[test]
fn a_stream_unpacks_the_same_however_it_is_cut() {
    for seed in 0..100 {
        let (mut random, mut compressor) = (fastrand::Rng::with_seed(seed), Compressor::new(Packing::Always));
        let (mut meant, mut sent) = (Vec::new(), Vec::new());
        for _ in 0..20 {
            let length = random.choice([0, 1, 7, 300, 9000]).unwrap();
            let message = [&frame::header(length)[..], &vec![random.u8(..0x20); length]].concat();
            let (head, content) = message.split_at(random.usize(..5));
            match compressor.compress(content).filter(|_| random.bool()) {
                Some(packed) => put(&Packed { head: head.to_vec().into(), ..packed }, &mut sent),
                None => sent.extend(&message),
            }
            meant.extend(message);
        }
        let (mut sent, mut unpacker, mut found) = (Bytes::from(sent), Unpacker::default(), Vec::new());
        while !sent.is_empty() {
            let mut piece = sent.split_to(random.choice([1, 3, 6, 100, 20_000]).unwrap().min(sent.len()));
            while let Some(next) = unpacker.next(&mut piece).unwrap() {
                match next {
                    Unpacked::Plain(bytes) => found.extend(bytes),
                    Unpacked::Packed(Packed { head, content: Some(Content::Lz4(block)), size, .. }) => {
                        found.extend([head, decompress(&block, size).unwrap()].concat());
                    }
                    other => panic!("{other:?}"),
                }
            }
        }
        assert!(found == meant && !unpacker.is_within_message(), "seed {seed}");
    }
}

#[test]
fn nothing_expands_past_the_limit_or_to_another_size() {
    let block = lz4_flex::block::compress(&vec![0; 4 * PIECE]);
    assert_eq!(decompress(&block, 4 * 512 * 1024), Err(Error::TooLong));
    assert_eq!(decompress(&block, 512 * 1024), Err(Error::Garbled));
    assert_eq!(decompress(&lz4_flex::block::compress(b"short"), 6), Err(Error::Garbled));
    for length in [PIECE + 1, 2 * PIECE] {
        let packed = Packed { content: Some(Content::Plain(vec![0; length].into())), ..Packed::default() };
        assert_eq!(Unpacker::default().next(&mut encode(&packed)), Err(Error::TooLong));
    }
}

/// Has long messages arrive at `rate`, with a long pause before each, and returns what their sender is then told.
fn receive(meter: &mut RateMeter, rate: u64, messages: usize) -> LinkRate {
    let mut now = Instant::now();
    for _ in 0..messages {
        meter.wait(false, || now);
        now += Duration::from_secs(1);
        meter.arrive(16 << 10, now);
        meter.wait(true, || now);
        now += Duration::from_secs_f64(PIECE as f64 / rate as f64);
        meter.arrive(PIECE, now);
        meter.take_news();
    }
    meter.told
}

#[test]
fn only_the_wait_within_a_message_counts_and_the_rate_follows_the_link() {
    let mut meter = RateMeter::default();
    assert!(receive(&mut meter, GIGABIT, 1).bytes_per_second().unwrap().abs_diff(GIGABIT) < 1000);
    assert!(receive(&mut meter, 20 * GIGABIT, 200).is_fast());
    assert!(receive(&mut meter, GIGABIT, 64).bytes_per_second().unwrap() < 2 * GIGABIT);
}

#[test]
fn neither_a_burst_nor_bytes_that_lay_unread_make_a_link_fast() {
    let mut meter = RateMeter::default();
    assert_eq!(receive(&mut meter, 100 * GIGABIT, 2).bytes_per_second(), None);
    let later = Instant::now() + Duration::from_secs(60);
    (0..16).for_each(|_| meter.arrive(PIECE, later));
    assert_eq!(meter.news(), None);
}

#[test]
fn one_long_pause_does_not_make_a_link_slow() {
    let mut meter = RateMeter::default();
    receive(&mut meter, 20 * GIGABIT, 32);
    assert!(receive(&mut meter, 1000, 1).is_fast());
}

/// How many of 330 pieces it tries, if each shrinks by `factor` at 700 MB/s.
fn attempts(rate: u64, factor: usize) -> usize {
    let mut compressor = Compressor::new(Packing::Auto);
    compressor.link.update(rate);
    let attempt = |_: &i32| {
        let wants = compressor.wants(PIECE);
        wants.then(|| compressor.note(PIECE, PIECE / factor, Duration::from_micros(750))).is_some()
    };
    (0..330).filter(attempt).count()
}

#[test]
fn a_link_that_has_not_been_timed_counts_as_slow_only_while_it_is_behind() {
    let mut compressor = Compressor::new(Packing::Auto);
    compressor.in_flight = 4 << 20;
    assert!(compressor.wants(PIECE));
    compressor.link.update(20 * GIGABIT);
    assert!(!compressor.wants(PIECE));
}

#[test]
fn it_compresses_only_while_that_saves_time() {
    assert_eq!([attempts(GIGABIT, 4), attempts(10 * GIGABIT, 4), attempts(0, 4)], [330, 0, 0]);
    assert!((1..20).contains(&attempts(GIGABIT, 1)), "random bytes");
    assert!((1..20).contains(&attempts(3 * GIGABIT, 2)), "a gain that is less than the cost");
}
