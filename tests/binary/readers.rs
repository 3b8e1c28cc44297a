//! Other tools' files in, and our files out to other tools.

use std::io::Write;

use crate::sandbox::{Sandbox, WORD_COUNT};

#[test]
fn duckdb_polars_and_pyarrow_read_the_output_folder_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.python("other_readers.py", &["write", "in"]);
    sandbox.write("job.toml", "[[stage]]\nkey = ['id DESC']\npartition = 'range'\nreducers = 3");
    sandbox.bucketmill("run job.toml --input in --output out --split-size 50KB").succeeds();
    assert_eq!(sandbox.python("other_readers.py", &["check", "out"]), "3 ZSTD\n");
}

#[test]
fn every_member_of_an_archive_is_read_and_a_cut_one_is_an_error() {
    let gzip = |text: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text).and_then(|()| encoder.finish()).unwrap()
    };
    let bzip2 = |text: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |text: &[u8]| zstd::encode_all(text, 1).unwrap();
    for (name, members) in [
        ("a.gz", [gzip(b"a b"), gzip(b"\na\n")]),
        ("a.bz2", [bzip2(b"a b"), bzip2(b"\na\n")]),
        ("a.zst", [zstd(b"a b"), zstd(b"\na\n")]),
    ] {
        let (sandbox, archive) = (Sandbox::new(), members.concat());
        sandbox.write("job.toml", WORD_COUNT).write(name, &archive);
        sandbox.bucketmill(&format!("run job.toml --input {name} --output out --split-size 1")).succeeds();
        assert_eq!(sandbox.sorted_rows("out"), ["a,2", "b,1"]);
        sandbox.write(name, &archive[..archive.len() - 3]);
        sandbox
            .bucketmill(&format!("run job.toml --input {name} --output cut"))
            .exits(1, &format!("{name} is cut short"));
    }
}

#[test]
fn a_row_past_the_sample_that_needs_a_wider_type_starts_the_run_again() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", format!("n,rare\n{}0.5,9\n1,10\n", "1,\n".repeat(200_000)));
    sandbox.write("job.toml", "[[stage]]\nkey = []\nreduce.aggregate = ['sum(n)', 'max(rare)']");
    sandbox.bucketmill("run job.toml --input t.csv --output out --report report.json").exits(0, "starting again");
    assert_eq!((sandbox.rows("out"), sandbox.counter("MAP_INPUT_RECORDS")), (vec!["200001.5,10".to_owned()], 200_002));
    assert_eq!(sandbox.rows("t.csv").len(), 200_002);
}
