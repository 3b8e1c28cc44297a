//! What the formats whose files say their own types have in common.

use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Schema};

use super::cells::Typing;
use super::columns::{ColumnUnion, Columns, locate_columns, widen};
use super::{Description, MOST_COLUMNS, sample, unknown_columns};
use crate::columns::{names, stored_type, wider};
use crate::error::{Error, ErrorKind, Lesson, Result, catch_panic};
use crate::store::FileInfo;
use crate::threads::side_by_side;

const PROBES_AT_ONCE: usize = 12;

/// What a look at one file shows.
pub(super) struct Probe {
    pub schema: Schema,
    pub has_rows: bool,
    pub decoded_bytes: u64,
}

/// The type in which jobs see a column that a file has as `data_type`.
pub(super) fn seen_type(data_type: &DataType) -> DataType {
    Some(stored_type(data_type)).filter(|stored| *stored != DataType::Utf8).unwrap_or(DataType::Utf8View)
}

pub(super) fn describe(
    files: &[FileInfo],
    lessons: &[Lesson],
    typing: &Typing,
    probe: impl Fn(&FileInfo) -> Result<Probe> + Sync,
) -> Result<Description> {
    let sampled = Vec::from_iter(sample::sites(files, lessons, false).into_iter().map(|site| site.file));
    let readers = if sampled.iter().all(|file| file.url.is_local()) { 1 } else { PROBES_AT_ONCE };
    let mut probes = side_by_side(&sampled, readers, |file| Ok((*file, probe(file)?)))?;
    // Files with no rows change nothing, so one of them counts only if there are no others.
    match probes.iter().any(|(_, probe)| probe.has_rows) {
        true => probes.retain(|(_, probe)| probe.has_rows),
        false => probes.truncate(1),
    }
    let mut union = ColumnUnion(Vec::<(String, DataType)>::new());
    for (file, Probe { schema, .. }) in &probes {
        check_names(file, schema)?;
        let positions = union.admit(&names(schema).collect::<Vec<_>>(), || DataType::Null);
        let undeclared = schema.fields().iter().zip(positions).zip(typing.of_each(names(schema)));
        for ((field, position), _) in undeclared.filter(|(_, declared)| declared.is_none()) {
            let (known, found) = (&mut union.0[position].1, seen_type(field.data_type()));
            *known = wider(known, &found).ok_or_else(|| {
                Error::bad_input(format!(
                    "column `{}` is {} in {}, but {} in earlier files; give it one type in `columns`",
                    field.name(),
                    stored_type(&found),
                    file.url,
                    stored_type(known)
                ))
            })?;
        }
    }
    if union.0.is_empty() {
        union.0.extend(typing.declared.iter().map(|declared| (declared.name.clone(), DataType::Null)));
    }
    if union.0.is_empty() {
        return Err(unknown_columns());
    }
    let (stored, decoded) =
        probes.iter().fold((1, 0), |sum, (file, probe)| (sum.0 + file.size, sum.1 + probe.decoded_bytes));
    Ok(Description {
        schema: typing.schema(union.0)?,
        expansion: decoded as f64 / stored as f64,
        needs_alignment: false,
    })
}

fn check_names(file: &FileInfo, schema: &Schema) -> Result<()> {
    let mut seen = HashSet::new();
    match names(schema).find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::bad_input(format!("{} has two columns named `{name}`; rename one", file.url))),
        None if seen.len() > MOST_COLUMNS => {
            Err(Error::bad_input(format!("{} has over {MOST_COLUMNS} columns, which is the limit", file.url)))
        }
        None => Ok(()),
    }
}

/// Which of a file's columns are read, and where they go.
pub(super) struct Projection {
    /// For each wanted column, its position in the file.
    positions: Vec<Option<usize>>,
    /// Those positions, in order.
    pub read: Vec<usize>,
}

impl Projection {
    /// A type that the plan's cannot hold calls for a new plan.
    pub(super) fn new(columns: &Columns, typing: &Typing, file: &FileInfo, schema: &Schema) -> Result<Self> {
        check_names(file, schema)?;
        let positions = locate_columns(columns, file, &names(schema).collect::<Vec<_>>())?;
        let declared = typing.of_each(names(schema));
        for (wanted, position) in columns.wanted.fields().iter().zip(&positions) {
            let Some(position) = position.filter(|position| declared[*position].is_none()) else { continue };
            let found = seen_type(schema.field(position).data_type());
            if wider(wanted.data_type(), &found).as_ref() != Some(wanted.data_type()) {
                return Err(widen(
                    file,
                    format!("has the type {} for column `{}`", stored_type(&found), wanted.name()),
                ));
            }
        }
        let mut read: Vec<usize> = positions.iter().flatten().copied().collect();
        read.sort_unstable();
        Ok(Self { positions, read })
    }

    /// Puts the columns that were read in the input's order. Those that the file lacks are null.
    pub(super) fn arrange(&self, rows: &RecordBatch, columns: &Columns) -> Vec<ArrayRef> {
        let arranged = columns.wanted.fields().iter().zip(&self.positions).map(|(field, position)| {
            match position.and_then(|position| self.read.binary_search(&position).ok()) {
                Some(index) => rows.column(index).clone(),
                None => new_null_array(field.data_type(), rows.num_rows()),
            }
        });
        arranged.collect()
    }
}

/// Blames the file for whatever stops a decoder, which may panic on some kinds of damage.
pub(super) fn decoding<T>(file: &FileInfo, what: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(decode).map_err(|error| match error.kind() {
        ErrorKind::Failed => {
            Error::bad_input(format!("{} is not {what} ({error}); replace it, or set `format`", file.url))
        }
        _ => error,
    })
}
