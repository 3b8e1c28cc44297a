//! An input's columns: matched by name across files, and joined by virtual ones that say where a row came from.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, Scalar, StringViewArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::bounds::Condition;
use super::folders;
use crate::columns::{batch, conform, names};
use crate::error::{Error, Lesson, Result};
use crate::store::FileInfo;

pub(crate) const FILE: &str = "_file";
pub(crate) const OFFSET: &str = "_offset";
const INPUT: &str = "_input";
/// The key that marks a virtual column in its metadata.
const VIRTUAL: &str = "virtual";

pub(crate) fn is_virtual(field: &Field) -> bool {
    field.metadata().contains_key(VIRTUAL)
}

pub(super) fn as_virtual(field: Field) -> Field {
    field.with_metadata(HashMap::from([(VIRTUAL.to_owned(), String::new())]))
}

/// The columns in an input's files, and those that its folders give.
#[derive(Debug, Clone)]
pub(crate) struct Schemas {
    pub files: SchemaRef,
    pub folders: SchemaRef,
}

/// All the columns of an input, and those that a job uses.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    input_name: String,
    /// The columns in the files.
    pub schema: SchemaRef,
    folders: SchemaRef,
    /// Those that a reader parses.
    pub wanted: SchemaRef,
    /// Those, then the folders' and the virtual columns that are used.
    pub given: SchemaRef,
    /// Whether the job would use any column that turns up.
    takes_all: bool,
    /// A reader may leave out rows of which this is not true.
    pub condition: Condition,
}

impl Columns {
    pub(crate) fn all(schemas: &Schemas) -> Self {
        Self::new("", schemas, |field| !is_virtual(field))
    }

    pub(crate) fn new(input_name: &str, schemas: &Schemas, is_used: impl Fn(&Field) -> bool) -> Self {
        let Schemas { files: schema, folders } = schemas.clone();
        let wanted: Vec<Field> = schema.fields().iter().map(|field| field.as_ref().clone()).filter(&is_used).collect();
        let virtuals = [(FILE, DataType::Utf8View), (OFFSET, DataType::Int64), (INPUT, DataType::Utf8View)]
            .map(|(name, data_type)| as_virtual(Field::new(name, data_type, true)))
            .into_iter()
            .filter(|field| find_name(names(&folders), field.name()).is_none());
        let added = folders.fields().iter().map(|field| field.as_ref().clone()).chain(virtuals);
        let added = added.filter(|field| find_name(names(&schema), field.name()).is_none()).filter(&is_used);
        Self {
            input_name: input_name.to_owned(),
            given: Arc::new(Schema::new(wanted.iter().cloned().chain(added).collect::<Vec<_>>())),
            wanted: Arc::new(Schema::new(wanted)),
            // A job that uses a name which it cannot have written uses every column.
            takes_all: is_used(&Field::new("\0", DataType::Null, true)),
            condition: Condition::UNKNOWN,
            schema,
            folders,
        }
    }

    pub(crate) fn uses_offsets(&self) -> bool {
        self.given
            .field_with_name(OFFSET)
            .is_ok_and(|field| is_virtual(field) && self.folders.index_of(OFFSET).is_err())
    }

    /// Whether a column that the plan has not heard of could change the job's result.
    pub(super) fn would_use(&self, name: &str) -> bool {
        self.takes_all || names(&self.given).any(|used| used.eq_ignore_ascii_case(name))
    }

    /// For each column in the files, whether it is wanted.
    pub(super) fn is_each_wanted(&self) -> Vec<bool> {
        let mut wanted = names(&self.wanted).peekable();
        names(&self.schema).map(|name| wanted.next_if_eq(&name).is_some()).collect()
    }

    /// Whether a folder stands in for the nulls of this column in the files.
    pub(super) fn is_in_folders(&self, name: &str) -> bool {
        self.folders.fields().iter().any(|folder| !is_virtual(folder) && folder.name().eq_ignore_ascii_case(name))
    }

    /// A batch of the wanted columns and the others. `offset` gives each row's place in `file`.
    pub(crate) fn assemble(
        &self,
        wanted: Vec<ArrayRef>,
        rows: usize,
        file: &FileInfo,
        offset: impl Fn(usize) -> u64,
    ) -> Result<RecordBatch> {
        let wanted = conform(&self.wanted, &wanted, rows).map_err(|error| Error::bad_input(error.during(&file.url)))?;
        let mut columns = wanted.columns().to_vec();
        for (column, field) in columns.iter_mut().zip(self.wanted.fields()) {
            if column.null_count() > 0 && self.is_in_folders(field.name()) {
                *column =
                    zip(&arrow::compute::is_null(column)?, &Scalar::new(folders::value_of(file, field)?), &*column)?;
            }
        }
        let repeated = |value: &dyn Array| arrow::compute::take(value, &Int64Array::from_value(0, rows), None);
        for field in &self.given.fields()[columns.len()..] {
            columns.push(match field.name().as_str() {
                name if self.folders.index_of(name).is_ok() => repeated(&folders::value_of(file, field)?)?,
                FILE => repeated(&StringViewArray::from(vec![file.url.to_string()]))?,
                INPUT => repeated(&StringViewArray::from(vec![&*self.input_name]))?,
                _ => Arc::new(Int64Array::from_iter_values((0..rows).map(|row| offset(row) as i64))),
            });
        }
        batch(&self.given, columns, rows)
    }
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
    let exact: HashMap<&str, usize> = known.iter().copied().zip(0..).collect();
    let mut taken = vec![false; known.len()];
    in_file.iter().filter_map(|name| exact.get(name)).for_each(|position| taken[*position] = true);
    let mut position = |name: &&str| {
        let alike = || find_name(known.iter().copied(), name).filter(|at| !std::mem::replace(&mut taken[*at], true));
        exact.get(name).copied().or_else(alike)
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
pub(super) fn locate_columns(columns: &Columns, file: &FileInfo, in_file: &[&str]) -> Result<Vec<Option<usize>>> {
    let known: Vec<&str> = names(&columns.schema).collect();
    let matches = match_columns(&known, in_file);
    let mut positions = vec![None; known.len()];
    for (position, (known, name)) in matches.into_iter().zip(in_file).enumerate() {
        match known {
            Some(known) => positions[known] = Some(position),
            None if columns.would_use(name) => return Err(widen(file, format!("has one more column, `{name}`"))),
            None => {}
        }
    }
    Ok(positions
        .into_iter()
        .zip(columns.is_each_wanted())
        .filter_map(|(at, is_wanted)| is_wanted.then_some(at))
        .collect())
}

/// Asks for a new plan whose sample includes the top of `file`.
pub(super) fn widen(file: &FileInfo, reason: String) -> Error {
    Error::replan(Lesson::Sample { file: file.url.to_string(), offset: 0 }, format!("{} {reason}", file.url))
}
