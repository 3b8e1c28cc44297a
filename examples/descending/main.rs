//! A sort comparator: version numbers, from the newest down.

use std::cmp::Ordering;

use bucketmill::{Comparator, Components};

#[derive(Clone)]
struct NewestFirst;

fn numbers(version: &str) -> impl Iterator<Item = Option<u64>> {
    version.trim_start_matches('v').split('.').map(|part| part.parse().ok())
}

impl Comparator for NewestFirst {
    type Key = String;

    fn compare(&self, a: &String, b: &String) -> Ordering {
        numbers(b).cmp(numbers(a))
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().comparator("newest first", NewestFirst))
}
