//! A semaphore with a bounded queue, whose limit can change while permits are held.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::timeout;

/// Each request that waits holds a stream open, so their number is bounded too.
const MOST_WAITING: usize = 1024;

struct Count {
    taken: u32,
    /// Zero for no limit.
    limit: u32,
}

pub struct Quota {
    count: Arc<watch::Sender<Count>>,
    /// Whoever holds it gets the next permit. tokio's lock serves those who wait in their order.
    front: Mutex<()>,
    waiting: Semaphore,
}

/// It returns to its quota when dropped.
pub struct Permit(Arc<watch::Sender<Count>>);

impl Count {
    fn has_room(&self) -> bool {
        self.limit == 0 || self.taken < self.limit
    }
}

impl Quota {
    /// A limit of zero is no limit.
    pub fn new(limit: u32) -> Self {
        let count = Arc::new(watch::Sender::new(Count { taken: 0, limit }));
        Self { count, front: Mutex::new(()), waiting: Semaphore::new(MOST_WAITING) }
    }

    /// Nobody loses a permit to a lower limit.
    pub fn set_limit(&self, limit: u32) {
        self.count.send_modify(|count| count.limit = limit);
    }

    pub fn is_full(&self) -> bool {
        !self.count.borrow().has_room()
    }

    pub fn is_queue_full(&self) -> bool {
        self.waiting.available_permits() == 0
    }

    /// Fails if others are waiting, so that it never overtakes them.
    pub fn try_take(&self) -> Option<Permit> {
        let _front = self.front.try_lock().ok()?;
        self.take_if_free()
    }

    /// Waits behind those who came earlier, for at most `patience`.
    pub async fn take(&self, patience: Duration) -> Option<Permit> {
        if let Some(permit) = self.try_take() {
            return Some(permit);
        }
        let _waiting = self.waiting.try_acquire().ok()?;
        let turn = async {
            let _front = self.front.lock().await;
            drop(self.count.subscribe().wait_for(Count::has_room).await);
            self.take_if_free()
        };
        timeout(patience, turn).await.ok()?
    }

    fn take_if_free(&self) -> Option<Permit> {
        let taken = self.count.send_if_modified(|count| count.has_room().then(|| count.taken += 1).is_some());
        taken.then(|| Permit(Arc::clone(&self.count)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.send_modify(|count| count.taken -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn permits_go_to_those_who_wait_in_their_order() {
        let quota = Quota::new(1);
        let first = quota.try_take().unwrap();
        let (mut second, mut third) = (pin!(quota.take(LONG)), pin!(quota.take(LONG)));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
        drop(first);
        assert!(quota.try_take().is_none() && (&mut third).now_or_never().is_none());
        let _second = second.await.unwrap();
        assert!(quota.take(Duration::from_millis(1)).await.is_none());
        quota.set_limit(2);
        assert!(third.await.is_some());
    }
}
