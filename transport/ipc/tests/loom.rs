//! Checks the ring's protocol under the schedules and the reorderings that the C++ memory model allows.
//!
//! `stream.rs` is the product's own file. The three modules below replace the memory, the socket and the polling that it
//! uses. loom fails a test if a byte is read and written without synchronisation, or if both sides sleep for ever.

#[allow(dead_code, clippy::arc_with_non_send_sync)]
#[path = "../src/ring/stream.rs"]
mod stream;

use std::io::{Read, Write};

use self::doorbell::Doorbell;
use self::shared::{Shared, Side};
use self::stream::{Ring, Wants};

mod shared {
    use std::sync::Arc;
    use std::sync::atomic::Ordering;

    use bytes::BufMut;
    use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::fence;
    use loom::sync::atomic::{AtomicU32, AtomicU64};

    pub const CAPACITY: usize = 2;
    pub const STEP: usize = 1;

    #[derive(Clone, Copy)]
    pub enum Side {
        Creator,
        Attacher,
    }

    impl Side {
        pub fn peer(self) -> Self {
            [Self::Attacher, Self::Creator][self as usize]
        }
    }

    /// An atomic that both sides write. C++ puts all writes to one atomic in a single order, but loom does not order a
    /// plain store against a concurrent swap, and reports false deadlocks. A swap with the same ordering avoids that.
    #[derive(Default)]
    pub struct Flag(AtomicU32);

    impl Flag {
        pub fn store(&self, value: u32, order: Ordering) {
            self.0.swap(value, order);
        }
    }

    impl std::ops::Deref for Flag {
        type Target = AtomicU32;

        fn deref(&self) -> &AtomicU32 {
            &self.0
        }
    }

    #[derive(Default)]
    pub struct State {
        pub written: AtomicU64,
        pub read: AtomicU64,
        pub closed: AtomicU32,
        pub asleep: Flag,
        bytes: [UnsafeCell<u8>; CAPACITY],
    }

    #[derive(Clone, Default)]
    pub struct Shared(Arc<[State; 2]>);

    impl Shared {
        pub fn state(&self, side: Side) -> &State {
            &self.0[side as usize]
        }

        fn cells(&self, writer: Side, position: u64) -> impl Iterator<Item = &UnsafeCell<u8>> {
            self.state(writer).bytes.iter().cycle().skip(position.try_into().unwrap())
        }

        pub fn copy_in(&self, writer: Side, position: u64, bytes: &[u8], _streaming: bool) {
            for (cell, &byte) in self.cells(writer, position).zip(bytes) {
                // SAFETY: loom panics before an access that races.
                cell.with_mut(|target| unsafe { *target = byte });
            }
        }

        pub fn copy_out(&self, writer: Side, position: u64, count: usize, to: &mut impl BufMut, _streaming: bool) {
            for cell in self.cells(writer, position).take(count) {
                // SAFETY: loom panics before an access that races.
                to.put_u8(cell.with(|source| unsafe { *source }));
            }
        }
    }
}

mod doorbell {
    use loom::sync::mpsc::{Receiver, Sender};

    /// Unlike the socket it never closes, so a lost wake-up shows as a deadlock.
    pub struct Doorbell(pub Sender<()>, pub Receiver<()>);

    impl Doorbell {
        pub fn ring(&self) {
            self.0.send(()).unwrap();
        }

        pub fn receive(&self, _blocking: bool) -> std::io::Result<bool> {
            Ok(self.1.recv().is_ok())
        }
    }
}

mod spin {
    /// It never polls, so every wait goes through the doorbell.
    #[derive(Clone, Copy, Default)]
    pub struct Spin;

    impl Spin {
        pub fn restart(&mut self) {}

        pub fn turn(&mut self) -> bool {
            false
        }
    }
}

/// Runs `left` and `right` on the two ends of a ring, with up to two preemptions.
fn check(left: fn(&Ring), right: fn(&Ring)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let (shared, [(to_left, at_left), (to_right, at_right)]) =
            (Shared::default(), [(); 2].map(|()| loom::sync::mpsc::channel()));
        let ours = Ring::new(shared.clone(), Side::Creator, Doorbell(to_right, at_left));
        let theirs = Ring::new(shared, Side::Attacher, Doorbell(to_left, at_right));
        let peer = loom::thread::spawn(move || {
            right(&theirs);
            theirs
        });
        left(&ours);
        peer.join().unwrap();
    });
}

fn read_to_end(mut ring: &Ring) -> Vec<u8> {
    let mut bytes = Vec::new();
    ring.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_full_ring_passes_every_byte_and_wakes_its_writer() {
    check(
        |mut ring| ring.write_all(b"abc").unwrap(),
        |mut ring| {
            let mut bytes = [0; 3];
            ring.read_exact(&mut bytes).unwrap();
            assert_eq!(&bytes, b"abc");
        },
    );
}

#[test]
fn a_reader_sees_the_last_byte_before_the_end_of_the_stream() {
    check(
        |mut ring| {
            ring.write_all(b"a").unwrap();
            ring.close();
        },
        |ring| assert_eq!(read_to_end(ring), b"a"),
    );
}

#[test]
fn a_request_and_its_reply_lose_no_wake_up() {
    check(
        |mut ring| {
            let mut reply = [0];
            ring.write_all(b"a").unwrap();
            ring.read_exact(&mut reply).unwrap();
            assert_eq!(&reply, b"b");
        },
        |mut ring| {
            let mut request = [0];
            ring.read_exact(&mut request).unwrap();
            ring.write_all(&[request[0] + 1]).unwrap();
        },
    );
}

/// An event loop sleeps once for both data and space, and either must wake it.
#[test]
fn an_event_loop_that_wants_data_and_space_is_woken_by_space() {
    check(
        |mut ring| {
            ring.write_all(b"ab").unwrap();
            while ring.prepare_to_sleep(Wants { data: true, space: true }).unwrap() {
                ring.doorbell.receive(true).unwrap();
            }
            assert_eq!(ring.try_write(b"c").unwrap(), 1);
        },
        |mut ring| ring.read_exact(&mut [0]).unwrap(),
    );
}
