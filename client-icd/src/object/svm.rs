//! Memory that has one address on the host and on every device, so that the pointers stored in it mean the same everywhere.
//!
//! This module chooses those addresses, unless the device must (`placement`), and finds the allocation that holds one.
//! It also makes coarse-grained SVM, which is
//! a buffer whose bytes move when it is mapped. The `heap` module makes every other kind.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use super::{Attributes, Backing, Context, Memory, placement};
use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::os::pages::Pages;
use crate::host::region::HostMemory;
use crate::lock::Lock;

/// Allocations start at multiples of this, with as much free after each.
pub const GRAIN: usize = 64 << 10;

/// The latest stretch of addresses that were reserved one after another, with none of the program's own among them.
/// The next search starts at its end: addresses are not reused at once, since a device may still hold a freed buffer.
fn stretch() -> MutexGuard<'static, Range<usize>> {
    static STRETCH: PerProcess<Lock<Range<usize>>> = PerProcess::new();
    STRETCH.get_or_init(Lock::default).lock()
}

/// The allocations of every context, by address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Arc<Memory>>> {
    static ALLOCATIONS: PerProcess<Lock<BTreeMap<usize, Arc<Memory>>>> = PerProcess::new();
    ALLOCATIONS.get_or_init(Lock::default).lock()
}

pub fn allocate(context: &Arc<Context>, flags: u64, size: usize, alignment: usize) -> Result<usize> {
    let no_memory = |cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot allocate {size} shared bytes: {cause}");
    let capable = || context.devices.iter().filter(|device| device.has_svm());
    let all_choose = capable().all(|device| device.description().chooses_addresses);
    let (mut pages, placement) = match capable().find_map(|device| context.session_of(device)).filter(|_| all_choose) {
        Some(home) => placement::place(context, home, size, alignment, false).map(|(pages, it)| (pages, Some(it)))?,
        None => (reserve(context, size, GRAIN).map_err(no_memory)?, None),
    };
    pages.open().map_err(no_memory)?;
    let address = pages.address();
    let attributes = Attributes { flags, size, ..Attributes::default() };
    register(address, Memory::new(context.clone(), attributes, Backing::Shared(HostMemory::owned(pages), placement))?);
    Ok(address)
}

pub(super) fn register(address: usize, memory: Arc<Memory>) {
    allocations().insert(address, memory);
}

/// Forgets the allocation that starts at `address`, which must be SVM or else USM, as `is_svm` says.
pub(super) fn unregister(context: &Context, address: usize, is_svm: bool) -> Result<Arc<Memory>> {
    let mut allocations = allocations();
    let is_known =
        allocations.get(&address).is_some_and(|it| std::ptr::eq(&*it.context, context) && it.is_usm() != is_svm);
    let kind = if is_svm { "SVM" } else { "unified shared memory" };
    let unknown = || error!(CL_INVALID_VALUE, "{address:#x} is not the start of any {kind} of this context");
    is_known.then(|| allocations.remove(&address)).flatten().ok_or_else(unknown)
}

/// The allocation that holds `address` or ends there, and the offset into it.
pub fn find(context: &Context, address: usize) -> Option<(Arc<Memory>, usize)> {
    let may_be_anywhere = || context.devices.iter().any(|device| device.description().chooses_addresses);
    if !window(context).contains(&address) && !may_be_anywhere() {
        return None;
    }
    let allocations = allocations();
    let (start, memory) = allocations.range(..=address).next_back()?;
    let is_found = std::ptr::eq(&*memory.context, context) && address - start <= memory.attributes.size;
    is_found.then(|| (memory.clone(), address - start))
}

/// Whether `address` is in an allocation, of any context, that is only on its device.
pub fn is_only_on_device(address: usize) -> bool {
    let holds = |(start, it): (&usize, &Arc<Memory>)| address - start < it.attributes.size && it.is_only_on_device();
    allocations().range(..=address).next_back().is_some_and(holds)
}

/// Fails unless the library can touch `address`, which no allocation of its own context holds. Otherwise the library would
/// fault on it, or overwrite a later allocation.
pub fn check_foreign(address: usize) -> Result {
    let holds = |(start, it): (&usize, &Arc<Memory>)| address - start < it.attributes.size;
    let was_reserved = stretch().contains(&address) || placement::is_placed(address);
    ensure!(
        !is_only_on_device(address)
            && (!was_reserved || allocations().range(..=address).next_back().is_some_and(holds)),
        CL_INVALID_VALUE,
        "{address:#x} has been freed, is past the end of an allocation, or is in another context's device memory"
    );
    Ok(())
}

/// The addresses that every device with shared virtual memory offers.
fn window(context: &Context) -> Range<usize> {
    let offers = context.devices.iter().filter_map(|device| device.description().shared_addresses);
    let (start, end) = offers.fold((0, u64::MAX), |(start, end), offer| {
        (start.max(offer.start), end.min(offer.start.saturating_add(offer.size)))
    });
    usize::try_from(start).unwrap_or(usize::MAX)..usize::try_from(end).unwrap_or(usize::MAX)
}

/// Takes addresses that the devices share, for pages that the host cannot touch yet. The host's own map of memory tells
/// which are taken.
pub(super) fn reserve(context: &Context, size: usize, alignment: usize) -> io::Result<Pages> {
    let (window, span) = (window(context), size.next_multiple_of(GRAIN) + GRAIN);
    let mut stretch = stretch();
    for from in [stretch.end.max(window.start), window.start] {
        let mut skip = span.next_multiple_of(alignment);
        let mut address = from.checked_next_multiple_of(alignment);
        while let Some(start) = address.filter(|start| start.checked_add(span).is_some_and(|end| end <= window.end)) {
            match Pages::at(start, span) {
                Ok(pages) => {
                    let goes_on = start == stretch.end.next_multiple_of(alignment);
                    *stretch = if goes_on { stretch.start } else { start }..start + span;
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
