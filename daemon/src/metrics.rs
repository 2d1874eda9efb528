//! Prometheus metrics: a page of text, over plain HTTP.

use std::convert::Infallible;
use std::future::ready;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferricl_proto::v1::device_status::State;
use ferricl_proto::v1::{DeviceStatus, Usage};
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{self, ConstCounter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::strangers::Strangers;

const MOST_SCRAPES: usize = 64;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);

/// How long to pause when a connection cannot be accepted, usually for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Counters {
    pub sessions: Counter,
    pub refused_sessions: Counter,
    pub faults: Counter,
    pub builds: Counter,
    pub failed_builds: Counter,
    pub unauthenticated: Counter,
}

pub struct Measurements<'a> {
    pub devices: Vec<DeviceStatus>,
    pub users: Vec<Usage>,
    pub counters: &'a Counters,
    pub cache_hits: &'a Counter,
    pub cache_misses: &'a Counter,
}

/// Serves until it is dropped. `page` is told whether the scraper is on this machine.
pub async fn serve(listener: TcpListener, page: impl Fn(bool) -> String) -> Infallible {
    let (strangers, mut scrapes, page) =
        (Strangers::with_limits(MOST_SCRAPES, SCRAPE_LIMIT), FuturesUnordered::new(), &page);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(()) = scrapes.next() => continue,
        };
        let Ok((Ok(probation), stream, from)) = accepted.map(|(it, from)| (strangers.admit(&it, from.ip()), it, from))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let is_local = from.ip().to_canonical().is_loopback();
        let answer = service_fn(move |request: http::Request<_>| {
            ready(Ok::<_, Infallible>(respond(request.uri().path(), || page(is_local))))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        scrapes.push(async move { drop((connection.await, probation)) });
    }
}

fn respond(path: &str, page: impl FnOnce() -> String) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, page()),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
    response
}

type Labelled<Metric> = Family<[(&'static str, String); 1], Metric>;

pub fn page(Measurements { devices, users, counters, cache_hits, cache_misses }: &Measurements) -> String {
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
        let family = Labelled::<counter::Counter>::default();
        for (user, value) in values {
            family.get_or_create(&[("user", user.clone())]).inc_by(value);
        }
        registry.register(name, help, family);
    }
    let seconds = Labelled::<counter::Counter<f64, AtomicU64>>::default();
    for Usage { user, cpu_time, .. } in users {
        let time = cpu_time.and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
        seconds.get_or_create(&[("user", user.clone())]).inc_by(time.as_secs_f64());
    }
    registry.register("user_cpu_seconds", "Processor time that its sessions and builds have used", seconds);

    for (name, help, Counter(count)) in [
        ("sessions_opened", "Sessions that were given a worker", &counters.sessions),
        ("sessions_refused", "Sessions that were not", &counters.refused_sessions),
        ("sessions_faulted", "Sessions whose kernel faulted or whose worker died", &counters.faults),
        ("builds", "Builds that gave a result", &counters.builds),
        ("builds_failed", "Builds whose result was a failure", &counters.failed_builds),
        ("cache_hits", "Entries that were found in the cache", cache_hits),
        ("cache_misses", "Entries that were not", cache_misses),
        ("requests_unauthenticated", "Requests without a valid token", &counters.unauthenticated),
    ] {
        registry.register(name, help, ConstCounter::new(count.load(Ordering::Relaxed)));
    }
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut page, &registry);
    page
}
