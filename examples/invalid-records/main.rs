//! Counts the records that cannot be used, by cause, and goes on. The job file counts some in SQL.

use bucketmill::{Components, Fallible, Mapper, Output};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
enum Invalid {
    MissingWeight,
    BadWeight,
}

#[derive(Serialize, Deserialize)]
struct Delivery {
    grain: String,
    kilos: u32,
}

#[derive(Clone)]
struct Parse;

impl Mapper for Parse {
    type In = String;
    type Out = Delivery;

    fn map(&mut self, line: String, out: &mut Output<Delivery>) -> Fallible {
        match line.split_once(' ').map(|(grain, kilos)| (grain, kilos.parse())) {
            None => out.count(Invalid::MissingWeight, 1),
            Some((_, Err(_))) => out.count(Invalid::BadWeight, 1),
            Some((grain, Ok(kilos))) => {
                out.count_named("deliveries", grain, 1);
                out.emit(Delivery { grain: grain.into(), kilos })?;
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().mapper("parse", Parse))
}
