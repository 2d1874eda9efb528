//! Coarse-grained shared virtual memory: a buffer that has one address on the host and on every device, so that the
//! pointers stored in it mean the same everywhere. Mapping it moves the bytes, as for any other buffer.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, MutexGuard};

use super::{Attributes, Backing, Context, Memory};
use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::pages::Pages;
use crate::host::region::HostMemory;
use crate::lock::Lock;

/// Allocations start at multiples of this, with as much free after each.
pub const GRAIN: usize = 64 << 10;

/// Where the next search starts. Addresses are not reused at once, since a device may still hold a buffer that has been freed here.
static NEXT: AtomicUsize = AtomicUsize::new(0);

/// The allocations of every context, by address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Arc<Memory>>> {
    static ALLOCATIONS: PerProcess<Lock<BTreeMap<usize, Arc<Memory>>>> = PerProcess::new();
    ALLOCATIONS.get_or_init(Lock::default).lock()
}

pub fn allocate(context: &Arc<Context>, flags: u64, size: usize) -> Result<usize> {
    let pages = reserve(&window(context), size)
        .map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot allocate {size} shared bytes: {cause}"))?;
    let address = pages.address();
    let attributes = Attributes { flags, size, ..Attributes::default() };
    let memory = Memory::new(context.clone(), attributes, Backing::Shared(HostMemory::owned(pages)))?;
    allocations().insert(address, memory);
    Ok(address)
}

pub fn free(context: &Context, address: usize) -> Result {
    let freed = find(context, address).and_then(|_| allocations().remove(&address));
    freed.map(drop).ok_or_else(|| error!(CL_INVALID_VALUE, "{address:#x} did not come from clSVMAlloc in this context"))
}

/// The allocation that holds `address` or ends there, and the offset into it.
pub fn find(context: &Context, address: usize) -> Option<(Arc<Memory>, usize)> {
    let allocations = allocations();
    let (start, memory) = allocations.range(..=address).next_back()?;
    let is_found = std::ptr::eq(&*memory.context, context) && address - start <= memory.attributes.size;
    is_found.then(|| (memory.clone(), address - start))
}

/// The addresses that every device with shared virtual memory offers.
fn window(context: &Context) -> Range<usize> {
    let offers = context.devices.iter().filter_map(|device| device.description().shared_addresses);
    let (start, end) = offers.fold((0, u64::MAX), |(start, end), offer| {
        (start.max(offer.start), end.min(offer.start.saturating_add(offer.size)))
    });
    usize::try_from(start).unwrap_or(usize::MAX)..usize::try_from(end).unwrap_or(usize::MAX)
}

/// Maps host pages within `window`. The host's own map of memory tells which addresses are taken.
fn reserve(window: &Range<usize>, size: usize) -> io::Result<Pages> {
    let span = size.next_multiple_of(GRAIN) + GRAIN;
    for from in [NEXT.load(Ordering::Relaxed).max(window.start), window.start] {
        let mut skip = span;
        let mut address = from.checked_next_multiple_of(GRAIN);
        while let Some(start) = address.filter(|start| start.checked_add(span).is_some_and(|end| end <= window.end)) {
            match Pages::at(start, span) {
                Ok(pages) => {
                    NEXT.store(start + span, Ordering::Relaxed);
                    return Ok(pages);
                }
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    address = start.checked_add(skip);
                    skip = skip.saturating_mul(2);
                }
                Err(error) => return Err(error),
            }
        }
    }
    Err(io::Error::other("the addresses that the devices share are all taken"))
}
