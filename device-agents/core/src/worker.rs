//! A worker's life: take the ring, close the sandbox, serve one session, exit.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use ferricl_ipc::ring::Ring;
use ferricl_ipc::{descriptors, frame};
use ferricl_proto::agent::MEMORY_VARIABLE;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{FromWorker, Refusal, ToWorker, WorkerReady};
use ferricl_proto::v1::Device;

use crate::backend::Backend;
use crate::daemon::{self, budget, send};
use crate::failure::Fatal;
use crate::fault;
use crate::inbox::Source;
use crate::session::Session;
use crate::session::threads::{self, Threads};

/// What a worker may map beyond the device's memory: for code, private memory and waiting commands. It bounds a worker
/// that a kernel has taken over, and that no longer charges its memory to the daemon's budget.
const HEADROOM_BYTES: u64 = 4 << 30;

/// What each thread that runs kernels maps for its stacks, which are mostly never touched.
const THREAD_BYTES: u64 = 24 << 20;

/// A backend in a closed sandbox, and what to tell the daemon about it.
pub type Started<B> = Result<(B, WorkerReady), Box<dyn Error>>;

/// Serves one session on the backend that `start` makes. `start` must close the sandbox, usually with [`confine`].
///
/// The daemon starts the process with a socket as its standard input, and logs what it writes to standard error.
pub fn run_worker<B: Backend + 'static>(start: impl FnOnce() -> Started<B>) -> ExitCode {
    work(start).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

/// Closes the standard sandbox. No other thread may exist yet, and no file can be opened afterwards. Commands will be
/// checked against `device`, whose `id` the daemon sets, and whose `uuid` too if it is empty.
pub fn confine(device: Device) -> Result<WorkerReady, Box<dyn Error>> {
    let device = with_session_limit(device)?;
    let missing_layers = ferricl_sandbox::confine_worker(address_space_limit(&device))?;
    Ok(WorkerReady { device: Some(device), missing_layers, ..WorkerReady::default() })
}

/// The device, with no more memory than the daemon allows this session.
pub fn with_session_limit(device: Device) -> Result<Device, Box<dyn Error>> {
    Ok(device.with_memory_limit(std::env::var(MEMORY_VARIABLE).ok().map(|bytes| bytes.parse()).transpose()?))
}

/// The most that a worker for this device may map.
pub fn address_space_limit(device: &Device) -> u64 {
    device.global_memory_bytes.saturating_add(THREAD_BYTES * u64::from(device.compute_units) + HEADROOM_BYTES)
}

fn work<B: Backend + 'static>(start: impl FnOnce() -> Started<B>) -> Result<ExitCode, Box<dyn Error>> {
    let control = ferricl_sandbox::control_socket()?;
    let mut ring = Ring::attach(descriptors::receive(&control)?.ok_or("the daemon has gone")?)?;
    fault::report_to(control.try_clone()?);
    let (for_requests, alarm) = (control.try_clone()?, threads::alarm()?);
    let (backend, ready) = start()?;
    let (device, is_discrete) = (ready.device.clone().unwrap_or_default(), ready.is_discrete);
    budget::size_overdraft(&device);
    if device.takes_files() {
        ring.accept_files();
    }
    let ring: &Ring = Box::leak(Box::new(ring));
    let mut session = Session::new(backend, device, Box::new(ring))?;
    send(&control, Message::Ready(ready))?;
    if !daemon::await_session(for_requests, ring.status_page(), is_discrete)? {
        // Exiting frees it faster.
        std::mem::forget(session);
        return Ok(ExitCode::SUCCESS);
    }
    let inbox = session.attach(Source::Ring(ring));
    let end = move |outcome| {
        i32::from(!announce_end(&control, outcome).inspect_err(|error| eprintln!("{error}")).unwrap_or(false))
    };
    Threads::serve((session, inbox), ring.doorbell(), alarm, Box::new(end))
}

/// Returns whether the session has succeeded.
fn announce_end(mut control: &UnixStream, outcome: Result<(), Fatal>) -> std::io::Result<bool> {
    match outcome {
        Ok(()) => {
            // Linux forgets a process's peak of memory as it exits, so the daemon is given time to read it.
            frame::write(&mut control, &FromWorker { message: None })?;
            drop(frame::read::<ToWorker>(&mut control));
            Ok(true)
        }
        Err(Fatal::Connection(error)) => Err(error),
        Err(fatal) => {
            let over_limit = matches!(fatal, Fatal::Exhausted { .. } | Fatal::NoMemory(_));
            send(control, Message::Refusal(Refusal { reason: fatal.to_string(), over_limit })).map(|()| false)
        }
    }
}
