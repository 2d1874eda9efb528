//! A client's buffers, sub-buffers and images, and the limit on their total size.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use ferricl_ipc::file::BUFFER_ALIGNMENT;
use ferricl_proto::v1::{CreateBuffer, CreateSubBuffer, Device};
use opencl_sys as cl;

use crate::daemon::{self, budget::Charge};
use crate::failure::{Failure, require};
use crate::image::Image;
use crate::size::{page_size, saturate};

/// The alignment of an address that a client chooses: the largest page size.
const PLACEMENT: u64 = 64 << 10;

/// A backend's reference to the bytes of a memory object.
pub trait Storage: Clone {
    /// Where the bytes start, or zero if the worker cannot address them.
    fn address(&self) -> usize {
        0
    }

    /// Whether the client has given them a file.
    fn has_file(&self) -> bool {
        false
    }
}

pub(crate) struct Memory<S> {
    pub storage: S,
    pub size: usize,
    pub image: Option<Image>,
}

/// The size of a valid buffer.
pub(crate) fn check_buffer(
    &CreateBuffer { size, address, shared_alignment, .. }: &CreateBuffer,
    device: &Device,
) -> Result<usize, Failure> {
    let most = device.max_allocation_bytes;
    require!((1..=most).contains(&size), cl::CL_INVALID_BUFFER_SIZE, "a buffer has from 1 to {most} bytes, not {size}");
    let shared = device.shared_addresses.unwrap_or_default();
    let end = address.checked_sub(shared.start).map(|offset| offset.saturating_add(size));
    require!(
        address == 0 || (address.is_multiple_of(PLACEMENT) && end.is_some_and(|end| end <= shared.size)),
        cl::CL_INVALID_VALUE,
        "{size} bytes at {address:#x} are misaligned, or outside the device's shared addresses"
    );
    require!(
        shared_alignment == 0
            || (device.chooses_addresses
                && shared_alignment.is_power_of_two()
                && u64::from(shared_alignment) <= PLACEMENT),
        cl::CL_INVALID_VALUE,
        "the device cannot choose a shared address that is a multiple of {shared_alignment}"
    );
    Ok(saturate(size))
}

/// The bytes of its parent that a valid sub-buffer covers.
pub(crate) fn check_sub_buffer<S>(create: &CreateSubBuffer, parent: &Memory<S>) -> Result<Range<usize>, Failure> {
    let (offset, size) = (saturate(create.offset), saturate(create.size));
    require!(parent.image.is_none(), cl::CL_INVALID_MEM_OBJECT, "an image has no sub-buffers");
    require!(size > 0, cl::CL_INVALID_BUFFER_SIZE, "a sub-buffer cannot be empty");
    require!(
        offset.saturating_add(size) <= parent.size,
        cl::CL_INVALID_VALUE,
        "a sub-buffer of {size} bytes at offset {offset} is outside a buffer of {} bytes",
        parent.size
    );
    require!(
        offset.is_multiple_of(BUFFER_ALIGNMENT),
        cl::CL_MISALIGNED_SUB_BUFFER_OFFSET,
        "a sub-buffer's offset, {offset}, is not a multiple of {BUFFER_ALIGNMENT}"
    );
    Ok(offset..offset + size)
}

/// How much of its device's memory a session may use, and does.
pub struct Quota {
    limit: u64,
    used: Cell<u64>,
}

impl Quota {
    pub(crate) fn new(limit: u64) -> Rc<Self> {
        Rc::new(Self { limit, used: Cell::new(0) })
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.get()
    }

    pub fn reserve(self: &Rc<Self>, size: usize) -> Result<Reservation, Failure> {
        let (bytes, limit, free) = (size as u64, self.limit, self.limit - self.used.get());
        require!(
            bytes <= free,
            cl::CL_MEM_OBJECT_ALLOCATION_FAILURE,
            "{size} bytes do not fit: the device has {free} of its {limit} bytes free"
        );
        // Even the smallest buffer takes a page.
        let pages = size.next_multiple_of(page_size());
        let of_user = daemon::reserve(pages as u64)?;
        self.used.update(|used| used + bytes);
        let mut reservation = Reservation { bytes, quota: Rc::clone(self), of_user, of_server: None };
        reservation.of_server = daemon::buffers_take_server_memory().then(|| Charge::new(pages)).transpose()?;
        Ok(reservation)
    }
}

/// Counts an allocation against the limits of its session, its user and the server, until it is dropped.
pub struct Reservation {
    bytes: u64,
    quota: Rc<Quota>,
    of_user: u64,
    of_server: Option<Charge>,
}

impl Reservation {
    pub fn size(&self) -> usize {
        saturate(self.bytes)
    }

    /// For a backend that needs temporary storage.
    pub fn quota(&self) -> &Rc<Quota> {
        &self.quota
    }

    /// Its part of the server's budget, for memory that outlives the allocation.
    pub(crate) fn take_charge(&mut self) -> Option<Charge> {
        self.of_server.take()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.quota.used.update(|used| used - self.bytes);
        daemon::unreserve(self.of_user);
    }
}
