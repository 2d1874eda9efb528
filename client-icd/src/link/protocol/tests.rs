use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use ferricl_ipc::frame;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, CommandBatch, Completion, CreateQueue, Data, Enqueue, Region, ReportBatch, Unchanged};
use v1::enqueue::Operation;

use super::*;
use crate::error::{Error, Result};
use crate::host::region::{HostMemory, HostRegion};
use crate::layout::Layout;

const QUEUE: u64 = 7;

struct Nobody;

impl Watcher for Nobody {
    fn failed(&self, _: &Error) {}
}

impl Listener for Nobody {
    fn complete(&self, _: Result<Option<v1::Times>>) {}
}

fn session() -> SessionState {
    let mut state = SessionState::default();
    state.create_queue(CreateQueue { queue: QUEUE, ..Default::default() }, Weak::<Nobody>::new());
    assert_eq!(sent(&mut state).len(), 1);
    state
}

fn memory(bytes: usize) -> HostRegion {
    HostMemory::zeroed(bytes).unwrap().region(Layout::of_range(0..bytes))
}

fn try_submit(state: &mut SessionState, work: Work) -> Result<u64> {
    state.submit(&mut Submission { queue: QUEUE, wait_for: Vec::new(), work, listener: Some(Arc::new(Nobody)) })
}

fn submit(state: &mut SessionState, work: Work) -> u64 {
    try_submit(state, work).unwrap()
}

fn launch() -> Work {
    Work::Device(Operation::Launch(Default::default()))
}

fn batches(mut bytes: &[u8]) -> Vec<CommandBatch> {
    std::iter::from_fn(|| frame::read(&mut bytes).unwrap()).collect()
}

/// The commands that the device would receive now.
fn sent(state: &mut SessionState) -> Vec<Command> {
    let mut bytes = Vec::new();
    while let Some(batch) = state.outbox.take_batch(1 << 16) {
        batch.put_head(&mut bytes);
        bytes.extend(batch.tail());
    }
    batches(&bytes).into_iter().flat_map(|batch| batch.commands).map(|it| it.command.unwrap()).collect()
}

fn last_enqueue(state: &mut SessionState) -> Enqueue {
    let Some(Command::Enqueue(enqueue)) = sent(state).pop() else { panic!("the last command is no Enqueue") };
    enqueue
}

fn completion(event: u64, status: i32) -> Report {
    Report::Completion(Completion { event, status, queue: QUEUE, ..Default::default() })
}

fn data(event: u64, count: usize) -> Report {
    Report::Data(Data { event, bytes: vec![1; count].into() })
}

fn violation(state: &mut SessionState, report: Report) -> Violation {
    state.handle(report).err().expect("the report is accepted")
}

#[test]
fn a_read_takes_exactly_its_bytes() {
    let mut state = session();
    let event = submit(&mut state, Work::Read(Region::default(), memory(8)));
    assert!(matches!(state.handle(data(event, 5)), Ok(Some(Action::Store(_, 0, _)))));
    assert!(violation(&mut state, data(event, 4)).contains("more bytes"));
    assert!(violation(&mut state, completion(event, 0)).contains("before sending"));
    assert!(matches!(state.handle(data(event, 3)), Ok(Some(Action::Store(_, 5, _)))));
    let ended = state.handle(completion(event, 0));
    assert!(matches!(ended, Ok(Some(Action::Complete(Completed { outcome: Ok(_), listener: Some(_), .. })))));
    assert!(violation(&mut state, data(event, 0)).contains("no read asked"));
}

#[test]
fn only_a_fetch_may_skip_unchanged_bytes() {
    let mut state = session();
    let read = submit(&mut state, Work::Read(Region::default(), memory(8)));
    let operation = Operation::Read(Default::default());
    let fetch = submit(&mut state, Work::Fetch { operation, bytes: 8, sink: Arc::new(|_, _| ()) });
    let unchanged = |event, count| Report::Unchanged(Unchanged { event, count });
    assert!(violation(&mut state, unchanged(read, 4)).contains("left out"));
    assert!(violation(&mut state, unchanged(fetch, u64::MAX)).contains("more bytes"));
    assert!(matches!(state.handle(unchanged(fetch, 4)), Ok(None)));
    assert!(matches!(state.handle(data(fetch, 4)), Ok(Some(Action::Store(Destination::Sink(_), 4, _)))));
}

