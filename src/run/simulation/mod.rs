//! The real scheduling and commit code, with a clock, a store and tasks that follow from a seed.
//!
//! `SEEDS=17..18 TRACE=1 cargo test no_schedule` replays one seed and prints its requests.

mod bucket;
mod tasks;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::{OptionFuture, join_all};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::bucket::{Bucket, Link, now};
use self::tasks::{Content, PLANTED, Pretender};
use super::entry::abandon;
use super::ledger::RunFolder;
use super::records::{Decision, Outcome};
use super::report::{Report, State};
use super::{Tokens, Worker};
use crate::error::Result;
use crate::front::options::Options;
use crate::front::streaming::Arguments;
use crate::job::Job;
use crate::plan::estimate::{self, InBucket};
use crate::plan::{Blueprint, Evidence};
use crate::store::Store;
use crate::store::testing::Scratch;

const MAPS: usize = 3;
const REDUCERS: usize = 2;
const WORK: &str = "s3://lake/_bucketmill/out";

fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

fn new_bucket(seed: u64) -> Bucket {
    Bucket {
        objects: InMemory::new(),
        random: fastrand::Rng::with_seed(seed),
        faults: 0.0,
        calm: Instant::now(),
        started: Instant::now(),
        links: 0,
        uploads: BTreeMap::new(),
        reads: 0,
        writes: 0,
        trace: 0,
        watch: Box::new(|_, _, _| {}),
        unguarded: &[],
    }
}

/// One command line, which is run again whenever its process crashes or exits with 75.
#[derive(Clone)]
struct Command {
    job: Job,
    options: Options,
    is_doomed: bool,
    bytes_per_second: Option<u64>,
}

impl Command {
    fn new(job: &str, options: Options) -> Self {
        let job = toml::from_str(&format!("output.path = 's3://lake/out'\n{job}")).unwrap();
        Self { job, options, is_doomed: false, bytes_per_second: None }
    }

    /// How it ended, and the runs that its last process worked on.
    async fn run(&self, bucket: &Arc<Mutex<Bucket>>, latest_start: u64) -> (Result<Report>, Vec<String>) {
        loop {
            let (link, mut job, runs) = (Link::new(bucket), self.job.clone(), Arc::<Mutex<Vec<String>>>::default());
            sleep(link.time(latest_start)).await;
            let Self { is_doomed, bytes_per_second, .. } = *self;
            let seed = link.bucket().random.u64(..);
            let worker = Worker {
                settings: self.options.settings(&mut job).unwrap().0,
                request: self.options.request(job, Arc::default()).unwrap(),
                store: Store::simulated("lake", Arc::new(link.clone())),
                monitor: Default::default(),
                executor: Box::new(Pretender { link: link.clone(), is_doomed, bytes_per_second, runs: runs.clone() }),
                tokens: Tokens(fastrand::Rng::with_seed(seed).into()),
            };
            let (sigterm, delay) = (CancellationToken::new(), link.fault(1, 5.0).map(|_| link.time(8000)));
            if let Some((sigterm, delay)) = Some(sigterm.clone()).zip(delay) {
                tokio::spawn(async move { (sleep(delay).await, sigterm.cancel()) });
            }
            match link.crash.run_until_cancelled(worker.run(&sigterm)).await {
                Some(Err(error)) if error.is_resumable() => {}
                Some(ending) => return (ending, runs.lock().unwrap().clone()),
                None => {}
            }
        }
    }
}

/// Aborts the latest run at some moment, as `clean --force` does, and dies before it closes the run.
async fn abandon_latest(bucket: &Arc<Mutex<Bucket>>) {
    let link = Link::new(bucket);
    sleep(link.time(8000)).await;
    let store = Store::simulated("lake", Arc::new(link.clone()));
    let abort = async {
        let ledger = RunFolder::latest(&store, &WORK.to_owned().try_into().unwrap()).await.ok()??;
        abandon(&ledger, PLANTED).await.ok()
    };
    link.crash.run_until_cancelled(abort).await;
}

fn files(objects: &InMemory, folder: &str) -> BTreeMap<String, bytes::Bytes> {
    let listed: Vec<_> = now(objects.list(Some(&folder.into())).try_collect()).unwrap();
    let read = |path: &Path| now(now(objects.get(path)).unwrap().bytes()).unwrap();
    listed.iter().map(|file| (file.location.to_string(), read(&file.location))).collect()
}

