//! Questions about a kernel that only its device can answer. Each costs a round trip.

use std::sync::Arc;

use ferricl_proto::v1::enqueue::Operation;

use super::host_size;
use crate::error::Result;
use crate::link::{Session, Work};
use crate::lock::Lock;
use crate::object::{Context, Event};

/// Runs a query whose answer is `count` sizes.
pub fn ask(context: &Arc<Context>, session: &Arc<Session>, operation: Operation, count: usize) -> Result<Vec<usize>> {
    let (answer, bytes) = (Arc::new(Lock::new(Vec::new())), count * size_of::<u64>());
    let filled = answer.clone();
    let sink = Arc::new(move |_, piece: &[u8]| filled.lock().extend_from_slice(piece));
    Event::run(context, session, Work::Fetch { operation, bytes, sink }, &[])?.wait_for_command()?;
    Ok(answer.lock().as_chunks().0.iter().map(|size| host_size(u64::from_le_bytes(*size))).collect())
}
