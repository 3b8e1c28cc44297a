//! `map.count`, `map.where` and `map.select`, as steps that each turn a batch into batches.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::Expr;
use indexmap::IndexMap;

use super::sql::{Expression, Scope, column};
use super::syntax::{self, Needed};
use crate::columns::{BATCH_ROWS, batch, conform, names, rows_per_batch, schema_of, stored_bytes};
use crate::context::Context;
use crate::counters::USER_GROUP;
use crate::error::{Error, Result};
use crate::operator::{Emit, Function, Operator};

type Apply = Box<dyn Fn(RecordBatch, Emit) -> Result<()> + Send + Sync>;

/// A function that keeps nothing between batches.
pub(super) struct Step {
    schema: SchemaRef,
    pub apply: Apply,
}

impl Function for Step {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_pure(&self) -> bool {
        true
    }

    fn start(self: Arc<Self>, _: &Context) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self))
    }
}

impl Operator for Arc<Step> {
    fn push(&mut self, batch: RecordBatch, emit: Emit) -> Result<()> {
        (self.apply)(batch, emit)
    }
}

fn compile_condition(input: &SchemaRef, condition: &str, now: DateTime<Utc>) -> Result<Expression> {
    let scope = Scope::new(input, now)?;
    let expr = scope.coerce(scope.logical(syntax::parse_condition(condition, input)?)?)?;
    let expr = match scope.type_of(&expr)? {
        DataType::Boolean | DataType::Null => scope.cast(expr, &DataType::Boolean)?,
        other => {
            return Err(Error::refused(format!(
                "`{condition}` gives {other}, but a condition must be true or false; compare it with something"
            )));
        }
    };
    scope.compile(expr, condition)
}

/// Keeps the rows for which `condition` is true, and the `needed` columns of those.
pub(crate) fn filter(
    input: &SchemaRef,
    condition: &str,
    needed: &Needed,
    now: DateTime<Utc>,
) -> Result<Arc<dyn Function>> {
    let condition = compile_condition(input, condition, now)?;
    let kept = needed.positions(input);
    let schema = Arc::new(input.project(&kept)?);
    let apply = move |rows: RecordBatch, emit: Emit| {
        emit(filter_record_batch(&rows.project(&kept)?, condition.evaluate(&rows)?.as_boolean())?)
    };
    Ok(Arc::new(Step { schema, apply: Box::new(apply) }))
}

/// Adds the rows for which each condition is true to the counter of its name.
pub(crate) fn count(
    input: &SchemaRef,
    conditions: &IndexMap<String, String>,
    now: DateTime<Utc>,
) -> Result<Arc<dyn Function>> {
    let compile = |(name, text): (&String, &String)| {
        Ok((name.clone(), compile_condition(input, text, now).map_err(|error| error.at(name))?))
    };
    Ok(Arc::new(Count { schema: input.clone(), conditions: conditions.iter().map(compile).collect::<Result<_>>()? }))
}

struct Count {
    schema: SchemaRef,
    conditions: Vec<(String, Expression)>,
}

impl Function for Count {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_pure(&self) -> bool {
        true
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        self.conditions.iter().for_each(|(name, _)| context.count_named(USER_GROUP, name, 0));
        Ok(Box::new((self, context.clone())))
    }
}

impl Operator for (Arc<Count>, Context) {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        for (name, condition) in &self.0.conditions {
            self.1.count_named(USER_GROUP, name, condition.evaluate(&rows)?.as_boolean().true_count() as i64);
        }
        emit(rows)
    }
}

/// An expression from a list in the job.
#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub expr: Expr,
    pub text: String,
    /// Its position in the list.
    pub index: usize,
}

/// Parses a list such as `map.select`. No name may repeat, or be one of `taken`.
pub(super) fn parse_list<'a>(
    scope: &Scope,
    list: &[String],
    taken: impl Iterator<Item = &'a str>,
) -> Result<Vec<Named>> {
    let mut taken: HashSet<String> = taken.map(str::to_owned).collect();
    let mut items = Vec::new();
    for (index, text) in list.iter().enumerate() {
        for (name, expr) in scope.items(text).map_err(|error| error.at(index))? {
            if !taken.insert(name.clone()) {
                return Err(Error::refused(format!("two columns are named `{name}`; rename one with AS")).at(index));
            }
            items.push(Named { name, expr, text: text.clone(), index });
        }
    }
    Ok(items)
}

/// The steps that give the `needed` ones of the columns in `list`.
pub(crate) fn select(
    input: &SchemaRef,
    list: &[String],
    needed: &Needed,
    now: DateTime<Utc>,
) -> Result<Vec<Arc<dyn Function>>> {
    if list.is_empty() {
        return Err(Error::refused("`select` has no columns; list some, or remove it to keep them all"));
    }
    let mut scope = Scope::new(input, now)?;
    let mut items = parse_list(&scope, list, std::iter::empty())?;
    let mut steps: Vec<Arc<dyn Function>> = Vec::new();
    while let Some(step) = unnest_innermost(&scope, &mut items, steps.len())? {
        scope = Scope::new(&step.schema, now)?;
        steps.push(Arc::new(step));
    }
    items.retain(|item| needed.includes(&Field::new(&item.name, DataType::Null, true)));
    steps.push(Arc::new(project(&scope, items)?));
    Ok(steps)
}

