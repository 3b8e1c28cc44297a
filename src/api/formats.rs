//! The user's own input and output formats.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use serde::de::DeserializeOwned;

use super::record::{Binding, Record, Writer};
use super::{Component, Fallible, Output};
use crate::context::Context;
use crate::error::{Error, Lesson, Result};
use crate::format::columns::Columns;
use crate::format::source::Source;
use crate::format::{self, Description, PartFile, Reading, Split, Splitting, splits};
use crate::memory::KIB;
use crate::operator::Emit;
use crate::store::{FileInfo, StagedWriter};

const BUFFER: usize = 64 * KIB;

/// Reads records from files of any kind. The engine lists the files, and fetches their bytes.
pub trait InputFormat: Component {
    /// A struct whose fields are the input's columns.
    type Record: Record;

    /// Whether several tasks can each read a part of this file. By default they cannot.
    fn is_splittable(&self, _url: &str) -> bool {
        false
    }

    /// Where the splits of a splittable file of `size` bytes start: 0, then rising offsets.
    /// Each split ends where the next starts. By default, Hadoop's rule.
    fn splits(&self, _url: &str, size: u64, split_size: u64) -> Vec<u64> {
        splits::starts(size, split_size)
    }

    /// Gives the records that start in `split`. It may read past the split's end to finish the last.
    fn read(&self, split: &InputSplit, out: &mut Output<Self::Record>) -> Fallible;
}

/// A range of bytes in one file.
pub struct InputSplit<'a> {
    split: &'a Split<'a>,
    io: &'a Reading,
}

impl InputSplit<'_> {
    /// The file's path or URL.
    pub fn url(&self) -> String {
        self.split.file.url.to_string()
    }

    /// The size of the whole file.
    pub fn file_size(&self) -> u64 {
        self.split.file.size
    }

    /// The bytes that this split owns.
    pub fn range(&self) -> Range<u64> {
        self.split.range.clone()
    }

    /// The file from `offset` to its end, as it is stored. Reads fail if it has changed since it was listed.
    pub fn open_at(&self, offset: u64) -> impl BufRead + use<> {
        let (file, range) = (self.split.file, &self.split.range);
        let offset = offset.min(file.size);
        // A read from well before the split is for a header, and is not worth reading ahead for.
        let expected_end = if offset + BUFFER as u64 >= range.start { range.end.max(offset) } else { offset };
        BufReader::with_capacity(BUFFER, Source::new(file, offset..expected_end, self.io))
    }
}

pub(super) struct InputPlan<F>(pub F);

impl<F: InputFormat> format::InputFormat for InputPlan<F> {
    fn describe(&self, _: &[FileInfo], _: &[Lesson], _: &Reading) -> Result<Description> {
        Ok(Description { schema: Writer::<F::Record>::named()?.schema(), expansion: 1.0, needs_alignment: false })
    }

    fn splitting(&self, file: &FileInfo) -> Splitting {
        if self.0.is_splittable(&file.url.to_string()) { Splitting::Anywhere } else { Splitting::Never }
    }

    fn split_starts(&self, file: &FileInfo, size: u64) -> Result<Vec<u64>> {
        let starts = self.0.splits(&file.url.to_string(), file.size, size);
        if file.size > 0 && (starts.first() != Some(&0) || !starts.is_sorted() || starts.last() > Some(&file.size)) {
            return Err(Error::refused(format!(
                "the input format's splits of {} must start at 0 and rise within the file",
                file.url
            )));
        }
        Ok(starts)
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let mut pick_columns = |rows: RecordBatch| {
            let wanted = crate::columns::names(&columns.wanted).map(|name| rows[name].clone());
            emit(columns.assemble(wanted.collect(), rows.num_rows(), split.file, |_| split.range.start)?)
        };
        Output::collect(&io.context, &mut Writer::named()?, &mut pick_columns, |out| {
            self.0.read(&InputSplit { split, io }, out)
        })
    }
}

