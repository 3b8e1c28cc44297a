//! An input format for records of a fixed width, and an output format for Markdown tables.

use std::io::{Read, Write};

use bucketmill::arrow::datatypes::Schema;
use bucketmill::{Components, Context, Fallible, InputFormat, InputSplit, Output, OutputFormat, Published};
use serde::{Deserialize, Serialize};

/// Eight bytes of name, then four digits, with nothing between records.
const WIDTH: u64 = 12;

#[derive(Serialize, Deserialize)]
struct Sack {
    grain: String,
    kilos: i64,
}

#[derive(Clone)]
struct FixedWidth;

impl InputFormat for FixedWidth {
    type Record = Sack;

    fn is_splittable(&self, _url: &str) -> bool {
        true
    }

    fn splits(&self, _url: &str, size: u64, split_size: u64) -> Vec<u64> {
        (0..size).step_by(split_size.next_multiple_of(WIDTH) as usize).collect()
    }

    fn read(&self, split: &InputSplit, out: &mut Output<Sack>) -> Fallible {
        let (mut file, mut record) = (split.open_at(split.range().start), [0; WIDTH as usize]);
        for _ in split.range().step_by(WIDTH as usize) {
            file.read_exact(&mut record)?;
            let (grain, kilos) = (str::from_utf8(&record[..8])?, str::from_utf8(&record[8..])?);
            out.emit(Sack { grain: grain.trim_end().into(), kilos: kilos.parse()? })?;
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Markdown;

impl OutputFormat for Markdown {
    type Record = Sack;
    const EXTENSION: &str = "md";

    fn check(&self, _output: &str, columns: &Schema) -> Fallible {
        if columns.fields().len() == 2 { Ok(()) } else { Err("the table has room for only two columns".into()) }
    }

    fn begin(&mut self, file: &mut dyn Write, _: &Context) -> Fallible {
        Ok(writeln!(file, "| grain | kilos |\n|---|---|")?)
    }

    fn write(&mut self, sack: Sack, file: &mut dyn Write) -> Fallible {
        Ok(writeln!(file, "| {} | {} |", sack.grain.replace('|', "\\|"), sack.kilos)?)
    }

    fn commit(&self, published: &Published) -> Fallible {
        eprintln!("the tables are ready in {}: {}", published.output, published.files.join(", "));
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().input_format("fixed width", FixedWidth).output_format("markdown", Markdown))
}