pub(super) fn project(scope: &Scope, items: Vec<Named>) -> Result<Step> {
    let (mut expressions, mut columns) = (Vec::new(), Vec::new());
    for item in items {
        let expression = scope.compile(item.expr, &item.text).map_err(|error| error.at(item.index))?;
        columns.push((item.name, expression.data_type(&scope.schema)?));
        expressions.push(expression);
    }
    let schema = schema_of(columns);
    let output = schema.clone();
    let apply = move |rows: RecordBatch, emit: Emit| {
        let columns: Vec<ArrayRef> =
            expressions.iter().map(|expression| expression.evaluate(&rows)).collect::<Result<_>>()?;
        emit(conform(&output, &columns, rows.num_rows())?)
    };
    Ok(Step { schema, apply: Box::new(apply) })
}

/// Picks columns by position and converts them to `schema`. A column with no position is null.
pub(crate) fn arrange(schema: SchemaRef, positions: Vec<Option<usize>>) -> Arc<dyn Function> {
    let output = schema.clone();
    let apply = move |rows: RecordBatch, emit: Emit| {
        let column = |(position, field): (&Option<usize>, &FieldRef)| match position {
            Some(position) => rows.column(*position).clone(),
            None => new_null_array(field.data_type(), rows.num_rows()),
        };
        emit(conform(&output, &positions.iter().zip(output.fields()).map(column).collect::<Vec<_>>(), rows.num_rows())?)
    };
    Arc::new(Step { schema, apply: Box::new(apply) })
}

/// Makes a step of the `unnest` calls that have none inside them, and puts its columns in their places.
fn unnest_innermost(scope: &Scope, items: &mut [Named], depth: usize) -> Result<Option<Step>> {
    let has_unnest = |expr: &Expr| expr.exists(|expr| Ok(matches!(expr, Expr::Unnest(_))));
    let (mut lists, mut element_columns) = (Vec::new(), Vec::new());
    for item in items.iter_mut() {
        let mut found = Vec::new();
        let rewritten = item.expr.clone().transform_down(|expr| match expr {
            Expr::Unnest(call) if !has_unnest(&call.expr)? => {
                let name = format!("unnest {depth}.{}", element_columns.len() + found.len());
                found.push((name.clone(), call));
                Ok(Transformed::yes(column(&name)))
            }
            other => Ok(Transformed::no(other)),
        });
        item.expr = rewritten?.data;
        for (name, call) in found {
            let (list, element) = compile_list(scope, *call.expr, &item.text).map_err(|error| error.at(item.index))?;
            lists.push((list, call.outer));
            element_columns.push((name, element));
        }
    }
    if lists.is_empty() {
        return Ok(None);
    }
    let is_used = |name: &str| items.iter().any(|item| item.expr.column_refs().iter().any(|used| used.name == name));
    let kept: Vec<usize> =
        names(&scope.schema).enumerate().filter(|(_, name)| is_used(name)).map(|(position, _)| position).collect();
    let kept_columns = kept
        .iter()
        .map(|position| scope.schema.field(*position))
        .map(|field| (field.name().clone(), field.data_type().clone()));
    let schema = schema_of(kept_columns.chain(element_columns));
    let output = schema.clone();
    let apply = move |rows: RecordBatch, emit: Emit| {
        let values: Vec<ArrayRef> = lists.iter().map(|(list, _)| list.evaluate(&rows)).collect::<Result<_>>()?;
        let keeps_empty = lists.iter().any(|(_, is_outer)| *is_outer);
        unnest(
            &rows.project(&kept)?,
            &values.iter().map(|list| list.as_list()).collect::<Vec<_>>(),
            keeps_empty,
            &output,
            emit,
        )
    };
    Ok(Some(Step { schema, apply: Box::new(apply) }))
}

fn compile_list(scope: &Scope, list: Expr, text: &str) -> Result<(Expression, DataType)> {
    let list = scope.coerce(list)?;
    match scope.type_of(&list)? {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let element = item.data_type().clone();
            Ok((scope.compile(scope.cast(list, &DataType::List(item))?, text)?, element))
        }
        other => Err(Error::refused(format!("unnest needs a list, but in `{text}` it gets {other}"))),
    }
}

/// Gives a row for each element, beside a copy of `kept`. Several lists go side by side, padded with nulls.
fn unnest(kept: &RecordBatch, lists: &[&ListArray], keeps_empty: bool, schema: &SchemaRef, emit: Emit) -> Result<()> {
    if let [list] = lists
        && kept.num_columns() == 0
        && list.null_count() == 0
        && !keeps_empty
    {
        let (first, end) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
        let mut starts = (first..end).step_by(BATCH_ROWS).map(|start| (start, BATCH_ROWS.min(end - start)));
        return starts.try_for_each(|(start, rows)| emit(conform(schema, &[list.values().slice(start, rows)], rows)?));
    }
    let length = |list: &ListArray, row: usize| if list.is_valid(row) { list.value_length(row) as usize } else { 0 };
    let longest =
        |row: usize| lists.iter().map(|list| length(list, row)).max().unwrap_or(0).max(usize::from(keeps_empty));
    let mut places = (0..kept.num_rows()).flat_map(|row| (0..longest(row)).map(move |element| (row, element)));
    let step = rows_per_batch(kept.num_rows(), stored_bytes(kept));
    loop {
        let places: Vec<(usize, usize)> = places.by_ref().take(step).collect();
        if places.is_empty() {
            return Ok(());
        }
        let rows = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row as u32));
        let mut columns: Vec<ArrayRef> =
            kept.columns().iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>()?;
        for list in lists {
            let position = |&(row, element): &(usize, usize)| {
                (element < length(list, row)).then(|| list.offsets()[row] as u32 + element as u32)
            };
            columns.push(take(list.values(), &places.iter().map(position).collect::<UInt32Array>(), None)?);
        }
        emit(batch(schema, columns, places.len())?)?;
    }
}
