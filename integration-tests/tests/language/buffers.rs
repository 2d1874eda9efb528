//! The CPU device's buffers. A new one is zeros, even if it has the memory of one that was just released.

use std::ptr::null_mut;

use ferricl_integration_tests::opencl3::event::{create_user_event, set_user_event_status};
use ferricl_integration_tests::opencl3::memory::{CL_MAP_READ, ClMem};
use ferricl_integration_tests::opencl3::types::CL_BLOCKING;
use ferricl_integration_tests::{Buffer, Cl};

/// The first sizes stay in the worker's own memory, and the others are shared with the program.
const SIZES: [usize; 5] = [5000, 300_000, 1 << 20, 1_228_801, 5 << 20];

/// Releases a buffer that has been written and read, and makes another of its size.
fn after_release(cl: &Cl, size: usize) -> Buffer<u8> {
    let (ones, mut old) = (vec![1; size], cl.blank(size));
    cl.write(&mut old, &ones);
    assert!(cl.read(&old) == ones);
    drop(old);
    cl.blank(size)
}

#[test]
fn no_first_command_sees_an_old_buffers_bytes() {
    let cl = Cl::new();
    let add = cl.kernel("kernel void k(global uchar *p) { p[get_global_id(0)] += 2; }", "k");
    for size in SIZES {
        let with_twos = |start: usize| [vec![0; start], vec![2; 100], vec![0; size - start - 100]].concat();
        assert!(cl.read(&after_release(&cl, size)) == vec![0; size]);

        let new = after_release(&cl, size);
        cl.run(&add, &[new.arg()], &[100], &[]);
        assert!(cl.read(&new) == with_twos(0));

        let twos = cl.buffer(&[2_u8; 100]);
        for (way, start) in (0..3).flat_map(|way| [0, 777, size - 100].map(|start| (way, start))) {
            let mut new = after_release(&cl, size);
            // SAFETY: the write blocks until it has read its bytes, and the fill copies its pattern.
            let changed = unsafe {
                match way {
                    0 => cl.queue.enqueue_write_buffer(&mut new.memory, CL_BLOCKING, start, &[2; 100], &[]),
                    1 => cl.queue.enqueue_fill_buffer(&mut new.memory, &[2], start, 100, &[]),
                    _ => cl.queue.enqueue_copy_buffer(&twos.memory, &mut new.memory, 0, start, 100, &[]),
                }
            };
            changed.unwrap();
            assert!(cl.read(&new) == with_twos(start), "way {way}, at {start} of {size}");
        }

        let (new, mut target, mut mapped) = (after_release(&cl, size), cl.buffer(&vec![3_u8; size]), null_mut());
        // SAFETY: no host memory is involved.
        unsafe { cl.queue.enqueue_copy_buffer(&new.memory, &mut target.memory, 0, 0, size, &[]) }.unwrap();
        assert!(cl.read(&target) == vec![0; size]);

        let new = after_release(&cl, size);
        // SAFETY: the bytes are read only while they are mapped.
        unsafe {
            cl.queue.enqueue_map_buffer(&new.memory, CL_BLOCKING, CL_MAP_READ, 0, size, &mut mapped, &[]).unwrap();
            assert!(std::slice::from_raw_parts(mapped.cast::<u8>(), size) == vec![0; size]);
            cl.queue.enqueue_unmap_mem_object(new.memory.get(), mapped, &[]).unwrap();
        }
    }
}

#[test]
fn a_released_buffer_is_not_used_again_while_a_command_may_still_use_it() {
    let cl = Cl::new();
    for size in SIZES {
        let (old, mut copy) = (cl.buffer(&vec![1_u8; size]), cl.blank::<u8>(size));
        let gate = create_user_event(cl.context.get()).unwrap();
        assert!(cl.read(&old) == vec![1; size]);
        // SAFETY: no host memory is involved.
        unsafe { cl.queue.enqueue_copy_buffer(&old.memory, &mut copy.memory, 0, 0, size, &[gate]) }.unwrap();
        drop(old);
        let new = cl.buffer(&vec![2_u8; size]);
        set_user_event_status(gate, 0).unwrap();
        assert!(cl.read(&copy) == vec![1; size] && cl.read(&new) == vec![2; size]);
    }
}

#[test]
fn long_fills_and_copies_reach_every_byte_and_no_other() {
    let cl = Cl::new();
    let (words, pattern) = (800_003, [[1_u32, 2, 3, 4]]);
    let (mut first, mut second) =
        (cl.blank::<[u32; 4]>(words), cl.buffer(&Vec::from_iter((0..).map(|at| [at; 4]).take(words))));
    // SAFETY: the fill copies its pattern, and the copy involves no host memory.
    unsafe {
        cl.queue.enqueue_copy_buffer(&second.memory, &mut first.memory, 16, 32, 16 * (words - 3), &[]).unwrap();
        cl.queue.enqueue_fill_buffer(&mut second.memory, &pattern, 16, 16 * (words - 2), &[]).unwrap();
    }
    let (copied, filled) = (cl.read(&first), cl.read(&second));
    assert!(copied[2..words - 1].iter().zip(1..).all(|(word, at)| *word == [at; 4]));
    assert!(filled[1..words - 1].iter().all(|word| *word == pattern[0]));
    assert_eq!([copied[1], copied[words - 1], filled[0], filled[words - 1]], [[0; 4], [0; 4], [0; 4], [800_002; 4]]);
}

#[test]
fn blocking_transfers_keep_their_place_among_launches_once_a_buffer_is_shared() {
    let cl = Cl::new();
    let add = cl.kernel("kernel void k(global uchar *p) { p[get_global_id(0)] += 2; }", "k");
    for size in SIZES {
        let mut bytes = cl.blank::<u8>(size);
        for round in 0..6 {
            cl.write(&mut bytes, &vec![round; size]);
            assert!(cl.read(&bytes) == vec![round; size]);
            let launch = cl.try_launch(&add, &[bytes.arg()], &[size], &[]).unwrap();
            if round % 2 == 0 {
                launch.wait().unwrap();
            }
            assert!(cl.read(&bytes) == vec![round + 2; size]);
        }
    }
}
