//! Gets a worker's metrics to Prometheus: on a page to scrape, and through a Pushgateway.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::metrics::Meter;
use crate::error::{Error, Result};

const PUSH_TRIES: u32 = 3;
const PUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// For replies that are on their way when the server stops.
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct MetricsServer {
    pub address: std::net::SocketAddr,
    scrapes: watch::Receiver<u64>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<std::io::Result<()>>,
}

impl MetricsServer {
    pub(crate) async fn start(address: &str, meter: Arc<Meter>) -> Result<Self> {
        // `:9090` is how Prometheus's own programs say "every interface".
        let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
        let listener = tokio::net::TcpListener::bind(&full).await.map_err(|error| {
            Error::refused(format!(
                "cannot serve metrics at {address}: {error}; pass a free address such as --metrics 127.0.0.1:9464"
            ))
        })?;
        let (count_scrape, scrapes) = watch::channel(0);
        let scrape = move || {
            // Counted first, so that a scrape that counts as the last one has the last totals.
            count_scrape.send_modify(|scrapes| *scrapes += 1);
            let page = meter.page_to_scrape().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
            std::future::ready(page.map(|page| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page)))
        };
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape));
        let server = axum::serve(listener, routes).with_graceful_shutdown(async move { drop(stopped.await) });
        Ok(Self { address, scrapes, stop, server: tokio::spawn(server.into_future()) })
    }

    /// Waits up to `patience` for a scrape of the final totals.
    pub(crate) async fn finish(mut self, patience: Option<Duration>) {
        let is_watched = *self.scrapes.borrow_and_update() > 0;
        let patience = patience.unwrap_or(Duration::from_secs(if is_watched { 15 } else { 0 }));
        // Running out of time is the expected end of both waits.
        let _ = tokio::time::timeout(patience, self.scrapes.changed()).await;
        drop(self.stop);
        let _ = tokio::time::timeout(CLOSING_TIME, self.server).await;
    }
}

/// A Pushgateway, which keeps the last totals of a job for scrapes that come after its end.
pub(crate) struct Gateway(url::Url);

impl Gateway {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        // The text may hold a password, so it is not repeated.
        url.map(Self).ok_or_else(|| Error::refused("--push is not an HTTP URL; write it as http://host:9091"))
    }

    /// The URL for messages, without the user and the password.
    fn shown(&self) -> String {
        format!("{}{}", self.0.origin().ascii_serialization(), self.0.path())
    }

    /// All the workers of a job push to one group, so it has the same totals however many do.
    pub(crate) async fn push(&self, name: &str, page: String) -> Result<()> {
        let name = if name.is_empty() { "=".to_owned() } else { URL_SAFE.encode(name) };
        let url =
            format!("{}/metrics/job/bucketmill/bucketmill_job@base64/{name}", self.0.as_str().trim_end_matches('/'));
        let send = async || {
            // A POST leaves alone the metrics that it lacks, such as the time of the last success.
            let request = reqwest::Client::builder().timeout(PUSH_TIMEOUT).build()?.post(&url).body(page.clone());
            request.send().await?.error_for_status().map(drop)
        };
        let mut sent = send().await;
        for _ in 1..PUSH_TRIES {
            if sent.is_err() {
                sent = send().await;
            }
        }
        let gateway = self.shown();
        sent.map_err(|error| Error::failed(format!("cannot push the metrics to {gateway}: {}", error.without_url())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_holds_the_gateways_password() {
        assert_eq!(Gateway::parse("https://me:hush@gateway:9091/in").unwrap().shown(), "https://gateway:9091/in");
        assert!(Gateway::parse("me:hush@gateway:9091").is_err_and(|error| !error.to_string().contains("hush")));
    }
}
