//! The page of Prometheus metrics.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ferricl_proto::v1::device_status::State;
use ferricl_proto::v1::{DeviceStatus, Usage};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::compiler::cache::Cache;
use crate::uploads::Uploads;

/// Clones share their counts.
#[derive(Clone, Default)]
pub struct Counters {
    pub sessions: Counter,
    pub refused_sessions: Counter,
    pub faults: Counter,
    pub builds: Counter,
    pub failed_builds: Counter,
    pub unauthenticated: Counter,
    pub compressed_away: Counter,
    pub not_uploaded: Counter,
}

type Labelled<Metric> = Family<[(&'static str, String); 1], Metric>;

pub fn page(
    devices: &[DeviceStatus],
    users: &[Usage],
    counters: &Counters,
    cache: &Cache,
    uploads: &Uploads,
) -> String {
    let mut registry = Registry::with_prefix("ferricl");
    let mut gauge = |name, help, label, values: Vec<(&String, u64)>| {
        let family = Labelled::<Gauge<u64, AtomicU64>>::default();
        for (id, value) in values {
            // The format's gauges are signed.
            family.get_or_create(&[(label, id.clone())]).set(value.min(i64::MAX.cast_unsigned()));
        }
        registry.register(name, help, family);
    };
    let each_device = |value: fn(&DeviceStatus) -> u64| devices.iter().map(|it| (&it.id, value(it))).collect();
    let each_user = |value: fn(&Usage) -> u64| users.iter().map(|it| (&it.user, value(it))).collect::<Vec<_>>();
    let is_ready = |device: &DeviceStatus| (device.state() == State::Ready).into();
    gauge("device_ready", "Whether it takes new sessions", "device", each_device(is_ready));
    gauge("device_sessions", "Sessions that are open", "device", each_device(|it| it.sessions.into()));
    gauge("device_resident_bytes", "Memory that its workers hold", "device", each_device(|it| it.resident_bytes));
    gauge("user_sessions", "Sessions that are open", "user", each_user(|it| it.open_sessions.into()));
    gauge("user_resident_bytes", "Memory that its workers hold", "user", each_user(|it| it.resident_bytes));
    gauge("user_peak_resident_bytes", "The most that one has held", "user", each_user(|it| it.peak_resident_bytes));

    for (name, help, values) in [
        ("user_sessions_opened", "Sessions that were given a worker", each_user(|it| it.sessions)),
        ("user_builds", "Builds that gave a result", each_user(|it| it.builds)),
        ("user_received_bytes", "Commands, with the bytes that they wrote", each_user(|it| it.received_bytes)),
        ("user_sent_bytes", "Reports, with the bytes that were read", each_user(|it| it.sent_bytes)),
    ] {
        let family = Labelled::<Counter>::default();
        for (user, value) in values {
            family.get_or_create(&[("user", user.clone())]).inc_by(value);
        }
        registry.register(name, help, family);
    }
    let seconds = Labelled::<Counter<f64, AtomicU64>>::default();
    for Usage { user, cpu_time, .. } in users {
        let time = cpu_time.and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
        seconds.get_or_create(&[("user", user.clone())]).inc_by(time.as_secs_f64());
    }
    registry.register("user_cpu_seconds", "Processor time that its sessions and builds have used", seconds);

    for (name, help, counter) in [
        ("sessions_opened", "Sessions that were given a worker", &counters.sessions),
        ("sessions_refused", "Sessions that were not", &counters.refused_sessions),
        ("sessions_faulted", "Sessions whose kernel faulted or whose worker died", &counters.faults),
        ("builds", "Builds that gave a result", &counters.builds),
        ("builds_failed", "Builds whose result was a failure", &counters.failed_builds),
        ("cache_hits", "Entries that were found in the cache", &cache.hits),
        ("cache_misses", "Entries that were not", &cache.misses),
        ("requests_unauthenticated", "Requests without a valid token", &counters.unauthenticated),
        ("compression_saved_bytes", "Bytes that compression kept off the network", &counters.compressed_away),
        ("uploads_saved_bytes", "Bytes that were not sent again", &counters.not_uploaded),
    ] {
        registry.register(name, help, counter.clone());
    }
    let kept = Gauge::<u64, AtomicU64>::default();
    kept.set(uploads.used_bytes());
    registry.register("uploads_kept_bytes", "Room that kept uploads take", kept);
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut page, &registry);
    page
}
