//! Picks the reader for an input.

use std::sync::Arc;

use super::arrow::ArrowInput;
use super::cells::{Declared, Typing};
use super::csv::Csv;
use super::json::JsonLines;
use super::parquet::ParquetInput;
use super::sequence::SequenceInput;
use super::text::TextLines;
use super::whole::WholeFiles;
use super::{InputFormat, inapplicable};
use crate::error::{Error, Result};
use crate::job::{Compression, Format, Input};
use crate::store::FileInfo;

/// Read as text, these would give nonsense.
const UNSUPPORTED: [&str; 11] = ["avro", "orc", "xlsx", "xls", "zip", "tar", "tgz", "xz", "br", "7z", "rar"];

/// The reader for `format`. `declared` holds the input's `columns`, and `registered` finds a Rust format.
pub(crate) fn reader(
    format: &Format,
    input: &Input,
    declared: Vec<Declared>,
    registered: impl FnOnce(&str) -> Result<Arc<dyn InputFormat>>,
) -> Result<Arc<dyn InputFormat>> {
    check_keys(format, input)?;
    let typing = Typing { declared, infer: input.infer.unwrap_or(true) };
    Ok(match format {
        Format::Text => Arc::new(TextLines::new(input, typing)?),
        Format::Csv | Format::Tsv => Arc::new(Csv::new(format, input, typing)?),
        Format::Jsonl => Arc::new(JsonLines::new(input, typing)?),
        Format::Parquet => Arc::new(ParquetInput(typing)),
        Format::Arrow => Arc::new(ArrowInput(typing)),
        Format::Sequence => Arc::new(SequenceInput(typing)),
        Format::File => Arc::new(WholeFiles { typing, compression: input.compression.unwrap_or(Compression::None) }),
        Format::Rust(name) => registered(name).map_err(|error| error.at("format"))?,
    })
}

/// Refuses a key that the format would ignore.
fn check_keys(format: &Format, input: &Input) -> Result<()> {
    let csv = matches!(format, Format::Csv | Format::Tsv);
    let text = *format == Format::Text;
    let lines = csv || text || *format == Format::Jsonl;
    let keys = [
        ("pattern", input.pattern.is_some(), text, "text"),
        ("header", input.header.is_some(), csv, "csv"),
        ("quote", input.quote.is_some(), csv, "csv"),
        ("skip_empty_rows", input.skip_empty_rows.is_some(), csv, "csv"),
        ("delimiter", input.delimiter.is_some(), csv || text, "csv"),
        ("null", input.null.is_some(), csv || text, "csv"),
        ("infer", input.infer.is_some(), lines, "csv"),
        ("skip_rows", input.skip_rows.is_some(), lines, "csv"),
        ("encoding", input.encoding.is_some(), lines, "csv"),
        ("compression", input.compression.is_some(), lines || *format == Format::File, "text"),
        ("columns", !input.columns.is_empty(), !matches!(format, Format::Rust(_)), "csv"),
    ];
    let ignored = keys.into_iter().find(|(_, is_set, applies, _)| *is_set && !applies);
    ignored.map_or(Ok(()), |(key, _, _, other)| Err(inapplicable(key, format, other)))
}

/// The format that the files' names agree on. A name that says nothing means text, and so does a pattern.
pub(crate) fn detect(input: &Input, files: &[FileInfo]) -> Result<Format> {
    let any_data = files.iter().any(|file| file.size > 0);
    let mut found: Option<(Format, &FileInfo)> = None;
    for file in files.iter().filter(|file| (file.size > 0 || !any_data) && input.pattern.is_none()) {
        let name = file.url.name().to_lowercase();
        let mut extensions = name.split('.').skip(1).collect::<Vec<_>>().into_iter().rev();
        let format = match extensions.nth(usize::from(Compression::of(file) != Compression::None)) {
            Some("csv") => Format::Csv,
            Some("tsv" | "tab") => Format::Tsv,
            Some("json" | "jsonl" | "ndjson") => Format::Jsonl,
            Some("parquet" | "parq" | "pq") => Format::Parquet,
            Some("arrow" | "arrows" | "feather" | "ipc") => Format::Arrow,
            Some("seq" | "sequence") => Format::Sequence,
            Some(other) if UNSUPPORTED.contains(&other) => {
                return Err(Error::refused(format!(
                    "cannot read {}: .{other} files are not supported; convert it, or set format = \"file\" to get its bytes",
                    file.url
                )));
            }
            _ => Format::Text,
        };
        let (first_format, first) = found.get_or_insert((format.clone(), file));
        if format != *first_format {
            return Err(Error::refused(format!(
                "the input mixes formats: {} is {first_format} and {} is {format}; narrow the path with a glob, or set `format`",
                first.url, file.url
            )));
        }
    }
    Ok(found.map_or(Format::Text, |(format, _)| format))
}
