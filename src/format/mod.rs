//! Files to rows and rows to files: listing, splits, codecs and a module for each format.

mod arrow;
pub(crate) mod bounds;
pub(crate) mod cells;
pub(crate) mod choose;
pub(crate) mod codec;
pub(crate) mod columns;
pub(crate) mod csv;
pub(crate) mod folders;
mod json;
pub(crate) mod lines;
pub(crate) mod listing;
pub(crate) mod output;
mod parquet;
pub(crate) mod rejects;
mod sample;
pub(crate) mod sequence;
pub(crate) mod source;
pub(crate) mod splits;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod typed;
mod whole;

use std::fmt::Display;
use std::ops::Range;

use ::arrow::array::RecordBatch;
use ::arrow::datatypes::SchemaRef;
use bytes::Bytes;
use bytesize::ByteSize;

use self::columns::Columns;
use self::rejects::Rejects;
use crate::context::Context;
use crate::error::{Error, Lesson, Result};
use crate::operator::Emit;
use crate::store::{FileInfo, Location, StagedWriter, Store};

const MOST_COLUMNS: usize = 20_000;

/// Reads the files of one input.
pub(crate) trait InputFormat: Send + Sync {
    /// Finds the columns from a sample of the files, and from the places that `lessons` name.
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description>;

    fn splitting(&self, file: &FileInfo) -> Splitting;

    /// Where the splits of a file that can have several start, from 0 upwards, for splits of about `size`.
    fn split_starts(&self, file: &FileInfo, size: u64) -> Result<Vec<u64>> {
        Ok(splits::starts(file.size, size))
    }

    /// Moves each of the rising `offsets` forward to the start of a record, by reading the file.
    /// Called only if the [`Description`] asks for it.
    fn align(&self, _file: &FileInfo, _offsets: &mut [u64], _io: &Reading) -> Result<()> {
        Ok(())
    }

    fn reads_empty_files(&self) -> bool {
        false
    }

    /// Gives the records that start in `split`, with the `wanted` columns of the input's `schema`.
    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()>;
}

/// How a file can be shared among tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Splitting {
    Never,
    /// Only the first split can tell its records' `_offset`.
    WithoutOffsets,
    Anywhere,
    /// Anywhere, and a split from a record's `_offset` starts with that record.
    AtRecords,
}

/// Writes the part files of an output.
pub(crate) trait OutputFormat: Send + Sync {
    /// What ends a part's name, with its dot.
    fn suffix(&self) -> String;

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

    /// About the bytes that it has yet to put in the file, before compression. It puts them there if that costs little.
    fn held_bytes(&mut self) -> Result<u64> {
        self.flush().map(|()| 0)
    }

    /// Puts as much as it can of those in the file.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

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
    pub largest_record: usize,
    /// The text that is parsed at a time.
    pub chunk_bytes: usize,
    pub context: Context,
    pub rejects: Rejects,
    /// The starts of files, or small ones whole, that have been fetched already.
    pub at_hand: Vec<(Location, Bytes)>,
    /// A sample is dropped if it goes wrong, so no time is spent on explaining why.
    pub is_sample: bool,
}

impl Reading {
    /// For a reader that is no part of a task, and fetches only what it is about to use.
    pub(crate) fn new(store: &Store, largest_record: usize) -> Self {
        let (store, context, rejects) = (store.clone(), Context::default(), Rejects::Fatal);
        Self {
            store,
            read_ahead: 0,
            largest_record,
            chunk_bytes: lines::CHUNK,
            context,
            rejects,
            at_hand: Vec::new(),
            is_sample: false,
        }
    }

    /// For a look at a small part of a file, which is not part of a task's progress.
    pub(crate) fn glance(&self) -> Self {
        Self { read_ahead: 0, context: Context::default(), ..self.clone() }
    }
}

/// Whether a file's name is that of a job's part file, ours or Hadoop's.
pub(crate) fn is_part_name(name: &str) -> bool {
    let rest = ["part-r-", "part-m-", "part-"].iter().find_map(|prefix| name.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 5)
}

/// Marks the errors for what would fit if there were more memory, or fewer tasks to share it.
pub(crate) const NEEDS_MEMORY: &str = "a larger --memory raises it";

fn too_large(what: &str, limit: usize, depends_on_memory: bool) -> String {
    let reason = if depends_on_memory { format!(" ({NEEDS_MEMORY})") } else { String::new() };
    format!("{what} is longer than the limit of {}{reason}", ByteSize(limit as u64))
}

/// Refuses a key of the job that `format` would ignore. `other` is a format that has it.
fn inapplicable(key: &str, format: impl Display, other: &str) -> Error {
    Error::refused(format!("`{key}` has no meaning for {format} files; remove it, or set format = \"{other}\"")).at(key)
}

fn unknown_columns() -> Error {
    Error::refused("the input's files are empty, so their columns are unknown; name them in `columns`")
}
