//! Makes a device seem to work in a host pointer's own memory, by sending the program's changes before each command.
//!
//! The changes are normally uploaded when the command is enqueued. If the memory may legally change before the command
//! runs, the command is held back, and they are uploaded when it is next to run. The `results` module brings the
//! device's changes back. Each device and each memory object has its own [`Shadow`], and they share nothing but the
//! program's memory.

use std::sync::Arc;

use ferricl_proto::v1::Times;

use super::results::{settle, when_all};
use super::shadow::{Results, Shadow};
use super::{Access, Event, Memory, Queue, Use};
use crate::error::Result;
use crate::host::region::HostRegion;
use crate::layout::Layout;
use crate::link::{Listener, Work};

/// What one command does with host pointers' memory.
#[derive(Default)]
pub struct HostUses {
    uses: Vec<HostUse>,
    /// Other stale shadows of the same memory. Their changes must be fetched before the command runs.
    others: Vec<Arc<Shadow>>,
}

struct HostUse {
    shadow: Arc<Shadow>,
    area: Layout,
    /// How its writes come back, if it may make any.
    results: Option<Results>,
    _memory: Arc<Memory>,
}

impl HostUses {
    pub fn add(&mut self, shadow: Arc<Shadow>, used: &Use, work: &Work) {
        // A device that does not track changes may report a write's end before that of an older fetch.
        let is_tracked = shadow.tracks_changes();
        let results = match (work, used.access) {
            (Work::Nothing, Access::Read) if is_tracked => Some(Results::Mapped),
            (Work::Nothing, _) => return,
            (_, Access::Read) => None,
            (Work::Write(..), _) if is_tracked => Some(Results::Known),
            _ => Some(Results::Unfetched),
        };
        if !matches!(work, Work::Nothing) {
            let stale = Shadow::stale_within(&used.memory.context, &shadow.host().addresses());
            self.others.extend(stale.into_iter().filter(|other| !Arc::ptr_eq(other, &shadow)));
        }
        self.uses.push(HostUse { shadow, area: used.layout, results, _memory: used.memory.clone() });
    }

    /// Notes the host memory that a transfer reads or fills, which may be a host pointer's.
    pub fn add_transfer(&mut self, queue: &Queue, work: &Work) {
        let mut add = |it: &HostRegion| self.others.extend(Shadow::stale_within(&queue.context, &it.addresses()));
        match work {
            Work::Write(_, region) | Work::Read(_, region) => add(region),
            Work::HostAccess { source, target, .. } => [source, target].into_iter().for_each(add),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.others.is_empty()
    }

    pub fn writes(&self) -> bool {
        self.uses.iter().any(|used| used.results.is_some())
    }

    /// Uploads the program's changes now, unless they may still change before the command runs. Returns whether it did.
    pub fn try_upload(&self, queue: &Queue) -> Result<bool> {
        let session = &queue.session;
        let may_change =
            || session.awaits_user_event() || self.uses.iter().any(|it| session.may_fill(&it.shadow.host()));
        Ok(self.others.is_empty() && !may_change() && self.upload(None)?)
    }

    fn upload(&self, turn: Option<&Event>) -> Result<bool> {
        let upload = |HostUse { shadow, area, .. }: &HostUse| shadow.upload(shadow.range_of(area), turn);
        self.uses.iter().try_fold(true, |done, used| Ok(done && upload(used)?))
    }

    /// Notes what the command may write, if it has an `event`, and adds the uploads that it must wait for to `after`.
    pub fn admit(&self, event: Option<&Arc<Event>>, after: &mut Vec<Arc<Event>>) {
        for HostUse { shadow, area, results, .. } in &self.uses {
            shadow.admit(
                event.zip(results.clone()).map(|(event, results)| (event, shadow.range_of(area), results)),
                after,
            );
        }
    }

    /// The listener for the command: its event, or for a write, a wrapper that also updates the program's memory.
    pub fn listener(&self, event: Arc<Event>, work: &Work) -> Arc<dyn Listener> {
        match (work, &*self.uses) {
            (Work::Write(_, source), [HostUse { shadow, area, .. }]) => {
                Arc::new(WriteListener { event, shadow: shadow.clone(), area: *area, source: source.clone() })
            }
            _ => event,
        }
    }

    /// Uploads the changes once `turn` has ended, and then ends `gate`, which `command` waits for.
    pub fn upload_at(self, turn: &Arc<Event>, command: Arc<Event>, gate: Arc<Event>) {
        let sequence = turn.sequence;
        when_all(vec![turn.clone()], move |reached| {
            let untracked = self.uses.iter().map(|used| &used.shadow).filter(|shadow| !shadow.tracks_changes());
            let first = self.others.iter().chain(untracked).cloned().collect();
            let go_on = move |ready: Result| self.upload_and_open(ready, command, gate);
            if reached.is_ok() { settle(first, sequence, true, Box::new(go_on)) } else { go_on(reached) }
        });
    }

    fn upload_and_open(self, ready: Result, command: Arc<Event>, gate: Arc<Event>) {
        match ready.and_then(|()| self.upload(Some(&command))) {
            Ok(true) => {
                let mut uploads = Vec::new();
                self.admit(None, &mut uploads);
                when_all(uploads, move |uploaded| _ = gate.end(uploaded.map(|()| None)));
            }
            Ok(false) => {
                let fetches = self.uses.iter().flat_map(|used| used.shadow.fetches()).collect();
                when_all(fetches, move |_| self.upload_and_open(Ok(()), command, gate));
            }
            Err(error) => _ = gate.end(Err(error)),
        }
    }
}

/// Puts a write's bytes into the program's memory as it ends, so that they need not come back from the device.
struct WriteListener {
    event: Arc<Event>,
    shadow: Arc<Shadow>,
    area: Layout,
    source: HostRegion,
}

impl Listener for WriteListener {
    fn complete(&self, outcome: Result<Option<Times>>) {
        if outcome.is_ok() {
            self.shadow.merge_write(&self.area, &self.source);
        }
        self.event.complete(outcome);
    }
}
