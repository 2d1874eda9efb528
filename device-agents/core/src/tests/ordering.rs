use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const WAITED_FOR_A_FAILURE: i32 = cl::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;

fn marker(barrier: bool) -> Operation {
    Operation::Marker(v1::Marker { barrier })
}

#[test]
fn a_parked_command_holds_up_its_queue_and_nothing_else() {
    let outcome = serve([
        queue(1, false),
        queue(2, false),
        user_event(1),
        enqueue(1, 2, &[1], marker(false)),
        enqueue(1, 3, &[], marker(false)),
        enqueue(2, 4, &[], marker(false)),
        set_user_event(1, 0),
    ]);
    assert_eq!(outcome.statuses(), [(4, 0), (2, 0), (3, 0)]);
}

#[test]
fn a_write_on_request_asks_only_when_it_can_start() {
    let outcome = serve([
        buffer(1, 2),
        user_event(1),
        enqueue(0, 2, &[1], write(range(1, 0, 2), &[], true)),
        enqueue(0, 3, &[2], read(range(1, 0, 2))),
        enqueue(0, 4, &[], marker(false)),
        set_user_event(1, 0),
        data(2, &[5, 6]),
    ]);
    assert_eq!(outcome.reports[1], Report::Ready(2));
    assert_eq!(outcome.statuses(), [(4, 0), (2, 0), (3, 0)]);
    assert_eq!(outcome.data()[&3], [5, 6]);
}

#[test]
fn bytes_that_come_before_their_write_can_start_wait_with_it() {
    let outcome = serve([
        buffer(1, 2),
        user_event(1),
        enqueue(0, 2, &[1], write(range(1, 0, 2), &[5], false)),
        data(2, &[6]),
        enqueue(0, 3, &[], read(range(1, 0, 2))),
        enqueue(0, 4, &[2], read(range(1, 0, 2))),
        release(v1::release::Object::Memory(1)),
        set_user_event(1, 0),
    ]);
    assert_eq!(outcome.data(), [(3, vec![0, 0]), (4, vec![5, 6])].into());
}

#[test]
fn the_bytes_of_a_failed_write_are_dropped() {
    let outcome = serve([
        buffer(1, 100),
        enqueue(0, 1, &[], write(range(1, 1, 100), &[], false)),
        data(1, &[9; 100]),
        enqueue(0, 2, &[], read(range(1, 0, 100))),
    ]);
    assert_eq!(outcome.statuses(), [(1, cl::CL_INVALID_VALUE), (2, 0)]);
    assert_eq!(outcome.data()[&2], [0; 100]);
}

#[test]
fn random_graphs_keep_every_order_and_pass_failures_along_wait_lists() {
    const OUT_OF_ORDER: u64 = 2;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut commands = vec![queue(1, false), queue(OUT_OF_ORDER, true), buffer(1, 1)];
        let (mut unset, mut failed) = (Vec::new(), BTreeSet::new());
        // Each command's event, queue, whether it is a barrier, and what must end before it.
        let mut model: Vec<(u64, u64, bool, Vec<u64>)> = Vec::new();
        for event in 1..60 {
            if rng.u8(..6) == 0 {
                let status = -i32::from(rng.u8(..4) == 0);
                failed.extend((status < 0).then_some(event));
                commands.push(user_event(event));
                unset.insert(rng.usize(..=unset.len()), set_user_event(event, status));
                continue;
            }
            commands.extend(unset.pop_if(|_| rng.u8(..8) == 0));
            let (queue, kind) = (rng.u64(1..=2), rng.u8(..6));
            let wait_for: Vec<_> = (0..rng.u64(..3).min(event - 1)).map(|_| rng.u64(1..event)).collect();
            let after_all = queue != OUT_OF_ORDER || (kind < 2 && wait_for.is_empty());
            let earlier = model.iter().filter(|other| other.1 == queue && (after_all || other.2));
            let before = earlier.map(|other| other.0).chain(wait_for.clone()).collect();
            model.push((event, queue, kind == 0, before));
            if wait_for.iter().any(|earlier| failed.contains(earlier)) {
                failed.insert(event);
            }
            commands.push(enqueue(
                queue,
                event,
                &wait_for,
                if kind < 2 { marker(kind == 0) } else { read(range(1, 0, 1)) },
            ));
        }
        commands.extend(unset);

        let statuses = serve(commands).statuses();
        let place = |event| statuses.iter().position(|status| status.0 == event);
        assert_eq!(statuses.len(), model.len(), "seed {seed}");
        for (event, _, _, before) in model {
            let expected = if failed.contains(&event) { WAITED_FOR_A_FAILURE } else { 0 };
            assert_eq!(statuses[place(event).unwrap()].1, expected, "seed {seed}, event {event}");
            assert!(before.iter().all(|&earlier| place(earlier) < place(event)), "seed {seed}, event {event}");
        }
    }
}

#[test]
fn a_long_chain_behind_a_user_event_needs_no_stack() {
    let chain = (2..100_000).map(|event| enqueue(1, event, &[event - 1], marker(false)));
    let outcome = serve([queue(1, true), user_event(1)].into_iter().chain(chain).chain([set_user_event(1, 0)]));
    assert!(outcome.statuses().into_iter().eq((2..100_000).map(|event| (event, 0))));
}
