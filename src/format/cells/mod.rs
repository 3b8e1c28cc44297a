//! From records that are cut into cells to typed columns: what CSV, JSON Lines and patterns have in common.
//!
//! A value that does not fit a declared type makes a bad record. One that does not fit a guess calls for a new guess.

pub(super) mod guess;

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};

use super::columns::{Columns, find_name};
use super::lines::{Lines, Passage};
use crate::columns::parse::{Misfit, parse_exactly};
use crate::columns::text::Text;
use crate::columns::{names, schema_of};
use crate::error::{Error, Result, excerpt, unknown};

/// A column whose type the job gives.
#[derive(Debug, Clone)]
pub(crate) struct Declared {
    pub name: String,
    pub data_type: DataType,
    /// Whether it is JSON text, as it is written.
    pub is_json: bool,
    /// Whether the files need not have it, since it is a folder's.
    pub is_optional: bool,
}

/// What a job says about the types of an input's columns.
#[derive(Debug, Clone)]
pub(crate) struct Typing {
    pub declared: Vec<Declared>,
    /// Whether the other columns' types are guessed, or they are text.
    pub infer: bool,
}

impl Typing {
    /// The declaration for each of `names`.
    pub(super) fn of_each<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<Option<&Declared>> {
        let mut found = vec![None; names.clone().count()];
        for declared in self.declared.iter().rev() {
            find_name(names.clone(), &declared.name).into_iter().for_each(|position| found[position] = Some(declared));
        }
        found
    }

    /// An input's columns, from the type that was found for each.
    pub(super) fn schema(&self, found: Vec<(String, DataType)>) -> Result<SchemaRef> {
        let names = found.iter().map(|(name, _)| name.as_str());
        if let Some(Declared { name, .. }) =
            self.declared.iter().find(|it| !it.is_optional && find_name(names.clone(), &it.name).is_none())
        {
            return Err(unknown("column", name, names).at(format!("columns.{name}")));
        }
        let column = |((name, found), declared): (&(String, DataType), Option<&Declared>)| match declared {
            Some(declared) if !declared.data_type.is_string() => (name.clone(), declared.data_type.clone()),
            None if self.infer => (name.clone(), found.clone()),
            _ => (name.clone(), DataType::Utf8View),
        };
        Ok(schema_of(found.iter().zip(self.of_each(names.clone())).map(column)))
    }

    /// The columns among `names` that a value can fail to fit, with their positions.
    pub(super) fn checked<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Vec<(usize, &Declared)> {
        let each = self.of_each(names).into_iter().enumerate();
        each.filter_map(|(position, declared)| Some((position, declared.filter(|it| !it.data_type.is_string())?)))
            .collect()
    }
}

/// The records of one passage, each with the same cells.
pub(super) trait Cells {
    fn rows(&self) -> usize;

    /// Where a record is in the text.
    fn record(&self, row: usize) -> Range<u32>;

    fn retain(&mut self, is_kept: &[bool]);
}

/// Cells that can be read as typed columns.
pub(super) trait TypedCells: Cells {
    /// A column in the type that was guessed for it, or the first row that does not fit, with its value.
    fn guessed(&self, text: &Text, column: usize, to: &DataType) -> Result<ArrayRef, (usize, String)>;

    /// Some rows of a column, in the type that the job gives it.
    fn declared(&self, text: &Text, column: usize, rows: Range<usize>, to: &DataType) -> Result<ArrayRef, Misfit>;
}

/// Cells whose values are plain text.
pub(super) trait TextCells: Cells {
    /// Gives the span of the value in a column, for a row that counts from `first`. `None` is null.
    fn spans(&self, text: &Text, column: usize, first: usize) -> impl Fn(usize) -> Option<Range<u32>>;

    fn strings(&self, text: &Text, column: usize, rows: Range<usize>) -> StringViewArray {
        text.column(rows.len(), self.spans(text, column, rows.start))
    }

    /// The values of a column that are not null.
    fn values<'t>(&self, text: &'t Text, column: usize, rows: usize) -> impl Iterator<Item = &'t [u8]> {
        (0..rows).filter_map(self.spans(text, column, 0)).map(|span| text.slice(&span))
    }
}

impl<C: TextCells> TypedCells for C {
    fn guessed(&self, text: &Text, column: usize, to: &DataType) -> Result<ArrayRef, (usize, String)> {
        let rows = self.rows();
        if to.is_string() {
            return Ok(std::sync::Arc::new(self.strings(text, column, 0..rows)));
        }
        let value = |row: usize| self.strings(text, column, row..row + 1).value(0).to_owned();
        guess::parse(text.bytes(), rows, self.spans(text, column, 0), to).map_err(|row| (row, value(row)))
    }

