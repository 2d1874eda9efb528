//! The queue for a device that serves one session at a time.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::auth::quota::Permit;
use crate::devices::Served;
use crate::sharing::Registry;

/// How often a session that waits looks at the one that has the device.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Even a client that does not queue waits this long, because the last program may have only just exited.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

const OUT_OF_TIME: &str = "its turn on the device ran out while another program waited";

/// Waits behind those who came earlier, for at most `patience`. The session that has the device is ended if it is
/// disconnected, or once it has kept this one waiting for a whole turn.
pub async fn take(served: &Served, registry: &Registry, patience: Duration) -> Result<Permit, Status> {
    if let Some(permit) = served.turns.try_take() {
        return Ok(permit);
    }
    let (id, patience) = (&served.device.id, patience.max(LEAST_PATIENCE));
    let turn = Duration::from_millis(served.spec.turn_ms);
    tracing::info!(device = id, "waiting for a turn");
    let wait = served.turns.take(patience);
    let hurry = async {
        let (mut holder, mut since) = (None, Instant::now());
        loop {
            registry.end_disconnected(|session| session.device_id == *id).await;
            let current = registry.session_on(id);
            if current != holder {
                (holder, since) = (current, Instant::now());
            } else if since.elapsed() >= turn {
                registry.end(OUT_OF_TIME, |session| Some(&session.id) == holder.as_ref()).await;
            }
            sleep(LOOK_INTERVAL).await;
        }
    };
    let permit = tokio::select! {
        permit = wait => permit,
        never = hurry => never,
    };
    permit.ok_or_else(|| {
        Status::resource_exhausted(format!(
            "{id} serves one program at a time, for {} each while others wait, and no turn came within {:.1} s",
            format_duration(turn),
            patience.as_secs_f32()
        ))
    })
}
