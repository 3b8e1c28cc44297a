//! The few lines that end a successful run.

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::plural;
use crate::counters::{Counter, ENGINE_GROUP};
use crate::error::printable;
use crate::run::records::Report;

pub(crate) fn summary(report: &Report, seconds: f64) -> String {
    let engine = Counter::ALL.iter().map(|counter| (counter.name().to_owned(), report.counters.engine(*counter)));
    let users = report.counters.iter().filter(|(group, ..)| *group != ENGINE_GROUP);
    let counters: Vec<(String, i64)> =
        engine.chain(users.map(|(group, name, total)| (printable(&format!("{group}: {name}")), total))).collect();
    let width = counters.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for (name, total) in counters {
        let total = format!("{}{}", if total < 0 { "-" } else { "" }, HumanCount(total.unsigned_abs()));
        text += &format!("  {name:width$} {total:>15}\n");
    }
    let (rows, bytes) = report.files.iter().fold((0, 0), |(rows, bytes), file| (rows + file.rows, bytes + file.bytes));
    let files = plural(report.files.len() as u64, "file");
    format!(
        "{text}{} succeeded in {seconds:.2} s: {} in {files} ({}) at {}",
        report.name,
        plural(rows, "row"),
        ByteSize(bytes),
        report.output
    )
}
