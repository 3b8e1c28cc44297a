//! The Hadoop properties that tune a run, under their old and new names.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::error::{Error, Result, nearest};
use crate::memory::MIB;
use crate::settings::Tuning;

struct Property {
    name: &'static str,
    old_name: &'static str,
    range: RangeInclusive<f64>,
    is_whole: bool,
    apply: fn(&mut Tuning, f64),
}

const fn whole(
    name: &'static str,
    old_name: &'static str,
    least: u32,
    most: u32,
    apply: fn(&mut Tuning, f64),
) -> Property {
    Property { name, old_name, range: least as f64..=most as f64, is_whole: true, apply }
}

const PROPERTIES: [Property; 7] = [
    whole("mapreduce.task.io.sort.mb", "io.sort.mb", 1, 2047, |tuning, value| {
        tuning.map_buffer = Some(value as usize * MIB)
    }),
    Property {
        name: "mapreduce.map.sort.spill.percent",
        old_name: "io.sort.spill.percent",
        range: 0.001..=1.0,
        is_whole: false,
        apply: |tuning, value| tuning.spill_fraction = value,
    },
    whole("mapreduce.task.io.sort.factor", "io.sort.factor", 2, 100_000, |tuning, value| {
        tuning.merge_factor = value as usize
    }),
    whole("mapreduce.reduce.shuffle.parallelcopies", "mapred.reduce.parallel.copies", 1, 1000, |tuning, value| {
        tuning.parallel_fetches = value as usize
    }),
    whole("mapreduce.map.maxattempts", "mapred.map.max.attempts", 1, 1000, |tuning, value| {
        tuning.map_attempts = value as u32
    }),
    whole("mapreduce.reduce.maxattempts", "mapred.reduce.max.attempts", 1, 1000, |tuning, value| {
        tuning.reduce_attempts = value as u32
    }),
    whole("mapreduce.job.reduces", "mapred.reduce.tasks", 1, 10_000, |tuning, value| {
        tuning.reducers = Some(value as u32)
    }),
];

/// Properties under these belong to Hadoop. Any others are the user's own.
const HADOOP_PREFIXES: [&str; 7] = ["mapreduce.", "mapred.", "io.", "yarn.", "dfs.", "fs.", "stream."];

/// Joins settings from several places under their new names. Later ones win.
pub(crate) fn merge(settings: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
    let new_name = |name: String| {
        PROPERTIES.iter().find(|property| property.old_name == name).map_or(name, |property| property.name.to_owned())
    };
    settings.into_iter().map(|(name, value)| (new_name(name), value)).collect()
}

/// The tuning that `properties` ask for, and a line about each of Hadoop's that has no effect.
pub(crate) fn tuning(properties: &BTreeMap<String, String>) -> Result<(Tuning, Vec<String>)> {
    let (mut tuning, mut notices) = (Tuning::default(), Vec::new());
    for (name, text) in properties {
        if let Some(property) = PROPERTIES.iter().find(|property| property.name == name) {
            let is_valid = |value: &f64| property.range.contains(value) && (!property.is_whole || value.fract() == 0.0);
            let value = text.trim().parse().ok().filter(is_valid).ok_or_else(|| {
                let kind = if property.is_whole { "whole number" } else { "number" };
                Error::refused(format!(
                    "{name} is `{text}`, but must be a {kind} from {} to {}",
                    property.range.start(),
                    property.range.end()
                ))
            })?;
            (property.apply)(&mut tuning, value);
        } else if HADOOP_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            let known = nearest(name, PROPERTIES.iter().flat_map(|property| [property.name, property.old_name]));
            let hint = known
                .filter(|known| strsim::damerau_levenshtein(name, known) <= 3)
                .map(|known| format!("; did you mean {known}?"));
            notices.push(format!("the property {name} has no effect here{}", hint.unwrap_or_default()));
        }
    }
    Ok((tuning, notices))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &[(&str, &str)]) -> Result<(Tuning, Vec<String>)> {
        tuning(&merge(settings.iter().map(|(name, value)| (name.to_string(), value.to_string()))))
    }

    #[test]
    fn the_last_setting_wins_under_either_name() {
        let (tuning, notices) =
            read(&[("mapreduce.task.io.sort.mb", "7"), ("io.sort.mb", "3"), ("mine", "x"), ("io.sort.facter", "2")])
                .unwrap();
        assert_eq!(tuning, Tuning { map_buffer: Some(3 * MIB), ..Tuning::default() });
        assert_eq!(notices, ["the property io.sort.facter has no effect here; did you mean io.sort.factor?"]);
    }

    #[test]
    fn refuses_values_out_of_range() {
        for setting in
            [("io.sort.mb", "0"), ("io.sort.mb", "1.5"), ("io.sort.spill.percent", "80"), ("io.sort.factor", "NaN")]
        {
            assert_eq!(read(&[setting]).unwrap_err().exit_code(), 2, "{setting:?}");
        }
    }
}
