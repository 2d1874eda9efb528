//! Moves bytes from one device to another. If possible they go straight between the daemons, in pieces called parcels.
//! Otherwise they go through the client.

use std::sync::Arc;

use bytes::Bytes;
use ferricl_proto::PARCEL_BYTES;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::region::Start;
use ferricl_proto::v1::{Read, Region, Triple, Write};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::{Context, Event};
use crate::error::Result;
use crate::host::os::pages::Pages;
use crate::host::region::{HostMemory, Owner};
use crate::layout::Layout;
use crate::link::{Session, Work, parcel};

/// Fewer bytes than this go through the host, which takes fewer round trips.
const MIN_PARCEL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Migration {
    pub context: Arc<Context>,
    pub source: Arc<Session>,
    pub target: Arc<Session>,
    /// A row of a buffer's bytes, or a whole image.
    pub region: Region,
    pub bytes: usize,
}

impl Migration {
    /// Starts once the events `after` have ended, keeping `user` alive. The event ends when the bytes have arrived.
    pub fn start(self, after: Vec<Arc<Event>>, user: Owner) -> Result<Arc<Event>> {
        let nearby = self.source.ring.is_attached() && self.target.ring.is_attached();
        if self.bytes < MIN_PARCEL_BYTES || nearby || !parcel::may_send(self.source.device, self.target.device) {
            return self.through_host(&after);
        }
        self.source.check().and(self.target.check())?;
        let arrival = Event::new(&self.context, None, opencl_sys::CL_COMMAND_MIGRATE_MEM_OBJECTS);
        let ending = arrival.clone();
        self.context.event_loop().spawn(async move {
            ending.end(self.in_parcels(after).await.map(|()| None));
            drop(user);
        });
        Ok(arrival)
    }

    fn through_host(&self, after: &[Arc<Event>]) -> Result<Arc<Event>> {
        let Self { context, source, target, region, bytes } = self;
        let pages = Pages::new(*bytes)
            .map_err(|cause| error!(CL_OUT_OF_HOST_MEMORY, "cannot move {bytes} bytes between devices: {cause}"))?;
        let staging = HostMemory::owned(pages).region(Layout::of_range(0..*bytes));
        let read = Event::run(context, source, Work::Read(*region, staging.clone()), after)?;
        Event::run(context, target, Work::Write(*region, staging), &[read])
    }

    async fn in_parcels(&self, after: Vec<Arc<Event>>) -> Result {
        for earlier in after {
            earlier.ended().await.map_err(|cause| {
                error!(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "the command that wrote it failed with {cause}")
            })?;
        }
        let mut parcels = JoinSet::new();
        for (region, bytes) in split(self.region, self.bytes, PARCEL_BYTES) {
            let (permit, part) =
                (self.target.parcels.clone().acquire_owned().await, Self { region, bytes, ..self.clone() });
            parcels.spawn(async move {
                let _permit = permit;
                if part.as_parcel().await.is_some() { Ok(()) } else { part.through_host(&[])?.ended().await }
            });
        }
        parcels.join_all().await.into_iter().collect()
    }

    async fn as_parcel(&self) -> Option<()> {
        let Self { context, source, target, region, bytes } = self;
        let run = async |session, operation| {
            Event::run(context, session, Work::Device(operation), &[]).ok()?.ended().await.ok()
        };
        let parcel = Bytes::copy_from_slice(Uuid::new_v4().as_bytes());
        parcel::may_send(source.device, target.device).then_some(())?;
        run(source, Operation::Read(Read { source: Some(*region), parcel: parcel.clone(), ..Read::default() })).await?;
        parcel::send(source.device, target.device, parcel.clone(), *bytes).await.then_some(())?;
        run(target, Operation::Write(Write { target: Some(*region), parcel, ..Write::default() })).await
    }
}

/// Cuts a region of `bytes` into parts of at most `most` bytes, each with its size.
fn split(region: Region, bytes: usize, most: usize) -> Vec<(Region, usize)> {
    let Triple { x, y, z } = region.size.unwrap_or_default();
    let unit = bytes as u64 / (x * y * z);
    let width = x.min(most as u64 / unit);
    let height = if width == x { y.min(most as u64 / (x * unit)) } else { 1 };
    let depth = if (width, height) == (x, y) { z.min(most as u64 / (x * y * unit)) } else { 1 };
    let steps = |all: u64, step: u64| (0..all.div_ceil(step)).map(move |n| (n * step, step.min(all - n * step)));
    let mut parts = Vec::new();
    for (z, depth) in steps(z, depth) {
        for (y, height) in steps(y, height) {
            for (x, width) in steps(x, width) {
                let mut part = Region { size: Some(Triple { x: width, y: height, z: depth }), ..region };
                match &mut part.start {
                    Some(Start::Buffer(layout)) => layout.offset += x,
                    start => *start = Some(Start::Pixel(Triple { x, y, z })),
                }
                parts.push((part, usize::try_from(width * height * depth * unit).unwrap_or(most)));
            }
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_an_image_are_small_enough_and_cover_each_pixel_once() {
        let whole =
            Region { memory: 1, size: Some(Triple { x: 5, y: 3, z: 4 }), start: Some(Start::Pixel(Triple::default())) };
        for most in 4..=240 {
            let mut covered = Vec::new();
            for (part, bytes) in split(whole, 240, most) {
                let (Some(size), Some(Start::Pixel(at))) = (part.size, part.start) else { unreachable!() };
                assert!(bytes <= most && bytes as u64 == 4 * size.x * size.y * size.z);
                let places = 0..size.x * size.y * size.z;
                covered.extend(
                    places.map(|n| {
                        at.x + n % size.x + 5 * (at.y + n / size.x % size.y) + 15 * (at.z + n / size.x / size.y)
                    }),
                );
            }
            assert_eq!(covered, Vec::from_iter(0..60), "at most {most}");
        }
    }
}
