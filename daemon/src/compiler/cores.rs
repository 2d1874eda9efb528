//! Who may compile now. One user can keep every core busy, and another still does not queue behind it: a user's first
//! job always starts, and the governor then shares the cores out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Cores {
    count: usize,
    /// For all the jobs that are not their user's first.
    further: Arc<Semaphore>,
    by_user: Mutex<HashMap<String, Weak<Places>>>,
}

struct Places {
    first: Arc<Semaphore>,
    further: Arc<Semaphore>,
}

/// Leave to run one job, until it is dropped.
pub struct Core {
    _permits: [Option<OwnedSemaphorePermit>; 2],
    _places: Arc<Places>,
}

impl Cores {
    pub fn new() -> Self {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        Self { count, further: Arc::new(Semaphore::new(count)), by_user: Mutex::default() }
    }

    pub async fn acquire(&self, user: &str) -> Core {
        let places = self.of(user);
        let take = async |places: &Arc<Semaphore>| Arc::clone(places).acquire_owned().await.ok();
        let _permits = tokio::select! {
            biased;
            first = take(&places.first) => [first, None],
            further = async { [take(&places.further).await, take(&self.further).await] } => further,
        };
        Core { _permits, _places: places }
    }

    fn of(&self, user: &str) -> Arc<Places> {
        let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
        by_user.retain(|_, own| own.strong_count() > 0);
        let new = || Places { first: Arc::new(Semaphore::new(1)), further: Arc::new(Semaphore::new(self.count - 1)) };
        let own = by_user.get(user).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new()));
        by_user.insert(user.to_owned(), Arc::downgrade(&own));
        own
    }
}
