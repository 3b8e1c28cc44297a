//! Finds the run that a worker belongs to: one to join, one that has ended, or a new one.

use chrono::Utc;
use futures::future::OptionFuture;
use twox_hash::XxHash3_128;

use super::commit::closed_report;
use super::crew::{Crew, has_live_worker};
use super::destination::Overwrite;
use super::ledger::{Ledger, RunFolder, phase_folder};
use super::records::{Closed, Decision, Header, Outcome, PhaseHeader, PlanRecord, TableHeader};
use super::report::{Report, State};
use super::sweep::sweep;
use super::{Request, Worker};
use crate::error::{Error, ErrorKind, Lesson, Result};
use crate::job::OutputFormat;
use crate::plan::graph::{Graph, Source};
use crate::plan::shipping::{self, Shipment};
use crate::plan::{Blueprint, Evidence, input};
use crate::store::{Durability, FileInfo};

const ENGINE: &str = env!("CARGO_PKG_VERSION");

/// A run of this job that is new or unfinished.
pub(super) struct Open<'a> {
    pub ledger: Ledger,
    pub blueprint: Blueprint,
    pub crew: Crew<'a>,
    pub is_new: bool,
}

pub(super) enum Entry<'a> {
    Open(Box<Open<'a>>),
    /// The run that this worker came for has ended.
    Finished(Box<Report>),
    /// Something changed meanwhile.
    LookAgain,
}

pub(super) struct Entrance<'a> {
    worker: &'a Worker,
    /// The last run that had ended before this worker came. Later ones of the same job are its own, however late it sees them.
    horizon: Option<u32>,
    fingerprint: Option<String>,
    /// The last run that it worked on.
    joined: Option<u32>,
    /// Whether it has seen a run that was not closed.
    has_run: bool,
}

