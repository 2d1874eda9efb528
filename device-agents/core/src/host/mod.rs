//! The backend for devices whose buffers the worker can address: the CPU, and the DSP with its shared memory.
//!
//! The worker's own thread does the transfers. An [`Executor`] supplies the rest, which is running kernels.

mod changes;
mod executor;
mod mapping;
mod pages;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{CreateBuffer, CreateQueue, KernelInfo, ProgramInfo, Unchanged};
use opencl_sys::CL_INVALID_OPERATION;

pub use self::executor::{Ended, Executor, Host, Launch, execute};
pub use self::mapping::{Resumed, expect_resumed_faults, resume_after_fault};
pub use self::pages::DeviceBlock;
use self::pages::{Allocator, Pages};
use crate::backend::{Backend, Progress, Transfer, Wait};
use crate::daemon;
use crate::failure::{Error, Failure, Fatal};
use crate::inbox::Payload;
use crate::launch::KernelLaunch;
use crate::memory::{Reservation, Storage};
use crate::region::Region;
use crate::reports::Reports;
use crate::size::saturate;
use crate::submission::Submission;

/// Changes are found in steps that are short enough to be sent while they are still in the cache.
const CHANGES_STEP_BYTES: usize = 256 << 10;

/// A fill copies blocks that are long enough to go at full speed, and short enough to stay in the nearest cache.
const FILL_BLOCK_BYTES: usize = 16 << 10;

type Loaded<E> = Rc<RefCell<<E as Executor>::Program>>;

pub struct HostMemory<E: Executor> {
    executor: E,
    allocator: Rc<Allocator>,
    /// The largest buffer whose address the client has chosen.
    largest_shared_bytes: usize,
    /// The launches that the executor has left running, with their queues. Each keeps its arguments' addresses valid.
    running: BTreeMap<u64, (u64, KernelLaunch<Loaded<E>, Buffer>)>,
}

#[derive(Clone)]
pub struct Buffer {
    pages: Rc<RefCell<Pages>>,
    offset: usize,
}

impl Storage for Buffer {
    fn address(&self) -> usize {
        self.pages.borrow().address() + self.offset
    }

    fn has_file(&self) -> bool {
        self.pages.borrow().is_in_file()
    }
}

/// The contiguous ranges of its allocation that hold `part` of a region.
fn runs(region: &Region<Buffer>, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let offset = region.storage.offset;
    region.extent.runs(part).map(move |run| offset + run.start..offset + run.end)
}

impl<E: Executor> HostMemory<E> {
    pub fn new(executor: E) -> Self {
        Self { executor, allocator: Rc::default(), largest_shared_bytes: 0, running: BTreeMap::new() }
    }

    fn show_oldest_launch(&self) {
        let oldest = self.running.first_key_value();
        daemon::show_launch(oldest.map(|(&event, (queue, launch))| (event, *queue, &*launch.kernel.info.name)));
    }
}

impl<E: Executor> Backend for HostMemory<E> {
    type Queue = ();
    type Buffer = Buffer;
    type Program = Loaded<E>;
    type Kernel = Loaded<E>;

    fn create_queue(&mut self, create: &CreateQueue) -> Result<(), Failure> {
        if create.strict_bounds {
            mapping::check_strictly();
        }
        Ok(())
    }

    fn create_buffer(
        &mut self,
        size: usize,
        create: &CreateBuffer,
        reservation: Reservation,
    ) -> Result<Buffer, Failure> {
        let address = (create.address != 0).then(|| saturate(create.address));
        let mut pages = match self.executor.allocate(size, create.on_chip)? {
            Some(block) => Pages::of_device(block, size, reservation),
            None => self.allocator.allocate(size, address, reservation)?,
        };
        if create.track_changes {
            pages.track_changes();
        }
        self.largest_shared_bytes = self.largest_shared_bytes.max(address.map_or(0, |_| size));
        Ok(Buffer { pages: Rc::new(RefCell::new(pages)), offset: 0 })
    }

    fn create_sub_buffer(&mut self, parent: &Buffer, bytes: Range<usize>) -> Result<Buffer, Failure> {
        Ok(Buffer { offset: parent.offset + bytes.start, ..parent.clone() })
    }

    fn create_program(&mut self, binary: Bytes) -> Result<(Loaded<E>, ProgramInfo), Failure> {
        self.executor.load_program(binary).map(|(program, info)| (Rc::new(RefCell::new(program)), info))
    }

    fn create_kernel(&mut self, program: &Loaded<E>, _: &KernelInfo) -> Result<Loaded<E>, Failure> {
        Ok(Rc::clone(program))
    }

