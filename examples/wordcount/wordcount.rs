// cargo run --release --example wordcount -- INPUT OUTPUT

use bucketmill::job::{Job, Stage};
use bucketmill::{Combiner, Components, Fallible, Mapper, Options, Output, Reducer};

#[global_allocator]
static ALLOCATOR: bucketmill::Allocator = bucketmill::Allocator;

#[derive(serde::Serialize, serde::Deserialize)]
struct Count {
    word: String,
    n: i64,
}

#[derive(Clone)]
struct Words;

impl Mapper for Words {
    type In = String;
    type Out = Count;
    fn map(&mut self, line: String, out: &mut Output<Count>) -> Fallible {
        line.split_ascii_whitespace().try_for_each(|word| out.emit_fields((word, 1)))
    }
}

impl Combiner for Words {
    type Value = i64;
    fn combine(&mut self, total: &mut i64, next: i64) -> Fallible {
        *total += next;
        Ok(())
    }
}

impl Reducer for Words {
    type Key = String;
    type Value = i64;
    type Out = Count;
    fn reduce(&mut self, word: String, counts: impl Iterator<Item = i64>, out: &mut Output<Count>) -> Fallible {
        out.emit(Count { word, n: counts.sum() })
    }
}

fn main() -> Fallible {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("pass INPUT OUTPUT".into()) };
    let components = Components::new().mapper("split", Words).combiner("add", Words).reducer("sum", Words);
    let stage = Stage::new().mapper("split").key(["word"]).combiner("add").reducer("sum");
    bucketmill::run(Job::named("wordcount").input(input).stage(stage).output(output), components, &Options::default())?;
    Ok(())
}
