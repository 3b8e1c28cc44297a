//! Runs an aggregation: rows to states on the map side, states to totals on the reduce side.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion_expr::{EmitTo, GroupsAccumulator};

use super::Aggregation;
use super::call::Call;
use crate::columns::{cast, conform, rows_per_batch, slices, stored_bytes};
use crate::context::Context;
use crate::counters::Counter;
use crate::error::Result;
use crate::function::groups::Groups;
use crate::function::map::Step;
use crate::function::trial::Trial;
use crate::operator::{Emit, Function, Operator};

/// Groups, and an accumulator for each call.
pub(super) struct Table {
    pub groups: Groups,
    pub accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Table {
    pub(super) fn new(plan: &Aggregation) -> Result<Self> {
        let key_types = plan.states.fields()[..plan.key.len()].iter().map(|field| field.data_type().clone());
        Ok(Self {
            groups: Groups::new(key_types),
            accumulators: plan.calls.iter().map(Call::accumulator).collect::<Result<_>>()?,
        })
    }

    pub(super) fn memory(&self) -> usize {
        self.groups.memory() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    /// Gives each group's key and states, after which there are none.
    pub(super) fn emit_states(&mut self, plan: &Aggregation, emit: Emit) -> Result<()> {
        let count = self.groups.len();
        if count == 0 {
            return Ok(());
        }
        let mut table = std::mem::replace(self, Self::new(plan)?);
        let mut columns = table.groups.take_keys()?;
        for (call, accumulator) in plan.calls.iter().zip(&mut table.accumulators) {
            columns.extend(call.explain(accumulator.state(EmitTo::All))?);
        }
        drop(table);
        emit(conform(&plan.states, &std::mem::take(&mut columns), count)?)
    }
}

/// Takes a call's states from the front of `columns`, in the types that its accumulator has for them.
pub(super) fn take_states(call: &Call, columns: &mut &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let own = columns.split_off(..call.state_types.len()).unwrap_or_default();
    own.iter().zip(&call.state_types).map(|(state, data_type)| cast(state, data_type)).collect()
}

pub(super) struct Combiner(pub Arc<Aggregation>);

impl Function for Combiner {
    fn schema(&self) -> SchemaRef {
        self.0.states.clone()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Combining::new(&self.0, context, true)?))
    }
}

pub(super) struct Combining {
    plan: Arc<Aggregation>,
    context: Context,
    /// False where another sees the same rows.
    counts_input: bool,
    table: Table,
    trial: Trial,
}

impl Combining {
    pub(super) fn new(plan: &Arc<Aggregation>, context: &Context, counts_input: bool) -> Result<Self> {
        Ok(Self {
            table: Table::new(plan)?,
            plan: plan.clone(),
            context: context.clone(),
            counts_input,
            trial: Trial::default(),
        })
    }

    /// Makes each row a group of its own.
    fn pass_through(&mut self, rows: &RecordBatch, mut columns: Vec<ArrayRef>, emit: Emit) -> Result<()> {
        let mut fields = self.plan.states.fields().to_vec();
        // The shuffle compacts the key as it copies it.
        columns.iter().zip(&mut fields).for_each(|(column, field)| {
            *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()))
        });
        for (call, accumulator) in self.plan.calls.iter().zip(&self.table.accumulators) {
            let (inputs, filter) = call.evaluate(rows)?;
            columns.extend(call.explain(accumulator.convert_to_state(&inputs, filter.as_ref()))?);
        }
        self.context.tally(Counter::CombineOutputRecords, rows.num_rows());
        emit(conform(&Arc::new(arrow::datatypes::Schema::new(fields)), &columns, rows.num_rows())?)
    }
}

impl Operator for Combining {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        self.context.tally(Counter::CombineInputRecords, rows.num_rows() * usize::from(self.counts_input));
        let key: Vec<ArrayRef> = self.plan.key.iter().map(|position| rows.column(*position).clone()).collect();
        if !self.trial.admits(rows.num_rows()) {
            return self.pass_through(&rows, key, emit);
        }
        let Table { groups, accumulators } = &mut self.table;
        groups.assign(&key, rows.num_rows())?;
        for (call, accumulator) in self.plan.calls.iter().zip(accumulators) {
            let (inputs, filter) = call.evaluate(&rows)?;
            call.explain(accumulator.update_batch(&inputs, groups.of_rows(), filter.as_ref(), groups.len()))?;
        }
        if self.trial.fails(groups.len(), &self.context) { self.flush(emit) } else { Ok(()) }
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        self.trial.restart();
        self.context.tally(Counter::CombineOutputRecords, self.table.groups.len());
        self.table.emit_states(&self.plan, emit)
    }

    fn held_bytes(&self) -> usize {
        let calls = self.plan.calls.iter().zip(&self.table.accumulators);
        self.table.memory()
            + calls.map(|(call, it)| call.emitting_bytes(it.size(), self.table.groups.len())).sum::<usize>()
    }
}

pub(super) struct Reducer {
    pub plan: Arc<Aggregation>,
    pub totals: SchemaRef,
    /// Makes the listed expressions from the totals.
    pub result: Step,
}

impl Function for Reducer {
    fn schema(&self) -> SchemaRef {
        self.result.schema()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        let (table, plan) = (Table::new(&self.plan)?, self.plan.clone());
        Ok(Box::new(Reducing { table, plan, reducer: self, context: context.clone(), has_emitted: false }))
    }
}

struct Reducing {
    plan: Arc<Aggregation>,
    reducer: Arc<Reducer>,
    context: Context,
    table: Table,
    has_emitted: bool,
}

impl Reducing {
    fn emit_totals(&mut self, totals: &[ArrayRef], count: usize, emit: Emit) -> Result<()> {
        self.has_emitted = true;
        let totals = conform(&self.reducer.totals, totals, count)?;
        slices(&totals, rows_per_batch(count, stored_bytes(&totals)))
            .try_for_each(|slice| (self.reducer.result.apply)(slice, emit))
    }
}

impl Operator for Reducing {
    fn push(&mut self, states: RecordBatch, _: Emit) -> Result<()> {
        let Table { groups, accumulators } = &mut self.table;
        let (key, mut rest) = states.columns().split_at(self.plan.key.len());
        groups.assign(key, states.num_rows())?;
        for (call, accumulator) in self.plan.calls.iter().zip(accumulators) {
            let own = take_states(call, &mut rest)?;
            call.explain(accumulator.merge_batch(&own, groups.of_rows(), groups.len()))?;
        }
        Ok(())
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        let count = self.table.groups.len();
        if count == 0 {
            return Ok(());
        }
        self.context.tally(Counter::ReduceInputGroups, count);
        let mut totals = self.table.groups.take_keys()?;
        for (call, accumulator) in self.plan.calls.iter().zip(&mut self.table.accumulators) {
            totals.push(call.explain(accumulator.evaluate(EmitTo::All))?);
            *accumulator = call.accumulator()?;
        }
        self.emit_totals(&totals, count, emit)
    }

    fn held_bytes(&self) -> usize {
        self.table.accumulators.iter().map(|accumulator| accumulator.size()).sum()
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.flush(emit)?;
        if self.has_emitted || !self.plan.key.is_empty() {
            return Ok(());
        }
        // As in SQL, the one group of an empty key exists even with no rows in it.
        let totals: Vec<ArrayRef> = self.plan.calls.iter().map(Call::total_of_nothing).collect::<Result<_>>()?;
        self.emit_totals(&totals, 1, emit)
    }
}
