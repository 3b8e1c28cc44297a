//! Hadoop's properties, under their old and new names.

mod table;

use std::collections::BTreeMap;

use arrow::ipc::CompressionType;

use self::table::{
    COMPRESSION_TYPE, Effect, OUTPUT_CODEC, OUTPUT_COMPRESS, PROPERTIES, Property, SHUFFLE_CODEC, SHUFFLE_COMPRESS,
};
pub(crate) use self::table::{IGNORES_SUBFOLDERS, RECURSIVE, REDUCES};
use crate::error::{Error, Result, nearest};
use crate::job::{Compression, Job, OutputFormat};
use crate::settings::Tuning;

/// Properties under these belong to Hadoop. Any others are the user's own.
const HADOOP_PREFIXES: [&str; 8] = ["mapreduce.", "mapred.", "io.", "yarn.", "dfs.", "fs.", "stream.", "hadoop."];

pub(crate) type Properties = BTreeMap<String, String>;

fn find(name: &str) -> Option<&'static Property> {
    let is_named = |known: &&str| *known == name || (known.ends_with('.') && name.starts_with(known));
    PROPERTIES.iter().find(|property| property.names.iter().any(is_named))
}

/// Every name of a property that has an effect, the current one first.
pub(crate) fn names_of(name: &str) -> Vec<&str> {
    let known =
        find(name).filter(|property| !matches!(property.effect, Effect::Refused(_)) && property.names.contains(&name));
    known.map_or(vec![name], |property| property.names.to_vec())
}

/// Joins settings from several places under their current names. Later ones win.
pub(crate) fn merge(settings: impl IntoIterator<Item = (String, String)>) -> Properties {
    settings.into_iter().map(|(name, value)| (names_of(&name)[0].to_owned(), value)).collect()
}

/// Refuses a property's value.
pub(crate) fn invalid(name: &str, text: &str, expected: &str) -> Error {
    Error::refused(format!("{name} is `{text}`, but must be {expected}"))
}

pub(crate) fn switch(properties: &Properties, name: &str) -> Result<Option<bool>> {
    let parse = |text: &String| text.trim().to_lowercase().parse().map_err(|_| invalid(name, text, "true or false"));
    properties.get(name).map(parse).transpose()
}

fn compression_type(properties: &Properties) -> Option<String> {
    properties.get(COMPRESSION_TYPE).map(|kind| kind.trim().to_uppercase())
}

/// Whether a SequenceFile's values are each compressed alone, and not in blocks, if the properties say.
pub(crate) fn compresses_by_record(properties: &Properties) -> Option<bool> {
    compression_type(properties).map(|kind| kind == "RECORD")
}

/// Carries out what the job's properties ask of it. Returns the tuning, and a line about each that has no effect.
pub(crate) fn apply(job: &mut Job) -> Result<(Tuning, Vec<String>)> {
    let (mut tuning, mut notices, is_streaming) = (Tuning::default(), Vec::new(), job.streaming.is_some());
    job.properties = merge(std::mem::take(&mut job.properties));
    for (name, text) in &job.properties {
        let Some(Property { effect, note, .. }) = find(name) else {
            notices.extend(HADOOP_PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then(|| unknown_notice(name)));
            continue;
        };
        match effect {
            Effect::Whole(range, set) => {
                let value = text.trim().parse().ok().filter(|value| range.contains(value));
                let limit = if *range.end() < u64::MAX { format!(" to {}", range.end()) } else { String::new() };
                let expected = format!("a whole number from {}{limit}", range.start());
                set(&mut tuning, value.ok_or_else(|| invalid(name, text, &expected))?);
            }
            Effect::Fraction(set) => {
                let value =
                    text.trim().trim_end_matches('f').parse().ok().filter(|value| (0.001..=1.0).contains(value));
                set(&mut tuning, value.ok_or_else(|| invalid(name, text, "a number from 0.001 to 1"))?);
            }
            Effect::Flag(set) => set(&mut tuning, switch(&job.properties, name)? == Some(true)),
            Effect::Switch => drop(switch(&job.properties, name)?),
            Effect::Streaming("") if !is_streaming => {
                notices.push(format!("the property {name} has no effect on a job file"))
            }
            Effect::Streaming(instead) if !is_streaming => {
                return Err(Error::refused(format!(
                    "the property {name} is for `streaming`; in a job file, use {instead}"
                )));
            }
            Effect::Needless => notices.push(format!("the property {name} has no effect here. {note}")),
            Effect::Refused(harmless) if !harmless.contains(&text.trim()) => {
                return Err(Error::refused(format!("the property {name} is not supported. {note}")));
            }
            Effect::Read | Effect::Fact | Effect::Streaming(_) | Effect::Refused(_) => {}
        }
    }
    if !is_streaming && job.properties.contains_key(REDUCES) && tuning.reducers.is_none() {
        return Err(Error::refused(format!("{REDUCES} is 0; in a job file, a stage with no `key` is map-only")));
    }
    tuning.shuffle_codec = shuffle_codec(&job.properties, &mut notices)?;
    tuning.wants_small_shuffle = switch(&job.properties, SHUFFLE_COMPRESS)? == Some(true);
    if job.output.compression.is_none() && job.output.table.is_none() {
        job.output.compression = output_codec(job, &mut notices)?;
    }
    Ok((tuning, notices))
}

