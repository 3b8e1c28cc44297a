//! An input's columns: matched by name across files, and joined by virtual ones that say where a row came from.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::columns::{conform, names};
use crate::error::{Error, Lesson, Result};
use crate::store::FileInfo;

const FILE: &str = "_file";
const OFFSET: &str = "_offset";
const INPUT: &str = "_input";
/// The key that marks a virtual column in its metadata.
const VIRTUAL: &str = "virtual";

pub(crate) fn is_virtual(field: &Field) -> bool {
    field.metadata().contains_key(VIRTUAL)
}

/// All the columns of an input, and those that a job uses.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    input_name: String,
    /// The columns in the files.
    pub schema: SchemaRef,
    /// Those that a reader parses.
    pub wanted: SchemaRef,
    /// Those, then the virtual columns that are used.
    pub given: SchemaRef,
}

impl Columns {
    pub(crate) fn all(schema: &SchemaRef) -> Self {
        Self::new("", schema, |field| !is_virtual(field))
    }

    pub(crate) fn new(input_name: &str, schema: &SchemaRef, is_used: impl Fn(&Field) -> bool) -> Self {
        let wanted: Vec<Field> = schema.fields().iter().map(|field| field.as_ref().clone()).filter(&is_used).collect();
        let possible = [(FILE, DataType::Utf8View), (OFFSET, DataType::Int64), (INPUT, DataType::Utf8View)];
        let mark = |(name, data_type)| {
            Field::new(name, data_type, true).with_metadata(HashMap::from([(VIRTUAL.to_owned(), String::new())]))
        };
        let virtuals =
            possible.into_iter().filter(|(name, _)| find_name(names(schema), name).is_none()).map(mark).filter(is_used);
        let given = Arc::new(Schema::new(wanted.iter().cloned().chain(virtuals).collect::<Vec<_>>()));
        Self { input_name: input_name.to_owned(), schema: schema.clone(), wanted: Arc::new(Schema::new(wanted)), given }
    }

    /// A batch of the wanted columns and the virtual ones. `offset` gives each row's place in `file`.
    pub(crate) fn assemble(
        &self,
        mut columns: Vec<ArrayRef>,
        rows: usize,
        file: &FileInfo,
        offset: impl Fn(usize) -> u64,
    ) -> Result<RecordBatch> {
        let repeated = |text: &str| {
            arrow::compute::take(&StringViewArray::from(vec![text]), &Int64Array::from_value(0, rows), None)
        };
        for field in &self.given.fields()[columns.len()..] {
            columns.push(match field.name().as_str() {
                FILE => repeated(&file.url.to_string())?,
                INPUT => repeated(&self.input_name)?,
                _ => Arc::new(Int64Array::from_iter_values((0..rows).map(|row| offset(row) as i64))),
            });
        }
        conform(&self.given, &columns, rows).map_err(|error| error.during(&file.url))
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
pub(super) fn locate_columns(columns: &Columns, file: &FileInfo, in_file: &[&str]) -> Result<Vec<Option<usize>>> {
    let known: Vec<&str> = names(&columns.schema).collect();
    let matches = match_columns(&known, in_file);
    if let Some(new) = matches.iter().position(Option::is_none) {
        return Err(widen(file, 0, format!("has one more column, `{}`", in_file[new])));
    }
    let locate = |schema: &Schema, name: &str| matches.iter().position(|known| *known == schema.index_of(name).ok());
    Ok(names(&columns.wanted).map(|name| locate(&columns.schema, name)).collect())
}

/// Asks for a new plan whose sample includes the record at `offset`.
pub(super) fn widen(file: &FileInfo, offset: u64, reason: String) -> Error {
    Error::replan(Lesson::Sample { file: file.url.to_string(), offset }, format!("{} {reason}", file.url))
}
