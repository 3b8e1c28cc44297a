//! A worker's metrics. Those named `run_…` are of the whole run and the same on every worker; the counters are this
//! worker's own, and add up across workers.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, Result, TextEncoder};

use crate::counters::{Counter, Counters, ENGINE_GROUP};
use crate::memory::resident_bytes;
use crate::run::monitor::{Monitor, PhaseStatus, Status};
use crate::run::records::Reason;
use crate::run::report::{Report, State};
use crate::store::Traffic;
use crate::threads::lock;

/// Hadoop's limit too. The report has them all.
const MOST_USER_COUNTERS: usize = 120;
const LONGEST_LABEL: usize = 128;
const DURATIONS: [f64; 9] = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 600.0, 3600.0];
const PHASES: [(&str, bool); 2] = [("map", true), ("reduce", false)];
const REASONS: [(&str, Reason); 4] =
    [("first", Reason::First), ("retry", Reason::Retry), ("takeover", Reason::Takeover), ("backup", Reason::Backup)];

pub(crate) struct Meter {
    monitor: Monitor,
    traffic: Arc<Traffic>,
    budget: u64,
    /// The user counters that have a series. They keep it, so that the series stay few over time too.
    admitted: Mutex<BTreeSet<(String, String)>>,
    pub ended: OnceLock<Report>,
}

struct Page(Registry);

impl Page {
    fn new() -> Result<Self> {
        Registry::new_custom(Some("bucketmill".to_owned()), None).map(Self)
    }

    /// A counter if its name says so, and otherwise a gauge.
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let (counter, gauge) =
            (CounterVec::new(Opts::new(name, help), &labels)?, GaugeVec::new(Opts::new(name, help), &labels)?);
        for (values, value) in series {
            counter.get_metric_with_label_values(&values)?.inc_by(value.max(0.0));
            gauge.get_metric_with_label_values(&values)?.add(value);
        }
        if name.ends_with("_total") { self.0.register(Box::new(counter)) } else { self.0.register(Box::new(gauge)) }
    }

    fn one(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.add(name, help, [], [([], value)])
    }

    fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }
}

impl Meter {
    pub(crate) fn new(monitor: Monitor, traffic: Arc<Traffic>, budget: u64) -> Self {
        Self { monitor, traffic, budget, admitted: Mutex::default(), ended: OnceLock::new() }
    }

    /// Every metric.
    pub(super) fn page_to_scrape(&self) -> Result<String> {
        let (page, status) = (Page::new()?, self.monitor.status());
        self.add_run(&page, &status, true)?;
        self.add_own(&page, &status)?;
        add_tasks(&page, &status)?;
        page.text()
    }

    /// What is of the whole run, for a Pushgateway.
    pub(crate) fn page_to_push(&self) -> Result<String> {
        let page = Page::new()?;
        self.add_run(&page, &self.monitor.status(), false).and_then(|()| page.text())
    }

