//! Assigns rows to partitions.

use arrow::array::RecordBatch;

use super::key::Keys;
use super::order::{RowOrder, partition_point};
use crate::columns::gather::take_rows;
use crate::error::Result;

/// Gives rows with equal keys the same partition.
pub(crate) trait Partitioner: Send + Sync {
    fn partitions(&self) -> u32;

    /// The partition of each row.
    fn assign(&self, batch: &RecordBatch) -> Result<Vec<u32>>;
}

/// Divides the range of the key's hash evenly. Adjacent partitions thus add up to a coarser partitioning,
/// and the hash's low bits are left for the tables of the reduce side.
#[derive(Clone)]
pub(crate) struct HashPartitioner {
    pub key: RowOrder,
    pub partitions: u32,
}

impl Partitioner for HashPartitioner {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let mut keys = Keys::default();
        keys.encode(&self.key.columns(batch), batch.num_rows())?;
        Ok(keys.hashes().map(|hash| ((u128::from(hash) * u128::from(self.partitions)) >> 64) as u32).collect())
    }
}

/// A row's partition is the number of boundaries at or below its key.
pub(crate) struct RangePartitioner {
    key: RowOrder,
    partitions: u32,
    /// Sorted keys, fewer than `partitions`.
    boundaries: RecordBatch,
    leading_digits: Vec<u64>,
}

impl RangePartitioner {
    pub(crate) fn new(key: RowOrder, partitions: u32, boundaries: RecordBatch) -> Result<Self> {
        Ok(Self { leading_digits: key.alone().leading_digits(&boundaries)?, key, partitions, boundaries })
    }

    /// The keys that cut `sample`, a batch of keys alone, into even parts.
    pub(crate) fn boundaries(key: &RowOrder, sample: &RecordBatch, partitions: u32) -> Result<RecordBatch> {
        let sorted = key.alone().sort(sample)?;
        let cuts =
            (1..partitions as usize).filter_map(|part| sorted.get(part * sorted.len() / partitions as usize).copied());
        take_rows(sample, &cuts.collect(), &sample.schema())
    }
}

impl Partitioner for RangePartitioner {
    fn partitions(&self) -> u32 {
        self.partitions
    }

    fn assign(&self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let compare = self.key.comparator(batch, &self.key.alone(), &self.boundaries)?;
        let place = |(row, digit): (usize, u64)| {
            let below = self.leading_digits.partition_point(|boundary| *boundary < digit);
            if self.leading_digits.get(below) != Some(&digit) {
                return below as u32;
            }
            let tied = self.leading_digits[below..].partition_point(|boundary| *boundary == digit);
            (below + partition_point(tied, |boundary| compare(row, below + boundary).is_ge())) as u32
        };
        Ok(self.key.leading_digits(batch)?.into_iter().enumerate().map(place).collect())
    }
}
