//! A bar on a terminal, and plain lines anywhere else.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::say;
use crate::run::monitor::{Monitor, PhaseStatus};

const STEPS: u64 = 1000;
/// How often a log hears of a phase that goes on.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Progress {
    monitor: Monitor,
    /// Hidden where standard error is not a terminal.
    bar: ProgressBar,
    /// The run, and how many of its phases have had their last line.
    announced: (Option<u32>, usize),
    last_line: Instant,
}

fn describe(phase: &PhaseStatus) -> String {
    format!("{}: {}/{} tasks", phase.label, phase.done, phase.tasks)
}

impl Progress {
    pub(crate) fn new(monitor: Monitor) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            monitor,
            bar: ProgressBar::new(STEPS).with_style(style),
            announced: (None, 0),
            last_line: Instant::now(),
        }
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub(crate) fn refresh(&mut self) {
        let mut status = self.monitor.status();
        let mut lines = std::mem::take(&mut status.notices);
        let current = status.phases.last().map(|phase| (describe(phase), phase.progress()));
        if self.bar.is_hidden() {
            let announced = if self.announced.0 == status.run { self.announced.1 } else { 0 };
            let ended: Vec<&PhaseStatus> =
                status.phases[announced..].iter().take_while(|phase| phase.done == phase.tasks).collect();
            self.announced = (status.run, announced + ended.len());
            lines.extend(ended.into_iter().map(|phase| format!("{}, 100%", describe(phase))));
            if let Some((text, progress)) = current.filter(|_| self.last_line.elapsed() >= LINE_INTERVAL) {
                lines.push(format!("{text}, {:.0}%", 100.0 * progress));
                self.last_line = Instant::now();
            }
        } else {
            let (text, progress) = current.unwrap_or(("planning".to_owned(), 0.0));
            self.bar.set_message(text);
            self.bar.set_position((progress * STEPS as f64) as u64);
        }
        drop(status);
        lines.iter().for_each(|line| self.bar.suspend(|| say(line)));
    }

    pub(crate) fn finish(&mut self) {
        self.refresh();
        self.bar.finish_and_clear();
    }
}
