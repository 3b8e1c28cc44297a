//! `plan`, `cat`, and what `run` prints and exports.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::sandbox::{Ended, Sandbox, WORD_COUNT, http, wait_until};

#[test]
fn plan_shows_splits_columns_and_cost_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("t.csv", "a,b,c\n1,x,2026-01-01\n")
        .write("job.toml", "[[stage]]\nkey = ['b']\nreduce.aggregate = ['sum(a) AS s']");
    let command = "plan job.toml --input t.csv --output s3://lake/out --split-size 10";
    let plan: Value =
        serde_json::from_str(&sandbox.bucketmill(&format!("{command} --json")).succeeds().stdout).unwrap();
    assert_eq!(
        plan["inputs"][0]["splits"],
        json!([{"file": 0, "start": 0, "length": 10}, {"file": 0, "start": 10, "length": 11}])
    );
    assert_eq!(plan["inputs"][0]["columns_read"], json!(["a", "b"]));
    assert_eq!(plan["columns"], json!([{"name": "b", "type": "Utf8"}, {"name": "s", "type": "Int64"}]));
    assert!(plan["requests"]["dollars"].as_f64() > Some(0.0));
    let text = sandbox.bucketmill(command).succeeds().stdout;
    assert!(
        text.contains("2 splits")
            && text.contains("a Int64, b Utf8, c Date32")
            && text.contains("work: s3://lake/_bucketmill/out"),
        "{text}"
    );
    sandbox.bucketmill("plan job.toml --input nothing").exits(2, "does not exist");
    assert_eq!(sandbox.files(""), ["job.toml", "t.csv"]);
}

#[test]
fn cat_prints_a_table_csv_or_json_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "n,s\n1.5,\"\"\nNaN,\n2,\"a,\u{1b}\"\n");
    let cat = |flags: &str| sandbox.bucketmill(&format!("cat t.csv {flags}")).succeeds().stdout;
    assert_eq!(cat(""), "n,s\n1.5,\"\"\nNaN,\n2.0,\"a,\u{1b}\"\n");
    assert_eq!(cat("--format jsonl --limit 2"), "{\"n\":1.5,\"s\":\"\"}\n{\"n\":\"NaN\",\"s\":null}\n");
    assert!(cat("--format table").contains("| NaN | NULL     |\n| 2.0 | a,\\u{1b} |\n"));
    assert_eq!(cat("--input-format text -n 1"), "line\n\"n,s\"\n");
    sandbox.bucketmill("cat nothing").exits(2, "does not exist");
}

#[test]
fn cat_ends_quietly_when_its_reader_does() {
    let sandbox = Sandbox::new();
    let mut cat = sandbox.write("a.txt", "a line\n".repeat(100_000)).start("cat a.txt");
    drop(cat.stdout.take());
    assert_eq!(Ended::of(cat).succeeds().stderr, "");
}

#[test]
fn paths_in_the_file_are_relative_to_it_and_flags_come_from_the_environment_too() {
    let mut sandbox = Sandbox::new();
    sandbox
        .write("jobs/job.toml", "\u{feff}input.path = '../${day}.txt'\r\noutput.path = 'out'\r\n")
        .write("monday.txt", "a");
    sandbox
        .environment
        .extend([("BUCKETMILL_PARAM", "day=monday".to_owned()), ("BUCKETMILL_OVERWRITE", "true".to_owned())]);
    for _ in 0..2 {
        assert_eq!(sandbox.bucketmill("run jobs/job.toml").succeeds().stdout, "");
    }
    assert_eq!(sandbox.rows("jobs/out"), ["a"]);
    sandbox.environment.insert("BUCKETMILL_MEMORY", "1MiB".to_owned());
    sandbox.bucketmill("run jobs/job.toml").exits(2, "at least 64");
}

#[test]
fn the_summary_the_report_and_the_metrics_agree() {
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", WORD_COUNT).write("a.txt", "a b a\nc a\n");
    let mut run = sandbox.start(
        "run job.toml --input a.txt --output out --report report.json --metrics 127.0.0.1:0 --metrics-linger 100",
    );
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = lines.next().unwrap().replace("metrics are at ", "");
    wait_until(|| std::fs::metadata(sandbox.path("report.json")).unwrap().len() > 0);
    let (status, page) = http("GET", &url, b"", |_| {}).unwrap();
    let summary: Vec<String> = lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!((status, run.wait().unwrap().code()), (200, Some(0)));
    assert_eq!(summary[..2], ["map: 1/1 tasks, 100%", "reduce: 1/1 tasks, 100%"]);

    for (name, total) in [
        ("MAP_TASKS", 1),
        ("MAP_INPUT_RECORDS", 2),
        ("MAP_OUTPUT_RECORDS", 5),
        ("MAP_OUTPUT_BYTES", 5),
        ("COMBINE_INPUT_RECORDS", 5),
        ("COMBINE_OUTPUT_RECORDS", 3),
        ("SPILLED_RECORDS", 3),
        ("REDUCE_TASKS", 1),
        ("REDUCE_INPUT_GROUPS", 3),
        ("REDUCE_INPUT_RECORDS", 3),
        ("REDUCE_OUTPUT_RECORDS", 3),
        ("BAD_RECORDS", 0),
    ] {
        assert_eq!(sandbox.counter(name), total, "{name}");
        assert!(summary.contains(&format!("{name} {total}")), "{summary:?}");
        assert!(page.contains(&format!("\nbucketmill_{}_total {total}\n", name.to_lowercase())), "{page}");
    }
}