    /// By the rules of SQL's `CAST`. Spaces around a value that is not text mean nothing.
    fn declared(&self, text: &Text, column: usize, rows: Range<usize>, to: &DataType) -> Result<ArrayRef, Misfit> {
        if *to == DataType::Int64
            && let Ok(numbers) = guess::parse(text.bytes(), rows.len(), self.spans(text, column, rows.start), to)
        {
            return Ok(numbers);
        }
        let trim = |span: Range<u32>| {
            let value = text.slice(&span);
            let start = span.end - value.trim_ascii_start().len() as u32;
            Some(start..start + value.trim_ascii().len() as u32).filter(|span| !span.is_empty())
        };
        let span = self.spans(text, column, rows.start);
        let strings = match to.is_binary() {
            true => self.strings(text, column, rows),
            false => text.column(rows.len(), |row| span(row).and_then(trim)),
        };
        parse_exactly(&strings, to)
    }
}

/// Good records, with their declared columns read.
pub(super) struct Sifted<'a, C> {
    pub cells: &'a C,
    pub passage: &'a Passage,
    pub lines: &'a Lines<'a>,
    declared: Vec<(usize, ArrayRef)>,
}

/// Rejects the records that were flagged, and those that do not fit a `checked` column.
/// Those columns are read whether the job uses them or not, so that its rows do not depend on that.
pub(super) fn sift<'a, C: TypedCells>(
    cells: &'a mut C,
    passage: &'a mut Passage,
    lines: &'a Lines<'a>,
    checked: &[(usize, &Declared)],
) -> Result<Sifted<'a, C>> {
    let mut declared = Vec::new();
    while let Some(&(column, Declared { name, data_type, .. })) = checked.get(declared.len()) {
        let parse = |rows| cells.declared(&passage.text, column, rows, data_type);
        if let Ok(values) = parse(0..cells.rows()) {
            declared.push((column, values));
            continue;
        }
        let mut is_kept = vec![true; cells.rows()];
        for (row, problem) in find_misfits(0..cells.rows(), parse)? {
            let problem = format!("in column `{name}`, {problem}; mend the value, or change the type in `columns`");
            passage.flag(cells.record(row), problem);
            is_kept[row] = false;
        }
        cells.retain(&is_kept);
        declared.clear();
    }
    passage.reject_flagged(lines)?;
    Ok(Sifted { cells, passage, lines, declared })
}

/// Each of `rows` that `parse` refuses, with its problem. They are found by halving, since most rows fit.
fn find_misfits(
    rows: Range<usize>,
    parse: impl Fn(Range<usize>) -> Result<ArrayRef, Misfit>,
) -> Result<Vec<(usize, String)>> {
    let (mut suspects, mut misfits) = (vec![rows], Vec::new());
    while let Some(rows) = suspects.pop() {
        let middle = rows.start + rows.len() / 2;
        match parse(rows.clone()) {
            Err(misfit) if rows.len() == 1 => misfits.push((rows.start, misfit.problem)),
            Err(misfit) if rows.is_empty() => return Err(Error::bad_input(misfit.problem)),
            Err(_) => suspects.extend([rows.start..middle, middle..rows.end]),
            Ok(_) => {}
        }
    }
    Ok(misfits)
}

impl<C: TypedCells> Sifted<'_, C> {
    pub(super) fn offset(&self, row: usize) -> u64 {
        self.passage.offset + u64::from(self.cells.record(row).start)
    }

    /// The rows, from the cell at `positions` for each wanted column.
    pub(super) fn batch(&self, columns: &Columns, positions: &[Option<usize>]) -> Result<RecordBatch> {
        let rows = self.cells.rows();
        let fields = names(&columns.wanted).zip(columns.wanted.fields().iter().map(|field| field.data_type()));
        let values = fields.zip(positions).map(|((name, data_type), position)| {
            let Some(position) = *position else { return Ok(new_null_array(data_type, rows)) };
            if let Some((_, values)) = self.declared.iter().find(|(declared, _)| *declared == position) {
                return Ok(values.clone());
            }
            self.cells.guessed(&self.passage.text, position, data_type).map_err(|(row, value)| {
                let value = excerpt(value.as_bytes());
                let reason = format!("has `{value}` in column `{name}`, which needs a wider type than {data_type}");
                self.lines.widen(self.offset(row), reason)
            })
        });
        columns.assemble(values.collect::<Result<_>>()?, rows, self.lines.file, |row| self.offset(row))
    }
}

/// Keeps the items whose row is kept, where each row has `width` items.
pub(super) fn retain_rows<T>(items: &mut Vec<T>, width: usize, is_kept: &[bool]) {
    let mut kept = is_kept.iter().flat_map(|is_kept| std::iter::repeat_n(*is_kept, width));
    items.retain(|_| kept.next() == Some(true));
}
