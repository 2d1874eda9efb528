//! A worker's life: take the ring, close the sandbox, serve one session, exit.

use std::error::Error;
use std::process::ExitCode;

use ferricl_ipc::ring::Ring;
use ferricl_ipc::{descriptors, frame};
use ferricl_proto::agent::MEMORY_VARIABLE;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{FromWorker, Refusal, ToWorker, WorkerReady};
use ferricl_proto::v1::Device;

use crate::agent::Agent;
use crate::daemon::{self, budget, send};
use crate::failure::Fatal;
use crate::fault;
use crate::session::Session;

/// What a worker may map beyond the device's memory: for code, private memory and waiting commands. It bounds a worker
/// that has been taken over, and no longer charges what it takes to the daemon's budget.
pub const HEADROOM_BYTES: u64 = 4 << 30;

/// What a session is served with.
pub struct Link<'a> {
    /// As its worker described it.
    pub device: Device,
    pub ring: &'a Ring,
}

/// The whole of an agent's `main`.
pub fn run_worker(mut agent: impl Agent) -> ExitCode {
    let start = |memory_limit| {
        let device = Device { tracks_changes: true, ..agent.describe().with_memory_limit(memory_limit) };
        let missing_layers =
            ferricl_sandbox::confine_worker(budget::mapped_bytes(&device).saturating_add(HEADROOM_BYTES))?;
        agent.start()?;
        Ok((agent, WorkerReady { device: Some(device), missing_layers, is_discrete: false }))
    };
    live(start, |agent, Link { device, ring }| {
        let mut session = Session::new(agent, device, ring);
        let outcome = session.serve(ring);
        // Exiting frees everything faster than destructors would.
        std::mem::forget(session);
        outcome
    })
}

/// The whole of any worker's `main`. The daemon starts the process, with a socket as its standard
/// input. What it writes to standard error goes to the daemon's log.
///
/// `start` is given the session's limit on memory, and must close the sandbox. `serve` then handles
/// commands until their stream ends.
pub fn live<S>(
    start: impl FnOnce(Option<u64>) -> Result<(S, WorkerReady), Box<dyn Error>>,
    serve: impl FnOnce(S, Link<'_>) -> Result<(), Fatal>,
) -> ExitCode {
    work(start, serve).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn work<S>(
    start: impl FnOnce(Option<u64>) -> Result<(S, WorkerReady), Box<dyn Error>>,
    serve: impl FnOnce(S, Link<'_>) -> Result<(), Fatal>,
) -> Result<ExitCode, Box<dyn Error>> {
    let control = ferricl_sandbox::control_socket()?;
    let mut ring = Ring::attach(descriptors::receive(&control)?.ok_or("the daemon has gone")?)?;
    fault::report_to(control.try_clone()?);
    let for_requests = control.try_clone()?;
    let limit = std::env::var(MEMORY_VARIABLE).ok().map(|bytes| bytes.parse()).transpose()?;
    let (started, ready) = start(limit)?;
    let (device, is_discrete) = (ready.device.clone().unwrap_or_default(), ready.is_discrete);
    budget::size_overdraft(&device);
    send(&control, Message::Ready(ready))?;
    if !daemon::await_session(for_requests, ring.status_page(), is_discrete)? {
        return Ok(ExitCode::SUCCESS);
    }
    if device.takes_files() {
        ring.accept_files();
    }
    match serve(started, Link { device, ring: &ring }) {
        Ok(()) => {
            // Linux forgets a process's peak of memory as it exits, so the daemon is given time to read it.
            frame::write(&mut &control, &FromWorker { message: None })?;
            drop(frame::read::<ToWorker>(&mut &control));
            Ok(ExitCode::SUCCESS)
        }
        Err(Fatal::Link(error)) => Err(error.into()),
        Err(fatal) => {
            let over_limit = matches!(fatal, Fatal::Exhausted { .. } | Fatal::NoMemory(_));
            send(&control, Message::Refusal(Refusal { reason: fatal.to_string(), over_limit }))?;
            Ok(ExitCode::FAILURE)
        }
    }
}
