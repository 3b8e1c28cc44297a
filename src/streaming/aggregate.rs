//! `-reducer aggregate`: each key is `Type:name`, and its type says what to make of its values.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use arrow::datatypes::SchemaRef;

use super::java::{decode, parse_double, print_float};
use super::{Records, record_schema, records};
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::operator::{Emit, Reduction, SortedInput};

type Start = fn() -> Total;

const TYPES: [(&str, Start); 8] = [
    ("LongValueSum", || Total::Long(None, i64::checked_add)),
    ("LongValueMax", || Total::Long(None, |a, b| Some(a.max(b)))),
    ("LongValueMin", || Total::Long(None, |a, b| Some(a.min(b)))),
    ("DoubleValueSum", || Total::Double(0.0)),
    ("StringValueMax", || Total::String(None, Ordering::Greater)),
    ("StringValueMin", || Total::String(None, Ordering::Less)),
    ("UniqValueCount", || Total::Unique(HashSet::new())),
    ("ValueHistogram", || Total::Histogram(HashMap::new())),
];

pub(crate) struct Aggregate {
    /// Whether it is the reducer. A combiner gives records that can be aggregated again.
    pub is_final: bool,
}

enum Total {
    Long(Option<i64>, fn(i64, i64) -> Option<i64>),
    Double(f64),
    /// With the order that a new value must have to replace it.
    String(Option<String>, Ordering),
    Unique(HashSet<String>),
    Histogram(HashMap<String, i64>),
}

impl Total {
    fn new(key: &[u8]) -> Result<Self> {
        let name = key.iter().position(|byte| *byte == b':').map(|colon| &key[..colon]);
        let found =
            TYPES.iter().find(|(known, _)| name.is_some_and(|name| name.eq_ignore_ascii_case(known.as_bytes())));
        found.map(|(_, start)| start()).ok_or_else(|| {
            let (key, types) = (excerpt(key), TYPES.map(|(known, _)| known).join(", "));
            Error::bad_input(format!(
                "`aggregate` got the key `{key}`; it must start with a colon after one of {types}"
            ))
        })
    }

    /// `None` if the value is not a number where it must be one, or the sum does not fit.
    fn add(&mut self, value: &str) -> Option<()> {
        match self {
            Self::Long(total, join) => {
                let value = value.parse().ok()?;
                *total = Some(total.map_or(Some(value), |total| join(total, value))?);
            }
            Self::Double(sum) => *sum += parse_double(value)?,
            Self::String(best, wins) => {
                if best.as_ref().is_none_or(|best| value.encode_utf16().cmp(best.encode_utf16()) == *wins) {
                    *best = Some(value.to_owned());
                }
            }
            Self::Unique(seen) => drop(seen.insert(value.to_owned())),
            Self::Histogram(counts) => {
                let (item, count) = value.rsplit_once('\t').unwrap_or((value, "1"));
                let total = counts.entry(item.to_owned()).or_default();
                *total = total.checked_add(count.parse().ok()?)?;
            }
        }
        Some(())
    }

    fn values(self, is_final: bool) -> Vec<String> {
        match self {
            Self::Long(total, _) => total.iter().map(i64::to_string).collect(),
            Self::Double(sum) => vec![print_float(sum)],
            Self::String(best, _) => best.into_iter().collect(),
            Self::Unique(seen) if is_final => vec![seen.len().to_string()],
            Self::Unique(seen) => seen.into_iter().collect(),
            Self::Histogram(counts) if is_final => vec![describe(counts.into_values().collect())],
            Self::Histogram(counts) => counts.into_iter().map(|(item, count)| format!("{item}\t{count}")).collect(),
        }
    }
}

/// The number of items, then the least, median, greatest and mean of their counts, and the standard deviation.
fn describe(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let items = counts.len();
    let mean = counts.iter().map(|count| i128::from(*count)).sum::<i128>() as f64 / items as f64;
    let deviation = (counts.iter().map(|count| (*count as f64 - mean).powi(2)).sum::<f64>() / items as f64).sqrt();
    format!(
        "{items}\t{}\t{}\t{}\t{}\t{}",
        counts[0],
        counts[items / 2],
        counts[items - 1],
        print_float(mean),
        print_float(deviation)
    )
}

impl Reduction for Aggregate {
    fn schema(&self) -> SchemaRef {
        record_schema()
    }

    fn run(&self, input: SortedInput, _: &Context, emit: Emit) -> Result<()> {
        let (mut out, mut key, mut open) = (Records::default(), Vec::new(), None::<Total>);
        let mut give = |key: &[u8], total: Option<Total>| {
            let printed = decode(key);
            let name = printed.split_once(':').filter(|_| self.is_final).map_or(key, |(_, name)| name.as_bytes());
            let mut values = total.into_iter().flat_map(|total| total.values(self.is_final));
            values.try_for_each(|value| out.push([name, value.as_bytes()], emit))
        };
        for sorted in input {
            for [next_key, value] in records(&sorted?.rows) {
                let total = match &mut open {
                    Some(total) if next_key == key => total,
                    _ => {
                        give(&key, open.take())?;
                        next_key.clone_into(&mut key);
                        open.insert(Total::new(&key)?)
                    }
                };
                total.add(&decode(value)).ok_or_else(|| {
                    let (key, value) = (excerpt(&key), excerpt(value));
                    Error::bad_input(format!(
                        "`aggregate` cannot add `{value}` to `{key}`: it is not such a number, or the sum overflows"
                    ))
                })?;
            }
        }
        give(&key, open)?;
        out.flush(emit)
    }
}
