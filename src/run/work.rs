//! Takes a run through its phases, to the decision to commit or abort it.

use std::ops::Range;
use std::sync::Arc;

use chrono::Utc;

use super::Worker;
use super::ledger::Ledger;
use super::monitor::PhaseStatus;
use super::phase::Phase;
use super::records::{Decision, Outcome, Sealed};
use crate::error::{ErrorKind, Result};
use crate::plan::graph::Source;
use crate::plan::{Blueprint, reducers};
use crate::shuffle::spill::Spill;
use crate::store::Durability;
use crate::task::part::Part;
use crate::task::{Produce, Task};

/// A worker at work on one run.
pub(super) struct Work<'a> {
    pub worker: &'a Worker,
    pub ledger: &'a Ledger,
    pub blueprint: Arc<Blueprint>,
}

impl Work<'_> {
    /// The outcome that stands, which may be another worker's. An error leaves the run to be resumed.
    pub(super) async fn decide(&self) -> Result<Outcome> {
        let decision = match self.run_phases().await {
            Ok(parts) => Decision::Commit {
                publish: self.without_needless_empties(parts),
                remove: self.ledger.header.replaces.clone(),
            },
            // Whoever closed the run has removed its files, which can cause any error here.
            Err(error) if error.is_resumable() => {
                let is_reachable = *error.kind() != ErrorKind::Unreachable;
                let outcome = if is_reachable { self.ledger.run.read().await.ok().flatten() } else { None };
                return outcome.ok_or(error);
            }
            Err(error) => {
                let lesson = if let ErrorKind::Replan(lesson) = error.kind() { Some(lesson.clone()) } else { None };
                Decision::Abort { cause: error.to_string(), lesson }
            }
        };
        let (counters, failures) = {
            let status = self.worker.monitor.status();
            (status.counters.clone(), status.failures.clone())
        };
        self.ledger.run.decide(Outcome { decided: Utc::now(), counters, failures, decision }).await
    }

    /// A result with no rows is one file with the schema. Otherwise only a fixed number of reducers keeps empty parts.
    fn without_needless_empties(&self, mut parts: Vec<Part>) -> Vec<Part> {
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

    async fn run_phases(&self) -> Result<Vec<Part>> {
        let (store, monitor) = (self.ledger.store(), &self.worker.monitor);
        let phases = self.blueprint.phases();
        let (mut made, mut partitions, mut first_part) = (Produce::default(), Vec::new(), 0);
        for (index, &source) in phases.iter().enumerate() {
            let tasks = self.tasks(source, partitions, &made);
            let (label, count) = (self.blueprint.phase_label(source), tasks.len());
            let is_map = matches!(source, Source::Input(_));
            monitor.status().phases.push(PhaseStatus {
                label,
                is_map,
                tasks: count,
                done: 0,
                running: Default::default(),
            });

            let place = self.ledger.phase(source).join("sealed");
            let sealed = if let Some(sealed) = store.read_record::<Sealed>(&place).await? {
                monitor.status().counters.merge(&sealed.produce.counters);
                monitor.update_phase(|phase| phase.done = count);
                sealed
            } else {
                let requires_all_parts = self.has_fixed_reducers(source);
                let produce = Phase { work: self, source, tasks, requires_all_parts, first_part }.run().await?;
                let next_tasks =
                    phases.get(index + 1).map_or(Vec::new(), |next| self.share_out(*next, [&made, &produce]));
                store.create_record(&place, Sealed { produce, next_tasks }, Durability::Cached).await?
            };
            first_part += if sealed.produce.parts.is_empty() { 0 } else { count };
            made.append(sealed.produce);
            partitions = sealed.next_tasks;
        }
        Ok(made.parts)
    }

    fn tasks(&self, phase: Source, partitions: Vec<Range<u32>>, made: &Produce) -> Vec<Task> {
        match phase {
            Source::Input(input) => self.blueprint.plan.inputs[input]
                .tasks
                .iter()
                .map(|splits| Task::Map { input, splits: splits.clone() })
                .collect(),
            Source::Stage(stage) => {
                let spills: Arc<Vec<Spill>> = Arc::new(spills_for(stage, made).cloned().collect());
                partitions
                    .into_iter()
                    .map(|partitions| Task::Reduce { stage, partitions, spills: spills.clone() })
                    .collect()
            }
        }
    }

    /// The partitions of each task of `phase`, from the sizes that were measured.
    fn share_out(&self, phase: Source, made: [&Produce; 2]) -> Vec<Range<u32>> {
        let Source::Stage(stage) = phase else { return Vec::new() };
        let plan = &self.blueprint.plan.shuffles[&stage];
        let sizes =
            reducers::partition_sizes(plan.partitions, made.into_iter().flat_map(|made| spills_for(stage, made)));
        let shuffle = self.blueprint.flow.stages[stage].shuffle.as_ref();
        shuffle.map_or(Vec::new(), |shuffle| reducers::assign(shuffle, plan, &sizes, &self.worker.settings))
    }
}

fn spills_for(stage: usize, made: &Produce) -> impl Iterator<Item = &Spill> {
    made.feeds.iter().filter(move |feed| feed.stage == stage).flat_map(|feed| &feed.spills)
}
