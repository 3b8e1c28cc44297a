//! The protocol, with attempts and publishers that fail at chosen points.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::FutureExt;

use super::destination::SUCCESS;
use super::records::Verdict;
use super::report::State;
use super::*;
use crate::counters::Counter;
use crate::error::ErrorKind;
use crate::front::options::Options;
use crate::store::Durability;
use crate::store::testing::Scratch;

/// Runs each attempt in full, then fails those whose numbers `fault` picks.
struct Faulty {
    attempts: Arc<AtomicUsize>,
    fault: fn(usize) -> Option<ErrorKind>,
}

impl Executor for Faulty {
    fn run(&self, attempt: Attempt) -> LocalBoxFuture<'static, Result<Produce>> {
        let (fault, store) = ((self.fault)(self.attempts.fetch_add(1, Relaxed)), attempt.store.clone());
        let run = move || {
            attempt.run().and_then(|produce| fault.map_or(Ok(produce), |kind| Err(Error::new(kind, "planted"))))
        };
        async move { store.blocking(run).await }.boxed_local()
    }
}

/// Three map tasks and two reduce tasks.
struct Fixture {
    scratch: Scratch,
    attempts: Arc<AtomicUsize>,
}

impl Fixture {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.write("in.txt", "a\nb\nc\n");
        Self { scratch, attempts: Arc::default() }
    }

    fn worker(&self, fault: fn(usize) -> Option<ErrorKind>) -> Worker {
        let folder = &self.scratch.folder;
        let job = format!(
            "input.path = '{folder}/in.txt'\noutput.path = '{folder}/out'\n[[stage]]\nkey = ['line']\nreducers = 2"
        );
        let mut job: Job = toml::from_str(&job).unwrap();
        let options = Options { overwrite: true, threads: Some(1), split_size: Some(2), ..Options::default() };
        Worker {
            settings: options.settings(&mut job).unwrap().0,
            request: options.request(job, Arc::default()).unwrap(),
            store: self.scratch.store.clone(),
            monitor: Monitor::default(),
            executor: Box::new(Faulty { attempts: self.attempts.clone(), fault }),
            tokens: Tokens::default(),
        }
    }

    fn run(&self, fault: fn(usize) -> Option<ErrorKind>) -> Result<Report> {
        self.scratch.wait(self.worker(fault).run(&CancellationToken::new()))
    }

    /// A run that has decided to commit, and published nothing yet.
    fn decided(&self) -> (Ledger, Vec<crate::task::part::Part>) {
        let worker = self.worker(|_| None);
        let Entry::Open(open) = self.scratch.wait(Entrance::new(&worker).enter()).unwrap() else {
            panic!("no run was started")
        };
        let Open { ledger, blueprint, crew, .. } = *open;
        let (blueprint, settings) = (Arc::new(blueprint), worker.settings.clone());
        let decided = self
            .scratch
            .wait(Work { worker: &worker, ledger: &ledger, crew: &crew, blueprint, settings }.decide(true))
            .unwrap();
        let Decision::Commit { publish, .. } = decided.outcome.decision else { panic!("the run was aborted") };
        self.scratch.wait(ledger.store().delete_folder(&ledger.workers())).unwrap();
        (ledger, publish)
    }

    fn output(&self) -> Vec<String> {
        let files = self.scratch.wait(destination::list_output(&self.scratch.store, &self.scratch.folder.join("out")));
        files.unwrap().into_iter().map(|(name, _)| name).collect()
    }
}

fn published(report: &Report) -> Vec<String> {
    [SUCCESS.to_owned()].into_iter().chain(report.files.iter().map(|file| file.name.clone())).collect()
}

#[test]
fn failed_attempts_are_retried_and_count_for_nothing() {
    let fixture = Fixture::new();
    let report = fixture.run(|attempt| (attempt % 4 != 3).then_some(ErrorKind::Failed)).unwrap();
    assert_eq!((report.state, report.failures.len()), (State::Succeeded, 15));
    assert_eq!(
        [Counter::MapInputRecords, Counter::ReduceTasks, Counter::OutputRecords]
            .map(|counter| report.counters.engine(counter)),
        [3, 2, 3]
    );
    assert_eq!(fixture.output(), published(&report));
}

