//! The map side: combines rows, buffers them by partition, and spills.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::fetch::{FetchLimits, Fetcher};
use super::order::RowOrder;
use super::partition::Partitioner;
use super::ranges::write_sorted;
use super::scatter::{Scattered, chunks};
use super::spill::{BLOCK_BYTES, Spill, SpillFolder, SpillWriter};
use crate::columns::gather::compact;
use crate::error::Result;
use crate::memory::KIB;
use crate::operator::Operator;

/// Below this mean size, a spill's blocks cost more in requests than rewriting them does.
const SMALL_BLOCK: u64 = 64 * KIB as u64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct BufferLimits {
    pub spill_threshold: usize,
    pub combiner_threshold: usize,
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

impl Layout {
    fn partitions(&self) -> u32 {
        if let Self::Partitioned(_, partitions) = self { *partitions } else { 1 }
    }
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
        let (writer, scattered) = (SpillWriter::new(folder)?, Scattered::new(&schema, layout.partitions()));
        Ok(Self {
            combiner,
            rows: Held { folder, schema, layout, limits, writer, scattered, unsorted: Vec::new(), bytes: 0 },
        })
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = &mut self.rows;
        let Some(combiner) = &mut self.combiner else { return rows.add(&batch) };
        combiner.push(batch, &mut |combined| rows.add(&combined))?;
        if combiner.held_bytes() + rows.bytes >= rows.limits.combiner_threshold {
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

struct Held<'a> {
    folder: &'a SpillFolder,
    schema: SchemaRef,
    layout: Layout,
    limits: BufferLimits,
    writer: SpillWriter<'a>,
    /// The rows are in one of these, by the layout.
    scattered: Scattered,
    unsorted: Vec<RecordBatch>,
    bytes: usize,
}

impl Held<'_> {
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        for chunk in chunks(rows) {
            match &self.layout {
                Layout::Partitioned(partitioner, _) => {
                    self.scattered.add(&chunk, &**partitioner)?;
                    self.bytes = self.scattered.bytes;
                }
                // Sorting may need room for a second copy.
                Layout::Sorted(_) => {
                    self.bytes += 2 * self.unsorted.push_mut(compact(&chunk, &self.schema)?).get_array_memory_size()
                }
            }
            if self.bytes >= self.limits.spill_threshold {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.bytes = 0;
        if let Layout::Sorted(key) = &self.layout {
            return write_sorted(key, std::mem::take(&mut self.unsorted), &mut self.writer);
        }
        let scattered = std::mem::replace(&mut self.scattered, Scattered::new(&self.schema, self.layout.partitions()));
        for partition in 0..self.layout.partitions() {
            scattered
                .partition(partition, BLOCK_BYTES as u64)
                .try_for_each(|block| self.writer.write(partition, &block?))?;
        }
        drop(scattered);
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
