//! A worker's life: take the ring, close the sandbox, serve one session, exit.

use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use ferricl_proto::agent::MEMORY_VARIABLE;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{
    CodeRequest, CodeResult, FromWorker, KernelCode, Refusal, ToWorker, WorkerReady, code_result, to_worker,
};
use ferricl_proto::ring::Ring;
use ferricl_proto::{descriptors, frame};
use opencl_sys::CL_OUT_OF_RESOURCES;

use crate::agent::Agent;
use crate::failure::{Failure, Fatal};
use crate::fault;
use crate::session::Session;

/// What a worker may use beyond the device's memory: for code, stacks and waiting commands.
const HEADROOM_BYTES: u64 = 4 << 30;

/// The whole of a worker's `main`. The daemon starts the process, with a socket as its standard
/// input. What it writes to standard error goes to the daemon's log.
pub fn run_worker(agent: impl Agent) -> ExitCode {
    work(agent).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn work(mut agent: impl Agent) -> Result<ExitCode, Box<dyn Error>> {
    let control = ferricl_sandbox::control_socket()?;
    let ring = Ring::attach(descriptors::receive(&control)?.ok_or("the daemon has gone")?)?;
    fault::report_to(control.try_clone()?);
    let for_code = control.try_clone()?;
    let limit = std::env::var(MEMORY_VARIABLE).ok().map(|bytes| bytes.parse()).transpose()?;
    let device = agent.describe().with_memory_limit(limit);

    let memory_bytes = device.global_memory_bytes.saturating_add(HEADROOM_BYTES);
    let missing_layers = ferricl_sandbox::confine_worker(memory_bytes)?;
    agent.start()?;
    send(&control, Message::Ready(WorkerReady { device: Some(device.clone()), missing_layers }))?;

    let code = Box::new(move |request| fetch_code(&for_code, request));
    let mut session = Session::new(agent, device, &ring, code);
    let outcome = session.serve(&ring);
    // Exiting frees everything faster than destructors would.
    std::mem::forget(session);
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Fatal::Link(error)) => Err(error.into()),
        Err(fatal) => {
            let over_limit = matches!(fatal, Fatal::Exhausted { .. });
            send(&control, Message::Refusal(Refusal { reason: fatal.to_string(), over_limit }))?;
            Ok(ExitCode::FAILURE)
        }
    }
}

fn fetch_code(mut control: &UnixStream, request: CodeRequest) -> Result<KernelCode, Failure> {
    let answer = send(control, Message::Code(request)).and_then(|()| frame::read(&mut control));
    let reason = match answer {
        Ok(Some(ToWorker { message: Some(to_worker::Message::Code(CodeResult { result: Some(result) })) })) => {
            match result {
                code_result::Result::Code(code) => return Ok(code),
                code_result::Result::Error(reason) => reason,
            }
        }
        Ok(_) => "the daemon gave no answer".into(),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(CL_OUT_OF_RESOURCES, format!("cannot compile the kernel: {reason}")))
}

fn send(mut control: &UnixStream, message: Message) -> io::Result<()> {
    frame::write(&mut control, &FromWorker { message: Some(message) })
}