/// What the output folder holds.
#[derive(Debug, Default, Clone, PartialEq)]
struct Output {
    has_marker: bool,
    /// By run.
    parts: BTreeMap<String, Vec<Content>>,
}

impl Output {
    fn of(objects: &InMemory) -> Self {
        let mut files = files(objects, "out");
        let mut output = Self { has_marker: files.remove("out/_SUCCESS").is_some(), ..Self::default() };
        for content in files.values().map(|bytes| serde_json::from_slice::<Content>(bytes).unwrap()) {
            output.parts.entry(content.run.clone()).or_default().push(content);
        }
        output
    }

    /// The runs that have one part for each reducer, all made from one attempt at each map task.
    fn whole(&self) -> impl Iterator<Item = (&String, &Vec<Content>)> {
        self.parts.iter().filter(|(_, parts)| {
            let is_right = |part: &Content| part.mapped.len() == MAPS && part.mapped == parts[0].mapped;
            parts.iter().all(is_right) && parts.iter().map(|part| part.reducer).eq(0..REDUCERS as u32)
        })
    }

    fn is_one_whole_result(&self) -> bool {
        self.parts.len() == 1 && self.whole().count() == 1
    }
}

/// Whether the outcome of its run publishes the attempt that made a part.
fn is_chosen(objects: &InMemory, part: &Content) -> bool {
    let place = format!("{}/outcome", part.run.trim_start_matches("s3://lake/")).into();
    let outcome = now(now(objects.get(&place)).unwrap().bytes()).unwrap();
    let Outcome { decision, accounts, .. } = serde_json::from_slice(&outcome).unwrap();
    let mut winners = accounts.iter().flat_map(|account| &account.won);
    matches!(decision, Decision::Commit { .. }) && winners.any(|span| span.attempt == part.attempt)
}

/// Checks the output after every change to it.
#[derive(Default)]
struct Witness {
    /// Two work folders cannot take turns, so the marker is then only as good as their timing.
    doubts_marker: bool,
    has_had_result: bool,
    /// What the counter of each run that was seen whole must be.
    sums: BTreeMap<String, i64>,
    /// Kept, since a panic in a late write would end only that.
    violation: Option<String>,
}

impl Witness {
    fn see(&mut self, objects: &InMemory, path: &Path, run: u32) {
        if !path.as_ref().starts_with("out/") {
            return;
        }
        // The one known limit: a request about the marker that lands once its run is closed.
        let closed = format!("_bucketmill/out/run-{run:06}/closed").into();
        self.doubts_marker |= path.as_ref() == "out/_SUCCESS" && now(objects.head(&closed)).is_ok();
        let output = Output::of(objects);
        for (run, parts) in output.whole() {
            self.sums.insert(run.clone(), parts[0].mapped.iter().chain(parts.iter().map(|part| &part.reduced)).sum());
        }
        if let Some(part) = output.parts.values().flatten().find(|part| !is_chosen(objects, part)) {
            self.violation.get_or_insert(format!("{part:?} is published, against its run's outcome"));
        }
        let is_lost = self.has_had_result && output.whole().next().is_none();
        if is_lost || (output.has_marker && !self.doubts_marker && !output.is_one_whole_result()) {
            self.violation.get_or_insert(format!("after a change to {path}: {output:?}"));
        }
        self.has_had_result |= output.has_marker && output.is_one_whole_result();
    }
}

