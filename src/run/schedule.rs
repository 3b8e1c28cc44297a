//! Decides which task to try next. It does no I/O and reads no clock.

use std::collections::VecDeque;

use crate::error::ErrorKind;

/// Each has already been through the client's own retries.
const STORE_TRIES: u32 = 2;

/// What is known of a task when its phase starts.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Standing {
    pub bytes: u64,
    pub is_done: bool,
    pub failures: u32,
}

/// What to do about an attempt that went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reaction {
    /// The task is queued again.
    Retry,
    /// The phase ends, with this attempt's error.
    Stop,
}

/// The tasks of one phase.
pub(super) struct Schedule {
    waiting: VecDeque<usize>,
    failures: Vec<u32>,
    store_troubles: Vec<u32>,
    free_slots: usize,
    most_attempts: u32,
}

impl Schedule {
    pub(super) fn new(tasks: &[Standing], slots: usize, most_attempts: u32) -> Self {
        let mut waiting: Vec<usize> = (0..tasks.len()).filter(|task| !tasks[*task].is_done).collect();
        // The longest go first, so that no slot is left with one at the end.
        waiting.sort_by_key(|task| std::cmp::Reverse(tasks[*task].bytes));
        let failures = tasks.iter().map(|task| task.failures).collect();
        Self {
            waiting: waiting.into(),
            failures,
            store_troubles: vec![0; tasks.len()],
            free_slots: slots,
            most_attempts,
        }
    }

    /// A task to start now, if a slot is free.
    pub(super) fn start_next(&mut self) -> Option<usize> {
        let task = self.waiting.pop_front_if(|_| self.free_slots > 0)?;
        self.free_slots -= 1;
        Some(task)
    }

    pub(super) fn succeeded(&mut self) {
        self.free_slots += 1;
    }

    pub(super) fn failed(&mut self, task: usize, kind: &ErrorKind) -> Reaction {
        self.free_slots += 1;
        let (tries, limit) = match kind {
            ErrorKind::Failed => (&mut self.failures[task], self.most_attempts),
            ErrorKind::Unreachable => (&mut self.store_troubles[task], STORE_TRIES),
            _ => return Reaction::Stop,
        };
        *tries += 1;
        if *tries >= limit {
            return Reaction::Stop;
        }
        // A task that is going to fail the job should do so before much else is done.
        self.waiting.push_front(task);
        Reaction::Retry
    }

    /// The attempts at `task` that count towards its limit.
    pub(super) fn failures(&self, task: usize) -> u32 {
        self.failures[task]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_the_longest_unfinished_tasks_that_fit_the_slots() {
        let tasks = [(1, false), (9, true), (5, false), (3, false)].map(|(bytes, is_done)| Standing {
            bytes,
            is_done,
            failures: 0,
        });
        let mut schedule = Schedule::new(&tasks, 2, 4);
        assert_eq!([schedule.start_next(), schedule.start_next(), schedule.start_next()], [Some(2), Some(3), None]);
        schedule.succeeded();
        assert_eq!([schedule.start_next(), schedule.start_next()], [Some(0), None]);
    }

    #[test]
    fn failures_from_before_count_and_trouble_with_the_store_does_not() {
        let mut schedule = Schedule::new(&[Standing { failures: 2, ..Standing::default() }], 1, 4);
        let mut fail = |kind| schedule.start_next().map(|task| schedule.failed(task, &kind));
        assert_eq!(fail(ErrorKind::Unreachable), Some(Reaction::Retry));
        assert_eq!(fail(ErrorKind::Failed), Some(Reaction::Retry));
        assert_eq!(fail(ErrorKind::Failed), Some(Reaction::Stop));
        assert_eq!(fail(ErrorKind::Failed), None);
    }
}
