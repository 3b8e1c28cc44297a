//! The requests that a plan will make to buckets, and their price.

use serde::Serialize;

use super::graph::Source;
use super::{Blueprint, reducers};
use crate::format::splits::piece_size;
use crate::job::Format;
use crate::settings::Settings;
use crate::store::UPLOAD_PART_SIZE;

/// S3 Standard in us-east-1, for one request. A listing costs as much as a write.
const WRITE_DOLLARS: f64 = 0.005 / 1000.0;
const READ_DOLLARS: f64 = 0.0004 / 1000.0;
/// How much zstd is taken to shrink rows.
const COMPRESSION: u64 = 3;
/// For the plan, the commit and the sweep.
const RUN_READS: u64 = 8;
const RUN_WRITES: u64 = 14;

/// Assumes that each stage gives as many bytes as it gets, so filters and aggregates make it too high.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Estimate {
    pub reads: u64,
    pub writes: u64,
    pub dollars: f64,
}

/// Which of a run's folders are in a bucket.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InBucket {
    pub work: bool,
    pub output: bool,
}

/// The tasks that a phase is likely to have.
pub(crate) fn task_count(blueprint: &Blueprint, phase: Source, settings: &Settings) -> u64 {
    match phase {
        Source::Input(input) => blueprint.plan.inputs[input].tasks.len() as u64,
        Source::Stage(stage) => blueprint.flow.stages[stage].shuffle.as_ref().map_or(0, |shuffle| {
            let plan = &blueprint.plan.shuffles[&stage];
            let by_size = || {
                reducers::task_count(shuffle.has_independent_partitions(), blueprint.bytes_into(phase), settings)
                    .min(plan.partitions.into())
            };
            plan.reducers.map_or_else(by_size, u64::from)
        }),
    }
}

pub(crate) fn estimate(blueprint: &Blueprint, settings: &Settings, in_bucket: InBucket) -> Estimate {
    let read_ahead = settings.memory.read_ahead();
    let mut input_reads = 0;
    for input in &blueprint.plan.inputs {
        for split in input.tasks.iter().flatten().filter(|split| !input.files[split.file].url.is_local()) {
            let header = input.format == Format::Parquet
                || (matches!(input.format, Format::Csv | Format::Tsv) && split.start > 0);
            input_reads +=
                u64::from(header) + split.length.div_ceil(piece_size(&input.files[split.file].url, read_ahead));
        }
    }
    let (mut work_reads, mut work_writes, mut tasks) = (RUN_READS, RUN_WRITES, 0);
    for phase in blueprint.phases() {
        let feeders = std::mem::replace(&mut tasks, task_count(blueprint, phase, settings));
        work_writes += tasks + 2;
        if let Source::Stage(_) = phase {
            let bytes = blueprint.bytes_into(phase);
            let spills = feeders * (bytes / feeders.max(1)).div_ceil(settings.spill_threshold().max(1) as u64).max(1);
            work_writes += spills;
            work_reads += spills * tasks * (bytes / COMPRESSION / tasks).div_ceil(read_ahead as u64 / 2).max(1);
        }
    }
    // Each part is opened, recorded, uploaded and completed.
    let output_writes =
        4 * tasks + blueprint.bytes_into(blueprint.flow.graph.last()) / COMPRESSION / UPLOAD_PART_SIZE as u64;
    let reads = input_reads + u64::from(in_bucket.work) * work_reads;
    let writes = u64::from(in_bucket.work) * work_writes + u64::from(in_bucket.output) * output_writes;
    Estimate { reads, writes, dollars: reads as f64 * READ_DOLLARS + writes as f64 * WRITE_DOLLARS }
}
