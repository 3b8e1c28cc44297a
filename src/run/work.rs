//! Takes a run through its phases, to the decision to commit or abort it.

use std::collections::HashSet;
use std::sync::Arc;

use super::Worker;
use super::attempt::Launcher;
use super::board::{Board, Known, SEALED};
use super::commit::{self, Decided};
use super::crew::Crew;
use super::destination::folder_of;
use super::ledger::Ledger;
use super::phase::Phase;
use super::records::{Account, Decision, Header, Outcome, Reason, Sealed, Shares};
use super::schedule::Rules;
use super::tasks::Progress;
use crate::counters::Counter;
use crate::error::{Error, ErrorKind, Lesson, Result, catch_panic};
use crate::format::rejects::TOO_MANY;
use crate::plan::Blueprint;
use crate::plan::dataflow::Naming;
use crate::plan::graph::Source;
use crate::settings::Settings;
use crate::shuffle::spill::Spill;
use crate::store::Durability;
use crate::task::Produce;
use crate::task::part::Part;

const MOST_RESTARTS: usize = 12;

/// A worker at work on one run.
pub(super) struct Work<'a> {
    pub worker: &'a Worker,
    pub ledger: &'a Ledger,
    pub crew: &'a Crew<'a>,
    pub blueprint: Arc<Blueprint>,
    /// The worker's, fitted to the plan.
    pub settings: Settings,
}

