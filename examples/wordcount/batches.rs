//! Word count with a mapper of Arrow batches: `cargo run --release --example wordcount-batches -- INPUT OUTPUT`

use std::sync::Arc;

use bucketmill::arrow::array::{AsArray, RecordBatch};
use bucketmill::arrow::datatypes::{DataType, Field, Schema};
use bucketmill::job::{Job, Stage};
use bucketmill::{BatchMapper, BatchOutput, Components, Fallible, Options};

#[global_allocator]
static ALLOCATOR: bucketmill::Allocator = bucketmill::Allocator;

#[derive(Clone)]
struct Words;

impl BatchMapper for Words {
    fn schema(&self, _: &Schema) -> Fallible<Schema> {
        Ok(Schema::new(vec![Field::new("word", DataType::Utf8View, true)]))
    }

    fn map(&mut self, rows: RecordBatch, out: &mut BatchOutput) -> Fallible {
        out.emit(&[Arc::new(bucketmill::split_words(rows["line"].as_string_view()))])
    }
}

fn main() -> Fallible {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("pass INPUT OUTPUT".into()) };
    let stage = Stage::new().mapper("words").key(["word"]).aggregate(["count(*) AS n"]);
    let job = Job::named("wordcount").input(input).stage(stage).output(output);
    bucketmill::run(job, Components::new().batch_mapper("words", Words), &Options::default())?;
    Ok(())
}
