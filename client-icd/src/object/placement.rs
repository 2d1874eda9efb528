//! Shared virtual memory on a device that chooses its addresses itself, as a vendor's driver does.
//!
//! The device makes the buffer first, and the program then maps pages at the same address.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, MutexGuard};

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{CreateBuffer, QueryAddress};

use super::replica::Replicas;
use super::{Context, Event};
use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::os::pages::Pages;
use crate::link::{Session, Work};
use crate::lock::Lock;

/// If the program has something at the address, the device is asked again, past a gap that doubles each time.
const FIRST_GAP_BYTES: usize = 64 << 10;
const MOST_ATTEMPTS: u32 = 16;

/// A buffer that a device has already made.
pub struct Placement {
    pub replicas: Replicas,
    pub placed: Placed,
}

/// The addresses that this session has chosen. They count as [`is_placed`] until this is dropped.
pub struct Placed {
    pub session: Arc<Session>,
    start: usize,
    id: u64,
}

/// The ends of those addresses, by their starts and their buffers' ids.
fn ends() -> MutexGuard<'static, BTreeMap<(usize, u64), usize>> {
    static ENDS: PerProcess<Lock<BTreeMap<(usize, u64), usize>>> = PerProcess::new();
    ENDS.get_or_init(Lock::default).lock()
}

pub fn is_placed(address: usize) -> bool {
    ends().range(..=(address, u64::MAX)).next_back().is_some_and(|(_, &end)| address < end)
}

impl Drop for Placed {
    fn drop(&mut self) {
        ends().remove(&(self.start, self.id));
    }
}

/// Gives pages that the host cannot touch yet.
pub fn place(
    context: &Arc<Context>,
    session: &Arc<Session>,
    size: usize,
    alignment: usize,
    track_changes: bool,
) -> Result<(Pages, Placement)> {
    let page = crate::host::os::page_size();
    let (alignment, mut unsuitable) = (alignment.max(page), Vec::new());
    let shared_alignment = u32::try_from(alignment).unwrap_or(u32::MAX);
    let create = |size: usize| {
        let replicas = Replicas::new(Object::Memory);
        let buffer = CreateBuffer { size: size as u64, track_changes, shared_alignment, ..CreateBuffer::default() };
        replicas.ensure(session, |memory| Command::CreateBuffer(CreateBuffer { memory, ..buffer }));
        replicas
    };
    for attempt in 0..MOST_ATTEMPTS {
        let replicas = create(size);
        let address = address_of(context, session, replicas.id)?;
        ensure!(
            address != 0 && address.is_multiple_of(alignment),
            CL_OUT_OF_RESOURCES,
            "the device chose {address:#x}"
        );
        match Pages::at(address, size.next_multiple_of(page)) {
            Ok(pages) => {
                ends().insert((address, replicas.id), address + size);
                let placed = Placed { session: session.clone(), start: address, id: replicas.id };
                return Ok((pages, Placement { replicas, placed }));
            }
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                unsuitable.extend([replicas, create(FIRST_GAP_BYTES << attempt)]);
            }
            Err(cause) => bail!(CL_OUT_OF_HOST_MEMORY, "cannot map {size} bytes at the device's address: {cause}"),
        }
    }
    bail!(CL_OUT_OF_HOST_MEMORY, "the program already uses each address that the device has chosen")
}

fn address_of(context: &Arc<Context>, session: &Arc<Session>, memory: u64) -> Result<usize> {
    let (answer, operation) = (Arc::new(Lock::new(Vec::new())), Operation::QueryAddress(QueryAddress { memory }));
    let filled = answer.clone();
    let sink = Arc::new(move |_, piece: &[u8]| filled.lock().extend_from_slice(piece));
    let asked = Event::run(context, session, Work::Fetch { operation, bytes: size_of::<u64>(), sink }, &[])?;
    asked.wait_for_command().map_err(|cause| error!(CL_OUT_OF_RESOURCES, "{}", cause.reason))?;
    let address = answer.lock().first_chunk().copied().map_or(0, u64::from_le_bytes);
    Ok(usize::try_from(address).unwrap_or(0))
}
