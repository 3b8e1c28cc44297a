//! The reduce side: fetches a run of partitions, and groups or sorts them for the reducer.

use std::ops::Range;

use arrow::array::RecordBatch;

use super::Attempt;
use super::pipeline::blame;
use crate::api::{Context, Emit, Operator};
use crate::counters::Counter;
use crate::error::Result;
use crate::job::Partition;
use crate::memory::MIB;
use crate::plan::dataflow::{Reducer, Shuffle};
use crate::shuffle::fetch::{Fetcher, blocks_in, runs_within};
use crate::shuffle::key::KeyChanges;
use crate::shuffle::sorter::{SortLimits, Sorter};
use crate::shuffle::spill::{Spill, SpillFolder};

/// Small partitions are taken together, up to this size.
const UNIT_BYTES: u64 = 2 * MIB as u64;
/// How much more memory rows may take in a table than in a batch.
const TABLE_OVERHEAD: u64 = 2;

pub(super) fn decoded_bytes(spills: &[Spill], partitions: &Range<u32>) -> u64 {
    spills.iter().flat_map(|spill| blocks_in(spill, partitions)).map(|block| block.decoded).sum()
}

pub(super) fn run(
    attempt: &Attempt,
    stage: usize,
    partitions: &Range<u32>,
    spills: &[Spill],
    folder: &SpillFolder,
    emit: Emit,
) -> Result<()> {
    let (stage, context) = (&attempt.blueprint.flow.stages[stage], &attempt.context);
    let Some(shuffle) = &stage.shuffle else { return Ok(()) };
    context.count(Counter::ReduceTasks, 1);
    let mut count_and_emit = |rows: RecordBatch| {
        context.count(Counter::ReduceOutputRecords, rows.num_rows());
        emit(rows)
    };
    reduce(attempt, shuffle, partitions, spills, folder, &mut count_and_emit).map_err(|error| blame(stage, error))
}

fn reduce(
    attempt: &Attempt,
    shuffle: &Shuffle,
    partitions: &Range<u32>,
    spills: &[Spill],
    folder: &SpillFolder,
    emit: Emit,
) -> Result<()> {
    let context = &attempt.context;
    let limits = SortLimits {
        bytes: attempt.settings.memory.reduce_buffer(),
        merge_factor: attempt.settings.tuning.merge_factor,
        fetch: attempt.fetch_limits(),
    };
    let units = units(shuffle, partitions, spills);
    let mut fetcher = Fetcher::new(&attempt.store, spills, units.clone(), limits.fetch);
    let mut reducing = Reducing::start(shuffle, context)?;
    for (index, unit) in units.iter().enumerate() {
        let can_group = matches!(shuffle.reducer, Reducer::Grouping(_)) && shuffle.partition != Partition::Range;
        let groups_fit =
            shuffle.key.0.is_empty() || decoded_bytes(spills, unit) * TABLE_OVERHEAD <= limits.bytes as u64;
        let mut sorter = (!(can_group && groups_fit)).then(|| Sorter::new(&shuffle.order, folder, limits));
        while let Some((block, rows)) = fetcher.next(index)? {
            context.advance(block.decoded)?;
            context.count(Counter::ReduceInputRecords, rows.num_rows());
            match &mut sorter {
                Some(sorter) => sorter.push(rows)?,
                None => reducing.push(rows, emit)?,
            }
        }
        sorter.map_or(Ok(()), |sorter| sorter.finish(&mut |rows| reducing.push_sorted(rows, emit)))?;
        reducing.flush_groups(emit)?;
    }
    reducing.operator.map_or(Ok(()), |mut operator| operator.finish(emit))
}

/// The runs of partitions that are grouped or sorted together.
fn units(shuffle: &Shuffle, partitions: &Range<u32>, spills: &[Spill]) -> Vec<Range<u32>> {
    let limit = if shuffle.has_independent_partitions() { UNIT_BYTES } else { u64::MAX };
    let sizes = partitions.clone().map(|partition| decoded_bytes(spills, &(partition..partition + 1)));
    runs_within(sizes, limit)
        .into_iter()
        .map(|run| partitions.start + run.start as u32..partitions.start + run.end as u32)
        .collect()
}

/// Feeds the reducer, if there is one.
struct Reducing<'a> {
    shuffle: &'a Shuffle,
    context: &'a Context,
    operator: Option<Box<dyn Operator>>,
    changes: KeyChanges,
}

impl<'a> Reducing<'a> {
    fn start(shuffle: &'a Shuffle, context: &'a Context) -> Result<Self> {
        let operator = match &shuffle.reducer {
            Reducer::Ordered(None) => None,
            Reducer::Ordered(Some(function)) | Reducer::Grouping(function) => Some(function.clone().start(context)?),
        };
        Ok(Self { shuffle, context, operator, changes: KeyChanges::default() })
    }

    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        match &mut self.operator {
            Some(operator) => operator.push(rows, emit),
            None => emit(rows),
        }
    }

    fn push_sorted(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        let starts = self.changes.starts(&self.shuffle.key.columns(&rows), rows.num_rows())?;
        if let Reducer::Ordered(_) = self.shuffle.reducer {
            self.context.count(Counter::ReduceInputGroups, starts.count());
            return self.push(rows, emit);
        }
        // Every key before the last is complete, so the reducer need not keep them.
        let Some(last_start) = starts.last() else { return self.push(rows, emit) };
        self.push(rows.slice(0, last_start), emit)?;
        self.flush_groups(emit)?;
        self.push(rows.slice(last_start, rows.num_rows() - last_start), emit)
    }

    fn flush_groups(&mut self, emit: Emit) -> Result<()> {
        match (&mut self.operator, &self.shuffle.reducer) {
            (Some(operator), Reducer::Grouping(_)) => operator.flush(emit),
            _ => Ok(()),
        }
    }
}
