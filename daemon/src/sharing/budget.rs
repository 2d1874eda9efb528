//! The one budget of memory that all sessions, builds and parcels draw on. The request that does not fit is refused.
//!
//! The last part of it is a reserve. A request must leave as much of the reserve free as its user would then hold. So
//! one user cannot keep another's small program from starting, and no number of users can take everything.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;

/// The reserve is a sixteenth of the budget, or this much if that is more, but at most a quarter.
const USUAL_RESERVE_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub struct Budget(Arc<Mutex<Totals>>);

struct Totals {
    limit: u64,
    used: u64,
    /// The sum of `Holding::unread`. It is an upper bound, and no session is to blame for it.
    unread: u64,
    by_user: HashMap<String, u64>,
}

/// What one session, build or parcel holds.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// What its process has asked for.
    pub granted: u64,
    /// What Linux says that its process has.
    pub resident: u64,
    /// What the daemon itself holds on its behalf.
    pub kept: u64,
    /// What its client may have sent that its worker has had no room for.
    pub unread: u64,
}

impl Holding {
    pub fn total(&self) -> u64 {
        [self.resident.max(self.granted), self.kept, self.unread].into_iter().fold(0, u64::saturating_add)
    }

    /// The resident memory beyond its grant.
    pub fn excess(&self) -> u64 {
        self.resident.saturating_sub(self.granted)
    }
}

/// Its bytes go back when the last copy is dropped.
#[derive(Clone)]
pub struct Account(Arc<Holder>);

struct Holder {
    budget: Budget,
    /// `None` for a build. A build ends soon, so only its own size counts against the reserve.
    user: Option<String>,
    holding: Mutex<Holding>,
}

pub(super) struct Refusal {
    /// It would fit if others gave back this much.
    pub shortfall: u64,
    pub reason: String,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self(Arc::new(Mutex::new(Totals { limit, used: 0, unread: 0, by_user: HashMap::new() })))
    }

    pub fn account(&self, user: Option<&str>) -> Account {
        Account(Arc::new(Holder { budget: self.clone(), user: user.map(str::to_owned), holding: Mutex::default() }))
    }

    /// What a lone session can be granted for its buffers, with room left for its code and commands.
    pub fn most_for_buffers(&self) -> u64 {
        let totals = self.0.lock();
        ((totals.limit - totals.reserve()) / 16 * 15) & !0xffff
    }

    pub fn free(&self) -> u64 {
        let totals = self.0.lock();
        totals.limit.saturating_sub(totals.used)
    }

    /// Whether memory that nobody asked for has taken it well past its limit.
    pub fn is_overdrawn(&self) -> bool {
        let totals = self.0.lock();
        (totals.used - totals.unread).saturating_sub(totals.limit) > totals.limit / 32
    }
}

impl Totals {
    fn reserve(&self) -> u64 {
        (self.limit / 16).max(USUAL_RESERVE_BYTES).min(self.limit / 4)
    }
}

impl Account {
    pub fn holding(&self) -> Holding {
        *self.0.holding.lock()
    }

    /// Makes a change if it fits. One that shrinks the holding always does.
    pub fn ask(&self, change: impl FnOnce(&mut Holding)) -> Result<(), String> {
        self.try_change(change).map_err(|refusal| refusal.reason)
    }

    pub(super) fn try_change(&self, change: impl FnOnce(&mut Holding)) -> Result<(), Refusal> {
        let (holder, before) = (&*self.0, self.holding());
        let mut after = before;
        change(&mut after);
        let (mut totals, wanted) = (holder.budget.0.lock(), after.total().saturating_sub(before.total()));
        let held = holder.user.as_ref().map_or(before.total(), |user| totals.by_user.get(user).copied().unwrap_or(0));
        let to_leave = held.saturating_add(wanted).min(totals.reserve());
        let shortfall = totals.used.saturating_add(wanted).saturating_add(to_leave).saturating_sub(totals.limit);
        if wanted > 0 && shortfall > 0 {
            let [used, limit, kept] = [totals.used, totals.limit, to_leave].map(|bytes| bytes >> 20);
            let reason = format!(
                "{wanted} bytes do not fit: the server's clients hold {used} MiB of its budget of {limit} MiB, and \
                 {kept} MiB are kept for other users"
            );
            return Err(Refusal { shortfall, reason });
        }
        holder.set(&mut totals, after);
        Ok(())
    }

