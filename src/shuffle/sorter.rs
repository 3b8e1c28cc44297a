//! Sorts any number of rows in fixed memory: what does not fit goes to the store in sorted runs, to be merged.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::fetch::{FetchLimits, Fetcher};
use super::order::{RowOrder, partition_point};
use super::partition::RangePartitioner;
use super::scatter::{Scattered, chunks};
use super::spill::{Spill, SpillFolder, SpillWriter};
use crate::columns::gather::{take_in_batches, take_rows};
use crate::columns::{BATCH_BYTES, stored_bytes};
use crate::error::Result;

/// The sort's own memory for each row: its number and its digit.
const ROW_OVERHEAD: usize = 16;
/// What an array takes beside its values.
const COLUMN_OVERHEAD: usize = 256;
const RANGE_BYTES: usize = 2 * BATCH_BYTES;
const FEWEST_RANGES: u32 = 8;
const MOST_RANGES: usize = 256;
const SAMPLES_PER_RANGE: usize = 32;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SortLimits {
    pub bytes: usize,
    pub merge_factor: usize,
    pub fetch: FetchLimits,
}

/// Items that are made as they are asked for.
pub(crate) type Results<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

/// None of them is empty.
pub(crate) type Batches<'a> = Results<'a, RecordBatch>;

/// Rows in order, in as many spills as keeps each small.
type Run = Vec<Spill>;

/// A stable sort of batches in their stored form.
pub(crate) struct Sorter<'a> {
    order: &'a RowOrder,
    folder: &'a SpillFolder,
    limits: SortLimits,
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The size of a batch in a run, which is one row if rows are large.
    largest: usize,
    runs: Vec<Run>,
}

impl<'a> Sorter<'a> {
    pub(crate) fn new(order: &'a RowOrder, folder: &'a SpillFolder, limits: SortLimits) -> Self {
        Self { order, folder, limits, batches: Vec::new(), bytes: 0, largest: BATCH_BYTES, runs: Vec::new() }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes += stored_bytes(&batch) + ROW_OVERHEAD * batch.num_rows() + COLUMN_OVERHEAD * batch.num_columns();
        self.largest = self.largest.max(stored_bytes(&batch) / batch.num_rows().max(1));
        self.batches.push(batch);
        if self.bytes >= self.limits.bytes { self.spill() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> Result<Batches<'a>> {
        if self.runs.is_empty() {
            return sort_batches(self.order, self.batches);
        }
        self.spill()?;
        // A merge holds a batch of each run, and a copy of them all.
        let fan_in = self.limits.merge_factor.min(self.limits.bytes / 2 / self.largest).max(2);
        while self.runs.len() > fan_in {
            let merge = |runs: &[Run]| match runs {
                [only] => Ok(only.clone()),
                _ => self.write_run(self.merge(runs)?),
            };
            self.runs = self.runs.chunks(fan_in).map(merge).collect::<Result<_>>()?;
        }
        self.merge(&self.runs)
    }

    fn spill(&mut self) -> Result<()> {
        let sorted = sort_batches(self.order, std::mem::take(&mut self.batches))?;
        self.bytes = 0;
        self.runs.push(self.write_run(sorted)?);
        Ok(())
    }

    fn write_run(&self, sorted: Batches) -> Result<Run> {
        let mut writer = SpillWriter::new(self.folder)?;
        for batch in sorted {
            writer.write(0, &batch?)?;
            if writer.open_bytes() as usize >= self.limits.fetch.bytes / 2 {
                writer.close_spill()?;
            }
        }
        writer.take_spills()
    }

    fn merge(&self, runs: &[Run]) -> Result<Batches<'a>> {
        let limits = FetchLimits { bytes: self.limits.fetch.bytes / runs.len(), requests: 2 };
        let mut heads = Vec::new();
        for run in runs {
            let mut fetcher = Fetcher::new(&self.folder.store, run, std::iter::once(0..1).collect(), limits);
            heads.extend(fetcher.next(0)?.map(|(_, batch)| (batch, fetcher)));
        }
        let (order, folder, spills) = (self.order, self.folder, runs.concat());
        let steps = std::iter::from_fn(move || {
            (!heads.is_empty()).then(|| folder.context.advance(0).and_then(|()| merge_step(order, &mut heads)))
        });
        let discard = std::iter::once_with(move || folder.discard(&spills).err().map(Err)).flatten();
        Ok(Box::new(flatten(steps).chain(discard)))
    }
}

