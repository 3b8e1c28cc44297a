//! What a worker is doing right now, for whoever shows or exports it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::records::Failure;
use crate::context::Context;
use crate::counters::Counters;

#[derive(Clone, Default)]
pub(crate) struct Monitor(Arc<Mutex<Status>>);

pub(crate) struct Status {
    /// The run's number, once it has a plan.
    pub run: Option<u32>,
    /// The phases that have started.
    pub phases: Vec<PhaseStatus>,
    /// The totals of the tasks that are done.
    pub counters: Counters,
    pub failures: Vec<Failure>,
    /// Things to tell the user, which the reader removes.
    pub notices: Vec<String>,
}

impl Default for Status {
    fn default() -> Self {
        Self { run: None, phases: Vec::new(), counters: Counters::zeroed(), failures: Vec::new(), notices: Vec::new() }
    }
}

pub(crate) struct PhaseStatus {
    pub label: String,
    pub is_map: bool,
    pub tasks: usize,
    pub done: usize,
    /// By task.
    pub running: BTreeMap<usize, Context>,
}

impl PhaseStatus {
    /// From 0 to 1.
    pub(crate) fn progress(&self) -> f64 {
        (self.done as f64 + self.running.values().map(Context::progress).sum::<f64>()) / self.tasks.max(1) as f64
    }
}

impl Monitor {
    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn notify(&self, notice: String) {
        self.status().notices.push(notice);
    }

    /// Forgets the progress of any earlier run.
    pub(super) fn begin_run(&self, number: u32) {
        let mut status = self.status();
        *status = Status { run: Some(number), notices: std::mem::take(&mut status.notices), ..Status::default() };
    }

    pub(super) fn update_phase(&self, update: impl FnOnce(&mut PhaseStatus)) {
        self.status().phases.last_mut().into_iter().next().map(update);
    }

    /// Tells every attempt that is running to stop.
    pub(crate) fn stop_attempts(&self) {
        self.status().phases.iter().flat_map(|phase| phase.running.values()).for_each(Context::stop);
    }
}
