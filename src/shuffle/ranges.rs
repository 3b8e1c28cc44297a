//! Range partitioning for rows that cannot be sampled beforehand, such as a later stage's.
//!
//! Each spill is sorted, and records the first key of each block. Once all are written, those keys fix
//! the boundaries. A reduce task fetches the blocks that overlap its range, and drops the rows outside it.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::SchemaRef;

use super::order::RowOrder;
use super::partition::{Partitioner, RangePartitioner};
use super::sorter::sort_batches;
use super::spill::{Block, Spill, SpillWriter};
use crate::columns::gather::take_rows;
use crate::columns::slices;
use crate::error::Result;

/// A spill has at least this many blocks if it has the rows, so that boundaries can fall in many places.
const FEWEST_BLOCKS: usize = 32;

pub(super) fn write_sorted(key: &RowOrder, batches: Vec<RecordBatch>, writer: &mut SpillWriter) -> Result<()> {
    let block_rows = batches.iter().map(RecordBatch::num_rows).sum::<usize>().div_ceil(FEWEST_BLOCKS);
    let mut first_keys = Vec::new();
    for sorted in sort_batches(key, batches)? {
        for block in slices(&sorted?, block_rows) {
            let keys = block.project(&key.positions())?;
            first_keys.push(take_rows(&keys, &UInt32Array::from(vec![0]), &keys.schema())?);
            writer.write(0, &block)?;
        }
    }
    let first_keys = first_keys.first().map(|first| concat_batches(&first.schema(), &first_keys)).transpose()?;
    writer.close_indexed_spill(first_keys)
}

/// The keys that cut the rows of `spills` into `parts` of about one size. `schema` is that of the key.
pub(crate) fn boundaries<'a>(
    key: &RowOrder,
    schema: &SchemaRef,
    spills: impl Iterator<Item = &'a Spill> + Clone,
    parts: u32,
) -> Result<RecordBatch> {
    let keys =
        concat_batches(schema, spills.clone().filter_map(|spill| spill.first_keys.as_ref()).map(|keys| &keys.0))?;
    let sizes: Vec<u64> = spills.flat_map(|spill| &spill.blocks).map(|block| block.decoded.max(1)).collect();
    let (total, mut before, mut cuts) = (u128::from(sizes.iter().sum::<u64>()), 0, Vec::new());
    for block in key.alone().sort(&keys)? {
        cuts.resize((before * u128::from(parts) / total) as usize, block);
        before += u128::from(sizes[block as usize]);
    }
    take_rows(&keys, &cuts.into(), schema)
}

/// For each partition, the parts of `spills` that may hold its rows, labelled with it.
pub(crate) fn overlaps<'a>(
    ranges: &RangePartitioner,
    spills: impl Iterator<Item = &'a Spill>,
    partitions: u32,
) -> Result<Vec<Vec<Spill>>> {
    let mut overlaps = vec![Vec::new(); partitions as usize];
    for (spill, first_keys) in spills.filter_map(|spill| Some((spill, spill.first_keys.as_ref()?))) {
        let first_partitions = ranges.for_keys_alone().assign(&first_keys.0, partitions)?;
        for partition in first_partitions[0]..partitions {
            // The block before the first that starts in the partition may reach into it.
            let start = first_partitions.partition_point(|first| *first < partition).saturating_sub(1);
            let blocks = &spill.blocks[start..first_partitions.partition_point(|first| *first <= partition)];
            let blocks = blocks.iter().map(|block| Block { partition, ..*block }).collect();
            overlaps[partition as usize].push(Spill { object: spill.object.clone(), blocks, first_keys: None });
        }
    }
    Ok(overlaps)
}

/// The rows of a block that belong to `partition`.
pub(crate) fn within(ranges: &RangePartitioner, partition: u32, rows: &RecordBatch) -> Result<RecordBatch> {
    let is_within: BooleanArray = ranges.assign(rows, u32::MAX)?.into_iter().map(|other| other == partition).collect();
    Ok(filter_record_batch(rows, &is_within)?)
}