#[test]
fn repeats_are_whole_blocks_within_their_read() {
    let mut state = session();
    let event = submit(&mut state, Work::Read(Region::default(), memory(8192)));
    let repeated = |count, block| Report::Repeated(v1::Repeated { event, count, block: vec![1; block].into() });
    assert!(violation(&mut state, repeated(4096, 0)).contains("whole blocks"));
    assert!(violation(&mut state, repeated(4097, 4096)).contains("whole blocks"));
    assert!(violation(&mut state, repeated(3 * 4096, 4096)).contains("more bytes"));
    assert!(matches!(state.handle(repeated(8192, 4096)), Ok(Some(Action::Repeat(_, range, _))) if range == (0..8192)));
}

#[test]
fn a_write_behind_a_user_event_sends_its_bytes_only_when_asked() {
    let (mut state, source) = (session(), memory(4));
    let user_event = state.create_user_event(true);
    let event = submit(&mut state, Work::Write(Region::default(), source.clone()));
    let operation = last_enqueue(&mut state).operation;
    assert!(matches!(operation, Some(Operation::Write(write)) if write.on_request && write.data.is_empty()));
    source.store(0, b"late");
    state.set_user_event(user_event, None);
    assert!(matches!(state.handle(Report::Ready(event)), Ok(None)));
    assert_eq!(sent(&mut state).last(), Some(&Command::Data(Data { event, bytes: "late".into() })));
    assert!(violation(&mut state, Report::Ready(event)).contains("not enqueued"));
}

#[test]
fn a_small_write_is_inlined_unless_a_read_may_fill_its_source() {
    let (mut state, source) = (session(), memory(4));
    let inlined = |state: &mut SessionState| {
        submit(state, Work::Write(Region::default(), source.clone()));
        matches!(last_enqueue(state).operation, Some(Operation::Write(write)) if write.data.len() == 4)
    };
    assert!(inlined(&mut state));
    submit(&mut state, Work::Read(Region::default(), source.clone()));
    assert!(!inlined(&mut state));
}

#[test]
fn a_write_that_fails_sends_no_more_of_the_programs_memory() {
    let mut state = session();
    let event = submit(&mut state, Work::Write(Region::default(), memory(1 << 20)));
    assert_eq!(state.outbox.take_batch(1 << 16).unwrap().tail().len(), 1 << 16);
    state.handle(completion(event, -5)).unwrap();
    assert_eq!(sent(&mut state), []);
}

#[test]
fn host_access_is_used_once_and_then_released() {
    let mut state = session();
    let event =
        submit(&mut state, Work::HostAccess { region: Region::default(), source: memory(4), target: memory(4) });
    assert!(violation(&mut state, completion(event, 0)).contains("before it began"));
    assert!(matches!(state.handle(Report::Ready(event)), Ok(Some(Action::Copy { .. }))));
    assert!(violation(&mut state, Report::Ready(event)).contains("not enqueued") && state.awaits_client());
    state.release_host_access(event);
    assert_eq!(sent(&mut state).last(), Some(&Command::ReleaseHostAccess(event)));
    assert!(!state.awaits_client() && state.handle(completion(event, 0)).is_ok());
}

#[test]
fn a_failure_is_acknowledged_only_once_the_program_has_taken_it() {
    let mut state = session();
    let failed = submit(&mut state, launch());
    state.handle(completion(failed, -5)).unwrap();
    submit(&mut state, launch());
    assert_eq!(last_enqueue(&mut state).acknowledged, Some(0));
    assert_eq!(state.take_failure(QUEUE).unwrap_err().code, -5);
    assert!(state.take_failure(QUEUE).is_ok());
    submit(&mut state, launch());
    assert_eq!(last_enqueue(&mut state).acknowledged, Some(failed));
}

