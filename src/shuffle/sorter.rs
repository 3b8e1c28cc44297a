//! Sorts any number of rows in fixed memory: what does not fit goes to the store in sorted runs, to be merged.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;

use super::fetch::{FetchLimits, Fetcher};
use super::order::{RowOrder, partition_point};
use super::spill::{Spill, SpillFolder, SpillWriter};
use crate::api::Emit;
use crate::columns::gather::take_rows;
use crate::columns::{BATCH_BYTES, rows_per_batch, stored_bytes};
use crate::error::Result;

/// The sort's own memory for each row: its number and its digit.
const ROW_OVERHEAD: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SortLimits {
    pub bytes: usize,
    pub merge_factor: usize,
    pub fetch: FetchLimits,
}

/// Rows in order, in as many spills as keeps each small.
type Run = Vec<Spill>;

/// A stable sort of batches in their stored form.
pub(crate) struct Sorter<'a> {
    order: &'a RowOrder,
    folder: &'a SpillFolder,
    limits: SortLimits,
    batches: Vec<RecordBatch>,
    bytes: usize,
    runs: Vec<Run>,
}

impl<'a> Sorter<'a> {
    pub(crate) fn new(order: &'a RowOrder, folder: &'a SpillFolder, limits: SortLimits) -> Self {
        Self { order, folder, limits, batches: Vec::new(), bytes: 0, runs: Vec::new() }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes += stored_bytes(&batch) + ROW_OVERHEAD * batch.num_rows();
        self.batches.push(batch);
        if self.bytes >= self.limits.bytes { self.spill() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self, emit: Emit) -> Result<()> {
        if self.runs.is_empty() {
            return emit_sorted(self.order, self.batches, emit);
        }
        self.spill()?;
        // A merge holds a batch of each run, and a copy of them all.
        let fan_in = self.limits.merge_factor.min(self.limits.bytes / BATCH_BYTES).max(2);
        while self.runs.len() > fan_in {
            let merge = |runs: &[Run]| match runs {
                [only] => Ok(only.clone()),
                _ => self.write_run(|emit| self.merge(runs, emit)),
            };
            self.runs = self.runs.chunks(fan_in).map(merge).collect::<Result<_>>()?;
        }
        self.merge(&self.runs, emit)
    }

    fn spill(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        self.bytes = 0;
        let run = self.write_run(|emit| emit_sorted(self.order, batches, emit))?;
        self.runs.push(run);
        Ok(())
    }

    fn write_run(&self, produce: impl FnOnce(Emit) -> Result<()>) -> Result<Run> {
        let mut writer = SpillWriter::new(self.folder)?;
        produce(&mut |batch| {
            writer.write(0, &batch)?;
            if writer.open_bytes() as usize >= self.limits.fetch.bytes / 2 { writer.close_spill() } else { Ok(()) }
        })?;
        writer.take_spills()
    }

    /// Merges a batch at a time. No row that is still unread can come before the least of the batches'
    /// last rows, so the rows up to that one are sorted together and given.
    fn merge(&self, runs: &[Run], emit: Emit) -> Result<()> {
        let limits = FetchLimits { bytes: self.limits.fetch.bytes / runs.len(), requests: 2 };
        let mut heads = Vec::new();
        for run in runs {
            let mut fetcher = Fetcher::new(&self.folder.store, run, std::iter::once(0..1).collect(), limits);
            heads.extend(fetcher.next(0)?.map(|(_, batch)| (batch, fetcher)));
        }
        let last = |batch: &RecordBatch| batch.num_rows() - 1;
        while !heads.is_empty() {
            let mut least = 0;
            for (index, (batch, _)) in heads.iter().enumerate().skip(1) {
                let best = &heads[least].0;
                if self.order.comparator(batch, self.order, best)?(last(batch), last(best)).is_lt() {
                    least = index;
                }
            }
            let limit = heads[least].0.slice(last(&heads[least].0), 1);
            let mut ready = Vec::new();
            for (index, (batch, fetcher)) in heads.iter_mut().enumerate() {
                // Rows that tie with the limit go in the order of their runs.
                let compare = self.order.comparator(batch, self.order, &limit)?;
                let rows = partition_point(batch.num_rows(), |row| compare(row, 0).then(index.cmp(&least)).is_le());
                ready.push(batch.slice(0, rows));
                *batch = batch.slice(rows, batch.num_rows() - rows);
                if batch.num_rows() == 0
                    && let Some((_, next)) = fetcher.next(0)?
                {
                    *batch = next;
                }
            }
            heads.retain(|(batch, _)| batch.num_rows() > 0);
            emit_sorted(self.order, ready, emit)?;
            self.folder.context.advance(0)?;
        }
        runs.iter().try_for_each(|run| self.folder.discard(run))
    }
}

fn emit_sorted(order: &RowOrder, batches: Vec<RecordBatch>, emit: Emit) -> Result<()> {
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
    let all = concat_batches(&schema, &batches)?;
    drop(batches);
    let sorted = UInt32Array::from(order.sort(&all)?);
    let step = rows_per_batch(all.num_rows(), stored_bytes(&all));
    (0..sorted.len())
        .step_by(step)
        .try_for_each(|start| emit(take_rows(&all, &sorted.slice(start, step.min(sorted.len() - start)), &schema)?))
}
