//! A ring whose peer writes anything into the page of positions. The input is a list of steps, of four bytes each.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::BufMut;
use ferricl_ipc::ring::{CAPACITY, Ring, Wants};

const STEP_BYTES: usize = 4;

/// Until the first scribble, bytes must come out as they went in. After it, any call may fail, but none may overrun.
pub fn run(steps: &[u8]) -> bool {
    let (ours, [memory, doorbell]) = Ring::create().unwrap();
    let page = File::from(memory.try_clone().unwrap());
    let ends = [ours, Ring::attach([memory, doorbell]).unwrap()];
    let (mut models, mut sound) = ([VecDeque::<(u8, usize)>::new(), VecDeque::new()], true);
    for &[what, a, b, c] in steps.as_chunks::<STEP_BYTES>().0.iter().take(64) {
        let (side, count) = (usize::from(what & 1), usize::from(a) << (b % 13));
        let ring = &ends[side];
        let outcome = match what >> 1 & 7 {
            0..3 => ring.try_write(&vec![c; count]).map(|written| {
                assert!(written <= count);
                models[side].push_back((c, written));
                ring.publish();
            }),
            3..6 => {
                let mut bytes = Vec::new();
                ring.try_read(&mut (&mut bytes).limit(count)).map(|read| {
                    assert!(read == bytes.len() && read <= count.min(CAPACITY));
                    let mut rest = &bytes[..];
                    while sound && !rest.is_empty() {
                        let (byte, left) = models[1 - side].pop_front().unwrap();
                        let run = rest.split_off(..left.min(rest.len())).unwrap();
                        assert!(run == vec![byte; run.len()]);
                        if run.len() < left {
                            models[1 - side].push_front((byte, left - run.len()));
                        }
                    }
                })
            }
            6 => {
                assert!(ring.status_page().kernel().chars().count() <= 128);
                ring.prepare_to_sleep(Wants { data: a & 1 == 1, space: a & 2 == 2 }).map(drop)
            }
            _ => {
                sound = false;
                page.write_all_at(&[c], u64::from(a) + 256 * u64::from(b & 1))
            }
        };
        assert!(outcome.is_ok() || !sound);
    }
    sound
}

/// It goes round the ring in each direction.
pub fn seeds() -> Vec<Vec<u8>> {
    let round = |side: u8| [[side, 200, 10, 1], [side, 3, 0, 2], [12 + side, 3, 0, 0], [7 - side, 255, 10, 0]].concat();
    vec![round(0).repeat(6), round(1).repeat(6)]
}