fn unknown_notice(name: &str) -> String {
    let known = nearest(name, PROPERTIES.iter().flat_map(|property| property.names.iter().copied()));
    let hint = known
        .filter(|known| strsim::damerau_levenshtein(name, known) <= 3)
        .map(|known| format!("; did you mean {known}?"));
    format!("the property {name} has no effect here{}", hint.unwrap_or_default())
}

/// A codec by its Java class or its name in a job file.
fn codec(properties: &Properties, name: &str) -> Result<Option<Compression>> {
    let parse = |text: &String| {
        let in_package = format!("org.apache.hadoop.io.compress.{}", text.trim());
        let by_class = Compression::of_java_class(text.trim()).or(Compression::of_java_class(&in_package));
        by_class.or_else(|| serde_json::from_value(text.trim().to_lowercase().into()).ok()).ok_or_else(|| {
            Error::refused(format!(
                "{name} is `{text}`, which is not a known codec; use DefaultCodec, GzipCodec, BZip2Codec, ZStandardCodec, \
                 SnappyCodec or Lz4Codec in org.apache.hadoop.io.compress, or com.hadoop.compression.lzo.LzopCodec"
            ))
        })
    };
    properties.get(name).map(parse).transpose()
}

/// The nearest of the codecs that Arrow has.
fn zstd_or_lz4(codec: Compression) -> Compression {
    match codec {
        Compression::None => Compression::None,
        Compression::Zstd | Compression::Gzip | Compression::Deflate | Compression::Bzip2 => Compression::Zstd,
        _ => Compression::Lz4,
    }
}

fn note_change(asked: Compression, used: Compression, what: &str, notices: &mut Vec<String>) {
    let asked = asked.to_string();
    let asked = asked.trim_start_matches("hadoop-");
    notices.extend((asked != used.to_string()).then(|| format!("{what} cannot use {asked}, so it uses {used}")));
}

fn shuffle_codec(properties: &Properties, notices: &mut Vec<String>) -> Result<Option<CompressionType>> {
    let asked = codec(properties, SHUFFLE_CODEC)?.unwrap_or(Compression::Zstd);
    let asked = if switch(properties, SHUFFLE_COMPRESS)? == Some(false) { Compression::None } else { asked };
    note_change(asked, zstd_or_lz4(asked), "the shuffle", notices);
    Ok(match zstd_or_lz4(asked) {
        Compression::Zstd => Some(CompressionType::ZSTD),
        Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
        _ => None,
    })
}

fn output_codec(job: &Job, notices: &mut Vec<String>) -> Result<Option<Compression>> {
    let kind = compression_type(&job.properties);
    if let Some(kind) = kind.as_ref().filter(|kind| !["RECORD", "BLOCK", "NONE"].contains(&kind.as_str())) {
        return Err(invalid(COMPRESSION_TYPE, kind, "RECORD, BLOCK or NONE"));
    }
    let (format, asked) = (&job.output.format, codec(&job.properties, OUTPUT_CODEC)?);
    let asked = match (switch(&job.properties, OUTPUT_COMPRESS)?, format) {
        (_, OutputFormat::Rust(_)) => return Ok(None),
        (None, _) => {
            notices.extend(
                asked.map(|_| format!("the property {OUTPUT_CODEC} has no effect unless {OUTPUT_COMPRESS} is true")),
            );
            return Ok(None);
        }
        (Some(false), _) => Compression::None,
        (_, OutputFormat::Sequence) if kind.as_deref() == Some("NONE") => Compression::None,
        (Some(true), _) => asked.unwrap_or(Compression::Deflate),
    };
    let used = match (format, asked) {
        (OutputFormat::Parquet, Compression::Gzip | Compression::Deflate) => Compression::Gzip,
        (OutputFormat::Parquet, Compression::Snappy | Compression::HadoopSnappy) => Compression::Snappy,
        (OutputFormat::Parquet | OutputFormat::Arrow, _) => zstd_or_lz4(asked),
        _ => return Ok(Some(asked)),
    };
    note_change(asked, used, &format!("{format} output"), notices);
    Ok(Some(used))
}

#[cfg(test)]
mod tests;
