//! Prometheus metrics: a page of text, over plain HTTP. It names devices, and no user.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferricl_proto::v1::DeviceStatus;
use ferricl_proto::v1::device_status::State;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::listen;
use crate::service::Daemon;

const MOST_SCRAPES: usize = 16;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);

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

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, daemon: Arc<Daemon>) -> Infallible {
    let places = Arc::new(Semaphore::new(MOST_SCRAPES));
    loop {
        let (stream, _) = listen::persist(|| listener.accept()).await;
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else { continue };
        let daemon = Arc::clone(&daemon);
        let answer = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &daemon)))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        tokio::spawn(async move { drop((timeout(SCRAPE_LIMIT, connection).await, place)) });
    }
}

fn respond(path: &str, daemon: &Daemon) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, page(daemon)),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
    response
}

fn page(daemon: &Daemon) -> String {
    let (mut page, devices) = (String::new(), daemon.device_statuses());
    let mut gauge = |name: &str, help: &str, value: fn(&DeviceStatus) -> u64| {
        let _ = writeln!(page, "# HELP ferricl_{name} {help}\n# TYPE ferricl_{name} gauge");
        for device in &devices {
            let _ = writeln!(page, "ferricl_{name}{{device=\"{}\"}} {}", device.id, value(device));
        }
    };
    gauge("device_ready", "Whether it takes new sessions.", |device| (device.state() == State::Ready).into());
    gauge("device_sessions", "Sessions that are open.", |device| device.sessions.into());
    gauge("device_resident_bytes", "Memory that its workers hold.", |device| device.resident_bytes);

    let (counters, cache) = (&daemon.counters, &daemon.cache);
    for (name, help, Counter(count)) in [
        ("sessions_opened", "Sessions that were given a worker.", &counters.sessions),
        ("sessions_refused", "Sessions that were not.", &counters.refused_sessions),
        ("sessions_faulted", "Sessions whose kernel faulted or whose worker died.", &counters.faults),
        ("builds", "Builds that gave a result.", &counters.builds),
        ("builds_failed", "Builds whose result was a failure.", &counters.failed_builds),
        ("cache_hits", "Entries that were found in the cache.", &cache.hits),
        ("cache_misses", "Entries that were not.", &cache.misses),
        ("requests_unauthenticated", "Requests without a valid token.", &counters.unauthenticated),
    ] {
        let (name, count) = (format!("ferricl_{name}_total"), count.load(Ordering::Relaxed));
        let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} counter\n{name} {count}");
    }
    page
}