/// Writes part files of any kind. The engine stages them, and publishes those of the attempts that win.
/// Each part is written by its own clone.
pub trait OutputFormat: Component {
    /// A struct whose fields are columns by name, or the type of the only column.
    type Record: DeserializeOwned + 'static;

    /// What follows the dot in a part's name.
    const EXTENSION: &str;

    /// Called before any work, with the output's URL. An error refuses the job.
    fn check(&self, _output: &str, _columns: &Schema) -> Fallible {
        Ok(())
    }

    /// Called before a part's first record.
    fn begin(&mut self, _file: &mut dyn Write, _context: &Context) -> Fallible {
        Ok(())
    }

    /// Called for each record.
    fn write(&mut self, record: Self::Record, file: &mut dyn Write) -> Fallible;

    /// Called after a part's last record.
    fn end(&mut self, _file: &mut dyn Write) -> Fallible {
        Ok(())
    }

    /// Called once every part is in place, before `_SUCCESS` is written. After an error or a crash the
    /// same command calls it again, and so may another worker: it must be safe to repeat.
    fn commit(&self, _published: &Published) -> Fallible {
        Ok(())
    }

    /// Called when a run ends with nothing published. It too may be repeated.
    fn abort(&self, _published: &Published) -> Fallible {
        Ok(())
    }
}

/// What a run has put in its output folder.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Published {
    /// The folder's path or URL.
    pub output: String,
    /// Unique to the run, and the same each time that its commit is repeated.
    pub run_id: String,
    /// The names of the part files.
    pub files: Vec<String>,
}

/// An [`OutputFormat`] without its types.
pub(crate) trait AnyOutput: Send + Sync {
    fn plan(&self, output: &str, columns: &SchemaRef) -> Result<Arc<dyn format::OutputFormat>>;

    fn conclude(&self, published: &Published, is_committed: bool) -> Result<()>;
}

impl<F: OutputFormat> AnyOutput for F {
    fn plan(&self, output: &str, columns: &SchemaRef) -> Result<Arc<dyn format::OutputFormat>> {
        if !F::EXTENSION.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') || F::EXTENSION.is_empty() {
            return Err(Error::refused(format!(
                "the extension `{}` must be made of letters, digits and dots",
                F::EXTENSION
            )));
        }
        self.check(output, columns)?;
        let binding = Binding::of_all(columns)?;
        Ok(Arc::new(OutputPlan { format: self.clone(), binding: Arc::new(binding) }))
    }

    fn conclude(&self, published: &Published, is_committed: bool) -> Result<()> {
        Ok(if is_committed { self.commit(published) } else { self.abort(published) }?)
    }
}

struct OutputPlan<F: OutputFormat> {
    format: F,
    binding: Arc<Binding<F::Record>>,
}

impl<F: OutputFormat> format::OutputFormat for OutputPlan<F> {
    fn suffix(&self) -> String {
        format!(".{}", F::EXTENSION)
    }

    fn create(&self, file: StagedWriter, _: &RecordBatch, _: usize, context: &Context) -> Result<Box<dyn PartFile>> {
        let (mut format, mut file) = (self.format.clone(), BufWriter::with_capacity(BUFFER, file));
        format.begin(&mut file, context)?;
        Ok(Box::new(Part { format, binding: self.binding.clone(), file }))
    }
}

struct Part<F: OutputFormat> {
    format: F,
    binding: Arc<Binding<F::Record>>,
    file: BufWriter<StagedWriter>,
}

impl<F: OutputFormat> PartFile for Part<F> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut rows = self.binding.rows(batch.columns(), batch.num_rows())?;
        (0..batch.num_rows()).try_for_each(|row| Ok(self.format.write(rows.take(row)?, &mut self.file)?))
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.file.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Result<StagedWriter> {
        self.format.end(&mut self.file)?;
        Ok(self.file.into_inner().map_err(std::io::IntoInnerError::into_error)?)
    }
}