impl<'a> Entrance<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        Self { worker, horizon: None, fingerprint: None, joined: None, has_run: false }
    }

    pub(super) async fn enter(&mut self) -> Result<Entry<'a>> {
        // Once there is a run to resume, a store that says no is no reason to give up on it.
        let entry = self.find().await;
        let entry =
            entry.map_err(|error| if self.has_run && error.is_resumable() { error } else { error.before_work() })?;
        if let Entry::Open(open) = &entry {
            self.has_run = true;
            (self.joined, self.fingerprint) =
                (Some(open.ledger.run.number), Some(open.ledger.header.fingerprint.clone()));
        }
        Ok(entry)
    }

    async fn find(&mut self) -> Result<Entry<'a>> {
        let Worker { request: request @ Request { job, destination, overwrite, run_id, .. }, store, .. } = self.worker;
        Graph::of(job)?;
        destination.check(*overwrite)?;
        destination.staging_root()?;
        let history = async {
            let latest = RunFolder::latest(store, &destination.work).await?;
            self.settle(latest.as_ref()).await.map(|outcome| (latest, outcome))
        };
        // With an id, the listing may not be needed.
        let early_listing = OptionFuture::from(run_id.is_none().then(|| input::list_all(job, store)));
        let look_at_output = || destination.replaceable_files(store, *overwrite);
        let (history, early_listing, early_replaces) = futures::join!(history, early_listing, look_at_output());
        let ((latest, outcome), shipment) = (history?, shipping::gather(job, store).await?);
        let number = latest.as_ref().map_or(0, |ledger| ledger.run.number);
        let code = code_hash(request, &shipment)?;
        if let Some(report) = self.own_result(&code, number).await? {
            return Ok(Entry::Finished(Box::new(report)));
        }
        let unfinished = latest.clone().filter(|_| outcome.is_none());
        // Any run may have published since the first look.
        let replaces = async { if number == 0 { early_replaces } else { look_at_output().await } };
        let is_named = |ledger: &&Ledger| run_id.is_some() && ledger.header.id == *run_id && ledger.header.code == code;
        if let Some(ledger) = unfinished.as_ref().filter(is_named) {
            // Its listing stands.
            return self.join_or_replace(ledger.clone(), true, replaces.await).await;
        }

        let (listing, replaces) = futures::join!(
            async { if let Some(listing) = early_listing { listing } else { input::list_all(job, store).await } },
            replaces
        );
        let listing = listing?;
        destination.check_apart_from(&listing)?;
        let fingerprint = hash(&(&code, &listing))?;
        if self.fingerprint.replace(fingerprint.clone()).as_ref() != Some(&fingerprint)
            && let Some(report) = self.own_result(&code, number).await?
        {
            return Ok(Entry::Finished(Box::new(report)));
        }
        if let Some(ledger) = unfinished {
            drop(listing);
            let is_same = ledger.header.fingerprint == fingerprint && ledger.header.id == *run_id;
            return self.join_or_replace(ledger, is_same, replaces).await;
        }
        let mut lessons = Vec::new();
        match (latest, outcome.map(|outcome| outcome.decision)) {
            (Some(ledger), Some(Decision::Abort { lesson: Some(lesson), .. }))
                if ledger.header.fingerprint == fingerprint || self.joined == Some(number) =>
            {
                lessons = [ledger.lessons, vec![lesson]].concat();
            }
            _ if self.joined.is_some_and(|joined| joined < number) => return Err(self.taken()),
            _ => {}
        }
        // The files in the output may be from a run of this job that began and ended since the first look.
        if replaces.is_err() && RunFolder::new(store, &destination.work, number + 1).ledger().await?.is_some() {
            return Ok(Entry::LookAgain);
        }
        let ledger = self.draft(number + 1, [code, fingerprint], replaces?, lessons, &shipment)?;
        self.start(ledger, listing, shipment).await
    }

    /// Finishes the latest run if it has an outcome, and returns that.
    async fn settle(&mut self, latest: Option<&Ledger>) -> Result<Option<Outcome>> {
        let Some(ledger) = latest else {
            self.horizon.get_or_insert(0);
            return Ok(None);
        };
        let (outcome, closed) = futures::try_join!(ledger.run.read::<Outcome>(), ledger.run.read::<Closed>())?;
        let mut is_past = false;
        if let Some(outcome) = &outcome {
            let was_open = closed.is_none();
            self.has_run |= was_open;
            if !(was_open && self.worker.finish(ledger, outcome).await?) {
                sweep(ledger, outcome, &self.worker.monitor).await;
            }
            // Someone who starts a job that has just failed wants it tried again.
            is_past = !was_open || closed_report(ledger).await?.is_none_or(|report| report.state != State::Succeeded);
        }
        self.has_run |= outcome.is_none();
        self.horizon.get_or_insert(ledger.run.number - u32::from(!is_past));
        Ok(outcome)
    }

    /// The report of this worker's run, if that is among those up to `latest` and has ended for good.
    async fn own_result(&self, code: &str, latest: u32) -> Result<Option<Report>> {
        let Worker { request: Request { destination, run_id, .. }, store, .. } = self.worker;
        let found = if let Some(id) = run_id {
            RunFolder::with_id(store, &destination.work, id).await?
        } else {
            let since = (self.horizon.unwrap_or(latest) + 1..=latest).rev();
            let runs = since.map(|number| RunFolder::new(store, &destination.work, number)).collect();
            RunFolder::first_of(runs, |it| it.id.is_none() && Some(&it.fingerprint) == self.fingerprint.as_ref())
                .await?
        };
        let Some(ledger) = found else { return Ok(None) };
        let Some(report) = closed_report(&ledger).await? else { return Ok(None) };
        let is_other_job = ledger.header.code != code && ledger.header.engine == ENGINE;
        match (ledger.run.read::<Outcome>().await?.map(|outcome| outcome.decision), run_id) {
            (Some(Decision::Abort { lesson: Some(_), .. }), _) => Ok(None),
            (_, Some(id)) if is_other_job && report.state == State::Succeeded => Err(Error::refused(format!(
                "the run `{id}` has succeeded with another job, script or parameter; pass a new --run-id"
            ))),
            _ => Ok(Some(report).filter(|_| !is_other_job)),
        }
    }

    fn taken(&self) -> Error {
        let output = self.worker.request.destination.url();
        Error::refused(format!("another job is writing {output}; wait for it, stop it, or choose another output"))
    }

    /// A run with all of its header but the phases.
    fn draft(
        &self,
        number: u32,
        [code, fingerprint]: [String; 2],
        replaces: Vec<String>,
        lessons: Vec<Lesson>,
        shipment: &Shipment,
    ) -> Result<Ledger> {
        let Worker { request: Request { job, destination, overwrite, run_id, .. }, store, tokens, .. } = self.worker;
        let (nonce, mode) = (tokens.next(), job.output.mode.unwrap_or_default());
        let header = Header {
            name: job.name.clone().unwrap_or_default(),
            engine: ENGINE.to_owned(),
            fingerprint,
            code,
            id: run_id.clone(),
            phases: Vec::new(),
            started: Utc::now(),
            output: destination.output.clone(),
            staging: RunFolder::new(store, &destination.staging_root()?, number).scratch(&nonce),
            replaces,
            files: shipment.files.keys().cloned().collect(),
            committer: if let OutputFormat::Rust(name) = &job.output.format { Some(name.clone()) } else { None },
            has_plain_names: job.streaming.is_some(),
            keeps_other_folders: *overwrite == Overwrite::PARTITIONS,
            table: destination.table.as_ref().map(|table| TableHeader { url: table.to_string(), mode }),
            nonce,
        };
        Ok(Ledger { run: RunFolder::new(store, &destination.work, number), header, lessons })
    }

    async fn start(&self, mut ledger: Ledger, listing: Vec<Vec<FileInfo>>, shipment: Shipment) -> Result<Entry<'a>> {
        let Worker { request: Request { job, components, destination, run_id, .. }, settings, store, .. } = self.worker;
        let evidence = Evidence { listing, lessons: ledger.lessons.clone(), now: ledger.header.started };
        let draw = {
            let (job, components, settings, store) =
                (job.clone(), components.clone(), settings.clone(), store.watched());
            move || {
                Blueprint::draw(job, &components, evidence, &settings, &store).map_err(|error| store.trouble_or(error))
            }
        };
        let prepare = async {
            let blueprint = store.blocking(draw).await?;
            if let (Some(table), Some(header)) = (&destination.table, &ledger.header.table) {
                table.prepare(&*blueprint.flow.file_schema()?, header.mode).await?;
            }
            Ok::<_, Error>(blueprint)
        };
        // The heartbeat comes before the plan, so that no one finds the plan without a worker.
        let join = Crew::join(self.worker, &ledger);
        let (blueprint, crew) = if destination.work.is_local() {
            // In turn, so that a job that is refused makes no folders.
            (Ok(prepare.await?), join.await)
        } else {
            futures::join!(prepare, join)
        };
        let (mut blueprint, crew) = match blueprint.and_then(|blueprint| Ok((blueprint, crew?))) {
            Ok(both) => both,
            Err(error) => {
                if *error.kind() != ErrorKind::Unreachable {
                    // What this leaves, the next run removes.
                    let _ = store.delete_folder(&ledger.scratch()).await;
                }
                return Err(error);
            }
        };
        let phase_header = |phase: Source| {
            let input = if let Source::Input(input) = phase { Some(&blueprint.plan.inputs[input]) } else { None };
            let (map_tasks, files) = (input.map(|it| it.tasks.len()), input.map_or(0, |it| it.files.len() as u64));
            PhaseHeader { label: blueprint.phase_label(phase), folder: phase_folder(phase), map_tasks, files }
        };
        ledger.header.phases = blueprint.phases().into_iter().map(phase_header).collect();
        let propose = async {
            for (name, content) in shipment.files {
                store.put(&ledger.files().join(name), content.into(), Durability::Synced).await?;
            }
            if let Some(id) = run_id {
                ledger.run.index(&destination.work, id).await?;
            }
            let (run, lessons, plan) =
                (ledger.header.clone(), ledger.lessons.clone(), std::mem::take(&mut blueprint.plan));
            ledger.run.decide(PlanRecord { run, job: serde_json::to_value(job)?, lessons, plan }).await
        };
        let standing = crew.beat_during(propose).await?;
        if standing.run.nonce != ledger.header.nonce {
            return store.delete_folder(&ledger.scratch()).await.map(|()| Entry::LookAgain);
        }
        blueprint.plan = standing.plan;
        Ok(Entry::Open(Box::new(Open { ledger, blueprint, crew, is_new: true })))
    }

    /// Joins an unfinished run of the same job. One of another job is closed, unless it is still alive.
    async fn join_or_replace(&self, ledger: Ledger, is_same: bool, replaces: Result<Vec<String>>) -> Result<Entry<'a>> {
        let Worker { request, monitor, .. } = self.worker;
        // The files in the output may be the run's own, published since the last look.
        if ledger.run.read::<Outcome>().await?.is_some() {
            return Ok(Entry::LookAgain);
        }
        let (number, header) = (ledger.run.number, &ledger.header);
        let known: std::collections::HashSet<&String> = header.replaces.iter().collect();
        let is_same = replaces?.iter().all(|name| known.contains(name))
            && is_same
            && header.keeps_other_folders == (request.overwrite == Overwrite::PARTITIONS);
        if !is_same || request.is_single_worker {
            match has_live_worker(&ledger).await? {
                true if is_same => {
                    return Err(Error::refused("a worker is running this job, and --single-worker allows no second"));
                }
                true => return Err(self.taken()),
                false if self.joined.is_some() && !is_same => return Err(self.taken()),
                false => {}
            }
        }
        if is_same && let Some(record) = ledger.run.read::<PlanRecord>().await? {
            monitor.notify(format!("resuming run {number}, which started at {}", header.started.format("%F %T UTC")));
            let blueprint = Blueprint::adopt(request.job.clone(), &request.components, record.plan, header.started)?;
            let crew = Crew::join(self.worker, &ledger).await?;
            crew.look().await?;
            return Ok(Entry::Open(Box::new(Open { ledger, blueprint, crew, is_new: false })));
        }
        monitor.notify(format!("closing unfinished run {number}, whose job or input was different"));
        abandon(&ledger, "the run was replaced by one with another job or input").await.map(|_| Entry::LookAgain)
    }
}

/// Aborts a run for good, unless it has an outcome. Returns the one that stands.
pub(super) async fn abandon(ledger: &Ledger, cause: &str) -> Result<Outcome> {
    ledger
        .run
        .decide(ledger.header.outcome(Vec::new(), Decision::Abort { cause: cause.to_owned(), lesson: None }))
        .await
}

/// With the listing of the inputs, it is equal only for runs whose finished tasks can stand for each other's.
fn code_hash(request: &Request, shipment: &Shipment) -> Result<String> {
    let executable =
        (!request.components.is_empty()).then(|| shipping::hash_file(&std::env::current_exe()?)).transpose()?;
    hash(&(ENGINE, executable, &request.job, &shipment.hashes, &request.destination.output))
}

fn hash(value: &impl serde::Serialize) -> Result<String> {
    struct Hashing(XxHash3_128);
    impl std::io::Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.write(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut hashing = std::io::BufWriter::new(Hashing(XxHash3_128::new()));
    serde_json::to_writer(&mut hashing, value)?;
    std::io::Write::flush(&mut hashing)?;
    Ok(format!("{:032x}", hashing.get_ref().0.finish_128()))
}