/// The results of each item in turn. An item that is an error gives that.
pub(crate) fn flatten<'a, T: 'a>(
    items: impl Iterator<Item = Result<Results<'a, T>>>,
) -> impl Iterator<Item = Result<T>> {
    items.flat_map(|item| item.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))))
}

/// Merges some of the rows in the runs' current batches. No row that is still unread can come before
/// the least of the batches' last rows, so the rows up to that one are sorted together.
fn merge_step<'a>(order: &RowOrder, heads: &mut Vec<(RecordBatch, Fetcher)>) -> Result<Batches<'a>> {
    let last_row = |batch: &RecordBatch| batch.slice(batch.num_rows() - 1, 1);
    let (mut least, mut limit) = (0, last_row(&heads[0].0));
    for (index, last) in heads.iter().map(|(batch, _)| last_row(batch)).enumerate().skip(1) {
        if order.comparator(&last, order, &limit)?(0, 0).is_lt() {
            (least, limit) = (index, last);
        }
    }
    let mut ready = Vec::new();
    for (index, (batch, fetcher)) in heads.iter_mut().enumerate() {
        // Rows that tie with the limit go in the order of their runs.
        let compare = order.comparator(batch, order, &limit)?;
        let is_ready = |row| index == least || compare(row, 0).then(index.cmp(&least)).is_le();
        let rows = partition_point(batch.num_rows(), is_ready);
        ready.push(batch.slice(0, rows));
        *batch = batch.slice(rows, batch.num_rows() - rows);
        if batch.num_rows() == 0
            && let Some((_, next)) = fetcher.next(0)?
        {
            *batch = next;
        }
    }
    heads.retain(|(batch, _)| batch.num_rows() > 0);
    sort_batches(order, ready)
}

/// Sorts batches in their stored form, in memory.
pub(crate) fn sort_batches<'a>(order: &RowOrder, batches: Vec<RecordBatch>) -> Result<Batches<'a>> {
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(Box::new(std::iter::empty())) };
    let ranges = (batches.iter().map(stored_bytes).sum::<usize>() / RANGE_BYTES).min(MOST_RANGES) as u32;
    if ranges < FEWEST_RANGES || order.custom.is_some() || order.columns.is_empty() {
        let all = concat_batches(&schema, &batches)?;
        drop(batches);
        return sort_batch(order, all);
    }
    // Too much for the cache, so it is cut into ranges that fit first.
    let step =
        (batches.iter().map(RecordBatch::num_rows).sum::<usize>() / (SAMPLES_PER_RANGE * ranges as usize)).max(1);
    let key_schema = schema.project(&order.positions())?.into();
    let sample = |rows: &RecordBatch| {
        take_rows(&rows.project(&order.positions())?, &(0..rows.num_rows() as u32).step_by(step).collect(), &key_schema)
    };
    let sample = concat_batches(&key_schema, &batches.iter().map(sample).collect::<Result<Vec<_>>>()?)?;
    let partitioner = RangePartitioner::new(order.clone(), RangePartitioner::boundaries(order, &sample, ranges)?)?;
    let (mut scattered, order) = (Scattered::new(&schema, ranges), order.clone());
    batches.into_iter().try_for_each(|rows| chunks(&rows).try_for_each(|chunk| scattered.add(&chunk, &partitioner)))?;
    let sort_range = move |range| scattered.partition(range, u64::MAX).next().map(|rows| sort_batch(&order, rows?));
    Ok(Box::new(flatten((0..ranges).filter_map(sort_range))))
}

fn sort_batch<'a>(order: &RowOrder, all: RecordBatch) -> Result<Batches<'a>> {
    let sorted = order.sort(&all)?;
    Ok(Box::new(take_in_batches(all, sorted).map(|(_, rows)| rows)))
}
