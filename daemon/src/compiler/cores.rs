//! Limits how many jobs compile at once. One user may keep every core busy, but another does not queue behind it: each
//! user's first job starts at once, and the governor then shares the cores out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Cores {
    count: usize,
    /// For all the jobs that are not their user's first.
    further: Arc<Semaphore>,
    by_user: Mutex<HashMap<String, Weak<UserCores>>>,
}

struct UserCores {
    first: Arc<Semaphore>,
    further: Arc<Semaphore>,
}

/// Permission to run one job, until it is dropped.
pub struct Core {
    _permits: [Option<OwnedSemaphorePermit>; 2],
    _own: Arc<UserCores>,
}

impl Cores {
    pub fn new() -> Self {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        Self { count, further: Arc::new(Semaphore::new(count)), by_user: Mutex::default() }
    }

    pub async fn acquire(&self, user: &str) -> Core {
        let own = self.of(user);
        let take = async |own: &Arc<Semaphore>| Arc::clone(own).acquire_owned().await.ok();
        let _permits = tokio::select! {
            biased;
            first = take(&own.first) => [first, None],
            further = async { [take(&own.further).await, take(&self.further).await] } => further,
        };
        Core { _permits, _own: own }
    }

    fn of(&self, user: &str) -> Arc<UserCores> {
        let mut by_user = self.by_user.lock();
        by_user.retain(|_, own| own.strong_count() > 0);
        let new =
            || UserCores { first: Arc::new(Semaphore::new(1)), further: Arc::new(Semaphore::new(self.count - 1)) };
        let own = by_user.get(user).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new()));
        by_user.insert(user.to_owned(), Arc::downgrade(&own));
        own
    }
}