#[test]
fn a_full_outbox_has_room_again_once_a_batch_is_taken() {
    let mut state = session();
    let count = std::iter::from_fn(|| state.has_room().then(|| submit(&mut state, launch()))).take(1 << 20).count();
    assert_eq!(count, (8 << 20) / COMMAND_WEIGHT);
    state.outbox.wakeups.waiters = false;
    state.outbox.take_batch(1).unwrap();
    assert!(state.has_room() && state.outbox.wakeups.waiters);
}

#[test]
fn a_lost_session_hands_back_its_commands_and_accepts_no_more() {
    let (mut state, error) = (session(), error!(CL_OUT_OF_RESOURCES, "lost"));
    submit(&mut state, launch());
    assert_eq!(state.lose(&error).1.len(), 1);
    assert!(state.lose(&error!(CL_OUT_OF_RESOURCES, "again")).1.is_empty());
    assert_eq!(try_submit(&mut state, launch()).unwrap_err().reason, "lost");
    state.create_user_event(false);
    assert_eq!(sent(&mut state), []);
}

#[test]
fn reports_decode_the_same_however_their_bytes_are_cut() {
    let batch = |report| {
        frame::encode(&ReportBatch { reports: vec![v1::Report { report: Some(report) }], ..Default::default() })
    };
    let printed = Report::Printed(vec![b'x'; 5000].into());
    let stream = [data(1, 5000), printed.clone(), completion(1, 0)].map(|report| batch(report).unwrap()).concat();
    for size in [1, 2, 5, 31, 37, 4999, stream.len()] {
        let (mut decoder, mut bytes, mut others) = (Decoder::default(), Vec::<u8>::new(), Vec::new());
        for mut piece in stream.chunks(size) {
            while let Some(decoded) = decoder.next(&mut piece).unwrap() {
                match decoded {
                    Decoded::Data { count, .. } => bytes.extend(piece.split_off(..count).unwrap()),
                    Decoded::Reports(mut batch) => match batch.reports.remove(0).report.unwrap() {
                        Report::Data(first) => bytes.extend(first.bytes),
                        other => others.push(other),
                    },
                }
            }
        }
        assert!(bytes == [1; 5000] && others == [printed.clone(), completion(1, 0)], "pieces of {size}");
    }
}

#[test]
fn a_new_stream_replays_from_the_daemons_count_before_it_says_anything_else() {
    let (mut state, mut resume) = (session(), Resume::new(true, Packer::new(v1::Packing::Never, &Default::default())));
    submit(&mut state, launch());
    let Poll::Ready(Some(first)) = resume.transmit(|| Poll::Ready(state.outbox.take_batch(1))) else { panic!() };
    resume.disconnect();
    assert!(resume.transmit(|| unreachable!()).is_pending() && resume.leaving_message().is_none());
    assert!(!resume.connect(None) && !resume.connect(Some(first.len() as u64 + 1)) && resume.connect(Some(3)));
    assert_eq!(resume.leaving_message(), None);
    assert_eq!(resume.transmit(|| unreachable!()), Poll::Ready(Some(first.slice(3..))));
    assert!(batches(&resume.leaving_message().unwrap())[0].leaving);
}

#[test]
fn how_long_retries_go_on_depends_on_the_cause() {
    for (cause, seconds) in [(Cause::Refused, 3), (Cause::OtherDaemon, 120), (Cause::Network, 3600)] {
        let (mut retry, start, mut elapsed, mut notices) = (Retry::default(), Instant::now(), Duration::ZERO, 0);
        while let Some((pause, notice)) = retry.next(cause, start + elapsed, Duration::from_secs(3600)) {
            (elapsed, notices) = (elapsed + pause, notices + usize::from(notice.is_some()));
        }
        assert!((seconds..seconds + 3).contains(&elapsed.as_secs()), "{elapsed:?}, not {seconds} s");
        assert_eq!(notices, usize::from(seconds > 30));
    }
}