#[test]
fn the_limit_on_attempts_holds_across_workers() {
    let fixture = Fixture::new();
    let stopped = fixture.run(|attempt| Some(if attempt < 2 { ErrorKind::Failed } else { ErrorKind::Interrupted }));
    assert_eq!(stopped.unwrap_err().exit_code(), 75);
    let report = fixture.run(|_| Some(ErrorKind::Failed)).unwrap();
    assert_eq!((report.state, fixture.attempts.load(Relaxed), fixture.output().len()), (State::Failed, 5, 0));
}

#[test]
fn a_rerun_repeats_only_the_task_that_was_in_flight() {
    for fault in
        [|attempt| (attempt == 1).then_some(ErrorKind::Denied), |attempt| (attempt == 4).then_some(ErrorKind::Denied)]
    {
        let fixture = Fixture::new();
        assert_eq!(fixture.run(fault).unwrap_err().exit_code(), 75);
        let report = fixture.run(|_| None).unwrap();
        assert_eq!(
            (report.run, report.counters.engine(Counter::MapTasks), fixture.attempts.load(Relaxed)),
            (Some(1), 3, 6)
        );
    }
}

#[test]
fn a_rerun_finishes_a_publication_that_stopped_at_any_step() {
    for steps in 0..=5 {
        let fixture = Fixture::new();
        let old = published(&fixture.run(|_| None).unwrap());
        let (ledger, parts) = fixture.decided();
        let (store, output) = (ledger.store(), &ledger.header.output);
        fixture.scratch.wait(async {
            for step in 0..steps {
                match step {
                    0 => store.delete(output, &old[..1]).await,
                    1 | 2 => store.publish(&parts[step - 1].staged, &output.join(&parts[step - 1].name)).await,
                    3 => ledger.run.decide(Verdict::Ok).await.map(drop),
                    _ => store.delete(output, &old[1..2]).await,
                }
                .unwrap();
            }
        });
        let report = fixture.run(|_| Some(ErrorKind::Failed)).unwrap();
        assert_eq!((report.state, report.run), (State::Succeeded, Some(2)), "after {steps} steps");
        assert_eq!(fixture.output(), published(&report));
    }
}

#[test]
fn a_part_that_is_lost_before_publication_leaves_the_old_output_whole() {
    let fixture = Fixture::new();
    let old = published(&fixture.run(|_| None).unwrap());
    let (ledger, parts) = fixture.decided();
    let crate::store::Staged::File { path, .. } = &parts[1].staged else { panic!("the part is not on disk") };
    std::fs::remove_file(path.path().unwrap()).unwrap();
    let report = fixture.run(|_| Some(ErrorKind::Failed)).unwrap();
    assert_eq!((report.run, fixture.output()), (Some(3), old));
    assert!(matches!(fixture.scratch.wait(ledger.run.read()).unwrap(), Some(Verdict::Void { .. })));
}

#[test]
fn another_job_is_refused_while_a_worker_lives() {
    let fixture = Fixture::new();
    let first = fixture.worker(|_| None);
    let Entry::Open(open) = fixture.scratch.wait(Entrance::new(&first).enter()).unwrap() else {
        panic!("no run was started")
    };
    fixture.scratch.write("in.txt", "another input");
    let refusal = fixture
        .scratch
        .wait(open.crew.beat_during(fixture.worker(|_| None).run(&CancellationToken::new())))
        .unwrap_err();
    assert!(refusal.exit_code() == 2 && refusal.to_string().contains("another job is writing"), "{refusal}");
}

#[test]
fn a_record_from_a_later_release_is_refused() {
    let fixture = Fixture::new();
    let plan = fixture.scratch.folder.join("_bucketmill/out/run-000001/plan.json");
    fixture
        .scratch
        .wait(fixture.scratch.store.put(&plan, r#"{"format_version": 99}"#.into(), Durability::Cached))
        .unwrap();
    assert!(fixture.run(|_| None).unwrap_err().to_string().contains("upgrade bucketmill"));
}