    /// Records a change that has already happened, whether or not it fits.
    pub fn note(&self, change: impl FnOnce(&mut Holding)) {
        let mut holding = self.holding();
        change(&mut holding);
        self.0.set(&mut self.0.budget.0.lock(), holding);
    }
}

impl Holder {
    fn set(&self, totals: &mut Totals, holding: Holding) {
        let before = std::mem::replace(&mut *self.holding.lock(), holding);
        totals.unread = totals.unread - before.unread + holding.unread;
        let (before, after) = (before.total(), holding.total());
        totals.used = totals.used - before + after;
        if let Some(user) = &self.user {
            match totals.by_user.get(user).unwrap_or(&0) + after - before {
                0 => totals.by_user.remove(user),
                held => totals.by_user.insert(user.clone(), held),
            };
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.set(&mut self.budget.0.lock(), Holding::default());
    }
}

/// A request's body, whose bytes are charged as they arrive, because its reader holds a whole message before it decodes
/// any. The charge lasts until this is dropped.
pub struct Upload {
    body: Body,
    account: Account,
}

impl Upload {
    pub fn new(body: Body, budget: &Budget) -> Self {
        Self { body, account: budget.account(None) }
    }

    /// The rest of the request, which is not charged.
    pub fn into_rest(self) -> Body {
        self.body
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(next.map(|frame| {
            let frame = frame?;
            let asked = self.account.ask(|holding| holding.kept += frame.data_ref().map_or(0, Bytes::len) as u64);
            asked
                .map(|()| frame)
                .map_err(|it| Status::resource_exhausted(format!("there is no memory for the request: {it}")))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// An account that has asked for one MiB after another, until it was refused.
    fn hoard(budget: &Budget, user: Option<&str>) -> Account {
        let account = budget.account(user);
        while account.ask(|holding| holding.granted += MIB).is_ok() {}
        account
    }

    #[test]
    fn each_hoarder_leaves_room_for_the_next_user_and_all_of_it_comes_back() {
        let budget = Budget::new(16_384 * MIB);
        let hoards = [Some("a"), Some("a"), Some("b"), None, Some("c")].map(|user| hoard(&budget, user));
        assert_eq!(hoards.each_ref().map(|account| account.holding().total() / MIB), [15_360, 0, 512, 256, 128]);
        assert!(hoards[0].ask(|holding| holding.granted = u64::MAX).is_err());
        drop(hoards);
        assert_eq!(budget.free(), 16_384 * MIB);
    }

    #[test]
    fn bytes_that_wait_for_a_busy_worker_are_no_overdraft() {
        let budget = Budget::new(256 * MIB);
        let account = hoard(&budget, Some("a"));
        account.note(|holding| holding.unread = 144 * MIB);
        assert_eq!((budget.free(), budget.is_overdrawn(), account.holding().excess()), (0, false, 0));
    }

    #[test]
    fn memory_that_was_never_asked_for_counts_once() {
        let budget = Budget::new(1024 * MIB);
        let account = budget.account(Some("a"));
        account.ask(|holding| holding.granted = 100 * MIB).unwrap();
        account.note(|holding| holding.resident = 300 * MIB);
        assert_eq!((budget.free(), account.holding().excess()), (724 * MIB, 200 * MIB));
        assert!(!budget.is_overdrawn());
        account.note(|holding| holding.resident = 2048 * MIB);
        assert!(budget.is_overdrawn());
    }
}
