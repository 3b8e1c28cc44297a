//! What a worker is doing right now, for whoever shows or exports it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use super::records::{Account, Done, PhaseHeader, Reason, Span};
use super::report::Failure;
use super::schedule::Ticket;
use crate::context::Context;
use crate::counters::{Counter, Counters, ENGINE_GROUP};
use crate::store::Location;
use crate::task::Task;
use crate::threads::lock;

#[derive(Clone, Default)]
pub(crate) struct Monitor(Arc<Mutex<Status>>);

#[derive(Default)]
pub(crate) struct Status {
    /// The run's number, once it has a plan.
    pub run: Option<u32>,
    pub phase_count: usize,
    /// The phases that have started.
    pub phases: Vec<PhaseStatus>,
    /// The totals of the phases that have ended, and of this worker's tasks in the next.
    pub counters: Counters,
    pub failures: Vec<Failure>,
    /// Where this worker's heartbeat is.
    pub heartbeat: Option<Location>,
    /// The totals of this worker's winning attempts. Those of all workers add up to the run's.
    pub own_counters: Counters,
    pub own_failures: u64,
    /// This worker's attempts, by why they were started.
    pub attempts: BTreeMap<Reason, u64>,
    /// Things to tell the user, which the reader removes.
    pub notices: Vec<String>,
}

pub(crate) struct PhaseStatus {
    pub label: String,
    pub is_map: bool,
    pub tasks: usize,
    pub done: usize,
    /// What the largest task reads, as a multiple of the mean.
    pub skew: f64,
    /// This worker's attempts.
    pub running: BTreeMap<Ticket, Running>,
    /// This worker's attempts that won.
    pub won: Vec<Span>,
}

pub(crate) struct Running {
    pub context: Context,
    pub span: Span,
    pub started: Instant,
}

impl Status {
    /// From 0 to 1, with each phase an equal part.
    pub(crate) fn progress(&self) -> f64 {
        let progress = |phase: &PhaseStatus| if phase.tasks == 0 { 1.0 } else { phase.progress() };
        self.phases.iter().map(progress).fold(0.0, |sum, part| sum + part) / self.phase_count.max(1) as f64
    }
}

impl PhaseStatus {
    /// From 0 to 1.
    pub(crate) fn progress(&self) -> f64 {
        let under_way = self.running.values().map(|attempt| attempt.context.progress()).sum::<f64>();
        ((self.done as f64 + under_way) / self.tasks.max(1) as f64).min(1.0)
    }
}

impl Monitor {
    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.0)
    }

    pub(crate) fn notify(&self, notice: String) {
        self.status().notices.push(notice);
    }

    /// Forgets the progress of any earlier run.
    pub(super) fn begin_run(&self, number: u32, phase_count: usize) {
        let mut status = self.status();
        let Status { heartbeat, own_failures, attempts, notices, .. } = std::mem::take(&mut *status);
        *status =
            Status { run: Some(number), phase_count, heartbeat, own_failures, attempts, notices, ..Status::default() };
    }

    pub(super) fn begin_phase(&self, header: &PhaseHeader, tasks: &[Task]) {
        let (largest, total) =
            tasks.iter().map(Task::bytes).fold((0, 0), |(most, sum), bytes| (bytes.max(most), sum + bytes));
        self.status().phases.push(PhaseStatus {
            label: header.label.clone(),
            is_map: header.map_tasks.is_some(),
            tasks: tasks.len(),
            done: 0,
            skew: largest as f64 * tasks.len() as f64 / total.max(1) as f64,
            running: BTreeMap::new(),
            won: Vec::new(),
        });
    }

    pub(super) fn end_phase(&self, account: &Account, (counters, failures): (Counters, Vec<Failure>)) {
        self.update_phase(|phase| phase.done = phase.tasks);
        let mut status = self.status();
        // Someone has to take back the keys that two tasks counted.
        if status.phases.last().is_some_and(|phase| phase.won.iter().any(|span| span.task == 0)) {
            status.own_counters.add(ENGINE_GROUP, Counter::ReduceInputGroups.name(), -account.shared_keys);
        }
        (status.counters, status.failures) = (counters, failures);
    }

    pub(super) fn count_failure(&self, failure: Failure) {
        let mut status = self.status();
        status.failures.push(failure);
        status.own_failures += 1;
    }

    pub(super) fn update_phase(&self, update: impl FnOnce(&mut PhaseStatus)) {
        self.status().phases.last_mut().into_iter().next().map(update);
    }

    pub(super) fn start_attempt(&self, ticket: Ticket, attempt: Running) {
        *self.status().attempts.entry(attempt.span.reason).or_default() += 1;
        self.update_phase(|phase| drop(phase.running.insert(ticket, attempt)));
    }

    pub(super) fn end_attempt(&self, ticket: Ticket) {
        self.update_phase(|phase| drop(phase.running.remove(&ticket)));
    }

    pub(super) fn count(&self, done: &Done, is_ours: bool) {
        if is_ours {
            self.status().counters.merge(&done.produce.counters);
            self.status().own_counters.merge(&done.produce.counters);
            self.update_phase(|phase| phase.won.push(done.span.clone()));
        }
    }

    /// The position of the current phase, and this worker's attempts in it.
    pub(super) fn running(&self) -> (usize, Vec<Span>) {
        let phases = &self.status().phases;
        let so_far = |it: &Running| Span { milliseconds: it.started.elapsed().as_millis() as u64, ..it.span.clone() };
        (
            phases.len().saturating_sub(1),
            phases.last().into_iter().flat_map(|it| it.running.values()).map(so_far).collect(),
        )
    }

    pub(super) fn stop_task(&self, task: usize) {
        self.update_phase(|phase| phase.running.range((task, 0)..(task + 1, 0)).for_each(|(_, it)| it.context.stop()));
    }

    /// Tells every attempt that is running to stop.
    pub(crate) fn stop_attempts(&self) {
        self.update_phase(|phase| phase.running.values().for_each(|attempt| attempt.context.stop()));
    }
}
