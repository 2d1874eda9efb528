//! Seeded graphs of commands over three devices on two daemons, against a model that runs them one by one.
//!
//! A command waits only for those that it conflicts with, so the rest run in whatever order they can.

use std::ops::Range;
use std::ptr::null;

use ferricl_integration_tests::{Running, Transport, platform, rerun_as, role};
use opencl_sys as cl;

use crate::calls::{NULL, Object, buffer, contents, kernel, noise, set_argument, source, sub_buffer, target, wait};
use crate::relay::Relay;
use crate::serve;

/// Large enough to move as a parcel, though a piece of one is not.
const PART: usize = 64 << 10;
const PARTS: usize = 4;
const BUFFERS: usize = 2;

/// It touches every 256th byte, which spares the emulated DSP.
const MIX: &str = "kernel void k(global uchar *p, uchar n) { size_t i = get_global_id(0) * 256; p[i] = p[i] * 3 + n; }";

/// For each part of each buffer: its last writer, and its readers since.
struct Hazards(Vec<(Option<Object>, Vec<Object>)>);

impl Hazards {
    /// Has `enqueue` make a command that reads and writes these bytes of the model.
    fn order(
        &mut self,
        reads: Range<usize>,
        writes: Range<usize>,
        enqueue: impl FnOnce(u32, *const Object, *mut Object) -> i32,
    ) -> Object {
        let [reads, writes] = [reads, writes].map(|bytes| bytes.start / PART..bytes.end.div_ceil(PART));
        let mut after: Vec<_> = reads.clone().chain(writes.clone()).filter_map(|part| self.0[part].0).collect();
        after.extend(writes.clone().flat_map(|part| self.0[part].1.clone()));
        let (list, mut event) = (if after.is_empty() { null() } else { after.as_ptr() }, NULL);
        assert_eq!(enqueue(after.len().try_into().unwrap(), list, &raw mut event), 0);
        reads.for_each(|part| self.0[part].1.push(event));
        writes.for_each(|part| self.0[part] = (Some(event), Vec::new()));
        event
    }
}

fn run_graph(context: Object, queues: &[Object], mix: Object, seed: u64) {
    let (mut random, mut model, fresh) =
        (fastrand::Rng::with_seed(seed), noise(BUFFERS * PARTS * PART), noise(PARTS * PART));
    let wholes: Vec<_> = model.chunks(PARTS * PART).map(|bytes| buffer(context, 0, bytes)).collect();
    let mut views = Vec::new();
    for (&whole, start) in wholes.iter().zip((0..).step_by(PARTS * PART)) {
        views.push((whole, start..start + PARTS * PART));
        let part = |at| (sub_buffer(whole, 0, at, PART).unwrap(), start + at..start + at + PART);
        views.extend((0..PARTS * PART).step_by(PART).map(part));
    }
    let (mut hazards, mut reads) = (Hazards(vec![(None, Vec::new()); BUFFERS * PARTS]), Vec::new());
    for _ in 0..150 {
        let (queue, (view, all), byte) =
            (*random.choice(queues).unwrap(), random.choice(&views).unwrap().clone(), random.u8(..));
        let size = if random.bool() { all.len() } else { random.usize(1..all.len()) };
        let offset = random.usize(..=all.len() - size);
        let part = all.start + offset..all.start + offset + size;
        match random.u8(..6) {
            0 | 1 => {
                assert_eq!([set_argument(mix, 0, &view), set_argument(mix, 1, &byte)], [0; 2]);
                model[all.clone()].iter_mut().step_by(256).for_each(|it| *it = it.wrapping_mul(3).wrapping_add(byte));
                let items = all.len() / 256;
                hazards.order(0..0, all, |n, list, event| {
                    call!(clEnqueueNDRangeKernel(queue, mix, 1, null(), &items, null(), n, list, event))
                });
            }
            2 => {
                model[part.clone()].fill(byte);
                hazards.order(0..0, part, |n, list, event| {
                    call!(clEnqueueFillBuffer(queue, view, source(&byte), 1, offset, size, n, list, event))
                });
            }
            3 => {
                model[part.clone()].copy_from_slice(&fresh[..size]);
                hazards.order(0..0, part, |n, list, event| {
                    call!(clEnqueueWriteBuffer(queue, view, 0, offset, size, source(&*fresh), n, list, event))
                });
            }
            4 => {
                let (other, to) = (1 - all.start / (PARTS * PART), random.usize(..=PARTS * PART - size));
                let start = other * PARTS * PART + to;
                model.copy_within(part.clone(), start);
                hazards.order(part, start..start + size, |n, list, event| {
                    call!(clEnqueueCopyBuffer(queue, view, wholes[other], offset, to, size, n, list, event))
                });
            }
            _ => {
                let (want, mut seen) = (model[part.clone()].to_vec(), vec![0_u8; size]);
                let read = hazards.order(part, 0..0, |n, list, event| {
                    call!(clEnqueueReadBuffer(queue, view, 0, offset, size, target(&mut *seen), n, list, event))
                });
                reads.push((read, seen, want));
            }
        }
    }
    queues.iter().for_each(|&queue| ok!(clFinish(queue)));
    for (index, (read, seen, want)) in reads.into_iter().enumerate() {
        assert!(wait(read) == 0 && seen == want, "read {index} of seed {seed}");
    }
    for &queue in queues {
        assert!(wholes.iter().flat_map(|&whole| contents(queue, whole)).eq(model.iter().copied()), "seed {seed}");
    }
}

#[test]
fn random_graphs_over_three_devices_match_a_sequential_model() {
    if role().is_none() {
        let relays = [Relay::new(), Relay::new()];
        for direct in [false, true] {
            let daemons = [("cpu,dsp", &relays[1]), ("cpu", &relays[0])].map(|(agents, peer)| {
                serve(Transport::Tcp, &["--agents", agents, "--peer", &peer.address()][..if direct { 4 } else { 2 }])
            });
            relays.iter().zip(&daemons).for_each(|(relay, daemon)| drop(relay.lead_to(&daemon.address)));
            Running::start(&mut rerun_as("client", &format!("{},{}", daemons[0].address, daemons[1].address)))
                .expect_success();
            assert!(relays.iter().all(|relay| (relay.state().bytes > PART) == direct));
        }
        return;
    }
    let devices: [Object; 3] = platform().get_devices(cl::CL_DEVICE_TYPE_ALL).unwrap().try_into().unwrap();
    let context = create!(clCreateContext(null(), 3, devices.as_ptr(), None, NULL)).unwrap();
    let kinds = devices
        .into_iter()
        .flat_map(|device| [0, cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE].map(|flags| (device, flags)));
    let queues: Vec<_> =
        kinds.map(|(device, flags)| create!(clCreateCommandQueue(context, device, flags)).unwrap()).collect();
    let mix = kernel(context, MIX);
    (0..2).for_each(|seed| run_graph(context, &queues, mix, seed));
}
