//! The map side: combines rows, buffers them by partition, and spills.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::fetch::{FetchLimits, Fetcher, runs_within};
use super::order::RowOrder;
use super::partition::{Partitioner, gather_by};
use super::ranges::write_sorted;
use super::spill::{BLOCK_BYTES, Spill, SpillFolder, SpillWriter};
use crate::columns::gather::{Piece, compact, join_pieces, take_rows};
use crate::columns::{batch, rows_per_batch, slices, stored_bytes};
use crate::error::Result;
use crate::memory::KIB;
use crate::operator::Operator;

/// Below this mean size, a spill's blocks cost more in requests than rewriting them does.
const SMALL_BLOCK: u64 = 64 * KIB as u64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct BufferLimits {
    pub spill_threshold: usize,
    pub merge_factor: usize,
    /// The most compressed bytes that a merge may hold.
    pub merge_bytes: usize,
    pub fetch: FetchLimits,
}

/// How the rows of a spill are laid out.
#[derive(Clone)]
pub(crate) enum Layout {
    /// In this many partitions.
    Partitioned(Arc<dyn Partitioner>, u32),
    /// In the order of this key, for ranges that are chosen later.
    Sorted(RowOrder),
}

/// Takes a map task's rows and gives its spills.
pub(crate) struct MapBuffer<'a> {
    combiner: Option<Box<dyn Operator>>,
    rows: Held<'a>,
}

impl<'a> MapBuffer<'a> {
    /// `schema` is the stored form of what the combiner gives or, without one, of what is pushed.
    pub(crate) fn new(
        folder: &'a SpillFolder,
        schema: SchemaRef,
        layout: Layout,
        combiner: Option<Box<dyn Operator>>,
        limits: BufferLimits,
    ) -> Result<Self> {
        let writer = SpillWriter::new(folder)?;
        Ok(Self { combiner, rows: Held { folder, schema, layout, limits, writer, chunks: Vec::new(), bytes: 0 } })
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = &mut self.rows;
        let Some(combiner) = &mut self.combiner else { return rows.add(&batch) };
        combiner.push(batch, &mut |combined| rows.add(&combined))?;
        if combiner.held_bytes() + rows.bytes >= rows.limits.spill_threshold {
            combiner.flush(&mut |combined| rows.add(&combined))?;
            rows.spill()?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Vec<Spill>> {
        let mut rows = self.rows;
        if let Some(mut combiner) = self.combiner {
            combiner.finish(&mut |combined| rows.add(&combined))?;
        }
        rows.spill()?;
        let spills = rows.writer.take_spills()?;
        rows.merge(spills)
    }
}

/// One batch, reordered by partition while it was in cache. A spill then copies runs, not single rows.
struct Chunk {
    rows: RecordBatch,
    /// Where each partition starts, and where the last ends.
    starts: Vec<u32>,
    row_bytes: usize,
}

struct Held<'a> {
    folder: &'a SpillFolder,
    schema: SchemaRef,
    layout: Layout,
    limits: BufferLimits,
    writer: SpillWriter<'a>,
    chunks: Vec<Chunk>,
    bytes: usize,
}

impl Held<'_> {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        // Chunks are a few batches long if they can be, which makes the runs longer.
        let bytes = stored_bytes(batch);
        slices(batch, 4 * rows_per_batch(batch.num_rows(), bytes))
            .try_for_each(|slice| self.add_chunk(&slice, bytes.div_ceil(batch.num_rows())))
    }

    fn add_chunk(&mut self, batch: &RecordBatch, row_bytes: usize) -> Result<()> {
        let (rows, starts, copies) = match &self.layout {
            Layout::Partitioned(partitioner, partitions) => {
                let (starts, order) = gather_by(&partitioner.assign(batch, *partitions)?, *partitions as usize);
                (take_rows(batch, &order.into(), &self.schema)?, starts, 1)
            }
            // Sorting will need room for a second copy.
            Layout::Sorted(_) => (compact(batch, &self.schema)?, Vec::new(), 2),
        };
        self.bytes += copies * rows.get_array_memory_size() + size_of_val(&starts[..]);
        self.chunks.push(Chunk { rows, starts, row_bytes });
        if self.bytes >= self.limits.spill_threshold { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let chunks = std::mem::take(&mut self.chunks);
        self.bytes = 0;
        let partitions = match &self.layout {
            Layout::Partitioned(_, partitions) => *partitions,
            Layout::Sorted(key) => {
                return write_sorted(key, chunks.into_iter().map(|chunk| chunk.rows).collect(), &mut self.writer);
            }
        };
        let column = |index| chunks.iter().map(|chunk| chunk.rows.column(index).to_data()).collect();
        let columns: Vec<Vec<ArrayData>> = (0..self.schema.fields().len()).map(column).collect();
        for partition in 0..partitions {
            let run = |chunk: &Chunk| {
                chunk.starts[partition as usize] as usize..chunk.starts[partition as usize + 1] as usize
            };
            let pieces: Vec<Piece> = chunks.iter().map(run).enumerate().filter(|(_, run)| !run.is_empty()).collect();
            let sizes = pieces.iter().map(|(chunk, run)| (run.len() * chunks[*chunk].row_bytes) as u64);
            for block in runs_within(sizes, BLOCK_BYTES as u64) {
                let pieces = &pieces[block];
                let joined = columns.iter().map(|column| join_pieces(column, pieces)).collect::<Result<_>>()?;
                self.writer
                    .write(partition, &batch(&self.schema, joined, pieces.iter().map(|(_, run)| run.len()).sum())?)?;
            }
        }
        self.writer.close_spill()
    }

    /// Merges adjacent spills while there are more than the merge factor and their blocks are small.
    fn merge(&mut self, mut spills: Vec<Spill>) -> Result<Vec<Spill>> {
        let Layout::Partitioned(_, partitions) = self.layout else { return Ok(spills) };
        while spills.len() > self.limits.merge_factor {
            let mut merged = Vec::new();
            for group in spills.chunks(self.limits.merge_factor) {
                let blocks = || group.iter().flat_map(|spill| &spill.blocks);
                let bytes: u64 = blocks().map(|block| block.length).sum();
                let pays = group.len() > 1
                    && bytes < SMALL_BLOCK * blocks().count() as u64
                    && bytes <= self.limits.merge_bytes as u64;
                merged.extend(if pays { self.merge_group(group, 0..partitions)? } else { group.to_vec() });
            }
            if merged.len() == spills.len() {
                break;
            }
            spills = merged;
        }
        Ok(spills)
    }

    fn merge_group(&mut self, group: &[Spill], partitions: Range<u32>) -> Result<Vec<Spill>> {
        let units = partitions.clone().map(|partition| partition..partition + 1).collect();
        let mut fetcher = Fetcher::new(&self.folder.store, group, units, self.limits.fetch);
        for partition in partitions {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while let Some((block, batch)) = fetcher.next(partition as usize)? {
                batches.push(batch);
                bytes += block.decoded as usize;
                if bytes >= BLOCK_BYTES {
                    self.writer.write(partition, &concat_batches(&self.schema, &std::mem::take(&mut batches))?)?;
                    bytes = 0;
                }
            }
            if !batches.is_empty() {
                self.writer.write(partition, &concat_batches(&self.schema, &batches)?)?;
            }
        }
        let merged = self.writer.take_spills()?;
        self.folder.discard(group)?;
        Ok(merged)
    }
}
