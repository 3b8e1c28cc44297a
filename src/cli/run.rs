//! `bucketmill run`

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{Loaded, WatchFlags, locate};
use crate::actors::Engine;
use crate::api::Components;
use crate::error::{Error, ErrorKind, Result};
use crate::observe::exporter::{Gateway, MetricsServer};
use crate::observe::metrics::Meter;
use crate::observe::progress::Progress;
use crate::observe::say;
use crate::observe::summary::{Style, summary};
use crate::run::monitor::Monitor;
use crate::run::report::{Report, State};

pub(super) fn run(
    engine: &Engine,
    flags: &WatchFlags,
    components: Arc<Components>,
    load: impl FnOnce() -> Result<Loaded>,
) -> Result<()> {
    let (clock, monitor) = (Instant::now(), Monitor::default());
    // A report that cannot be written should be known before the work, and an old one must not outlive it.
    flags.report.iter().try_for_each(|path| write_report(path, b"").map_err(Error::before_work))?;
    let gateway = flags.push.as_deref().map(Gateway::parse).transpose()?;
    let (mut so_far, mut style) = (Report::new(String::new(), String::new(), Utc::now()), Style::Table);
    let meter_for = |budget| Arc::new(Meter::new(monitor.clone(), engine.store.traffic.clone(), budget));
    let (mut meter, mut server) = (meter_for(0), None);
    let ending = engine.block_on(async {
        let Loaded { file, job, settings, options } = load()?;
        style = if job.streaming.is_some() { Style::Hadoop } else { Style::Table };
        let request = options.request(job, components)?;
        (so_far.name, so_far.output) = (request.job.name.clone().unwrap_or_default(), request.destination.url());
        (so_far.run_id, meter) = (request.run_id.clone(), meter_for(settings.memory.ceiling));
        if let Some(address) = &flags.metrics {
            let server = server.insert(MetricsServer::start(address, meter.clone()).await?);
            say(format_args!("metrics are at http://{}/metrics", server.address));
        }
        let ending = engine.run(request, settings, Progress::new(monitor.clone()), stop_signal()?).await;
        ending.map_err(|error| locate(file.as_ref(), error))
    });

    let report =
        meter.ended.get_or_init(|| ending.clone().unwrap_or_else(|error| unfinished(so_far, &monitor, &error)));
    if report.state == State::Succeeded {
        say(summary(report, style, clock.elapsed().as_secs_f64()));
    }
    // The exit code says what became of the job, so a report or a push that fails does not change it.
    if let Some(path) = &flags.report {
        write_report(path, report.to_json()?.as_bytes()).unwrap_or_else(say);
    }
    // A worker that only found a finished run has no news, and might replace that of a later one.
    let has_news = report.finished.is_some() && (ending.is_err() || monitor.status().run.is_some());
    if let Some(gateway) = gateway.filter(|_| has_news) {
        let name = flags.push_name.as_ref().unwrap_or(&report.name);
        let page = meter.page_to_push().map_err(Error::failed)?;
        engine.block_on(gateway.push(name, page)).unwrap_or_else(say);
    }
    if let Some(server) = server.filter(|_| !matches!(&ending, Err(error) if *error.kind() == ErrorKind::Interrupted)) {
        let patience = flags.metrics_linger.map(|seconds| Duration::from_secs(seconds.into()));
        engine.block_on(linger(server, patience))?;
    }
    match ending {
        Ok(report) => report.error.map_or(Ok(()), |cause| {
            Err(Error::failed(format!("{cause}\n{} failed, and published nothing", report.name)))
        }),
        Err(error) if error.is_resumable() => {
            Err(error.clone().with_message(format!("{error}\nrun the same command again to resume")))
        }
        Err(error) => Err(error),
    }
}

/// The report of a job that was refused, or that this worker left.
fn unfinished(start: Report, monitor: &Monitor, error: &Error) -> Report {
    let status = monitor.status();
    Report {
        state: if error.is_resumable() { State::Running } else { State::Failed },
        finished: (!error.is_resumable()).then(Utc::now),
        run: status.run,
        counters: start.counters.and(&status.counters),
        failures: status.failures.clone(),
        error: Some(error.to_string()),
        ..start
    }
}

async fn linger(server: MetricsServer, patience: Option<Duration>) -> Result<()> {
    let stop = stop_signal()?;
    tokio::select! {
        () = server.finish(patience) => Ok(()),
        () = stop => Ok(()),
    }
}

fn write_report(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes)
        .map_err(|error| Error::failed(format!("cannot write the report to {}: {error}", path.display())))
}

/// Ends when the process gets SIGTERM or SIGINT.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
