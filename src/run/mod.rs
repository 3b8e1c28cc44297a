//! A run: one go at a job, from its plan to its commit, agreed through records in the store.
//!
//! Runs for one output are numbered, and each starts only after the one before is closed. Rerunning,
//! overwriting and planning again after a wrong guess are all "close this run, start the next".

mod advice;
mod attempt;
mod board;
pub(crate) mod clean;
mod commit;
mod crew;
pub(crate) mod destination;
mod entry;
mod facts;
pub(crate) mod history;
mod ledger;
pub(crate) mod monitor;
mod phase;
pub(crate) mod records;
pub(crate) mod report;
mod schedule;
#[cfg(test)]
mod simulation;
mod sweep;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod work;

use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use self::commit::Decided;
use self::crew::Crew;
use self::destination::{Destination, Overwrite};
use self::entry::{Entrance, Entry, Open};
use self::ledger::Ledger;
pub(crate) use self::ledger::Tokens;
use self::monitor::Monitor;
use self::records::{Decision, Outcome};
use self::report::Report;
use self::work::Work;
use crate::api::Components;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::settings::Settings;
use crate::store::Store;
use crate::task::{Attempt, Produce};

/// How long a worker that stops may take to tell the others.
const FAREWELL: Duration = Duration::from_secs(2);

/// Runs attempts somewhere other than on the caller's thread.
pub(crate) trait Executor: Send {
    fn run(&self, attempt: Attempt) -> LocalBoxFuture<'static, Result<Produce>>;
}

/// A job, and what to do with its result.
pub(crate) struct Request {
    pub job: Arc<Job>,
    pub components: Arc<Components>,
    pub destination: Destination,
    pub overwrite: Overwrite,
    pub run_id: Option<String>,
    /// Whether the user vouches that no other process runs the job.
    pub is_single_worker: bool,
}

/// One process's part in a job. Its clock is Tokio's, which a simulation can take over.
pub(crate) struct Worker {
    pub request: Request,
    pub settings: Settings,
    pub store: Store,
    pub monitor: Monitor,
    pub executor: Box<dyn Executor>,
    pub tokens: Tokens,
}

impl Worker {
    /// Runs the job, joins it or resumes it, until `stop` says otherwise. A job that failed gives a report too;
    /// an error means that it was refused, or is unfinished.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<Report> {
        let ending =
            stop.run_until_cancelled(Box::pin(self.take_part())).await.unwrap_or_else(|| Err(Error::interrupted()));
        self.monitor.stop_attempts();
        let heartbeat = self.monitor.status().heartbeat.take().filter(|_| ending.is_err());
        if let Some((folder, name)) = heartbeat.and_then(|place| Some((place.parent()?, place.name().to_owned()))) {
            // If this fails, the others wait a few seconds before they take over.
            let _ = tokio::time::timeout(FAREWELL, self.store.delete(&folder, &[name])).await;
        }
        ending
    }

    /// The futures of its steps are large, so each is boxed.
    async fn take_part(&self) -> Result<Report> {
        let mut entrance = Entrance::new(self);
        loop {
            let Open { ledger, blueprint, crew, is_new } = match Box::pin(entrance.enter()).await? {
                Entry::Open(open) => *open,
                Entry::Finished(report) => {
                    if report.error.is_some() && report.run_id.is_some() {
                        self.monitor
                            .notify("a run that has failed is final; pass a new --run-id to try again".to_owned());
                    }
                    return Ok(*report);
                }
                Entry::LookAgain => continue,
            };
            self.monitor.begin_run(ledger.run.number, ledger.header.phases.len());
            let settings = blueprint.fit(&self.settings);
            let work = Work { worker: self, ledger: &ledger, crew: &crew, blueprint: Arc::new(blueprint), settings };
            let (outcome, report) = self.see_through(&ledger, &crew, Box::pin(work.decide(is_new))).await?;
            match outcome.decision {
                Decision::Abort { cause, lesson: Some(_) } => self.monitor.notify(format!("starting again: {cause}")),
                _ => return Ok(report),
            }
        }
    }

    /// Stays with a run until it has an outcome and is closed, then removes its work files.
    async fn see_through(
        &self,
        ledger: &Ledger,
        crew: &Crew<'_>,
        decided: impl Future<Output = Result<Decided>>,
    ) -> Result<(Outcome, Report)> {
        let close = async {
            let decided = decided.await?;
            let report = match commit::conclude(ledger, &decided, crew, self).await {
                // Whoever closed the run has removed its files, which can cause any error here.
                Err(error) => commit::closed_report(ledger).await.ok().flatten().ok_or(error),
                report => report,
            };
            report.map(|report| (decided.outcome, report))
        };
        let (outcome, report) = crew.beat_during(Box::pin(close)).await?;
        if !crew.is_swept.get() {
            sweep::sweep(ledger, &outcome, &self.monitor).await;
        }
        Ok((outcome, report))
    }

    /// Finishes a run that has an outcome, whatever has become of its job and inputs. Tells whether that was left to do.
    async fn finish(&self, ledger: &Ledger, outcome: &Outcome) -> Result<bool> {
        if commit::closed_report(ledger).await?.is_some() {
            return Ok(false);
        }
        let crew = Crew::join(self, ledger).await?;
        self.see_through(ledger, &crew, std::future::ready(Ok(outcome.clone().into()))).await.map(|_| true)
    }
}
