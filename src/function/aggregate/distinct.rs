//! `count`, `sum` and `avg` of distinct values, in fixed memory and on every core, however many values a key has.
//!
//! A first shuffle goes by key and value, so each pair meets its repeats in one task. That task feeds each pair once to
//! the plain function. A second shuffle then merges the states by key, as for any aggregate.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, is_not_null, nullif, take_record_batch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use super::Aggregation;
use super::operators::{Combining, Table, take_states};
use crate::columns::{batch, schema_of};
use crate::context::Context;
use crate::error::Result;
use crate::memory::MIB;
use crate::operator::{Emit, Function, Operator};
use crate::shuffle::table::Numbering;

/// The states that a task of the first shuffle holds before it passes them on.
const HELD_STATES: usize = 4 * MIB;

/// The first shuffle's combiner. A row that it gives has the key, a column for each `DISTINCT` call, and the states of
/// the other calls. It has either one of those values, or the states.
pub(super) struct Pairs {
    whole: Arc<Aggregation>,
    /// For each `DISTINCT` call, its position and what finds the pairs of key and value.
    distinct: Vec<(usize, Arc<Aggregation>)>,
    others: Arc<Aggregation>,
    schema: SchemaRef,
}

impl Pairs {
    pub(super) fn new(input: &Schema, whole: Arc<Aggregation>) -> Self {
        let (key, calls) = (whole.key.len(), whole.calls.iter().enumerate());
        let column = |field: &FieldRef| (field.name().clone(), field.data_type().clone());
        let key_columns = || whole.states.fields()[..key].iter().map(column);
        let values: Vec<_> = calls
            .filter_map(|(index, call)| Some((index, (format!("distinct {index}"), call.distinct.clone()?))))
            .collect();
        let pairs = |value| Aggregation::new(&schema_of(key_columns().chain([value])), (0..=key).collect(), Vec::new());
        let distinct = values.iter().map(|(index, value)| (*index, pairs(value.clone()))).collect();
        let plain = whole.calls.iter().filter(|call| call.distinct.is_none()).cloned().collect();
        let others = Aggregation::new(input, whole.key.clone(), plain);
        let states = others.states.fields()[key..].iter().map(column);
        let schema = schema_of(key_columns().chain(values.into_iter().map(|(_, value)| value)).chain(states));
        Self { whole, distinct, others, schema }
    }

    pub(super) fn key_columns(&self) -> usize {
        self.whole.key.len() + self.distinct.len()
    }

    /// Puts the columns after the key of `rows` at `position`, with nulls in all the others.
    fn widen(&self, rows: &RecordBatch, position: usize) -> Result<RecordBatch> {
        let (key, own) = rows.columns().split_at(self.whole.key.len());
        let column = |(index, field): (usize, &FieldRef)| {
            let found = key.get(index).or_else(|| own.get(index.checked_sub(position)?));
            found.cloned().unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
        };
        with_names_of(&self.schema, self.schema.fields().iter().enumerate().map(column).collect(), rows.num_rows())
    }
}

/// The columns keep their types, since the shuffle compacts strings as it copies them.
fn with_names_of(schema: &Schema, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = schema.fields().iter().zip(&columns).map(|(field, column)| (field.name(), column.data_type().clone()));
    batch(&schema_of(fields), columns, rows)
}

impl Function for Pairs {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        let others = Some(&self.others).filter(|others| !others.calls.is_empty());
        let plans = self.distinct.iter().map(|(_, pairs)| pairs).chain(others);
        // The last is the one that sees every row.
        let last = plans.clone().count() - 1;
        let combiners = plans.enumerate().map(|(index, plan)| Combining::new(plan, context, index == last));
        Ok(Box::new(Pairing { combiners: combiners.collect::<Result<_>>()?, plan: self }))
    }
}

struct Pairing {
    plan: Arc<Pairs>,
    /// In the order of their columns.
    combiners: Vec<Combining>,
}

