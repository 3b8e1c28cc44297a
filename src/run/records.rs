//! What a run writes to the store. Each record but the heartbeat is created at most
//! once, and that is the only way in which workers agree on anything.

use std::ops::Range;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::Failure;
use crate::columns::packed::Packed;
use crate::counters::Counters;
use crate::error::Lesson;
use crate::job::Mode;
use crate::plan::Plan;
use crate::plan::reducers::Piece;
use crate::shuffle::spill::Spill;
use crate::store::Location;
use crate::task::part::Part;
use crate::task::{HotKey, Produce};

/// What a run is: the part of `plan.json` that is enough to finish or close it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Header {
    pub name: String,
    /// The release of bucketmill that planned it.
    pub engine: String,
    /// Random. It is in the name of every work file and part, so no two runs can share one.
    pub nonce: String,
    /// A hash of the job and its code, the engine, the output's address and the listing of the inputs.
    pub fingerprint: String,
    /// A hash of the job and its code alone.
    #[serde(default)]
    pub code: String,
    /// What `--run-id` was.
    #[serde(default)]
    pub id: Option<String>,
    /// In the order in which they run.
    #[serde(default)]
    pub phases: Vec<PhaseHeader>,
    pub started: DateTime<Utc>,
    pub output: Location,
    /// The folder in which local part files wait.
    pub staging: Location,
    /// The files of an earlier output that a commit removes.
    pub replaces: Vec<String>,
    /// The names of the files that are shipped to programs.
    pub files: Vec<String>,
    /// The Rust output format that must be told of the commit.
    pub committer: Option<String>,
    /// Whether a commit removes only those of `replaces` that are in folders to which it adds files.
    #[serde(default)]
    pub keeps_other_folders: bool,
    /// Whether its parts have no nonce in their names, so that another run's could have the same.
    #[serde(default)]
    pub has_plain_names: bool,
    /// The table that gets the rows. `output` is then unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<TableHeader>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PhaseHeader {
    /// For people.
    pub label: String,
    /// The name of the folder with its records, which also starts the names of its logs.
    pub folder: String,
    /// The tasks of a phase that reads an input. For any other, the phase before decides them.
    pub map_tasks: Option<usize>,
    /// The files of that input.
    pub files: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TableHeader {
    /// With no user and no password.
    pub url: String,
    pub mode: Mode,
}

/// `plan.json`, written by whoever starts a run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PlanRecord {
    pub run: Header,
    /// The job, with its parameters filled in.
    pub job: serde_json::Value,
    /// What the runs before this one found out about the same job.
    pub lessons: Vec<Lesson>,
    pub plan: Plan,
}

/// `<task>.claim-<k>`, written before attempt k. It only saves effort: no result rests on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Claim {
    /// The name of the owner's heartbeat.
    pub worker: String,
    pub reason: Reason,
    /// How many of the task's owners have gone silent before.
    pub deaths: u32,
}

/// Why an attempt was started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    First,
    Retry,
    Takeover,
    Backup,
}

/// Who made an attempt, and when.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Span {
    pub task: usize,
    /// The attempt's token.
    pub attempt: String,
    /// The host and the process.
    pub worker: String,
    pub reason: Reason,
    /// What the task reads.
    pub bytes: u64,
    pub started: DateTime<Utc>,
    pub milliseconds: u64,
}

/// `<task>.done`, written by the first attempt to finish. Only its data and counters count.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Done {
    pub span: Span,
    pub produce: Produce,
}

/// `<task>.failed-<k>`, which counts towards the task's limit unless it is a backup's.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Failed {
    pub span: Span,
    pub cause: String,
}

/// What happened in one phase.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Account {
    pub tasks: usize,
    /// The winning attempts.
    #[serde(with = "crate::store::bulky")]
    #[schemars(with = "crate::store::bulky::Bulky<Vec<Span>>")]
    pub won: Vec<Span>,
    pub failed: Vec<Failed>,
    pub counters: Counters,
    /// The size in memory of each partition of the shuffle that it read.
    pub partition_bytes: Vec<u64>,
    pub hot_key: Option<HotKey>,
    /// How often a key went on from one task to the next, and so was counted again.
    pub shared_keys: i64,
}

impl Account {
    /// What the finished tasks read.
    pub(crate) fn bytes(&self) -> u64 {
        self.won.iter().map(|span| span.bytes).sum()
    }
}

/// `<phase>/sealed`, written by whoever sees every task of a phase done.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sealed {
    /// What the tasks made, in their order.
    pub produce: Produce,
    pub account: Account,
    pub next: Shares,
}

/// How a shuffle is shared among the tasks of the phase that reads it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Shares {
    /// The partitions of each task, and its piece where it shares one.
    pub tasks: Vec<(Range<u32>, Option<Piece>)>,
    /// For ranges that could not be sampled: the first key of each partition after the first.
    pub boundaries: Option<Packed>,
    /// The size in memory of each partition.
    pub partition_bytes: Vec<u64>,
}

/// `outcome`, written by whoever commits or aborts first.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Outcome {
    pub decided: DateTime<Utc>,
    pub counters: Counters,
    pub failures: Vec<Failure>,
    /// The phases that had started.
    #[serde(default)]
    pub accounts: Vec<Account>,
    pub decision: Decision,
}

impl Outcome {
    pub(super) fn is_commit(&self) -> bool {
        matches!(self.decision, Decision::Commit { .. })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum Decision {
    Commit {
        publish: Vec<Part>,
        remove: Vec<String>,
        /// The rows for a table.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        load: Vec<Spill>,
    },
    Abort {
        cause: String,
        /// With a lesson, the job is planned again; without, the abort is final.
        lesson: Option<Lesson>,
    },
}

/// `verdict`: whether the output held what it should once the parts were published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "verdict")]
pub(crate) enum Verdict {
    Ok,
    Void { cause: String },
}

/// `closed`: nothing more will happen to the output in this run, and the next may start.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Closed {
    pub closed: DateTime<Utc>,
}

/// `workers/<id>`, overwritten by a worker for as long as it lives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Heartbeat {
    /// Equal for processes that can see each other's ids; absent where that cannot be known.
    pub process_space: Option<String>,
    pub process: u32,
    pub beats: u64,
    /// For people only.
    pub time: DateTime<Utc>,
    /// The host and the process.
    pub name: String,
    /// Its tasks at once.
    pub slots: usize,
    /// The position of the phase that it is in.
    pub phase: usize,
    /// Its attempts, each with its time so far.
    pub running: Vec<Span>,
}

impl Header {
    pub(super) fn task_name(&self, phase: usize, task: usize) -> String {
        format!("{} task {task}", self.phases[phase].label)
    }

    pub(super) fn failure(&self, phase: usize, Failed { span, cause }: &Failed) -> Failure {
        Failure { task: self.task_name(phase, span.task), attempt: span.attempt.clone(), cause: cause.clone() }
    }

    /// The totals and the failures of the phases so far.
    pub(super) fn add_up(&self, accounts: &[Account]) -> (Counters, Vec<Failure>) {
        let (mut counters, mut failures) = (Counters::zeroed(), Vec::new());
        for (phase, account) in accounts.iter().enumerate() {
            counters.merge(&account.counters);
            failures.extend(account.failed.iter().map(|failed| self.failure(phase, failed)));
        }
        (counters, failures)
    }

    pub(super) fn outcome(&self, accounts: Vec<Account>, decision: Decision) -> Outcome {
        let (counters, failures) = self.add_up(&accounts);
        Outcome { decided: Utc::now(), counters, failures, accounts, decision }
    }
}
