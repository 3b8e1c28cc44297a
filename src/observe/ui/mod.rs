//! A read-only web page of the runs under one location. The page fetches JSON, and builds itself from it as text.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::say;
use crate::counters::Counter;
use crate::error::{Error, ErrorKind, Result};
use crate::run::destination::default_work;
use crate::run::history::History;
use crate::store::Location;
use crate::threads::lock;

const RUNS_AT_ONCE: usize = 16;
const REJECTED_SHOWN: usize = 100;
const ASSETS: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page.js", "text/javascript", include_str!("page.js")),
    ("/charts.js", "text/javascript", include_str!("charts.js")),
    ("/style.css", "text/css", include_str!("style.css")),
];

struct Site {
    history: History,
    root: Location,
    hosts: Vec<String>,
    /// Whether it can be reached at addresses other than loopback.
    is_open: bool,
    /// The lines of the list for runs that have ended.
    ended: Mutex<HashMap<Location, Value>>,
}

/// A run by its path below the root, and perhaps one of its logs.
#[derive(Deserialize)]
struct Asked {
    run: String,
    #[serde(default)]
    name: String,
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = if *self.0.kind() == ErrorKind::Refused { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY };
        (status, self.0.to_string()).into_response()
    }
}

pub(crate) async fn serve(
    history: History,
    location: Location,
    address: &str,
    hosts: &[String],
    stop: impl Future<Output = ()>,
) -> Result<()> {
    // An output has no runs in it: they are in its work folder.
    let mut root = location;
    if history.runs_below(&root).await?.is_empty()
        && let Some(work) = default_work(&root)
        && !history.runs_below(&work.resolved()).await?.is_empty()
    {
        root = work.resolved();
    }
    let unusable = |error| {
        Error::refused(format!("cannot listen at {address}: {error}; pass a free address such as --listen 127.0.0.1:0"))
    };
    let listener = tokio::net::TcpListener::bind(address).await.map_err(unusable)?;
    let address = listener.local_addr()?;
    say(format_args!("the runs under {root} are at http://{address}/"));
    let site = Arc::new(Site {
        history,
        root,
        hosts: hosts.to_vec(),
        is_open: !address.ip().is_loopback(),
        ended: Mutex::default(),
    });
    let api = Router::new()
        .route("/runs", get(runs))
        .route("/run", get(run))
        .route("/log", get(log))
        .route("/rejected", get(rejected));
    let routes = ASSETS
        .into_iter()
        .fold(api, |routes, (path, kind, text)| routes.route(path, get(([(header::CONTENT_TYPE, kind)], text))));
    let routes = routes.layer(middleware::from_fn_with_state(site.clone(), guard)).with_state(site);
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        () = stop => Ok(()),
    }
}

/// Another site can point a name of its own at loopback, and would then be allowed to read the answers.
async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let authority = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority.as_ref().map_or("", Authority::host);
    let is_ours = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || site.is_open,
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    };
    if !is_ours && !site.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host)) {
        return (StatusCode::FORBIDDEN, "this host name is not served; start bucketmill ui with --allow-host")
            .into_response();
    }
    let mut response = next.run(request).await;
    let policy = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Site {
    /// The place at `path` below the root, unless dots or links lead out of it.
    fn place(&self, path: &str) -> Result<Location> {
        let is_plain = path.split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0'));
        let place = Some(self.root.join(path)).filter(|place| is_plain && place.resolved().below(&self.root).is_some());
        place.ok_or_else(|| Error::refused("there is nothing by that name"))
    }

    async fn text(&self, path: &str) -> Result<String> {
        let bytes =
            self.history.store.get(&self.place(path)?).await?.ok_or_else(|| Error::refused("there is no such file"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn line(&self, folder: Location) -> Result<Option<Value>> {
        let ended = || lock(&self.ended);
        if let Some(line) = ended().get(&folder) {
            return Ok(Some(line.clone()));
        }
        let path = folder.below(&self.root);
        let report = match self.history.glance(&folder).await {
            Ok(Some(report)) => report,
            Ok(None) => return Ok(None),
            Err(error) if error.is_resumable() => return Err(error),
            Err(error) => {
                return Ok(Some(
                    json!({"path": path, "name": path, "state": "unreadable", "output": error.to_string()}),
                ));
            }
        };
        let line = json!({
            "path": path, "name": report.name, "run": report.run, "state": report.state, "output": report.output,
            "started": report.started, "finished": report.finished, "rows": report.counters.engine(Counter::OutputRecords),
        });
        ended().extend(report.finished.map(|_| (folder, line.clone())));
        Ok(Some(line))
    }
}

async fn runs(State(site): State<Arc<Site>>) -> Result<Json<Value>, Failure> {
    let folders = site.history.runs_below(&site.root).await?;
    let lines = futures::stream::iter(folders).map(|folder| site.line(folder)).buffer_unordered(RUNS_AT_ONCE);
    let lines: Vec<Value> = lines.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    Ok(Json(json!({"location": site.root, "runs": lines})))
}

async fn run(State(site): State<Arc<Site>>, Query(asked): Query<Asked>) -> Result<Response, Failure> {
    Ok(Json(site.history.view(&site.place(&asked.run)?).await?).into_response())
}

/// Only the logs of runs are served, though the location may hold data too.
async fn log(State(site): State<Arc<Site>>, Query(Asked { run, name }): Query<Asked>) -> Result<String, Failure> {
    match site.history.glance(&site.place(&run)?).await? {
        Some(_) => Ok(site.text(&format!("{run}/logs/{name}")).await?),
        None => Err(Error::refused("there is no such run").into()),
    }
}

async fn rejected(
    State(site): State<Arc<Site>>,
    Query(Asked { run, .. }): Query<Asked>,
) -> Result<Json<Vec<Value>>, Failure> {
    let (mut records, is_run) = (Vec::new(), site.history.glance(&site.place(&run)?).await?.is_some());
    for file in site.history.store.list_records(&site.place(&format!("{run}/rejected"))?).await? {
        if is_run && records.len() < REJECTED_SHOWN {
            let text = site.text(file.url.below(&site.root).unwrap_or_default()).await?;
            records.extend(text.lines().flat_map(serde_json::from_str::<Value>).take(REJECTED_SHOWN - records.len()));
        }
    }
    Ok(Json(records))
}