/// Returns a hash of all that happened.
async fn simulate(seed: u64, input: &str, unguarded: &'static [&'static str]) -> u64 {
    let (mut random, witness) = (fastrand::Rng::with_seed(seed), Arc::<Mutex<Witness>>::default());
    let seeing = witness.clone();
    let watch = Box::new(move |objects: &InMemory, path: &Path, run| seeing.lock().unwrap().see(objects, path, run));
    let bucket = Arc::new(Mutex::new(Bucket { watch, unguarded, ..new_bucket(seed) }));
    let job = format!(
        "input.path = '{input}'\nproperties = {{ 'mapreduce.task.timeout' = '45000', 'mapreduce.job.reduces' = '{REDUCERS}' }}"
    );
    let options =
        Options { memory: Some(1 << 30), threads: Some(random.usize(1..3)), split_size: Some(2), ..Options::default() };
    let mut command = Command::new(&format!("{job}\n[[stage]]\nkey = ['line']"), options);
    let (is_streaming, has_old, rivalry) = (random.u8(..6) == 0, random.bool(), random.u8(..5));
    if is_streaming {
        let arguments = Arguments::sort(&["-input", input, "-output", "s3://lake/out"].map(String::from)).unwrap();
        command.job = arguments.job(&Vec::from_iter(command.job.properties)).unwrap();
    } else if has_old {
        command.run(&bucket, 1).await.0.unwrap();
        command.options.overwrite = true;
    }
    let old = Output::of(&bucket.lock().unwrap().objects);
    (command.is_doomed, command.options.run_id) = (random.u8(..8) == 0, random.bool().then(|| "id".to_owned()));
    let mut commands = vec![command.clone(); random.usize(1..5)];
    let has_rival = rivalry == 0 || (rivalry == 1 && !is_streaming);
    if has_rival {
        let mut rival = Command { is_doomed: false, ..command.clone() };
        (rival.job.name, rival.options.run_id) = (Some("rival".to_owned()), random.bool().then(|| "other".to_owned()));
        rival.options.work = (rivalry == 1).then(|| "s3://lake/elsewhere".to_owned());
        witness.lock().unwrap().doubts_marker = rivalry == 1;
        commands.extend(vec![rival; random.usize(1..3)]);
    }
    let (storm, faults) = (Duration::from_secs(random.u64(10..120)), [0.0, 0.003, 0.01, 0.03, 0.1][random.usize(..5)]);
    {
        let bucket = &mut *bucket.lock().unwrap();
        (bucket.faults, bucket.calm) = (faults, Instant::now() + storm);
    }

    let latest_start = [10, 1000, 8000][random.usize(..3)];
    let is_abandoned = random.u8(..5) == 0;
    let workers = join_all(commands.iter().map(|command| command.run(&bucket, latest_start)));
    let all = futures::future::join(workers, OptionFuture::from(is_abandoned.then(|| abandon_latest(&bucket))));
    let (endings, _) =
        tokio::time::timeout(storm + Duration::from_secs(200), all).await.expect("the workers never ended");
    // Late writes land.
    sleep(Duration::from_secs(60)).await;

    let (bucket, witness) = (bucket.lock().unwrap(), witness.lock().unwrap());
    assert_eq!(witness.violation, None);
    let (output, all) = (Output::of(&bucket.objects), files(&bucket.objects, ""));
    let reports = all.iter().filter_map(|(path, bytes)| {
        Some((
            format!("s3://lake/{}", path.strip_suffix("/report.json")?),
            serde_json::from_slice::<Report>(bytes).unwrap(),
        ))
    });
    let succeeded: BTreeMap<String, Report> = reports.filter(|(_, report)| report.state == State::Succeeded).collect();
    for (run, report) in &succeeded {
        assert_eq!(Some(&report.counters.get("drawn", "sum")), witness.sums.get(run), "the counters of {run}");
    }
    match succeeded.keys().filter(|run| !old.parts.contains_key(*run)).collect::<Vec<_>>()[..] {
        [] => assert_eq!(output.parts, old.parts),
        ref new => {
            let is_right =
                |run: &String| if rivalry == 1 && has_rival { new.contains(&run) } else { new.last() == Some(&run) };
            assert!(output.is_one_whole_result() && output.parts.keys().all(is_right), "{new:?} left {output:?}");
            assert!(new.len() == 1 || has_rival || command.options.run_id.is_none(), "one id had the runs {new:?}");
        }
    }
    assert!(witness.doubts_marker || output.has_marker != output.parts.is_empty(), "{output:?}");
    for (ending, runs) in endings {
        match ending {
            Ok(report) => {
                let own = runs.iter().filter_map(|run| succeeded.get(run));
                assert!(
                    own.into_iter().all(|own| own.run == report.run),
                    "a worker went on after its run had succeeded"
                );
                let cause = report.error.unwrap_or_default();
                assert!(
                    cause.is_empty() || cause.contains(PLANTED) || cause.contains("timed out") || has_rival,
                    "{cause}"
                );
                assert!(cause.is_empty() || faults > 0.0 || command.is_doomed || has_rival || is_abandoned, "{cause}");
            }
            Err(error) => {
                let is_late = command.options.run_id.is_none() && error.to_string().contains("already exists");
                assert!(error.exit_code() == 2 && (has_rival || (is_late && runs.is_empty())), "{error}");
            }
        }
    }
    if faults == 0.0 {
        let left: Vec<_> = all
            .keys()
            .filter(|path| path.split("/run-").nth(1).is_some_and(|it| it.matches('/').count() > 1))
            .collect();
        assert!(left.is_empty() && bucket.uploads.is_empty(), "{left:?} and {} uploads are left", bucket.uploads.len());
    }
    bucket.trace
}

