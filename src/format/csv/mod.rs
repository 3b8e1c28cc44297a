//! CSV and TSV files.
//!
//! Only a read from the start of a file can tell whether a line break is inside quotes. So splits
//! assume that it is not, and each checks that its last record ends where the next split starts.
//! If one does not, the run starts again with splits that planning has aligned by reading the file.

mod records;
pub(crate) mod scan;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field};

use self::records::Records;
use self::table::Table;
use self::values::Guess;
use super::columns::{ColumnUnion, Columns, find_name, locate_columns, widen};
use super::lines::Lines;
use super::{Description, InputFormat, Reading, Split, codec, sample_sites};
use crate::columns::schema_of;
use crate::error::{Error, ErrorKind, Lesson, Result, excerpt, unknown};
use crate::job::{Format, Input};
use crate::memory::KIB;
use crate::operator::Emit;
use crate::store::FileInfo;

/// The text that types are guessed from, at each place that is sampled.
const SAMPLE_BYTES: u64 = 256 * KIB as u64;

pub(super) struct Csv {
    /// `None` is found in each file.
    delimiter: Option<u8>,
    /// Whether tabs are the delimiter of a file whose first row has one, or has no delimiter at all.
    prefers_tabs: bool,
    quote: Option<u8>,
    null: String,
    /// `None` means that there is one, unless it looks like data.
    header: Option<bool>,
    skip_rows: u32,
    infer: bool,
    declared: Vec<(String, DataType)>,
}

impl Csv {
    pub(super) fn new(format: &Format, input: &Input, declared: Vec<(String, DataType)>) -> Result<Self> {
        let byte = |key: &str, text: &str| match text.as_bytes() {
            [] => Ok(None),
            [byte] if !b"\r\n".contains(byte) => Ok(Some(*byte)),
            _ => Err(Error::refused(format!("`{key}` must be one ASCII character, and not a line end")).at(key)),
        };
        let delimiter = byte("delimiter", &input.delimiter.map(String::from).unwrap_or_default())?;
        let quote = byte("quote", input.quote.as_deref().unwrap_or("\""))?;
        if delimiter.is_some() && delimiter == quote {
            return Err(Error::refused("`delimiter` and `quote` must differ").at("delimiter"));
        }
        Ok(Self {
            delimiter,
            prefers_tabs: *format == Format::Tsv,
            quote,
            null: input.null.clone().unwrap_or_default(),
            header: input.header,
            skip_rows: input.skip_rows.unwrap_or(0),
            infer: input.infer.unwrap_or(true),
            declared,
        })
    }

    fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    /// Distinct names for the fields of a file's first record.
    fn name_columns(&self, fields: impl Iterator<Item = String>) -> Vec<String> {
        let mut taken = HashSet::new();
        let name = |(index, field): (usize, String)| {
            let given =
                if self.has_header() { field.trim() } else { self.declared.get(index).map_or("", |(name, _)| name) };
            let name = if given.is_empty() { unnamed(index) } else { given.to_owned() };
            let mut choices = std::iter::once(name.clone()).chain((1..).map(|copy| format!("{name}_{copy}")));
            choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default()
        };
        fields.enumerate().map(name).collect()
    }

    /// Whether `columns` gives the type of the column at `position` among `names`.
    fn declaration<'a>(&self, names: impl Iterator<Item = &'a str> + Clone, position: usize) -> Option<&DataType> {
        let mut declared = self.declared.iter();
        declared.find(|(name, _)| find_name(names.clone(), name) == Some(position)).map(|(_, data_type)| data_type)
    }

    /// Taking a title for the header would misname every column, and taking a row of data would lose it.
    fn check_header(&self, file: &FileInfo, guesses: &[(String, Guess)]) -> Result<()> {
        // Data frames write their index as a first column with no name.
        let is_unnamed = |(index, (name, guess)): (usize, &(String, Guess))| {
            index > 0 && *name == unnamed(index) && !guesses[0].0.starts_with("column") && !guess.data_type().is_null()
        };
        if let Some(index) = guesses.iter().enumerate().position(is_unnamed).filter(|_| self.header.is_none()) {
            return Err(Error::refused(format!(
                "the first row of {} has no name for column {}; if it is a title, set `skip_rows`, and if not, set header = true",
                file.url,
                index + 1
            )));
        }
        let typed =
            guesses.iter().filter(|(_, guess)| !matches!(guess.data_type(), DataType::Null | DataType::Utf8View));
        let looks_like_data = |(name, guess): &(String, Guess)| {
            let mut with_name = guess.clone();
            with_name.observe(name.as_bytes());
            with_name.data_type() != DataType::Utf8View
        };
        if self.header.is_none() && typed.clone().count() > 0 && typed.clone().all(looks_like_data) {
            let message =
                format!("the first row of {} could be data or a header; set header = false or header = true", file.url);
            return Err(Error::refused(message));
        }
        Ok(())
    }

    fn read_records(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let glance = Reading::glance(&io.store);
        let mut records = Records::open(self, split, io, &glance)?;
        let positions =
            locate_columns(columns, split.file, &records.names.iter().map(String::as_str).collect::<Vec<_>>())?;
        let is_declared = |field: &Field| {
            let position = columns.schema.index_of(field.name());
            position.is_ok_and(|position| self.declaration(crate::columns::names(&columns.schema), position).is_some())
        };
        let wanted: Vec<_> =
            columns.wanted.fields().iter().zip(positions).map(|(field, at)| (field, at, is_declared(field))).collect();
        records.visit(|table, lines| {
            let column =
                |&(field, position, is_declared): &(&std::sync::Arc<Field>, Option<usize>, bool)| match position {
                    Some(position) => parse_column(split.file, lines, table, (field, position), is_declared),
                    None => Ok(new_null_array(field.data_type(), table.rows())),
                };
            let offset = |row: usize| table.offset + u64::from(table.scan.records[row].start);
            emit(columns.assemble(
                wanted.iter().map(column).collect::<Result<_>>()?,
                table.rows(),
                split.file,
                offset,
            )?)?;
            Ok(true)
        })
    }
}

