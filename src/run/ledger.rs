//! Where each of a run's records and work files is.
//!
//! ```text
//! run-000001/plan.json, outcome, verdict, closed, report.json, logs/, rejected/    kept
//! ids/<hash of a run id>/run-000001                                                kept
//! run-000001/<nonce>/<phase>/<task>.claim-<k>, <task>.done, <task>.failed-<k>, seal.claim-<k>, sealed
//! run-000001/<nonce>/commit.claim-<k>
//! run-000001/<nonce>/probes/<worker>
//! run-000001/<nonce>/shuffle/<attempt>/spill-<n>.arrows
//! run-000001/<nonce>/files/<name>
//! run-000001/<nonce>/staged/<attempt>-<n>
//! run-000001/<nonce>/workers/<id>
//! run-000001/<nonce>-uploads/<attempt>-<n>
//! ```

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::records::{Closed, Header, Outcome, PlanRecord, Span, Verdict};
use super::report::Report;
use crate::error::{Error, Lesson, Result};
use crate::plan::graph::Source;
use crate::store::{Durability, Location, Store};
use crate::task::part::PartPlace;
use crate::threads::lock;

/// A record that a run has at most one of, and that is never deleted.
pub(super) trait History: Serialize + DeserializeOwned {
    const NAME: &str;
}

impl History for PlanRecord {
    const NAME: &str = "plan.json";
}

impl History for Outcome {
    const NAME: &str = "outcome";
}

impl History for Verdict {
    const NAME: &str = "verdict";
}

impl History for Closed {
    const NAME: &str = "closed";
}

impl History for Report {
    const NAME: &str = "report.json";
}

const TOKEN_DIGITS: usize = 12;

/// Gives the random names of runs, workers and attempts.
pub(crate) struct Tokens(pub Mutex<fastrand::Rng>);

impl Default for Tokens {
    fn default() -> Self {
        // `RandomState` is seeded by the operating system, so pods that start together still differ.
        Self(fastrand::Rng::with_seed(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())).into())
    }
}

impl Tokens {
    pub(super) fn number(&self) -> u64 {
        lock(&self.0).u64(..)
    }

    pub(super) fn next(&self) -> String {
        format!("{:016x}", self.number())[..TOKEN_DIGITS].to_owned()
    }
}