/// The seeds that fail.
fn try_seeds(seeds: std::ops::Range<u64>, unguarded: &'static [&'static str]) -> impl Iterator<Item = u64> {
    let scratch = Scratch::new();
    seeds.filter(move |seed| {
        let input = scratch.folder.join("in.txt");
        if !input.path().unwrap().exists() {
            scratch.write("in.txt", "a\nb\nc\n");
        }
        let run = || on_paused_clock(simulate(*seed, &input.to_string(), unguarded));
        std::panic::catch_unwind(run).is_err()
    })
}

#[test]
fn no_schedule_of_faults_gives_a_wrong_output_or_stops_a_run_for_good() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..1000".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let failed: Vec<u64> = try_seeds(first.parse().unwrap()..end.parse().unwrap(), &[]).take(5).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}

#[test]
fn the_checks_notice_a_record_that_two_workers_can_both_create() {
    // While claims hold, two workers seldom finish the same task.
    for unguarded in [&[".done", "sealed", "claim-"][..], &["outcome", "verdict"], &["plan.json"]] {
        assert!(try_seeds(0..1000, unguarded).next().is_some(), "{unguarded:?}");
    }
}

#[test]
fn a_seed_replays() {
    let scratch = Scratch::new();
    let input = scratch.write("in.txt", "a\nb\nc\n").url.to_string();
    let traces = [(); 2].map(|()| (0..20).map(|seed| on_paused_clock(simulate(seed, &input, &[]))).collect::<Vec<_>>());
    assert!(traces[0] == traces[1] && traces[0][0] != traces[0][1]);
}

/// Coordination is counted as it happens. The requests for the data are those that `plan` expects.
#[test]
fn a_terabyte_on_a_hundred_workers_costs_under_a_dollar() {
    let scratch = Scratch::new();
    let path = scratch.write("in.txt", "").url.path().unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(1_000_000_000_000).unwrap();
    let options = Options { memory: Some(16 << 30), threads: Some(4), ..Options::default() };
    let mut command = Command::new(&format!("input.path = {path:?}\n[[stage]]\nkey = ['line']"), options);
    command.bytes_per_second = Some(25_000_000);
    let coordination = on_paused_clock(async {
        let bucket = Arc::new(Mutex::new(new_bucket(1)));
        for (report, _) in join_all((0..100).map(|_| command.run(&bucket, 5000))).await {
            assert_eq!(report.unwrap().state, State::Succeeded);
        }
        let bucket = bucket.lock().unwrap();
        estimate::Estimate::of(bucket.reads, bucket.writes)
    });

    let settings = command.options.settings(&mut command.job).unwrap().0;
    let listing = scratch.wait(crate::plan::input::list_all(&command.job, &scratch.store)).unwrap();
    let evidence = Evidence { listing, lessons: Vec::new(), now: chrono::Utc::now() };
    let mut blueprint =
        Blueprint::draw(command.job.into(), &Default::default(), evidence, &settings, &scratch.store).unwrap();
    blueprint.plan.inputs[0].files[0].url = "s3://lake/in.txt".to_owned().try_into().unwrap();
    let data = estimate::estimate(&blueprint, &settings, InBucket { work: true, output: true });
    println!("coordination: {coordination:?}, data: {data:?}");
    assert!(coordination.dollars + data.dollars < 1.0);
}