fn unnamed(index: usize) -> String {
    format!("column{index}")
}

fn parse_column(
    file: &FileInfo,
    lines: &Lines,
    table: &Table,
    (field, position): (&Field, usize),
    is_declared: bool,
) -> Result<ArrayRef> {
    let (name, data_type) = (field.name(), field.data_type());
    let parsed = if is_declared { table.declared(position, data_type) } else { table.guessed(position, data_type) };
    parsed.map_err(|row| {
        let start = table.scan.records[row].start;
        let (offset, value) = (table.offset + u64::from(start), excerpt(table.field_text(row, position).as_bytes()));
        if !is_declared {
            return widen(
                file,
                offset,
                format!("has `{value}` in column `{name}`, which needs a wider type than {data_type}"),
            );
        }
        let problem = format!(
            "`{value}` in column `{name}` is not a valid {data_type}; mend the value, or change the type in `columns`"
        );
        lines.bad_record(offset, &table.text.bytes()[start as usize..], problem)
    })
}

impl InputFormat for Csv {
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description> {
        let mut union = ColumnUnion(Vec::<(String, Guess)>::new());
        let mut needs_alignment = lessons.contains(&Lesson::AlignSplits);
        let sites = sample_sites(files, lessons);
        for &(file, offset) in &sites {
            let start = offset.unwrap_or(0);
            let mut records = Records::open(self, &Split { file, range: start..file.size }, io, io)?;
            let positions = union.admit(&records.names.iter().map(String::as_str).collect::<Vec<_>>(), Guess::default);
            records.visit(|table, lines| {
                for (column, &position) in positions.iter().enumerate() {
                    table.values(column).flatten().for_each(|value| union.0[position].1.observe(value));
                }
                Ok(offset.is_none() || lines.offset() < start + SAMPLE_BYTES / 2)
            })?;
            needs_alignment |= records.scan.has_quoted_line_ends;
            self.check_header(file, &union.0)?;
        }
        if union.0.is_empty() {
            union.0.extend(self.declared.iter().map(|(name, _)| (name.clone(), Guess::default())));
        }
        if union.0.is_empty() {
            return Err(Error::refused(
                "the input's files are empty, so their columns are unknown; name them in `columns`",
            ));
        }
        let names = union.0.iter().map(|(name, _)| name.as_str());
        if let Some((name, _)) = self.declared.iter().find(|(name, _)| find_name(names.clone(), name).is_none()) {
            return Err(unknown("column", name, names).at(format!("columns.{name}")));
        }
        let data_type = |position: usize, guess: &Guess| match self.declaration(names.clone(), position) {
            Some(declared) => declared.clone(),
            None if self.infer => guess.data_type(),
            None => DataType::Utf8View,
        };
        let schema =
            schema_of(union.0.iter().enumerate().map(|(position, (name, guess))| (name, data_type(position, guess))));
        Ok(Description { schema, expansion: codec::expansion(files), needs_alignment })
    }

    fn align(&self, file: &FileInfo, offsets: &mut [u64], io: &Reading) -> Result<()> {
        let mut records = Records::open(self, &Split { file, range: 0..file.size }, io, io)?;
        offsets.iter_mut().try_for_each(|offset| records.skip_records(*offset).map(|(start, _)| *offset = start))
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let error = match self.read_records(split, columns, io, emit) {
            Err(error) if split.range.start > 0 && self.quote.is_some() && !io.is_sample && !error.is_resumable() => {
                error
            }
            outcome => return outcome,
        };
        // If the split started inside a record, its rows were nonsense and so is the error.
        if *error.kind() != ErrorKind::Replan(Lesson::AlignSplits) {
            let mut records = Records::open(self, &Split { file: split.file, range: 0..split.range.start }, io, io)?;
            if !records.skip_records(split.range.start)?.1 {
                return Err(records.misaligned());
            }
        }
        Err(error)
    }
}
