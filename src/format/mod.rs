//! Files to rows and rows to files: listing, splits, codecs and a module for each format.

mod codec;
pub(crate) mod columns;
pub(crate) mod csv;
mod lines;
pub(crate) mod listing;
pub(crate) mod parquet;
pub(crate) mod source;
pub(crate) mod splits;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

use self::codec::Codec;
use self::columns::Columns;
use crate::context::Context;
use crate::error::{Error, Lesson, Result};
use crate::job::{Format, Input};
use crate::operator::Emit;
use crate::store::{FileInfo, StagedWriter, Store};

/// Reads the files of one input.
pub(crate) trait InputFormat: Send + Sync {
    /// Finds the columns from a sample of the files, and from the places that `lessons` name.
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description>;

    fn can_split(&self, file: &FileInfo) -> bool {
        Codec::of(file).is_none()
    }

    /// Where a file's splits start, from 0 upwards, for splits of about `size`.
    fn split_starts(&self, file: &FileInfo, size: u64) -> Result<Vec<u64>> {
        Ok(if self.can_split(file) { splits::starts(file.size, size) } else { vec![0] })
    }

    /// Moves each of the rising `offsets` forward to the start of a record, by reading the file.
    /// Called only if the [`Description`] asks for it.
    fn align(&self, _file: &FileInfo, _offsets: &mut [u64], _io: &Reading) -> Result<()> {
        Ok(())
    }

    /// Gives the records that start in `split`, with the `wanted` columns of the input's `schema`.
    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()>;
}

/// Writes the part files of an output.
pub(crate) trait OutputFormat: Send + Sync {
    /// What follows the last dot in a part's name.
    fn extension(&self) -> &str;

    /// Starts a part for batches like `first`, which is not yet written. It may hold back `memory` bytes.
    fn create(
        &self,
        file: StagedWriter,
        first: &RecordBatch,
        memory: usize,
        context: &Context,
    ) -> Result<Box<dyn PartFile>>;
}

/// A part file that is being written.
pub(crate) trait PartFile {
    fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<StagedWriter>;
}

/// What planning learns from an input's files.
pub(crate) struct Description {
    pub schema: SchemaRef,
    /// About how many bytes of rows a byte of the files becomes.
    pub expansion: f64,
    pub needs_alignment: bool,
}

/// A range of bytes in a file. It owns the records that start in it.
pub(crate) struct Split<'a> {
    pub file: &'a FileInfo,
    pub range: Range<u64>,
}

/// What a reader needs to reach its bytes.
#[derive(Clone)]
pub(crate) struct Reading {
    pub store: Store,
    pub read_ahead: usize,
    pub context: Context,
    /// A sample is dropped if it goes wrong, so no time is spent on explaining why.
    pub is_sample: bool,
}

impl Reading {
    /// For a look at a small part of a file, which is not part of a task's progress.
    pub(crate) fn glance(store: &Store) -> Self {
        Self { store: store.clone(), read_ahead: 0, context: Context::default(), is_sample: false }
    }
}

/// The reader for `format`. `declared` holds the types of the input's `columns`, and `registered` finds a Rust format.
pub(crate) fn open(
    format: &Format,
    input: &Input,
    declared: Vec<(String, DataType)>,
    registered: impl FnOnce(&str) -> Result<Arc<dyn InputFormat>>,
) -> Result<Arc<dyn InputFormat>> {
    let csv_keys = [
        ("columns", !input.columns.is_empty()),
        ("infer", input.infer.is_some()),
        ("delimiter", input.delimiter.is_some()),
        ("header", input.header.is_some()),
        ("skip_rows", input.skip_rows.is_some()),
        ("quote", input.quote.is_some()),
        ("null", input.null.is_some()),
    ];
    match (format, csv_keys.iter().find(|(_, is_set)| *is_set)) {
        (Format::Csv | Format::Tsv, _) => Ok(Arc::new(csv::Csv::new(format, input, declared)?)),
        (Format::Rust(name), None) => registered(name).map_err(|error| error.at("format")),
        (Format::Text, None) => Ok(Arc::new(text::TextLines)),
        (Format::Parquet, None) => Ok(Arc::new(parquet::ParquetInput)),
        (_, Some((key, _))) => {
            let message = format!("`{key}` is for CSV, but the input is {format}; remove it, or set format = \"csv\"");
            Err(Error::refused(message).at(key))
        }
    }
}

