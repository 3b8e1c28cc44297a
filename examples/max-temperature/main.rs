//! The highest temperature of each year. The reducer keeps its columns, so it serves as the combiner too.

use bucketmill::{Components, Fallible, Mapper, Output, Reducer};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Reading {
    day: String,
    celsius: f64,
}

#[derive(Serialize, Deserialize)]
struct Yearly {
    year: i32,
    celsius: f64,
}

#[derive(Clone)]
struct ByYear;

impl Mapper for ByYear {
    type In = Reading;
    type Out = Yearly;

    fn map(&mut self, reading: Reading, out: &mut Output<Yearly>) -> Fallible {
        out.emit(Yearly { year: reading.day[..4].parse()?, celsius: reading.celsius })
    }
}

#[derive(Clone)]
struct Warmest;

impl Reducer for Warmest {
    type Key = i32;
    type Value = f64;
    type Out = Yearly;

    fn reduce(&mut self, year: i32, readings: impl Iterator<Item = f64>, out: &mut Output<Yearly>) -> Fallible {
        out.emit(Yearly { year, celsius: readings.fold(f64::NEG_INFINITY, f64::max) })
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().mapper("by year", ByYear).reducer("warmest", Warmest))
}