impl Work<'_> {
    /// The outcome that stands, which may be another worker's. An error leaves the run to be resumed.
    /// A run that `is_new` was planned by this worker just now.
    pub(super) async fn decide(&self, is_new: bool) -> Result<Decided> {
        let mut accounts = Vec::new();
        let decision = match self.run_phases(is_new, &mut accounts).await {
            Ok(made) => self.commit(made),
            // Whoever closed the run has removed its files, which can cause any error here.
            Err(error) if error.is_resumable() => {
                let is_reachable = *error.kind() != ErrorKind::Unreachable;
                let outcome: Option<Outcome> =
                    if is_reachable { self.ledger.run.read().await.ok().flatten() } else { None };
                return outcome.map(Decided::from).ok_or(error);
            }
            Err(error) => {
                let lesson = if let ErrorKind::Replan(lesson) = error.kind() { Some(lesson.clone()) } else { None };
                let lesson = lesson.filter(|_| self.ledger.lessons.len() < MOST_RESTARTS);
                Decision::Abort { cause: error.to_string(), lesson }
            }
        };
        commit::decide(self.ledger, self.ledger.header.outcome(accounts, decision), self.crew).await
    }

    fn commit(&self, made: Produce) -> Decision {
        let Header { replaces, keeps_other_folders, .. } = &self.ledger.header;
        let (mut publish, mut remove) = (self.without_needless_empties(made.parts), replaces.clone());
        if *keeps_other_folders && !replaces.is_empty() {
            publish.retain(|part| part.rows > 0);
            let folders: HashSet<&str> = publish.iter().map(|part| folder_of(&part.name)).chain([""]).collect();
            remove.retain(|name| folders.contains(folder_of(name)));
        }
        let filing = &self.blueprint.flow.filing;
        let for_table = made.feeds.into_iter().filter(|feed| filing.is_for_table && filing.stage == Some(feed.stage));
        let load: Vec<Spill> = for_table.flat_map(|feed| feed.spills).collect();
        Decision::Commit { publish, remove, load }
    }

    /// A result with no rows is one file with the schema. Otherwise only a fixed number of reducers keeps empty parts.
    fn without_needless_empties(&self, mut parts: Vec<Part>) -> Vec<Part> {
        if self.blueprint.flow.filing.naming != Naming::Unique {
            return parts;
        }
        if parts.iter().all(|part| part.rows == 0) {
            parts.truncate(1);
        } else if !self.blueprint.phases().last().is_some_and(|last| self.has_fixed_reducers(*last)) {
            parts.retain(|part| part.rows > 0);
        }
        parts
    }

    fn has_fixed_reducers(&self, phase: Source) -> bool {
        matches!(phase, Source::Stage(stage) if self.blueprint.plan.shuffles[&stage].reducers.is_some())
    }

    /// Adds an account for each phase that starts.
    async fn run_phases(&self, is_new: bool, accounts: &mut Vec<Account>) -> Result<Produce> {
        let (store, monitor, phases) = (self.ledger.store(), &self.worker.monitor, self.blueprint.phases());
        let (mut made, mut shares, mut first_part) = (Produce::default(), Shares::default(), 0);
        for (index, &source) in phases.iter().enumerate() {
            let before =
                Progress { blueprint: &self.blueprint, finished: &phases[..index], feeds: made.feeds.iter().collect() };
            let partition_bytes = std::mem::take(&mut shares.partition_bytes);
            let tasks = catch_panic(|| before.tasks(source, shares))?;
            let board = Board { store: store.clone(), folder: self.ledger.phase(index), tasks: tasks.len() };
            monitor.begin_phase(&self.ledger.header.phases[index], &tasks);
            // A worker that has been alone so far has nothing to catch up with.
            let is_ahead = is_new && self.crew.is_alone();
            let found = if is_ahead { None } else { store.read_record::<Sealed>(&board.folder.join(SEALED)).await? };
            let sealed = if let Some(sealed) = found {
                sealed
            } else {
                let required_parts = match self.blueprint.flow.filing.naming {
                    Naming::Hadoop { is_lazy: true } => 0,
                    Naming::Unique if !self.has_fixed_reducers(source) => 1,
                    _ => board.tasks,
                };
                let (broadcasts, mut known) = (Arc::new(before.broadcasts()), Known::default());
                let launcher = Launcher { work: self, phase: index, tasks, broadcasts, required_parts, first_part };
                let ran = Phase::new(&launcher, &board, &mut known, self.rules(source)).run().await;
                drop(launcher);
                match async {
                    ran?;
                    self.seal(&board, &mut known, before, &phases).await
                }
                .await
                {
                    Ok(sealed) => sealed,
                    Err(error) => {
                        // The account is for people, so it may lack what cannot be read.
                        if !error.is_resumable() && board.complete(&mut known).await.is_err() {
                            monitor.notify("some records of the failed phase could not be read".to_owned());
                        }
                        accounts.push(Account { partition_bytes, ..known.sum_up(board.tasks).1 });
                        return Err(error);
                    }
                }
            };
            first_part += if sealed.produce.parts.is_empty() { 0 } else { board.tasks };
            made.append(sealed.produce);
            accounts.push(Account { partition_bytes, ..sealed.account });
            monitor.end_phase(&accounts[index], self.ledger.header.add_up(accounts));
            shares = sealed.next;
        }
        Ok(made)
    }

    fn rules(&self, phase: Source) -> Rules {
        let Settings { slots, ref tuning, .. } = self.settings;
        match phase {
            Source::Input(_) => {
                Rules { slots, most_failures: tuning.map_attempts, has_backups: tuning.has_map_backups }
            }
            Source::Stage(_) => {
                Rules { slots, most_failures: tuning.reduce_attempts, has_backups: tuning.has_reduce_backups }
            }
        }
    }

    /// Sums up a phase whose tasks are all done. Only one worker need read all their records.
    async fn seal(&self, board: &Board, known: &mut Known, before: Progress<'_>, phases: &[Source]) -> Result<Sealed> {
        let (place, index) = (board.folder.join(SEALED), before.finished.len());
        let has_company = !self.crew.is_alone() || known.done.len() < board.tasks;
        if has_company || known.done.values().any(|it| it.span.reason != Reason::First) {
            let theirs = async || board.store.read_record::<Sealed>(&place).await;
            if let Some(sealed) = self.crew.wait_for_turn(&board.folder.join("seal"), theirs).await? {
                return Ok(sealed);
            }
            // A worker that is late would otherwise read every record for nothing.
            if let Some(sealed) = theirs().await? {
                return Ok(sealed);
            }
            board.complete(known).await?;
        }
        if known.done.len() < board.tasks {
            return Err(Error::replan(Lesson::LostWork, format!("some records are missing from {}", board.folder)));
        }
        self.check_bad_records(index, known)?;
        let (produce, account) = std::mem::take(known).sum_up(board.tasks);
        let feeds = before.feeds.iter().copied().chain(&produce.feeds).collect();
        let after = Progress { finished: &phases[..=index], feeds, ..before };
        let whole_crew = Settings { slots: self.crew.slots(), ..self.settings.clone() };
        // The user's comparator may run in here.
        let next = phases.get(index + 1).map(|next| catch_panic(|| after.share_out(*next, &whole_crew))).transpose()?;
        // After the last phase, the outcome says the same.
        let is_needed = has_company || next.is_some();
        let sealed = Sealed { next: next.unwrap_or_default(), produce, account };
        if is_needed { board.store.create_record(&place, sealed, Durability::Cached).await } else { Ok(sealed) }
    }

    /// Only the tasks up to the first that is unfinished count: that one may yet show that the next started inside a record.
    pub(super) fn check_bad_records(&self, phase: usize, known: &Known) -> Result<()> {
        let Source::Input(input) = self.blueprint.phases()[phase] else { return Ok(()) };
        let (limit, mut total) = (self.blueprint.job.input_at(input).max_bad_records, 0);
        for (_, (_, done)) in known.done.iter().enumerate().take_while(|(index, (task, _))| index == *task && limit > 0)
        {
            total += done.produce.counters.engine(Counter::BadRecords) as u64;
            if let Some(record) = done.produce.last_rejected.as_ref().filter(|_| total > limit) {
                return Err(Error::bad_input(format!("{TOO_MANY}: {record}")));
            }
        }
        Ok(())
    }
}
