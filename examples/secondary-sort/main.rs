//! Secondary sort with a grouping comparator: each gauge's readings reach one call, in order of time.

use std::cmp::Ordering;

use bucketmill::{Comparator, Components, Fallible, Output, Reducer};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Gauge {
    gauge: String,
}

#[derive(Deserialize)]
struct Level {
    hour: i64,
    centimetres: i64,
}

#[derive(Serialize, Deserialize)]
struct Change {
    gauge: String,
    hour: i64,
    rise: i64,
}

#[derive(Clone)]
struct SameGauge;

impl Comparator for SameGauge {
    type Key = Gauge;

    fn compare(&self, a: &Gauge, b: &Gauge) -> Ordering {
        a.gauge.cmp(&b.gauge)
    }
}

#[derive(Clone)]
struct Changes;

impl Reducer for Changes {
    type Key = Gauge;
    type Value = Level;
    type Out = Change;

    fn reduce(&mut self, key: Gauge, levels: impl Iterator<Item = Level>, out: &mut Output<Change>) -> Fallible {
        let mut previous = None;
        for Level { hour, centimetres } in levels {
            if let Some(before) = previous.replace(centimetres) {
                out.emit(Change { gauge: key.gauge.clone(), hour, rise: centimetres - before })?;
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().comparator("same gauge", SameGauge).reducer("changes", Changes))
}
