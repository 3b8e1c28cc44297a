//! Combiners that fold values together as they come, with no sorting.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::record::{Binding, Record, Writer};
use super::{Component, Fallible};
use crate::columns::simd::prefetch;
use crate::columns::{conform, stored_bytes, stored_schema};
use crate::context::Context;
use crate::counters::Counter;
use crate::error::{Error, Result};
use crate::function::groups::Groups;
use crate::operator::{Emit, Function, Operator};

/// How many rows ahead of its turn a total is asked into the cache.
const AHEAD: usize = 64;

/// Merges two values of one key on the map side, so that less is shuffled. It may be given any of a key's
/// values, including its own results, so it must be associative.
///
/// A [`Reducer`](super::Reducer) that keeps its columns can serve as a combiner too, but is slower.
///
/// ```
/// #[derive(Clone)]
/// struct Max;
///
/// impl bucketmill::Combiner for Max {
///     type Value = f64;
///
///     fn combine(&mut self, most: &mut f64, next: f64) -> bucketmill::Fallible {
///         *most = most.max(next);
///         Ok(())
///     }
/// }
/// ```
pub trait Combiner: Component {
    /// A struct of every column outside `key` and `order`, or the type of the only one.
    type Value: Record;

    /// Merges `next` into `total`, which came before it.
    fn combine(&mut self, total: &mut Self::Value, next: Self::Value) -> Fallible;
}

pub(super) struct CombinerPlan<C: Combiner> {
    combiner: C,
    schema: SchemaRef,
    /// The columns that rows must agree on to be merged.
    grouped: Vec<usize>,
    value: Binding<C::Value>,
}

impl<C: Combiner> CombinerPlan<C> {
    pub(super) fn new(combiner: C, input: &SchemaRef, grouped: &[usize]) -> Result<Self> {
        let others: Vec<usize> = (0..input.fields().len()).filter(|position| !grouped.contains(position)).collect();
        let value = Binding::new(input, &others, &[])?;
        if let Some(dropped) = others.iter().find(|position| !value.positions().contains(position)) {
            let name = input.field(*dropped).name();
            return Err(Error::refused(format!(
                "a combiner must keep its columns, but its `Value` has no field for `{name}`; add one"
            )));
        }
        Ok(Self { combiner, schema: stored_schema(input), grouped: grouped.to_vec(), value })
    }

    fn groups(&self) -> Groups {
        Groups::new(self.grouped.iter().map(|position| self.schema.field(*position).data_type().clone()))
    }
}

impl<C: Combiner> Function for CombinerPlan<C> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Folding {
            combiner: self.combiner.clone(),
            groups: self.groups(),
            totals: Vec::new(),
            heap_bytes: 0,
            context: context.clone(),
            plan: self,
        }))
    }
}

struct Folding<C: Combiner> {
    plan: Arc<CombinerPlan<C>>,
    combiner: C,
    context: Context,
    groups: Groups,
    totals: Vec<C::Value>,
    /// The strings and lists that went into the totals, which may have kept them all.
    heap_bytes: usize,
}

impl<C: Combiner> Operator for Folding<C> {
    fn push(&mut self, batch: RecordBatch, _: Emit) -> Result<()> {
        self.context.tally(Counter::CombineInputRecords, batch.num_rows());
        self.groups.assign(batch.project(&self.plan.grouped)?.columns(), batch.num_rows())?;
        let mut values = self.plan.value.rows(batch.columns(), batch.num_rows())?;
        for (row, &group) in self.groups.of_rows().iter().enumerate() {
            self.groups.of_rows().get(row + AHEAD).inspect(|ahead| prefetch(&self.totals, **ahead));
            match self.totals.get_mut(group) {
                Some(total) => self.combiner.combine(total, values.take(row)?)?,
                None => self.totals.push(values.take(row)?),
            }
        }
        let on_heap =
            self.plan.value.positions().iter().filter(|position| !batch.column(**position).data_type().is_primitive());
        self.heap_bytes += 2 * stored_bytes(&batch.project(&on_heap.copied().collect::<Vec<_>>())?);
        Ok(())
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        let keys = std::mem::replace(&mut self.groups, self.plan.groups()).take_keys()?;
        self.context.tally(Counter::CombineOutputRecords, self.totals.len());
        self.heap_bytes = 0;
        let (plan, mut first) = (&self.plan, 0);
        let mut beside_keys = |values: RecordBatch| {
            let keys = plan.grouped.iter().zip(keys.iter().map(|key| key.slice(first, values.num_rows())));
            let mut columns: Vec<(&usize, ArrayRef)> =
                keys.chain(plan.value.positions().iter().zip(values.columns().iter().cloned())).collect();
            columns.sort_by_key(|(position, _)| **position);
            first += values.num_rows();
            emit(conform(
                &plan.schema,
                &columns.into_iter().map(|(_, column)| column).collect::<Vec<_>>(),
                values.num_rows(),
            )?)
        };
        let mut writer = Writer::<C::Value>::new()?;
        std::mem::take(&mut self.totals).into_iter().try_for_each(|total| writer.write(&total, &mut beside_keys))?;
        writer.flush(&mut beside_keys)
    }

    fn held_bytes(&self) -> usize {
        self.groups.memory() + self.totals.capacity() * size_of::<C::Value>() + self.heap_bytes
    }
}