impl Operator for Pairing {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        let Pairs { whole, distinct, others, .. } = &*self.plan;
        for (index, combiner) in self.combiners.iter_mut().enumerate() {
            let mut emit = |rows| emit(self.plan.widen(&rows, whole.key.len() + index)?);
            let Some((call, pairs)) = distinct.get(index) else { return combiner.push(rows, &mut emit) };
            let (values, filter) = whole.calls[*call].evaluate(&rows)?;
            let is_left_out = filter.map(|filter| BooleanArray::from_iter(filter.iter().map(|it| it != Some(true))));
            let value = is_left_out.map_or(Ok(values[0].clone()), |it| nullif(&values[0], &it))?;
            let columns = whole.key.iter().map(|position| rows.column(*position).clone()).chain([value.clone()]);
            let mut found = with_names_of(&pairs.states, columns.collect(), rows.num_rows())?;
            // With no states to pass for, a row with no value shows that its key exists.
            if !others.calls.is_empty() && value.logical_null_count() > 0 {
                found = filter_record_batch(&found, &is_not_null(&value)?)?;
            }
            combiner.push(found, &mut emit)?;
        }
        Ok(())
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        let mut combiners = (self.plan.whole.key.len()..).zip(&mut self.combiners);
        combiners
            .try_for_each(|(position, combiner)| combiner.flush(&mut |rows| emit(self.plan.widen(&rows, position)?)))
    }

    fn held_bytes(&self) -> usize {
        self.combiners.iter().map(Combining::held_bytes).sum()
    }
}

/// The first shuffle's reducer, which gives the states of every call.
pub(super) struct Deduplicator(pub Arc<Pairs>);

impl Function for Deduplicator {
    fn schema(&self) -> SchemaRef {
        self.0.whole.states.clone()
    }

    fn start(self: Arc<Self>, _: &Context) -> Result<Box<dyn Operator>> {
        let (plan, table) = (self.0.clone(), Table::new(&self.0.whole)?);
        Ok(Box::new(Deduplicating { plan, table, seen: Numbering::default() }))
    }
}

struct Deduplicating {
    plan: Arc<Pairs>,
    seen: Numbering,
    table: Table,
}

impl Operator for Deduplicating {
    fn push(&mut self, rows: RecordBatch, _: Emit) -> Result<()> {
        let (Table { groups, accumulators }, plan) = (&mut self.table, &*self.plan);
        let (key, pair) = (plan.whole.key.len(), plan.key_columns());
        let mut is_state = BooleanBuffer::new_set(rows.num_rows());
        for nulls in rows.columns()[key..pair].iter().map(Array::logical_nulls) {
            is_state = nulls.map_or(BooleanBuffer::new_unset(rows.num_rows()), |it| &is_state & &!it.inner());
        }
        let states = filter_record_batch(&rows, &is_state.into())?;
        groups.assign(&states.columns()[..key], states.num_rows())?;
        let groups_of_states = groups.of_rows().to_vec();

        self.seen.assign(&rows.columns()[..pair], rows.num_rows())?;
        let new_rows = std::mem::take(&mut self.seen.new_rows);
        let fresh = take_record_batch(&rows.project(&Vec::from_iter(0..pair))?, &UInt32Array::from(new_rows))?;
        groups.assign(&fresh.columns()[..key], fresh.num_rows())?;

        let (mut values, mut states) = (fresh.columns()[key..].chunks(1), &states.columns()[pair..]);
        for (call, accumulator) in plan.whole.calls.iter().zip(accumulators) {
            call.explain(match call.distinct.as_ref().and_then(|_| values.next()) {
                Some(value) => accumulator.update_batch(value, groups.of_rows(), None, groups.len()),
                None => accumulator.merge_batch(&take_states(call, &mut states)?, &groups_of_states, groups.len()),
            })?;
        }
        Ok(())
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        self.seen.table.clear();
        if self.table.memory() < HELD_STATES { Ok(()) } else { self.finish(emit) }
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.table.emit_states(&self.plan.whole, emit)
    }

    fn held_bytes(&self) -> usize {
        self.table.memory().saturating_sub(2 * HELD_STATES)
    }
}