/// The format that the files' names agree on. A name that says nothing means text.
pub(crate) fn detect(files: &[FileInfo]) -> Result<Format> {
    let any_data = files.iter().any(|file| file.size > 0);
    let mut found: Option<(Format, &FileInfo)> = None;
    for file in files.iter().filter(|file| file.size > 0 || !any_data) {
        let name = file.url.name().to_lowercase();
        let mut extensions = name.split('.').skip(1).collect::<Vec<_>>().into_iter().rev();
        let format = match extensions.nth(usize::from(Codec::of(file).is_some())) {
            Some("csv") => Format::Csv,
            Some("tsv" | "tab") => Format::Tsv,
            Some("parquet" | "parq" | "pq") => Format::Parquet,
            Some(
                other @ ("json" | "jsonl" | "ndjson" | "arrow" | "feather" | "seq" | "avro" | "orc" | "xlsx" | "zip"),
            ) => {
                return Err(Error::refused(format!(
                    "cannot read {}: .{other} files are not supported; convert it, or set format = \"text\" to get its lines",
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

/// The places to take a schema from, as file and offset, in the input's order.
/// `None` is the whole file: after a few wrong guesses, reading everything is quicker than guessing again.
fn sample_sites<'a>(files: &'a [FileInfo], lessons: &[Lesson]) -> Vec<(&'a FileInfo, Option<u64>)> {
    const SAMPLED_FILES: usize = 8;
    const MOST_GUESSES: usize = 3;
    let files: Vec<&FileInfo> = files.iter().filter(|file| file.size > 0).collect();
    let taught = lessons.iter().filter_map(|lesson| match lesson {
        Lesson::Sample { file: url, offset } => {
            Some((*files.iter().find(|file| file.url.to_string() == *url)?, Some(*offset)))
        }
        _ => None,
    });
    let mut sites: Vec<_> = taught.collect();
    if sites.len() >= MOST_GUESSES {
        return files.into_iter().map(|file| (file, None)).collect();
    }
    let spread = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES).max(1)).chain(files.last());
    sites.extend(spread.map(|file| (*file, Some(0))));
    sites.sort_by_key(|(file, offset)| (&file.url, *offset));
    sites.dedup();
    sites
}

#[cfg(test)]
pub(crate) mod testing {
    use arrow::util::display::{ArrayFormatter, FormatOptions};

    use super::*;

    /// Reads a file in splits of `size` as a run would, lessons included. Gives the cells as text.
    pub(crate) fn read_all(
        format: &dyn InputFormat,
        file: &FileInfo,
        size: u64,
        store: &Store,
    ) -> Result<Vec<Vec<String>>> {
        let (io, files, mut lessons) = (Reading::glance(store), [file.clone()], Vec::new());
        loop {
            let description = format.describe(&files, &lessons, &io)?;
            let mut rows = Vec::new();
            let mut collect = |batch: arrow::array::RecordBatch| {
                let options = FormatOptions::new().with_null("NULL");
                let cell = |column: &arrow::array::ArrayRef, row| {
                    ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string()
                };
                rows.extend(
                    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect()),
                );
                Ok(())
            };
            let tasks = splits::plan_tasks(format, &files, size, description.needs_alignment, &io)?;
            // Last first, so that a split that starts inside a record cannot count on an earlier one to object.
            let columns = Columns::all(&description.schema);
            let read = |split: &splits::FileRange, emit: Emit| format.read(&split.resolve(&files), &columns, &io, emit);
            let outcome = (tasks.iter().flatten().rev().try_for_each(|split| read(split, &mut |_| Ok(()))))
                .and_then(|()| tasks.iter().flatten().try_for_each(|split| read(split, &mut collect)));
            match outcome.as_ref().map_err(Error::kind) {
                Err(crate::error::ErrorKind::Replan(lesson)) if lessons.len() < 8 => lessons.push(lesson.clone()),
                _ => return outcome.map(|()| rows),
            }
        }
    }
}
