//! Jobs built in code, with Rust components.

use std::cmp::Ordering;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bucketmill::arrow::array::Int64Array;
use bucketmill::arrow::datatypes::{DataType, Field, Schema};
use bucketmill::job::{self, Job, Partition, Stage};
use bucketmill::{
    BatchOutput, BatchReducer, Combiner, Comparator, Components, Context, Counter, ErrorKind, Fallible, Mapper,
    Options, Output, OutputFormat, Partitioner, Published, Reducer, Report, SortedRows,
};
use serde::{Deserialize, Serialize};

use crate::sandbox::Sandbox;

fn job(sandbox: &Sandbox, stage: Stage) -> Job {
    let path = |name: &str| sandbox.path(name).display().to_string();
    Job::named("test").input(path("in")).stage(stage).output(path("out"))
}

/// Runs with the least memory that is allowed.
fn run(job: Job, components: Components) -> bucketmill::Result<Report> {
    let mut options = Options::default();
    (options.memory, options.overwrite) = (Some(64 << 20), true);
    bucketmill::run(job, components, &options)
}

fn with_input(name: &str, content: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("in/{name}"), content);
    sandbox
}

#[derive(Serialize, Deserialize)]
struct Pair {
    k: String,
    n: i64,
}

/// Gives a line's length, after a prefix from a property and a file. It panics the first time that it is used.
#[derive(Clone, Default)]
struct Flaky {
    calls: Arc<AtomicUsize>,
    prefix: String,
}

impl Mapper for Flaky {
    type In = String;
    type Out = Pair;

    fn setup(&mut self, context: &Context) -> Fallible {
        self.prefix =
            format!("{}{}", context.property("my.prefix").unwrap(), str::from_utf8(&context.file("more.txt")?)?);
        Ok(())
    }

    fn map(&mut self, line: String, out: &mut Output<Pair>) -> Fallible {
        out.count_named("mine", "calls", 1);
        assert!(self.calls.fetch_add(1, Relaxed) > 0, "the first call goes wrong");
        out.emit(Pair { k: self.prefix.clone() + &line, n: line.len() as i64 })
    }

    fn cleanup(&mut self, out: &mut Output<Pair>) -> Fallible {
        out.emit(Pair { k: "end".into(), n: 0 })
    }
}

#[test]
fn a_panic_fails_one_attempt_with_its_message() {
    let sandbox = with_input("a.txt", "ab\n");
    let mut job = job(&sandbox, Stage::new().mapper("flaky")).property("my.prefix", "1");
    job.files.push(sandbox.write("more.txt", "2").path("more.txt").display().to_string());
    let report = run(job, Components::new().mapper("flaky", Flaky::default())).unwrap();
    assert_eq!((sandbox.rows("out").join(" "), report.counters.get("mine", "calls")), ("12ab,2 end,0".to_owned(), 1));
    assert!(
        matches!(&report.failures[..], [only] if only.cause.contains("stage 1: the first call goes wrong")),
        "{report:?}"
    );
}

/// Checks that values rise, and counts them. Of the key `few` it reads only two.
#[derive(Clone)]
struct Rising;

impl Reducer for Rising {
    type Key = String;
    type Value = i64;
    type Out = Pair;

    fn reduce(&mut self, k: String, values: impl Iterator<Item = i64>, out: &mut Output<Pair>) -> Fallible {
        let mut n = 0;
        let is_sorted = values.take(if k == "few" { 2 } else { usize::MAX }).inspect(|_| n += 1).is_sorted();
        if is_sorted { out.emit(Pair { k, n }) } else { Err("the values do not rise".into()) }
    }
}

#[derive(Clone, Default)]
struct GroupSizes(Vec<i64>);

impl BatchReducer for GroupSizes {
    fn schema(&self, _: &Schema) -> Fallible<Schema> {
        Ok(Schema::new(vec![Field::new("size", DataType::Int64, false)]))
    }

    fn reduce(&mut self, sorted: SortedRows, _: &mut BatchOutput) -> Fallible {
        for (rows, is_new) in sorted.groups() {
            self.0.extend(is_new.then_some(0));
            *self.0.last_mut().unwrap() += rows.len() as i64;
        }
        Ok(())
    }

    fn cleanup(&mut self, out: &mut BatchOutput) -> Fallible {
        out.emit(&[Arc::new(Int64Array::from(self.0.clone()))])
    }
}

#[test]
fn a_reducer_streams_a_group_that_is_larger_than_its_memory() {
    let rows: String = (0..330_000i64)
        .map(|row| format!("{},{}\n", if row % 11 == 0 { "few" } else { "many" }, row * 7919 % 330_000))
        .collect();
    let sandbox = with_input("t.csv", format!("k,n\n{rows}"));
    for (reducer, expected) in [("rising", ["few,2", "many,300000"]), ("sizes", ["30000", "300000"])] {
        let components = Components::new().reducer("rising", Rising).batch_reducer("sizes", GroupSizes::default());
        let report = run(job(&sandbox, Stage::new().key(["k"]).order(["n"]).reducer(reducer)), components).unwrap();
        assert_eq!(sandbox.sorted_rows("out"), expected);
        assert!(report.counters.engine(Counter::SpilledRecords) >= 630_000);
    }
}

#[test]
fn a_row_that_cannot_be_read_fails_the_job_and_not_just_the_group() {
    let sandbox = with_input("t.csv", "k,n\na,1\na,\n");
    let error =
        run(job(&sandbox, Stage::new().key(["k"]).reducer("rising")), Components::new().reducer("rising", Rising))
            .unwrap_err();
    assert!(error.to_string().contains("column `n` has a null") && !sandbox.path("out").exists(), "{error}");
}

