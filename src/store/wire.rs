//! Every HTTP request to a bucket passes here, to be counted and, if it is a slow read, sent twice.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{Either, select};
use http::{Method, StatusCode, header};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tokio::time::Instant;

use super::keys;
use crate::threads::lock;

/// A read is sent again once it has waited this many times as long as nine in ten of the latest.
const HEDGE_FACTOR: u32 = 3;
const SHORTEST_HEDGE: Duration = Duration::from_millis(200);
const LATEST_READS: usize = 64;
/// After a store has asked for fewer requests, it gets no extra ones for this long.
const CALM: Duration = Duration::from_secs(2);

/// The requests of one process, retries included.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    /// By the position in [`Self::KINDS`].
    pub requests: [AtomicU64; 6],
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
    pub throttled: AtomicU64,
    pub hedged: AtomicU64,
}

impl Traffic {
    pub(crate) const KINDS: [&str; 6] = ["list", "get", "head", "put", "post", "delete"];
}

#[derive(Debug, Clone)]
pub(super) struct Connector {
    pub credentials: Option<AwsCredentialProvider>,
    pub region: String,
    pub traffic: Arc<Traffic>,
}

impl Connector {
    pub(super) async fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        let Some(credentials) = &self.credentials else { return Ok(()) };
        let (credential, is_empty) = (credentials.get_credential().await?, request.body().is_empty());
        AwsAuthorizer::new(&credential, "s3", &self.region).with_sign_payload(is_empty).try_authorize(request, None)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let wire = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { wire, connector: self.clone(), pace: Mutex::default() }))
    }
}

#[derive(Debug)]
struct Service {
    wire: HttpClient,
    connector: Connector,
    pace: Mutex<Pace>,
}

#[derive(Debug, Default)]
struct Pace {
    /// How long the latest reads waited for their replies to start.
    waits: VecDeque<Duration>,
    throttled: Option<Instant>,
}

fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| query.contains("list-type=2"))
}

impl Service {
    fn pace(&self) -> std::sync::MutexGuard<'_, Pace> {
        lock(&self.pace)
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (traffic, method) = (&self.connector.traffic, request.method().clone());
        let kind = if is_listing(&request) { "list" } else { method.as_str() };
        let kind = Traffic::KINDS.iter().position(|known| known.eq_ignore_ascii_case(kind));
        traffic.requests[kind.unwrap_or_default()].fetch_add(1, Relaxed);
        traffic.bytes_sent.fetch_add(request.body().content_length() as u64, Relaxed);
        let response = self.wire.execute(request).await?;
        let length = response.headers().get(header::CONTENT_LENGTH).filter(|_| method != Method::HEAD);
        traffic.bytes_received.fetch_add(length.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0), Relaxed);
        if matches!(response.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            traffic.throttled.fetch_add(1, Relaxed);
            self.pace().throttled = Some(Instant::now());
        }
        Ok(response)
    }

    /// Only the wait for a reply's start is raced, so no body is fetched twice.
    async fn read(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut waits = Vec::from(self.pace().waits.clone());
        waits.sort_unstable();
        let usual = waits.get(waits.len().saturating_sub(1) * 9 / 10).copied().unwrap_or(SHORTEST_HEDGE);
        let (started, second) = (Instant::now(), request.clone());
        let hedge = async {
            tokio::time::sleep((usual * HEDGE_FACTOR).max(SHORTEST_HEDGE)).await;
            if self.pace().throttled.is_some_and(|time| time.elapsed() < CALM) {
                return std::future::pending().await;
            }
            self.connector.traffic.hedged.fetch_add(1, Relaxed);
            self.send(second).await
        };
        let (Either::Left((response, _)) | Either::Right((response, _))) =
            select(std::pin::pin!(self.send(request)), std::pin::pin!(hedge)).await;
        let waits = &mut self.pace().waits;
        waits.push_front(started.elapsed());
        waits.truncate(LATEST_READS);
        response
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if let Some(url) = keys::real_url(&request.uri().to_string()) {
            *request.uri_mut() = url.parse().map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            if request.headers_mut().remove(header::AUTHORIZATION).is_some() {
                self.connector
                    .sign(&mut request)
                    .await
                    .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
            }
        }
        let (is_listing, is_read) = (is_listing(&request), request.method().is_safe());
        let response = if is_read { self.read(request).await } else { self.send(request).await }?;
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(HttpResponse::from_parts(head, keys::with_stand_ins(&String::from_utf8_lossy(&body.bytes().await?)).into()))
    }
}
