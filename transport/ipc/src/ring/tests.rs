use std::io::{Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::*;

fn pair() -> (Ring, Ring) {
    let (creator, files) = Ring::create().unwrap();
    (creator, Ring::attach(files).unwrap())
}

/// Sizes of every order of magnitude, up to twice the ring's.
fn any_size(rng: &mut Rng) -> usize {
    let most = (2 * CAPACITY) >> rng.u32(..22);
    rng.usize(..=most)
}

#[test]
fn bytes_survive_any_cutting_and_timing() {
    for seed in 0..8 {
        let mut sent = vec![0; 5 * CAPACITY + 13];
        Rng::with_seed(seed).fill(&mut sent);
        let (writer, reader) = pair();
        let mut rest = sent.as_slice();
        let mut received = Vec::<u8>::new();
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed + 100);
                while !rest.is_empty() {
                    let piece = rest.split_off(..any_size(&mut rng).min(rest.len())).unwrap();
                    (&writer).write_all(piece).unwrap();
                    if rng.bool() {
                        writer.publish();
                        thread::sleep(Duration::from_micros(rng.u64(..400)));
                    }
                }
                writer.close();
            });
            let mut rng = Rng::with_seed(seed + 200);
            loop {
                let mut piece = vec![0; 1 + any_size(&mut rng)];
                match (&reader).read(&mut piece).unwrap() {
                    0 => break,
                    count => received.extend(&piece[..count]),
                }
                thread::sleep(Duration::from_micros(rng.u64(..400)));
            }
        });
        assert!(received == sent, "seed {seed}");
    }
}

#[test]
fn no_wake_up_is_lost_around_the_moment_of_sleeping() {
    let (left, right) = pair();
    let echo = thread::spawn(move || {
        let mut byte = [0];
        while (&right).read(&mut byte).unwrap() == 1 {
            (&right).write_all(&byte).unwrap();
            right.publish();
        }
    });
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let (sent, mut answer) = ([rng.u8(..)], [0]);
        (&left).write_all(&sent).unwrap();
        left.publish();
        (&left).read_exact(&mut answer).unwrap();
        assert_eq!(answer, sent);
        thread::sleep(Duration::from_micros(rng.u64(..200)));
    }
    left.close();
    echo.join().unwrap();
}

#[test]
fn a_peer_that_has_gone_ends_reads_after_its_last_bytes_and_fails_writes() {
    let (ours, theirs) = pair();
    (&theirs).write_all(b"last").unwrap();
    theirs.publish();
    drop(theirs);
    let mut received = Vec::new();
    (&ours).read_to_end(&mut received).unwrap();
    assert_eq!(received, b"last");
    let error = (&ours).write_all(&vec![0; CAPACITY + 1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BrokenPipe);
}

#[test]
fn made_up_positions_give_an_error_or_a_count_within_the_ring() {
    let mut rng = Rng::with_seed(2);
    let (ours, theirs) = pair();
    let (mut buffer, mut errors) = (vec![0; 2 * CAPACITY], 0);
    for _ in 0..2000 {
        let mut near = |position: u64| match rng.u8(..3) {
            0 => rng.u64(..),
            1 => position.wrapping_add(any_size(&mut rng) as u64),
            _ => position.wrapping_sub(any_size(&mut rng) as u64),
        };
        let state = theirs.shared.state(theirs.side);
        state.written.store(near(ours.read.get()), Relaxed);
        state.read.store(near(ours.written.get()), Relaxed);
        for outcome in [ours.try_read(&mut buffer.as_mut_slice()), ours.try_write(&buffer)] {
            match outcome {
                Ok(count) => assert!(count <= CAPACITY),
                Err(error) => errors += usize::from(error.kind() == ErrorKind::InvalidData),
            }
        }
    }
    assert!(errors > 1000);
}

#[test]
fn memory_that_could_shrink_is_refused() {
    let memory = rustix::fs::memfd_create("plain", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let (doorbell, _) = UnixStream::pair().unwrap();
    let error = Ring::attach([memory, doorbell.into()]).err().unwrap();
    assert!(error.to_string().contains("unsealed"), "{error}");
}
