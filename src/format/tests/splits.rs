//! Any split size gives the same rows.

use arrow::array::StringArray;
use fastrand::Rng;

use super::*;
use crate::context::Context;
use crate::format::output;
use crate::job::Job;
use crate::store::{Staged, StagedWriter, StagingPlace};

/// A file's name, the options to read it with, its bytes and its rows.
pub(super) struct Sample {
    pub name: String,
    pub options: String,
    pub bytes: Vec<u8>,
    pub rows: Rows,
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn jumble(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..most)).map(|_| pick(random, pieces)).collect()
}

fn table(random: &mut Rng) -> Rows {
    let mut cell = || format!("v{}", jumble(random, &["a", "é", ",", "\"", "\n", "\r\n", "x y"], 4));
    (0..6).map(|_| vec![cell(), cell()]).collect()
}

fn lines(random: &mut Rng) -> (&'static str, String, String, Rows) {
    let body = jumble(random, &["\n", "\r\n", "\r", "a", "é", "some words ", "\u{feff}"], 16);
    let unix = body.strip_prefix('\u{feff}').unwrap_or(&body).replace("\r\n", "\n").replace('\r', "\n");
    let skipped = random.usize(..4) / 2 * 2;
    let rows = unix.lines().skip(skipped).map(|line| vec![line.to_owned()]).collect();
    ("txt", format!("skip_rows = {skipped}"), body, rows)
}

fn records(random: &mut Rng) -> (&'static str, String, String, Rows) {
    let delimiter = pick(random, &["|", "||", "|||", "ab", "aba", "abab", "aabaa", "é", "\n\n"]);
    let body = jumble(random, &[delimiter, delimiter, "|", "a", "b", "ab", "\n", "text"], 24);
    let rows = body.split_terminator(delimiter).map(|record| vec![record.to_owned()]).collect();
    ("txt", format!("delimiter = {delimiter:?}"), body, rows)
}

fn matches(random: &mut Rng) -> (&'static str, String, String, Rows) {
    let rows: Rows = (0..6).map(|_| vec![random.u8(..).to_string(), jumble(random, &["é", "a b"], 3)]).collect();
    let body = rows.iter().map(|row| format!("[{}] {}{}", row[0], row[1], pick(random, &["\n", "\r\n\n"]))).collect();
    ("log", r"pattern = '\[(?<n>\d+)\] (?<rest>.*)'".to_owned(), body, rows)
}

fn csv(random: &mut Rng) -> (&'static str, String, String, Rows) {
    let (line_end, mut rows) = (pick(random, &["\n", "\r\n", "\r"]), table(random));
    if random.bool() {
        rows.iter_mut().flatten().for_each(|cell| cell.retain(|c| !c.is_control()));
    }
    let quote = |cell: &String| {
        if cell.contains([',', '\n']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.clone() }
    };
    let lines: Vec<String> = rows.iter().map(|row| row.iter().map(quote).collect::<Vec<_>>().join(",")).collect();
    let (options, top) = match random.u8(..4) {
        0 => ("header = false", String::new()),
        1 => ("skip_rows = 1", format!("A title{line_end}a,b{line_end}")),
        2 => ("", format!("a,\"b{line_end}b\"{line_end}")),
        _ => ("", format!("a,b{line_end}")),
    };
    ("csv", options.to_owned(), format!("{}{top}{}", pick(random, &["", "\u{feff}"]), lines.join(line_end)), rows)
}

fn json(random: &mut Rng) -> (&'static str, String, String, Rows) {
    let rows = table(random);
    let line =
        |row: &Vec<String>| serde_json::json!({"a": row[0], "b": row[1]}).to_string() + pick(random, &["\n", "\r\n"]);
    ("jsonl", String::new(), rows.iter().map(line).collect(), rows)
}

/// Text in members and blocks of a few bytes each.
fn text_sample(random: &mut Rng, kind: usize, codec: Compression) -> Sample {
    let (extension, options, body, rows) = [lines, records, matches, csv, json][kind](random);
    let mut bytes = Vec::new();
    let mut members: Vec<&[u8]> = body.as_bytes().chunks(random.usize(20..120)).collect();
    members.insert(random.usize(..=members.len()), b"");
    for member in members {
        bytes.extend(compress(codec, member.chunks(random.usize(1..40).max(member.len() / 4))));
    }
    Sample { name: format!("t.{extension}{}", codec.suffix()), options, bytes, rows }
}

/// A file from our own writer, with a row group, a batch or a sync mark after every two rows.
fn written_sample(random: &mut Rng, output: &str, scratch: &Scratch) -> Sample {
    let (job, rows): (Job, Rows) = (toml::from_str(output).unwrap(), table(random));
    let column = |index: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("key", column(0)), ("value", column(1))]).unwrap();
    let (format, place) =
        (output::writer(&job, &batch.schema(), |_| unreachable!()).unwrap(), scratch.folder.join(random.u64(..)));
    let place = StagingPlace { target: place.clone(), waiting_place: place.clone(), upload_record: place };
    let mut file = format
        .create(StagedWriter::create(&scratch.store, place, 0).unwrap(), &batch, 1 << 20, &Context::default())
        .unwrap();
    crate::columns::slices(&batch, 2).for_each(|rows| file.write(&rows).and_then(|()| file.flush()).unwrap());
    let Staged::File { path, .. } = file.finish().unwrap().finish().unwrap().wait().unwrap() else {
        panic!("it is not on disk")
    };
    Sample {
        name: format!("t{}", format.suffix()),
        options: String::new(),
        bytes: std::fs::read(path.path().unwrap()).unwrap(),
        rows,
    }
}

