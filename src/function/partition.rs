//! `partition = { by }` and `partition = { index }`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use chrono::{DateTime, Utc};

use super::sql::{Expression, Scope};
use super::syntax;
use crate::columns::{cast, conform, stored_schema};
use crate::error::{Error, Result};
use crate::shuffle::order::canonical;
use crate::shuffle::partition::{Partitioner, checked_index, hash_partitions};

/// An expression of some of the shuffled columns.
struct Formula {
    text: String,
    positions: Vec<usize>,
    schema: SchemaRef,
    expression: Expression,
    is_index: bool,
}

/// The partitioner for the expression `text`, which may read the columns of `shuffled` at `positions`.
pub(crate) fn plan(
    text: &str,
    is_index: bool,
    shuffled: &SchemaRef,
    positions: Vec<usize>,
    now: DateTime<Utc>,
) -> Result<Arc<dyn Partitioner>> {
    let schema = stored_schema(&shuffled.project(&positions)?);
    let scope = Scope::new(&schema, now)?;
    let expr = syntax::parse_condition(text, &schema)
        .map_err(|error| error.during("the partition must follow from the key's columns"))?;
    let expr = scope.logical(expr)?;
    if expr.is_volatile() {
        return Err(Error::refused(format!(
            "`{text}` could send one key to several partitions; use only the key's columns"
        )));
    }
    let expression = scope.compile(expr, text)?;
    let data_type = expression.data_type(&schema)?;
    if is_index && !data_type.is_integer() {
        return Err(Error::refused(format!(
            "`{text}` gives {data_type}, but a partition's index is an integer; cast it, or use `by`"
        )));
    }
    Ok(Arc::new(Formula { text: text.to_owned(), positions, schema, expression, is_index }))
}

impl Partitioner for Formula {
    fn assign(&self, rows: &RecordBatch, partitions: u32) -> Result<Vec<u32>> {
        // Keys that are equal must give the same value, so -0.0 is made 0.0 first.
        let columns: Vec<ArrayRef> =
            self.positions.iter().map(|position| canonical(rows.column(*position))).collect::<Result<_>>()?;
        let values = self.expression.evaluate(&conform(&self.schema, &columns, rows.num_rows())?)?;
        if !self.is_index {
            return hash_partitions(&[values], rows.num_rows(), partitions);
        }
        let indexes = cast(&values, &DataType::Int64)?;
        indexes.as_primitive::<Int64Type>().iter().map(|index| checked_index(index, partitions, &self.text)).collect()
    }
}
