//! The account of a run that users get.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::advice;
use super::ledger::Ledger;
use super::records::Account;
use crate::counters::{Counter, Counters};
use crate::error::Result;
use crate::store::record::Versioned;

/// How a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Not finished. If no worker is left, the same command resumes it.
    Running,
    /// The output is complete.
    Succeeded,
    /// Nothing was published.
    Failed,
}

/// The account of a run, as `--report` writes it and `report.json` keeps it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// How the run stands.
    pub state: State,
    /// The job's name.
    pub name: String,
    /// The URL of the output folder or table.
    pub output: String,
    /// The run's number among those for this output; none if the job was refused.
    pub run: Option<u32>,
    /// What `--run-id` was.
    #[serde(default)]
    pub run_id: Option<String>,
    /// When the run was planned.
    pub started: DateTime<Utc>,
    /// When it ended.
    pub finished: Option<DateTime<Utc>>,
    /// The totals of the winning attempts, by group and name.
    pub counters: Counters,
    /// The job's phases, in order.
    #[serde(default)]
    pub phases: Vec<PhaseReport>,
    /// The workers whose attempts won or failed or, while the run goes on, are part of it.
    #[serde(default)]
    pub workers: Vec<WorkerReport>,
    /// The part files that were published.
    pub files: Vec<OutputFile>,
    /// Attempts that failed, whether or not a later one succeeded.
    pub failures: Vec<Failure>,
    /// The folder with the records that were skipped, if there are any.
    #[serde(default)]
    pub rejected: Option<String>,
    /// What the figures suggest about the job.
    #[serde(default)]
    pub advice: Vec<String>,
    /// Why the run failed or stopped.
    pub error: Option<String>,
}

/// A published part file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutputFile {
    /// Its path in the output folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// The rows in it.
    pub rows: u64,
}

/// An attempt that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The phase and the task's number in it.
    pub task: String,
    /// The attempt's token.
    pub attempt: String,
    /// The error.
    pub cause: String,
}

/// The tasks that read one input or one shuffle.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PhaseReport {
    /// As in progress lines.
    pub name: String,
    /// How many there are, once that is known.
    pub tasks: Option<usize>,
    /// How many are done.
    pub done: usize,
}

/// One process's part in a run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkerReport {
    /// Its host and process id.
    pub name: String,
    /// The tasks that it finished first.
    pub done: usize,
    /// Its attempts at the time of its last heartbeat.
    pub running: usize,
    /// The time of that heartbeat, by its own clock, while the run goes on.
    pub last_seen: Option<DateTime<Utc>>,
}

impl Report {
    /// For a job that has no run yet.
    pub(crate) fn new(name: String, output: String, started: DateTime<Utc>) -> Self {
        Self {
            state: State::Running,
            name,
            output,
            run: None,
            run_id: None,
            started,
            finished: None,
            counters: Counters::zeroed(),
            phases: Vec::new(),
            workers: Vec::new(),
            files: Vec::new(),
            failures: Vec::new(),
            rejected: None,
            advice: Vec::new(),
            error: None,
        }
    }

    /// For a run that has got as far as `accounts` tell.
    pub(super) fn so_far(ledger: &Ledger, accounts: &[Account]) -> Self {
        let header = &ledger.header;
        let (counters, failures) = header.add_up(accounts);
        let phases = header.phases.iter().enumerate().map(|(index, phase)| PhaseReport {
            name: phase.label.clone(),
            tasks: accounts.get(index).map(|account| account.tasks).or(phase.map_tasks),
            done: accounts.get(index).map_or(0, |account| account.won.len()),
        });
        let output = header.table.as_ref().map_or_else(|| header.output.to_string(), |table| table.url.clone());
        let mut report = Self {
            run: Some(ledger.run.number),
            run_id: header.id.clone(),
            phases: phases.collect(),
            rejected: (counters.engine(Counter::BadRecords) > 0).then(|| ledger.rejected().to_string()),
            advice: advice::of(header, accounts),
            counters,
            failures,
            ..Self::new(header.name.clone(), output, header.started)
        };
        accounts.iter().flat_map(|account| &account.won).for_each(|span| report.worker(&span.worker).done += 1);
        accounts.iter().flat_map(|account| &account.failed).for_each(|failed| _ = report.worker(&failed.span.worker));
        report
    }

    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&Versioned::new(self))? + "\n")
    }

    pub(super) fn worker(&mut self, name: &str) -> &mut WorkerReport {
        let position =
            self.workers.binary_search_by(|worker| worker.name.as_str().cmp(name)).unwrap_or_else(|position| {
                self.workers.insert(position, WorkerReport { name: name.to_owned(), ..WorkerReport::default() });
                position
            });
        &mut self.workers[position]
    }
}