    fn write(&mut self, to: Transfer<'_, (), Buffer>, payload: &mut Payload<'_>) -> Result<(), Error> {
        let mut pages = to.region.storage.pages.borrow_mut();
        payload.bypass_cache_if_long();
        for run in runs(to.region, to.part) {
            payload.read_exact(&mut pages[run.clone()])?;
            if let Some((bytes, changes)) = pages.with_changes() {
                changes.note_write(run.start, &bytes[run]);
            }
        }
        Ok(())
    }

    fn read(&mut self, Transfer { command, region, part, reports }: Transfer<'_, (), Buffer>) -> Result<usize, Error> {
        let pages = region.storage.pages.borrow();
        reports.send(command.event, part.len(), |stream, piece| {
            runs(region, piece).try_for_each(|run| stream.write_all(&pages[run]))
        })?;
        Ok(part.len())
    }

    fn copy(&mut self, _: &Submission<()>, source: Region<Buffer>, target: Region<Buffer>) -> Result<(), Failure> {
        let (from_pages, mut to_pages) = (&source.storage.pages, target.storage.pages.borrow_mut());
        for (from, to, count) in source.extent.runs_to(&target.extent) {
            let (from, to) = (source.storage.offset + from, target.storage.offset + to);
            if Rc::ptr_eq(from_pages, &target.storage.pages) {
                to_pages.copy_within(from..from + count, to);
            } else {
                to_pages[to..to + count].copy_from_slice(&from_pages.borrow()[from..from + count]);
            }
        }
        Ok(())
    }

    fn fill(&mut self, _: &Submission<()>, target: Region<Buffer>, pattern: &[u8]) -> Result<(), Failure> {
        let block = pattern.repeat((target.extent.size[0].min(FILL_BLOCK_BYTES) / pattern.len()).max(1));
        let mut pages = target.storage.pages.borrow_mut();
        for run in runs(&target, 0..target.extent.bytes()) {
            pages[run].chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
        }
        Ok(())
    }

    fn launch(
        &mut self,
        command: &mut Submission<()>,
        launch: KernelLaunch<Loaded<E>, Buffer>,
        reports: &mut Reports,
    ) -> Result<(), Error> {
        if self.running.is_empty() {
            daemon::show_launch(Some((command.event, command.queue_id(), &launch.kernel.info.name)));
        }
        let outcome = execute(&mut self.executor, command, &launch, self.largest_shared_bytes, reports);
        if let Ok(Progress::Running) = outcome {
            self.running.insert(command.event, (command.queue_id(), launch));
        }
        self.show_oldest_launch();
        outcome.map(drop)
    }

    fn submit(&mut self, command: &Submission<()>) -> Progress {
        if self.running.contains_key(&command.event) { Progress::Running } else { Progress::Done }
    }

    fn poll(&mut self, wait: Wait, reports: &mut Reports) -> Result<(), Fatal> {
        let (printed, ended) = self.executor.poll(wait);
        reports.print(&printed)?;
        for Ended { launch, outcome } in ended {
            let _held = self.running.remove(&launch);
            self.show_oldest_launch();
            reports.finish(launch, outcome, None);
            // Dropping the launch may unload its program, which can be slow.
            reports.flush()?;
        }
        Ok(())
    }

    fn share(&mut self, buffer: &Buffer, _: usize, file: &OwnedFd) -> Result<(), Failure> {
        buffer.pages.borrow_mut().move_into(file).map_err(|cause| Failure::new(CL_INVALID_OPERATION, cause.to_string()))
    }

    fn read_changes(&mut self, from: Transfer<'_, (), Buffer>) -> Result<(), Error> {
        let Transfer { command: &Submission { event, .. }, region: source, reports, .. } = from;
        let mut pages = source.storage.pages.borrow_mut();
        let may_change = pages.is_on_device();
        let (bytes, changes) = pages.with_changes().filter(|_| source.extent.size[1..] == [1, 1]).ok_or_else(|| {
            Failure::new(CL_INVALID_OPERATION, "the bytes are not contiguous in a buffer whose changes are tracked")
        })?;
        let skip = |reports: &mut Reports, count: usize| {
            if count > 0 {
                reports.push(Report::Unchanged(Unchanged { event, count: count as u64 }));
            }
        };
        let start = source.storage.offset + source.extent.offset;
        let (end, mut at, mut sent) = (start + source.extent.bytes(), start, start);
        while at < end {
            at += changes.protected_prefix(&(at..end));
            let piece = &bytes[at..end.min(at + CHANGES_STEP_BYTES)];
            // A running kernel must not make what is sent differ from what was hashed.
            let piece = if may_change { Cow::Owned(piece.to_vec()) } else { Cow::Borrowed(piece) };
            for run in changes.take(at, &piece) {
                skip(reports, at + run.start - sent);
                sent = at + run.end;
                reports.send_bytes(event, &piece[run])?;
            }
            at += piece.len();
        }
        changes.note_read(start..end);
        skip(reports, end - sent);
        Ok(())
    }
}
