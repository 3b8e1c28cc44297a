//! Programs that misbehave, and what they leave.

use rustix::process::{Pid, test_kill_process};

use crate::minio::Minio;
use crate::sandbox::{Sandbox, text_and_counts, wait_until};

const RUN: &str = "run job.toml --input a.txt --output out --report report.json --overwrite";

fn with_mapper(script: &str, input: impl AsRef<[u8]>) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.environment.insert("TMPDIR", sandbox.path("tmp").display().to_string());
    sandbox
        .write("tmp/.keep", "")
        .write("a.txt", input)
        .write("map.sh", script)
        .write("job.toml", "[[stage]]\nmap.command = 'sh map.sh'");
    sandbox
}

#[test]
fn full_pipes_never_deadlock() {
    let input = "a line of some length, and more\n".repeat(100_000);
    for (script, rows) in [
        // It fills both of its outputs before it reads anything.
        ("yes out | head -n 500000; yes error | head -n 400000 >&2; cat > /dev/null", 500_000),
        ("head -c 3000000 /dev/zero >&2; tee /dev/stderr", 100_000),
        ("sort", 100_000),
        ("head -n 3", 3),
        ("exec >&- 2>&-; cat > /dev/null", 0),
    ] {
        let sandbox = with_mapper(script, &input);
        sandbox.bucketmill(&format!("{RUN} --threads 1")).succeeds();
        assert_eq!(
            (sandbox.counter("OUTPUT_RECORDS"), sandbox.counter("MAP_INPUT_RECORDS")),
            (rows, 100_000),
            "{script}"
        );
    }
}

#[test]
fn only_the_winning_attempt_counts_and_each_keeps_its_log() {
    let script =
        "cat; echo reporter:counter:g,n,5 >&2; echo reporter:counter:bucketmill,MAP_TASKS,9 >&2; echo hello >&2
        test -e $HOME/tried || { touch $HOME/tried; exit 1; }";
    let sandbox = with_mapper(script, "x\n");
    sandbox.bucketmill(RUN).exits(0, "will be tried again");
    assert_eq!(
        (
            sandbox.json("report.json")["counters"]["g"]["n"].as_i64(),
            sandbox.counter("MAP_TASKS"),
            sandbox.rows("out").len()
        ),
        (Some(5), 1, 1)
    );
    let folder = "_bucketmill/out/run-000001/logs";
    let logs: Vec<String> = sandbox
        .files(folder)
        .iter()
        .map(|log| std::fs::read_to_string(sandbox.path(folder).join(log)).unwrap())
        .collect();
    assert_eq!(logs, ["hello\n", "hello\n"]);
}

/// Whether the process whose id is in the file `pid` has ended. A zombie has, though its id is still taken.
fn has_ended(sandbox: &Sandbox) -> bool {
    let id = std::fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap();
    let is_zombie = std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    is_zombie || test_kill_process(Pid::from_raw(id).unwrap()).is_err()
}

#[test]
fn no_child_outlives_its_attempt() {
    let stray = "trap '' TERM; sleep 600 & echo $! > $HOME/new; mv $HOME/new $HOME/pid";
    for (ending, code) in [("cat", 0), ("exit 1", 1)] {
        let sandbox = with_mapper(&format!("{stray}; {ending}"), "x\n");
        sandbox.bucketmill(&format!("{RUN} -D mapreduce.map.maxattempts=1")).exits(code, "");
        wait_until(|| has_ended(&sandbox));
        assert_eq!(sandbox.files("tmp"), [".keep"]);
    }
    let sandbox = with_mapper(&format!("{stray}; wait"), "x\n");
    let mut worker = sandbox.start(RUN);
    wait_until(|| sandbox.path("pid").exists());
    worker.kill().and_then(|()| worker.wait()).unwrap();
    wait_until(|| has_ended(&sandbox) && sandbox.files("tmp") == [".keep"]);
}

#[test]
fn a_changed_script_never_reuses_old_work() {
    let sandbox = with_mapper("read line; test $line = a || { touch $HOME/stuck; sleep 600; }; echo old", "a\nb\n");
    let mut worker = sandbox.start(&format!("{RUN} --threads 1 --split-size 2"));
    wait_until(|| {
        sandbox.path("stuck").exists() && sandbox.files("_bucketmill").iter().any(|name| name.ends_with(".done"))
    });
    worker.kill().and_then(|()| worker.wait()).unwrap();
    sandbox.write("map.sh", "sed s/./new/").bucketmill(RUN).exits(0, "closing unfinished run 1");
    assert_eq!(sandbox.rows("out"), ["new", "new"]);
}

#[test]
fn arrow_batches_end_on_key_boundaries_and_files_travel_through_the_bucket() {
    let mut sandbox = Sandbox::new();
    let (minio, (text, counts)) = (Minio::start(&mut sandbox), text_and_counts(1, 20_000, 7));
    let script = "
import sys, pyarrow as pa
with pa.ipc.new_stream(sys.stdout.buffer, pa.schema({'n': pa.int64(), 'word': pa.string()})) as out:
    for batch in pa.ipc.open_stream(sys.stdin.buffer):
        out.write_table(pa.table(batch).group_by('word').aggregate([([], 'count_all')]).select([1, 0]).rename_columns(['n', 'word']))";
    minio.put("code/count.py", script);
    let job =
        "files = ['s3://lake/code/count.py']\n[[stage]]\nmap.select = ['unnest(words(line)) AS word']\nkey = ['word']
        reduce = { command = 'python count.py', protocol = 'arrow', columns = { word = 'varchar', n = 'int' } }";
    sandbox
        .write("a.txt", text)
        .write("job.toml", job)
        .bucketmill("run job.toml --input a.txt --output s3://lake/out")
        .succeeds();
    assert_eq!(sandbox.sorted_rows("s3://lake/out"), counts);
}