pub(super) fn samples(seed: u64, codecs: &[Compression], scratch: &Scratch) -> Vec<Sample> {
    let mut random = Rng::with_seed(seed);
    let pairs = codecs.iter().flat_map(|codec| (0..5).map(move |kind| (kind, *codec)));
    let mut samples: Vec<Sample> = pairs.map(|(kind, codec)| text_sample(&mut random, kind, codec)).collect();
    if codecs.len() > 1 {
        let outputs = [
            "output.format = 'parquet'",
            "output.format = 'arrow'",
            "output.format = 'sequence'",
            "output = { format = 'sequence', compression = 'snappy' }",
            "output = { format = 'sequence', compression = 'deflate' }\n\
             properties.'mapreduce.output.fileoutputformat.compress.type' = 'RECORD'",
            "output = { format = 'tsv', compression = 'lzo' }",
        ];
        samples.extend(outputs.map(|output| written_sample(&mut random, output, scratch)));
    }
    samples
}

fn check(Sample { name, options, bytes, rows }: &Sample, sizes: impl Iterator<Item = u64>, scratch: &Scratch) {
    let file = scratch.write(name, bytes);
    for size in sizes.take_while(|size| *size <= file.size + 1) {
        let found = read_all(options, &file, size, scratch);
        let text = String::from_utf8_lossy(bytes);
        assert_eq!(
            found.as_ref().map_err(Error::to_string),
            Ok(rows),
            "{name} ({options}) in splits of {size}: {text:?}"
        );
    }
}

#[test]
fn every_format_and_codec_gives_the_same_rows_at_any_split_size() {
    let scratch = Scratch::new();
    for seed in 0..40 {
        samples(seed, &[Compression::None], &scratch)
            .iter()
            .for_each(|sample| check(sample, (1..12).chain((12..).step_by(7)), &scratch));
    }
    for seed in 0..4 {
        let sizes = || std::iter::successors(Some(1 + seed), |size| Some(3 * size + 1));
        samples(seed, &CODECS, &scratch).iter().for_each(|sample| check(sample, sizes(), &scratch));
    }
}

#[test]
fn any_rows_per_task_gives_the_same_rows() {
    let scratch = Scratch::new();
    for seed in 0..6 {
        for mut sample in samples(seed, &[Compression::None, Compression::Gzip], &scratch) {
            sample.options += &format!("\nrows_per_task = {}", 1 + seed);
            check(&sample, 0..1, &scratch);
        }
    }
}

#[test]
fn lines_may_be_longer_than_chunks_blocks_and_splits() {
    let (scratch, mut random) = (Scratch::new(), Rng::with_seed(1));
    let lines = [700_000, 0, 262_143, 32_767, 1].map(|length| (0..length).map(|_| random.digit(4)).collect::<String>());
    for (codec, end, options) in [
        (Compression::None, "\r\n", ""),
        (Compression::None, "||", "delimiter = '||'"),
        (Compression::Bzip2, "\r\n", ""),
    ] {
        let bytes = compress(codec, lines.join(end).as_bytes().chunks(150_000));
        let rows = lines.iter().map(|line| vec![line.clone()]).collect();
        let (file, rows): (_, Rows) = (scratch.write(&format!("long{}", codec.suffix()), bytes), rows);
        for size in [32_768, 100_001, 262_144, 700_001] {
            assert!(read_all(options, &file, size, &scratch).unwrap() == rows, "{codec} in splits of {size}");
        }
    }
}

#[test]
fn small_files_share_a_task_and_only_some_archives_are_split() {
    let scratch = Scratch::new();
    let sizes = [("a", 40), ("b", 0), ("c", 60), ("d", 230), ("e", 10), ("f.gz", 500), ("g.bz2", 150), ("h.lzo", 150)];
    let files = sizes.map(|(name, size)| scratch.write(name, vec![b'x'; size]));
    let text = choose::reader(&crate::job::Format::Text, &Input::default(), Vec::new(), |_| unreachable!()).unwrap();
    let lengths = |uses_offsets| {
        let tasks = Cutter { format: &*text, files: &files, io: &Reading::new(&scratch.store, 0) }.by_bytes(
            100,
            false,
            uses_offsets,
        );
        tasks
            .unwrap()
            .iter()
            .map(|task| format!("{:?}", task.iter().map(|split| split.length).collect::<Vec<_>>()))
            .collect::<String>()
    };
    assert_eq!(lengths(false), "[40, 60][100][100][30, 10][500][100][50][100][50]");
    assert_eq!(lengths(true), "[40, 60][100][100][30, 10][500][150][150]");
}

#[test]
fn files_of_nearly_one_size_leave_no_odd_task() {
    let scratch = Scratch::new();
    let text = choose::reader(&crate::job::Format::Text, &Input::default(), Vec::new(), |_| unreachable!()).unwrap();
    let io = Reading::new(&scratch.store, 0);
    let files_per_task = |sizes: &[usize]| {
        let write = |(index, size): (usize, &usize)| scratch.write(&format!("{index}.gz"), vec![b'x'; *size]);
        let files = Vec::from_iter(sizes.iter().enumerate().map(write));
        let tasks = Cutter { format: &*text, files: &files, io: &io }.by_bytes(100, false, false).unwrap();
        Vec::from_iter(tasks.iter().map(Vec::len))
    };
    assert_eq!(files_per_task(&[26, 25, 26, 25, 24, 25, 24, 25]), [4, 4]);
    assert_eq!(files_per_task(&[2; 100]), [50, 50]);
    assert_eq!(files_per_task(&[60, 51]), [1, 1]);
}
