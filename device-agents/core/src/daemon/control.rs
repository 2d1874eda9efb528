//! Requests on the control socket, and the status page that the daemon reads.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_ipc::ring::{StatusPage, Usage};
use ferricl_proto::PARCEL_BYTES;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{Answer, Deposit, FromWorker, SessionLimits, ToWorker, to_worker};
use ferricl_proto::v1::Write;
use opencl_sys::{CL_INVALID_OPERATION, CL_INVALID_VALUE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES};

use crate::failure::{Failure, require};
use crate::fault;

/// The most objects of one kind, and the most unfinished commands, unless the daemon says otherwise.
const DEFAULT_LIMIT: usize = 1 << 20;

pub(super) const NO_ANSWER: &str = "the daemon gave no answer";

static DAEMON: OnceLock<Daemon> = OnceLock::new();

struct Daemon {
    control: Mutex<UnixStream>,
    status_page: StatusPage,
    limits: SessionLimits,
    /// The device's buffers take none of the server's memory.
    is_discrete: bool,
}

impl Daemon {
    /// Sends a message that has no answer. A worker whose daemon has gone is about to end.
    fn tell(&self, message: Message) {
        drop(send(&self.control.lock().unwrap_or_else(PoisonError::into_inner), message));
    }
}

/// Waits to be given a client. False if the daemon has gone first.
pub fn await_session(control: UnixStream, status_page: StatusPage, is_discrete: bool) -> io::Result<bool> {
    let Some(ToWorker { message: Some(to_worker::Message::Start(limits)) }) = frame::read(&mut &control)? else {
        return Ok(false);
    };
    Ok(DAEMON.set(Daemon { control: Mutex::new(control), status_page, limits, is_discrete }).is_ok())
}

pub fn most_objects() -> usize {
    limit(|limits| limits.objects)
}

pub fn times_kernels() -> bool {
    DAEMON.get().is_some_and(|daemon| daemon.limits.times_kernels)
}

pub fn most_queued_commands() -> usize {
    limit(|limits| limits.queued_commands)
}

fn limit(which: fn(&SessionLimits) -> u32) -> usize {
    DAEMON.get().map(|daemon| which(&daemon.limits) as usize).filter(|&most| most > 0).unwrap_or(DEFAULT_LIMIT)
}

pub fn show_usage(usage: Usage) {
    show(|status_page| status_page.show_usage(usage));
}

/// Names the launch that has run longest, by its event, its queue and its kernel. The daemon limits its time, and a
/// fault fails it.
pub fn show_launch(launch: Option<(u64, u64, &str)>) {
    show_numbered_launch(launch.map_or(0, |(event, ..)| event), launch);
}

/// The same, where launches may share an event. The daemon starts its clock again whenever `number` changes.
pub fn show_numbered_launch(number: u64, launch: Option<(u64, u64, &str)>) {
    fault::set_running(launch.unwrap_or_default());
    show(|status_page| status_page.show_launch(launch.map(|(_, _, kernel)| (number, kernel))));
}

fn show(write: impl FnOnce(&StatusPage)) {
    let Some(daemon) = DAEMON.get() else { return };
    write(&daemon.status_page);
    if daemon.status_page.take_activity_request() {
        daemon.tell(Message::BecameActive(true));
    }
}

/// Whether the device's buffers take the server's memory.
pub fn buffers_take_server_memory() -> bool {
    DAEMON.get().is_some_and(|daemon| !daemon.is_discrete)
}

/// Takes some of what the session's user may have on the device, and returns how much has been counted.
pub fn reserve(bytes: u64) -> Result<u64, Failure> {
    match DAEMON.get().is_some_and(|daemon| daemon.limits.reserves_memory) {
        true => request(Message::Reserve(bytes), CL_MEM_OBJECT_ALLOCATION_FAILURE).map(|_| bytes),
        false => Ok(0),
    }
}

pub fn unreserve(bytes: u64) {
    DAEMON.get().filter(|_| bytes > 0).inspect(|daemon| daemon.tell(Message::Unreserve(bytes)));
}

/// Takes some of the server's budget, and returns how many more bytes the daemon has granted on top.
pub fn charge(bytes: u64) -> Result<u64, Failure> {
    match DAEMON.get().is_some_and(|daemon| daemon.limits.charges_memory) {
        true => request(Message::Charge(bytes), CL_MEM_OBJECT_ALLOCATION_FAILURE).map(|answer| answer.spare_bytes),
        false => Ok(0),
    }
}

pub fn refund(bytes: u64) {
    DAEMON.get().filter(|daemon| daemon.limits.charges_memory).inspect(|daemon| daemon.tell(Message::Refund(bytes)));
}

/// For a driver that has run out of its device's memory. True if the daemon has ended a disconnected session to free
/// some.
pub fn make_room() -> bool {
    DAEMON.get().is_some_and(|daemon| daemon.is_discrete)
        && request(Message::MakeRoom(true), CL_MEM_OBJECT_ALLOCATION_FAILURE).is_ok()
}

/// Fails if the session's user may not run this program on the device.
pub fn check_program(binary: &Bytes) -> Result<(), Failure> {
    match DAEMON.get().is_some_and(|daemon| daemon.limits.checks_programs) {
        true => request(Message::CheckProgram(binary.clone()), CL_INVALID_OPERATION).map(drop),
        false => Ok(()),
    }
}

/// Checks the size of a read whose bytes are to be a parcel.
pub fn check_parcel(bytes: usize) -> Result<(), Failure> {
    require!(bytes <= PARCEL_BYTES, CL_INVALID_VALUE, "a parcel has at most {PARCEL_BYTES} bytes, not {bytes}");
    Ok(())
}

pub fn deposit_parcel(ticket: Bytes, contents: Bytes) -> Result<(), Failure> {
    request(Message::Deposit(Deposit { ticket, contents }), CL_OUT_OF_RESOURCES).map(drop)
}

/// If a write of `bytes` names a parcel, makes that its data.
pub fn unpack_parcel(write: &mut Write, bytes: usize) -> Result<(), Failure> {
    if !write.parcel.is_empty() {
        write.data = request(Message::Withdraw(std::mem::take(&mut write.parcel)), CL_OUT_OF_RESOURCES)?.contents;
        let sent = write.data.len();
        require!(sent == bytes, CL_INVALID_VALUE, "a parcel of {sent} bytes was named for a region of {bytes}");
    }
    Ok(())
}

fn request(message: Message, status: i32) -> Result<Answer, Failure> {
    match ask(message) {
        Some(to_worker::Message::Answer(answer)) if answer.refusal.is_empty() => Ok(answer),
        Some(to_worker::Message::Answer(answer)) => Err(Failure::new(status, answer.refusal)),
        _ => Err(Failure::new(status, NO_ANSWER)),
    }
}

/// Sends a message that has no answer. False if there is no daemon.
pub(super) fn tell(message: Message) -> bool {
    DAEMON.get().inspect(|daemon| daemon.tell(message)).is_some()
}

pub(super) fn ask(message: Message) -> Option<to_worker::Message> {
    let control = DAEMON.get()?.control.lock().unwrap_or_else(PoisonError::into_inner);
    send(&control, message).ok()?;
    frame::read::<ToWorker>(&mut &*control).ok()??.message
}

pub fn send(mut control: &UnixStream, message: Message) -> io::Result<()> {
    frame::write(&mut control, &FromWorker { message: Some(message) })
}
