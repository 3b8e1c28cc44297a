//! Files to rows and rows to files: listing, splits, codecs and a module for each format.

mod codec;
pub(crate) mod csv;
mod lines;
pub(crate) mod listing;
pub(crate) mod parquet;
mod source;
pub(crate) mod splits;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};

use self::codec::Codec;
use crate::api::{Context, Emit};
use crate::error::{Error, Lesson, Result};
use crate::job::{Format, Input};
use crate::store::{FileInfo, Store};

/// Reads the files of one input.
pub(crate) trait InputFormat: Send + Sync {
    /// Finds the columns from a sample of the files, and from the places that `lessons` name.
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description>;

    fn can_split(&self, file: &FileInfo) -> bool {
        Codec::of(file).is_none()
    }

    /// Moves each of the rising `offsets` forward to the start of a record, by reading the file.
    /// Called only if the [`Description`] asks for it.
    fn align(&self, _file: &FileInfo, _offsets: &mut [u64], _io: &Reading) -> Result<()> {
        Ok(())
    }

    /// Gives the records that start in `split`, with the `wanted` columns of the input's `schema`.
    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()>;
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

/// All the columns of an input, and those that a job uses.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    pub schema: SchemaRef,
    pub wanted: SchemaRef,
}

impl Columns {
    pub(crate) fn all(schema: &SchemaRef) -> Self {
        Self { schema: schema.clone(), wanted: schema.clone() }
    }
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

/// The reader for `format`. `declared` holds the types of the input's `columns`.
pub(crate) fn open(format: Format, input: &Input, declared: Vec<(String, DataType)>) -> Result<Arc<dyn InputFormat>> {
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
        let (first_format, first) = *found.get_or_insert((format, file));
        if format != first_format {
            return Err(Error::refused(format!(
                "the input mixes formats: {} is {first_format} and {} is {format}; narrow the path with a glob, or set `format`",
                first.url, file.url
            )));
        }
    }
    Ok(found.map_or(Format::Text, |(format, _)| format))
}

/// The position of `name` among `names`: an exact match or, failing that, the only one in any letter case.
pub(crate) fn find_name<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|other| other == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = names.enumerate().filter(|(_, other)| other.to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none()).map(|(position, _)| position)
    })
}

/// For each of a file's columns, its position among the input's. No two share one.
fn match_columns(known: &[&str], in_file: &[&str]) -> Vec<Option<usize>> {
    let mut taken: Vec<bool> = known.iter().map(|name| in_file.contains(name)).collect();
    let mut position = |name: &&str| {
        let position = find_name(known.iter().copied(), name)?;
        (known[position] == *name || !std::mem::replace(&mut taken[position], true)).then_some(position)
    };
    in_file.iter().map(&mut position).collect()
}

/// The union of the columns of several files, with what has been learnt about each.
pub(crate) struct ColumnUnion<T>(pub Vec<(String, T)>);

impl<T> ColumnUnion<T> {
    /// The positions of a file's columns. Those that are new are added with `initial`.
    pub(crate) fn admit(&mut self, in_file: &[&str], initial: impl Fn() -> T) -> Vec<usize> {
        let known: Vec<&str> = self.0.iter().map(|(name, _)| name.as_str()).collect();
        let matches = match_columns(&known, in_file);
        let mut add = |name: &str| {
            self.0.push((name.to_owned(), initial()));
            self.0.len() - 1
        };
        matches.into_iter().zip(in_file).map(|(position, name)| position.unwrap_or_else(|| add(name))).collect()
    }
}

/// For each wanted column, its position in a file, if it is there.
/// A column that the plan has not heard of calls for a new plan.
fn locate_columns(columns: &Columns, file: &FileInfo, in_file: &[&str]) -> Result<Vec<Option<usize>>> {
    let known: Vec<&str> = crate::columns::names(&columns.schema).collect();
    let matches = match_columns(&known, in_file);
    if let Some(new) = matches.iter().position(Option::is_none) {
        return Err(widen(file, 0, format!("has one more column, `{}`", in_file[new])));
    }
    let locate = |schema: &Schema, name: &str| matches.iter().position(|known| *known == schema.index_of(name).ok());
    Ok(crate::columns::names(&columns.wanted).map(|name| locate(&columns.schema, name)).collect())
}

/// Asks for a new plan whose sample includes the record at `offset`.
fn widen(file: &FileInfo, offset: u64, reason: String) -> Error {
    Error::replan(Lesson::Sample { file: file.url.to_string(), offset }, format!("{} {reason}", file.url))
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
