//! How a worker runs a job. No setting changes the rows of a result.

use std::ops::Range;
use std::time::Duration;

use arrow::ipc::CompressionType;

use crate::memory::{MIB, Share};

/// A worker's resources and tuning, checked once at the edge.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// Tasks at once.
    pub slots: usize,
    pub memory: Share,
    /// The written bytes that the system keeps in its cache before it starts on the disk.
    pub unwritten_cache: u64,
    pub split_size: Option<u64>,
    /// For a job with large tasks.
    pub least_map_buffer: usize,
    pub tuning: Tuning,
}

/// The settings that Hadoop properties control.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tuning {
    pub map_buffer: Option<usize>,
    pub spill_fraction: f64,
    /// The most spills or sorted runs that one merge reads.
    pub merge_factor: usize,
    pub parallel_fetches: usize,
    /// How long a reply from a bucket may stall before its request is sent again.
    pub read_timeout: Duration,
    pub shuffle_codec: Option<CompressionType>,
    /// Whether to compress a shuffle on disk as thoroughly as one in a bucket.
    pub wants_small_shuffle: bool,
    pub block_size: Option<u64>,
    /// The least and the greatest size of a split.
    pub split_sizes: Range<u64>,
    /// About how many map tasks are wished for.
    pub maps: Option<u64>,
    pub map_attempts: u32,
    pub reduce_attempts: u32,
    pub has_map_backups: bool,
    pub has_reduce_backups: bool,
    /// How long an attempt may show no sign of life.
    pub task_timeout: Option<Duration>,
    /// For stages that do not set `reducers`.
    pub reducers: Option<u32>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            map_buffer: None,
            spill_fraction: 0.8,
            merge_factor: 10,
            parallel_fetches: 16,
            read_timeout: Duration::from_secs(120),
            shuffle_codec: Some(CompressionType::ZSTD),
            wants_small_shuffle: false,
            block_size: None,
            split_sizes: 1..u64::MAX,
            maps: None,
            map_attempts: 4,
            reduce_attempts: 4,
            has_map_backups: true,
            has_reduce_backups: true,
            task_timeout: Some(Duration::from_secs(600)),
            reducers: None,
        }
    }
}

pub(crate) const TASK_BYTES: u64 = 128 * MIB as u64;

/// The size of a task in a job of `total` bytes. A shuffle's requests grow with the square of the tasks, so in a large
/// job they grow until each map task has about 1 MiB for each reduce task.
pub(crate) fn task_bytes(total: u64) -> u64 {
    (total.isqrt() * (MIB as u64).isqrt()).clamp(TASK_BYTES, 16 * TASK_BYTES)
}

impl Settings {
    /// The largest record for a reader that runs while no task does.
    pub(crate) fn largest_preview(&self) -> usize {
        self.memory.divide_again(self.slots, 0, 1).0.largest_record()
    }

    /// The buffered bytes at which the map side spills.
    pub(crate) fn spill_threshold(&self) -> usize {
        self.threshold(100 * MIB, self.memory.largest_map_buffer())
    }

    /// The same, with what a combiner holds. More room saves a combiner rows, but only costs a plain buffer page faults.
    pub(crate) fn combiner_threshold(&self) -> usize {
        self.threshold(256 * MIB, self.memory.largest_combiner_buffer())
    }

    fn threshold(&self, default_buffer: usize, most: usize) -> usize {
        let buffer = self.tuning.map_buffer.unwrap_or(default_buffer.max(self.least_map_buffer)).min(most);
        (buffer as f64 * self.tuning.spill_fraction) as usize
    }
}