    fn series<'a>(&self, counters: &'a Counters) -> Vec<([&'a str; 2], f64)> {
        let mut admitted = lock(&self.admitted);
        let mut is_admitted = |labels: [&str; 2]| {
            let key = (labels[0].to_owned(), labels[1].to_owned());
            labels[0] == ENGINE_GROUP
                || admitted.contains(&key)
                || (admitted.len() < MOST_USER_COUNTERS && admitted.insert(key))
        };
        let cut = |text: &'a str| &text[..text.floor_char_boundary(LONGEST_LABEL)];
        counters
            .iter()
            .map(|(group, name, total)| ([cut(group), cut(name)], total as f64))
            .filter(|it| is_admitted(it.0))
            .collect()
    }

    /// Without `has_both_times`, an ending that was not seen has no series, so that a push keeps its last time.
    fn add_run(&self, page: &Page, status: &Status, has_both_times: bool) -> Result<()> {
        let ended = self.ended.get();
        let counters = Counters::zeroed().and(ended.map_or(&status.counters, |report| &report.counters));
        let series = self.series(&counters);
        page.one(
            "run_counters_left_out",
            "User counters past the cap, which have no series.",
            (counters.len() - series.len()) as f64,
        )?;
        page.add(
            "run_counter",
            "A counter of the whole run: exact at the end of each phase.",
            ["group", "name"],
            series,
        )?;
        let failures = ended.map_or(status.failures.len(), |report| report.failures.len());
        page.one("run_failed_attempts", "Attempts of the whole run that failed.", failures as f64)?;
        let skew = status.phases.iter().filter(|phase| !phase.is_map).map(|phase| phase.skew).fold(1.0, f64::max);
        page.one(
            "run_skew_ratio",
            "What the largest reduce task reads, as a multiple of the mean in its phase.",
            skew,
        )?;
        let time = ended.and_then(|report| Some((report.finished? - report.started).as_seconds_f64()));
        page.one("run_duration_seconds", "From the plan to the end; 0 until then.", time.unwrap_or(0.0))?;
        for (word, state) in [("success", State::Succeeded), ("failure", State::Failed)] {
            let time = ended.filter(|report| report.state == state).and_then(|report| report.finished);
            if let Some(milliseconds) = time.map(|time| time.timestamp_millis()).or(has_both_times.then_some(0)) {
                let help = format!("When the job last ended in {word}; 0 if this worker has not seen that.");
                page.one(&format!("last_{word}_timestamp_seconds"), &help, milliseconds as f64 / 1000.0)?;
            }
        }
        Ok(())
    }

    fn add_own(&self, page: &Page, status: &Status) -> Result<()> {
        for &counter in Counter::ALL {
            let name = format!("{}_total", counter.name().to_lowercase());
            page.one(&name, counter.meaning(), status.own_counters.engine(counter) as f64)?;
        }
        let users = self.series(&status.own_counters).into_iter().filter(|([group, _], _)| *group != ENGINE_GROUP);
        page.add("user_counter", "This worker's part of a user counter.", ["group", "name"], users)?;
        page.one("failed_attempts_total", "Attempts that failed in this worker.", status.own_failures as f64)?;
        let attempts =
            REASONS.map(|(name, reason)| ([name], status.attempts.get(&reason).copied().unwrap_or(0) as f64));
        page.add("attempts_total", "Attempts that this worker started, by why.", ["reason"], attempts)?;

        let Traffic { requests, bytes_sent, bytes_received, throttled, hedged } = &*self.traffic;
        let requests = Traffic::KINDS.iter().zip(requests).map(|(kind, count)| ([*kind], count.load(Relaxed) as f64));
        page.add("store_requests_total", "Requests to buckets, with retries.", ["kind"], requests)?;
        let bytes = [("sent", bytes_sent), ("received", bytes_received)]
            .map(|(way, count)| ([way], count.load(Relaxed) as f64));
        page.add(
            "store_bytes_total",
            "Bytes in the bodies of those requests and their replies.",
            ["direction"],
            bytes,
        )?;
        page.one("store_throttled_total", "Replies that asked for fewer requests.", throttled.load(Relaxed) as f64)?;
        page.one("store_hedged_total", "Slow reads that were sent a second time.", hedged.load(Relaxed) as f64)?;
        page.one("memory_used_bytes", "The process's resident size.", resident_bytes().unwrap_or(0) as f64)?;
        page.one("memory_budget_bytes", "What --memory is.", self.budget as f64)
    }
}

fn add_tasks(page: &Page, status: &Status) -> Result<()> {
    let options = HistogramOpts::new("task_duration_seconds", "The time of this worker's winning attempts.");
    let (durations, mut tasks) = (HistogramVec::new(options.buckets(DURATIONS.into()), &["phase"])?, Vec::new());
    for (name, is_map) in PHASES {
        let phases = || status.phases.iter().filter(|phase| phase.is_map == is_map);
        let histogram = durations.get_metric_with_label_values(&[name])?;
        phases().flat_map(|phase| &phase.won).for_each(|span| histogram.observe(span.milliseconds as f64 / 1000.0));
        let count = |of: fn(&PhaseStatus) -> usize| phases().map(of).sum::<usize>() as f64;
        let (running, done) = (count(|phase| phase.running.len()), count(|phase| phase.done));
        let waiting = (count(|phase| phase.tasks) - running - done).max(0.0);
        tasks.extend([([name, "waiting"], waiting), ([name, "running"], running), ([name, "done"], done)]);
    }
    page.0.register(Box::new(durations))?;
    let help = "Tasks of the phases that have started: done by any worker, running in this one, or neither.";
    page.add("tasks", help, ["phase", "state"], tasks)?;
    page.one("progress_ratio", "How far the run is, from 0 to 1, with each phase an equal part.", status.progress())
}
