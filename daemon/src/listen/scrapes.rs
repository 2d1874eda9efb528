//! The port from which Prometheus scrapes the metrics, over plain HTTP.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;

use super::http2::ACCEPT_PAUSE;
use crate::auth::pending::PendingConnections;

const MOST_SCRAPES: usize = 64;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);

/// Serves until it is dropped. `page` is told whether the scraper is on this machine.
pub async fn serve(listener: TcpListener, page: &impl Fn(bool) -> String) -> Infallible {
    let (open, mut scrapes) = (PendingConnections::with_limits(MOST_SCRAPES, SCRAPE_LIMIT), FuturesUnordered::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(()) = scrapes.next() => continue,
        };
        let Ok((Ok(pending), stream, from)) = accepted.map(|(it, from)| (open.admit(&it, from.ip()), it, from)) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answer = service_fn(move |request: http::Request<_>| {
            let response = http::Response::builder().header(CONTENT_TYPE, prometheus_text::CONTENT_TYPE);
            ready(match request.uri().path() {
                "/metrics" => response.body(page(from.ip().to_canonical().is_loopback())),
                _ => response.status(404).body("the metrics are at /metrics\n".to_owned()),
            })
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        scrapes.push(async move { drop((connection.await, pending)) });
    }
}