#[derive(Clone)]
struct AnyCase;

impl Comparator for AnyCase {
    type Key = String;

    fn compare(&self, a: &String, b: &String) -> Ordering {
        b.to_lowercase().cmp(&a.to_lowercase())
    }
}

#[test]
fn comparators_decide_the_order_and_the_groups() {
    let sandbox = with_input("t.csv", "k,n\na,3\nB,1\nA,2\nb,2\na,1\n");
    let rows = |group: Option<&str>, stage: Stage| {
        let mut stage = stage.key(["k"]).order(["n"]).reducer("rising");
        (stage.comparator.sort, stage.comparator.group) = (Some("any case".into()), group.map(String::from));
        let components = Components::new().reducer("rising", Rising).comparator("any case", AnyCase);
        run(job(&sandbox, stage), components)
            .map(|_| sandbox.rows("out").join(" "))
            .unwrap_or_else(|error| error.to_string())
    };
    assert_eq!(rows(None, Stage::new().partition(Partition::Range).reducers(3)), "B,1 b,1 A,1 a,2");
    assert_eq!(rows(Some("any case"), Stage::new().reducers(1)), "B,2 a,3");
    assert!(rows(Some("any case"), Stage::new()).contains("partition by what it compares"));
}

#[derive(Serialize, Deserialize)]
struct OnlyN {
    n: i64,
}

#[derive(Clone)]
struct Add;

impl Combiner for Add {
    type Value = OnlyN;

    fn combine(&mut self, total: &mut OnlyN, next: OnlyN) -> Fallible {
        total.n += next.n;
        Ok(())
    }
}

impl Partitioner for Add {
    type Key = String;

    fn partition(&self, _: String, partitions: u32) -> u32 {
        partitions
    }
}

#[test]
fn components_that_do_not_fit_the_stage_are_errors() {
    let sandbox = with_input("t.csv", "k,n,extra\na,1,x\n");
    let keyed = || Stage::new().name("totals").key(["k"]);
    for (stage, code, expected) in [
        (keyed().combiner("add"), 2, "has no field for `extra`"),
        (keyed().combiner("sizes"), 2, "a combiner must keep its columns"),
        (keyed().reducer("rising"), 2, "i64 cannot stand for the columns (n, extra)"),
        (keyed().reducer("risng"), 2, "unknown reducer `risng`; did you mean `rising`?"),
        (keyed().partition(Partition::Rust("add".into())).reducers(2), 1, "the partition index 2"),
    ] {
        let components = Components::new()
            .combiner("add", Add)
            .partitioner("add", Add)
            .reducer("rising", Rising)
            .batch_reducer("sizes", GroupSizes::default());
        let error = run(job(&sandbox, stage), components).unwrap_err();
        assert!(
            error.exit_code() == code
                && [expected, "stage `totals`"].iter().all(|text| error.to_string().contains(text)),
            "{error}"
        );
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_combiner_can_stand_before_an_aggregate() {
    let sandbox = with_input("t.csv", "n,k\n1,a\n2,a\n4,b\n");
    let stage = Stage::new().key(["k"]).combiner("add").aggregate(["sum(n) AS n"]);
    run(job(&sandbox, stage), Components::new().combiner("add", Add)).unwrap();
    assert_eq!(sandbox.sorted_rows("out"), ["a,3", "b,4"]);
}

/// Records what it is told. Its first commit fails.
#[derive(Clone, Default)]
struct Told(Arc<Mutex<Vec<String>>>);

impl OutputFormat for Told {
    type Record = i64;
    const EXTENSION: &str = "txt";

    fn check(&self, _: &str, columns: &Schema) -> Fallible {
        Ok(columns.index_of("n").map(drop)?)
    }

    fn write(&mut self, n: i64, file: &mut dyn Write) -> Fallible {
        Ok(writeln!(file, "{}", u8::try_from(n)?)?)
    }

    fn commit(&self, published: &Published) -> Fallible {
        let mut told = self.0.lock().unwrap();
        told.push(format!("commit {}", published.files.len()));
        if told.len() == 1 { Err("the catalog is down".into()) } else { Ok(()) }
    }

    fn abort(&self, _: &Published) -> Fallible {
        self.0.lock().unwrap().push("abort".into());
        Ok(())
    }
}

#[test]
fn an_output_format_checks_writes_commits_and_aborts() {
    let (sandbox, told) = (with_input("t.csv", "n\n7\n"), Told::default());
    let run = |select: &str| {
        let mut job = job(&sandbox, Stage::new().select([select]));
        job.output.format = job::OutputFormat::Rust("told".into());
        run(job, Components::new().output_format("told", told.clone()))
            .map_err(|error| error.kind().clone())
            .map(|report| report.run)
    };
    assert_eq!(run("n AS other"), Err(ErrorKind::Refused));
    assert_eq!((run("n"), sandbox.path("out/_SUCCESS").exists()), (Err(ErrorKind::Denied), false));
    assert_eq!((run("n"), sandbox.path("out/_SUCCESS").exists()), (Ok(Some(1)), true));
    assert_eq!(run("n * 100 AS n"), Err(ErrorKind::Failed));
    assert_eq!(
        (told.0.lock().unwrap().join(", "), sandbox.rows("out")),
        ("commit 1, commit 1, abort".to_owned(), vec!["7".to_owned()])
    );
}
