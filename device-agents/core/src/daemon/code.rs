//! Fetches machine code from the daemon's cache or its compiler.
//!
//! A launch's code can be asked for as soon as the launch arrives. The kernels of launches that are queued one behind
//! the other are then compiled side by side.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::from_worker::Message;
use ferricl_proto::agent::v1::{CodeRequest, CodeResult, Prefetch, code_result, to_worker};
use opencl_sys::CL_OUT_OF_RESOURCES;

use super::control::{NO_ANSWER, ask, tell};
use crate::failure::Failure;

/// A program that queues more new kernels than this has the rest compiled when their turn comes.
const MOST_PENDING: usize = 256;

static PREFETCHES: Mutex<Prefetches> = Mutex::new(Prefetches { pending: Vec::new(), collected: None });

struct Prefetches {
    /// Each with the event of its launch.
    pending: Vec<(u64, CodeRequest)>,
    /// For the launch that is about to run.
    collected: Option<(CodeRequest, code_result::Result)>,
}

fn prefetches() -> MutexGuard<'static, Prefetches> {
    PREFETCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the daemon start on the code for this event's launch.
pub fn prefetch_code(event: u64, request: CodeRequest) {
    let pending = &mut prefetches().pending;
    let is_same = |(_, other): &(u64, CodeRequest)| other.kernel == request.kernel && *other == request;
    let is_wanted = pending.len() < MOST_PENDING && !pending.iter().any(is_same);
    if is_wanted && tell(Message::Prefetch(Prefetch { event, request: Some(request.clone()) })) {
        pending.push((event, request));
    }
}

pub fn is_prefetched(event: u64) -> bool {
    prefetches().pending.iter().any(|(launch, _)| *launch == event)
}

/// Waits a moment for a launch's code, which [`fetch_code`] then finds.
/// Once that has come, [`is_prefetched`] is false.
pub fn collect_code(event: u64) {
    let result = match ask(Message::Collect(event)) {
        Some(to_worker::Message::Code(CodeResult { result: None })) => return,
        Some(to_worker::Message::Code(CodeResult { result })) => result,
        _ => None,
    };
    let Prefetches { pending, collected } = &mut *prefetches();
    let request = pending.iter().position(|(launch, _)| *launch == event).map(|index| pending.remove(index).1);
    *collected = request.zip(result);
}

pub fn fetch_code(request: CodeRequest) -> Result<Compiled, Failure> {
    let collected = prefetches().collected.take_if(|(asked, _)| *asked == request);
    let result = collected.map(|(_, result)| result).or_else(|| match ask(Message::Code(request))? {
        to_worker::Message::Code(answer) => answer.result,
        _ => None,
    });
    let reason = match result {
        Some(code_result::Result::Code(code)) => return Ok(Compiled::Code(code)),
        Some(code_result::Result::Advice(advice)) => return Ok(Compiled::Advice(advice)),
        Some(code_result::Result::Error(reason)) => reason,
        None => NO_ANSWER.into(),
    };
    Err(Failure::new(CL_OUT_OF_RESOURCES, format!("cannot compile the kernel: {reason}")))
}
