//! Transfers to, from and between buffers that the worker can address.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;

use ferricl_proto::v1::Unchanged;
use ferricl_proto::v1::report::Report;
use opencl_sys::CL_INVALID_OPERATION;

use super::pages::Pages;
use crate::failure::{Error, Failure};
use crate::inbox::Payload;
use crate::memory::Storage;
use crate::region::Region;
use crate::reports::Reports;

/// Changes are found in steps that are short enough to be sent while they are still in the cache.
const CHANGES_STEP_BYTES: usize = 256 << 10;

/// A fill copies blocks that are long enough to go at full speed, and short enough to stay in the nearest cache.
const FILL_BLOCK_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Buffer {
    pub(super) pages: Rc<RefCell<Pages>>,
    pub(super) offset: usize,
}

impl Buffer {
    /// Comes before a command that may read any of its bytes.
    pub(super) fn prepare(&self) {
        self.pages.borrow_mut().prepare();
    }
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

pub fn write(target: &Region<Buffer>, part: Range<usize>, payload: &mut Payload<'_>) -> io::Result<()> {
    let mut pages = target.storage.pages.borrow_mut();
    payload.bypass_cache_if_long();
    for run in runs(target, part) {
        payload.read_exact(pages.prepare_to_overwrite(run.clone()))?;
        pages.store(run.clone());
        if let Some((bytes, changes)) = pages.with_changes() {
            changes.note_write(run.start, &bytes[run]);
        }
    }
    Ok(())
}

pub fn read(source: &Region<Buffer>, part: Range<usize>, stream: &mut dyn Write) -> io::Result<()> {
    source.storage.prepare();
    let mut pages = source.storage.pages.borrow_mut();
    runs(source, part).try_for_each(|run| {
        pages.fetch(run.clone());
        stream.write_all(&pages[run])
    })
}

pub fn copy([source, target]: &[Region<Buffer>; 2]) {
    source.storage.prepare();
    let (from_pages, mut to_pages) = (&source.storage.pages, target.storage.pages.borrow_mut());
    for (from, to, count) in source.extent.runs_to(&target.extent) {
        let (from, to) = (source.storage.offset + from, target.storage.offset + to);
        if Rc::ptr_eq(from_pages, &target.storage.pages) {
            to_pages.fetch(from..from + count);
            to_pages.copy_within(from..from + count, to);
        } else {
            from_pages.borrow_mut().fetch(from..from + count);
            let bytes = &from_pages.borrow()[from..from + count];
            let copy = |at: usize, piece: &mut [u8]| piece.copy_from_slice(&bytes[at..][..piece.len()]);
            to_pages.parallel().change(to_pages.prepare_to_overwrite(to..to + count), 1, copy);
        }
        to_pages.store(to..to + count);
    }
}

pub fn fill(target: &Region<Buffer>, pattern: &[u8]) {
    let block = pattern.repeat((target.extent.size[0].min(FILL_BLOCK_BYTES) / pattern.len()).max(1));
    let mut pages = target.storage.pages.borrow_mut();
    for run in runs(target, 0..target.extent.bytes()) {
        pages.parallel().change(pages.prepare_to_overwrite(run.clone()), block.len(), |_, piece| {
            piece.chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
        });
        pages.store(run);
    }
}

/// The bytes `may_change` meanwhile if any kernel is running.
pub fn send_changes(source: &Region<Buffer>, may_change: bool, event: u64, reports: &mut Reports) -> Result<(), Error> {
    let mut pages = source.storage.pages.borrow_mut();
    runs(source, 0..source.extent.bytes()).for_each(|run| pages.fetch(run));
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
            reports.send_changed(event, &piece[run])?;
        }
        at += piece.len();
    }
    if !may_change {
        changes.note_read(start..end);
    }
    skip(reports, end - sent);
    Ok(())
}