pub(super) fn is_token(name: &str) -> bool {
    name.len() == TOKEN_DIGITS && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub(super) fn phase_folder(phase: Source) -> String {
    match phase {
        Source::Input(input) => format!("map-{input}"),
        Source::Stage(stage) => format!("reduce-{stage}"),
    }
}

pub(super) fn run_number(name: &str) -> Option<u32> {
    name.strip_prefix("run-")?.parse().ok()
}

fn id_folder(work: &Location, id: &str) -> Location {
    work.join(format!("ids/{:032x}", XxHash3_128::oneshot(id.as_bytes())))
}

/// The folder of one run.
#[derive(Clone)]
pub(super) struct RunFolder {
    pub store: Store,
    pub number: u32,
    pub folder: Location,
}

impl RunFolder {
    pub(super) fn new(store: &Store, work: &Location, number: u32) -> Self {
        Self { store: store.clone(), number, folder: work.join(format!("run-{number:06}")) }
    }

    /// The runs of a work folder, latest first. One may have no plan yet.
    pub(super) async fn all(store: &Store, work: &Location) -> Result<Vec<Self>> {
        Ok(Self::named(store, work, store.folders(work).await?.iter().map(String::as_str)))
    }

    fn named<'a>(store: &Store, work: &Location, names: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let numbers: BTreeSet<u32> = names.filter_map(run_number).collect();
        numbers.into_iter().rev().map(|number| Self::new(store, work, number)).collect()
    }

    /// The last run that has a plan.
    pub(super) async fn latest(store: &Store, work: &Location) -> Result<Option<Ledger>> {
        Self::first_of(Self::all(store, work).await?, |_| true).await
    }

    pub(super) async fn first_of(runs: Vec<Self>, is_wanted: impl Fn(&Header) -> bool) -> Result<Option<Ledger>> {
        for run in runs {
            if let Some(ledger) = run.ledger().await?.filter(|ledger| is_wanted(&ledger.header)) {
                return Ok(Some(ledger));
            }
        }
        Ok(None)
    }

    /// Notes, before the plan is written, that this run may have `id`. It spares a search of the whole history.
    pub(super) async fn index(&self, work: &Location, id: &str) -> Result<()> {
        self.store.put_marker(&id_folder(work, id).join(self.folder.name())).await
    }

    /// The last run that has `id`.
    pub(super) async fn with_id(store: &Store, work: &Location, id: &str) -> Result<Option<Ledger>> {
        let notes = store.list_records(&id_folder(work, id)).await?;
        let runs = Self::named(store, work, notes.iter().map(|note| note.url.name()));
        Self::first_of(runs, |header| header.id.as_deref() == Some(id)).await
    }

    /// The run, if it has a plan.
    pub(super) async fn ledger(&self) -> Result<Option<Ledger>> {
        #[derive(Deserialize)]
        struct Front {
            run: Header,
            lessons: Vec<Lesson>,
        }
        let place = self.folder.join(PlanRecord::NAME);
        match self.store.read_record::<Front>(&place).await? {
            // Folders with this name are deleted, so it must be a token and nothing else.
            Some(front) if !is_token(&front.run.nonce) || front.run.phases.iter().any(|it| it.folder.contains('/')) => {
                Err(Error::refused(format!("the record {place} is damaged; remove its run's folder")))
            }
            front => Ok(front.map(|Front { run, lessons }| Ledger { run: self.clone(), header: run, lessons })),
        }
    }

    pub(super) async fn read<T: History>(&self) -> Result<Option<T>> {
        self.store.read_record(&self.folder.join(T::NAME)).await
    }

    /// Creates the record, and returns the one that stands.
    pub(super) async fn decide<T: History>(&self, record: T) -> Result<T> {
        self.store.create_record(&self.folder.join(T::NAME), record, Durability::Synced).await
    }

    /// The folder of the files that go when the run with this nonce ends.
    pub(super) fn scratch(&self, nonce: &str) -> Location {
        self.folder.join(nonce)
    }
}

/// A run that has a plan.
#[derive(Clone)]
pub(super) struct Ledger {
    pub run: RunFolder,
    pub header: Header,
    /// What the runs before it found out about the same job.
    pub lessons: Vec<Lesson>,
}

impl Ledger {
    pub(super) fn store(&self) -> &Store {
        &self.run.store
    }

    pub(super) fn scratch(&self) -> Location {
        self.run.scratch(&self.header.nonce)
    }

    pub(super) fn uploads(&self) -> Location {
        self.run.folder.join(format!("{}-uploads", self.header.nonce))
    }

    pub(super) fn workers(&self) -> Location {
        self.scratch().join("workers")
    }

    /// The folder of the phase at this position.
    pub(super) fn phase(&self, phase: usize) -> Location {
        self.scratch().join(&self.header.phases[phase].folder)
    }

    pub(super) fn files(&self) -> Location {
        self.scratch().join("files")
    }

    pub(super) fn log(&self, phase: usize, span: &Span) -> Location {
        self.run.folder.join(format!("logs/{}-{:05}-{}.log", self.header.phases[phase].folder, span.task, span.attempt))
    }

    pub(super) fn spill_folder(&self, attempt: &str) -> Location {
        self.scratch().join("shuffle").join(attempt)
    }

    pub(super) fn rejected(&self) -> Location {
        self.run.folder.join("rejected")
    }

    pub(super) fn part_place(&self, number: usize, attempt: &str, is_required: bool) -> PartPlace {
        PartPlace {
            output: self.header.output.clone(),
            stem: match self.header.has_plain_names {
                true => format!("part-{number:05}"),
                false => format!("part-{number:05}-{}", self.header.nonce),
            },
            attempt: attempt.to_owned(),
            waiting_room: self.header.staging.join("staged"),
            upload_records: self.uploads(),
            is_required,
        }
    }
}
