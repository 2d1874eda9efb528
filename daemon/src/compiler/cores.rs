//! Who may compile now. One user can keep every core busy, and another still does not queue behind it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::access::User;

pub struct Cores {
    count: usize,
    /// Twice as many as there are cores.
    jobs: Semaphore,
    by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Cores {
    pub fn new() -> Self {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        Self { count, jobs: Semaphore::new(2 * count), by_user: Mutex::default() }
    }

    pub async fn acquire(&self, user: &User) -> (Option<OwnedSemaphorePermit>, Option<SemaphorePermit<'_>>) {
        (self.of(user).acquire_owned().await.ok(), self.jobs.acquire().await.ok())
    }

    fn of(&self, user: &User) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
        by_user.retain(|_, own| own.strong_count() > 0);
        let own =
            by_user.get(&user.name).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(self.count)));
        by_user.insert(user.name.clone(), Arc::downgrade(&own));
        own
    }
}
