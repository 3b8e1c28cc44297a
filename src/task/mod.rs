//! Runs one attempt at a task. This is ordinary blocking code, which knows nothing of actors or of other attempts.

mod blocks;
mod census;
mod input;
mod intake;
pub(crate) mod join;
pub(crate) mod part;
mod pipeline;
mod reduce;
mod sizing;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::census::HotKey;
use self::join::Broadcast;
use self::part::{Part, PartPlace};
use self::pipeline::{Pipeline, in_stage};
use crate::context::Context;
use crate::counters::{Counter, Counters, ENGINE_GROUP};
use crate::error::{ErrorKind, Result, catch_panic};
use crate::format::splits::FileRange;
use crate::plan::Blueprint;
use crate::plan::graph::Source;
use crate::plan::reducers::Piece;
use crate::settings::Settings;
use crate::shuffle::fetch::{FetchLimits, blocks_in};
use crate::shuffle::partition::RangePartitioner;
use crate::shuffle::sorter::SortLimits;
use crate::shuffle::spill::{Price, Spill, SpillFolder};
use crate::store::{Durability, Location, Store};

/// What a task reads.
#[derive(Clone)]
pub(crate) enum Task {
    Map { input: usize, splits: Vec<FileRange> },
    Reduce(ReduceTask),
}

#[derive(Clone)]
pub(crate) struct ReduceTask {
    pub stage: usize,
    pub partitions: Range<u32>,
    /// The spills of each side. Only a join has a second.
    pub sides: Arc<[Vec<Spill>; 2]>,
    /// Tells which rows are this task's, where its blocks hold others too.
    pub ranges: Option<Arc<RangePartitioner>>,
    /// Where it shares a partition with other tasks.
    pub piece: Option<Piece>,
}

impl ReduceTask {
    fn rows_in(&self, partitions: &Range<u32>) -> u64 {
        self.sides.iter().flatten().flat_map(|spill| blocks_in(spill, partitions)).map(|block| block.rows).sum()
    }

    /// The size in memory of `partitions` on each side.
    fn bytes_in(&self, partitions: &Range<u32>) -> [u64; 2] {
        [0, 1].map(|side| {
            self.sides[side].iter().flat_map(|spill| blocks_in(spill, partitions)).map(|block| block.decoded).sum()
        })
    }
}

/// One try at a task, with places of its own for all that it writes.
pub(crate) struct Attempt {
    pub task: Task,
    pub blueprint: Arc<Blueprint>,
    /// By stage, the joins that need no shuffle of their large side.
    pub broadcasts: Arc<BTreeMap<usize, Broadcast>>,
    pub settings: Settings,
    pub store: Store,
    pub context: Context,
    pub spill_folder: Location,
    pub log: Location,
    /// The start of the paths of the task's bad records.
    pub rejected: Location,
    pub part: PartPlace,
}

/// Spills on their way to a stage's reduce.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Feed {
    pub stage: usize,
    pub side: usize,
    pub spills: Vec<Spill>,
}

/// What a task has made, or several tasks together. None of it is visible in the output.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Produce {
    #[serde(with = "crate::store::bulky")]
    #[schemars(with = "crate::store::bulky::Bulky<Vec<Feed>>")]
    pub feeds: Vec<Feed>,
    pub parts: Vec<Part>,
    pub counters: Counters,
    /// The last record that was skipped, as an error would describe it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_rejected: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hot_key: Option<HotKey>,
    /// Where a key may go on from one task to the next: hashes of the first key and the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge_keys: Option<[u64; 2]>,
}

impl Produce {
    pub(crate) fn append(&mut self, other: Self) {
        self.feeds.extend(other.feeds);
        self.parts.extend(other.parts);
        self.counters.merge(&other.counters);
        self.hot_key = self.hot_key.take().into_iter().chain(other.hot_key).max_by_key(|key| key.rows);
        if let Some([first, last]) = other.edge_keys {
            let is_counted_twice = self.edge_keys.is_some_and(|[_, ours]| ours == first);
            self.counters.add(ENGINE_GROUP, Counter::ReduceInputGroups.name(), -i64::from(is_counted_twice));
            self.edge_keys = Some([self.edge_keys.map_or(first, |[ours, _]| ours), last]);
        }
    }
}

impl Task {
    /// The bytes that the task reads, which tell how long it will take.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Map { splits, .. } => splits.iter().map(|split| split.length).sum(),
            Self::Reduce(task) => task.bytes_in(&task.partitions).iter().sum(),
        }
    }

    /// Says what the task was reading. A program may still have been at work on an earlier split.
    pub(crate) fn describe(&self, blueprint: &Blueprint, splits_begun: usize) -> String {
        match self {
            Self::Map { input, splits } => {
                let describe = |split: &FileRange| {
                    let split = split.resolve(&blueprint.plan.inputs[*input].files);
                    format!("{}, bytes {} to {}", split.file.url, split.range.start, split.range.end)
                };
                match &splits[..splits_begun.max(1).min(splits.len())] {
                    [] => "an empty input".to_owned(),
                    [only] => describe(only),
                    [first, second] => format!("{}, after {}", describe(second), describe(first)),
                    [first, between @ .., last] => {
                        format!("{}, after {} and {} more", describe(last), describe(first), between.len())
                    }
                }
            }
            Self::Reduce(ReduceTask { stage, partitions, .. }) => {
                format!(
                    "partitions {} to {} of {}",
                    partitions.start,
                    partitions.end - 1,
                    blueprint.flow.stages[*stage].label
                )
            }
        }
    }
}

impl Attempt {
    /// Runs to the end. A panic fails the attempt and nothing else.
    pub(crate) fn run(&self) -> Result<Produce> {
        let mut splits_begun = 0;
        let produce = catch_panic(|| self.produce(&mut splits_begun)).map_err(|error| self.store.trouble_or(error));
        let produce = produce.map_err(|error| match error.kind() {
            ErrorKind::Failed => {
                let message = format!("{error}\n  while reading {}", self.task.describe(&self.blueprint, splits_begun));
                error.with_message(message)
            }
            _ => error,
        });
        let log = self.context.take_log();
        if !log.is_empty() {
            let (store, place) = (self.store.clone(), self.log.clone());
            // The log is for people, and its loss is no reason to do the work again.
            let _ = self
                .store
                .start(&self.log, async move { store.put(&place, log.into(), Durability::Cached).await })
                .wait();
        }
        produce
    }

    fn produce(&self, splits_begun: &mut usize) -> Result<Produce> {
        let (flow, context) = (&self.blueprint.flow, &self.context);
        context.expect_bytes(self.task.bytes());
        let codec = self.settings.tuning.shuffle_codec;
        let folder = SpillFolder::new(&self.store, self.spill_folder.clone(), codec, self.price_of_bytes(), context);
        let (source, tasks, rows_given) = match &self.task {
            Task::Map { input, .. } => (Source::Input(*input), Counter::MapTasks, Counter::MapInputRecords),
            Task::Reduce(task) => (Source::Stage(task.stage), Counter::ReduceTasks, Counter::ReduceOutputRecords),
        };
        context.tally(tasks, 1);
        let pipeline = Pipeline::start(self, source, &folder)?;
        let mut emit = |rows: arrow::array::RecordBatch| {
            context.tally(rows_given, rows.num_rows());
            pipeline.push(rows)
        };
        let seen = match &self.task {
            Task::Map { input, splits } => Produce {
                last_rejected: input::read(self, *input, splits, splits_begun, &mut emit)?,
                ..Produce::default()
            },
            Task::Reduce(task) => {
                let stage = &flow.stages[task.stage];
                let reduce = |shuffle| in_stage(stage, || reduce::run(self, task, shuffle, &folder, &mut emit));
                stage.shuffle.as_ref().map(reduce).transpose()?.unwrap_or_default().into_produce()
            }
        };
        let (feeds, parts) = pipeline.finish()?;
        let for_table = feeds.iter().filter(|feed| flow.filing.is_for_table && flow.filing.stage == Some(feed.stage));
        let blocks = for_table.flat_map(|feed| &feed.spills).flat_map(|spill| &spill.blocks);
        context.tally(Counter::OutputRecords, blocks.map(|block| block.rows as usize).sum());
        context.advance(0)?;
        let mut counters = context.counters();
        if flow.filing.stage.is_some_and(|stage| source == Source::Stage(stage)) {
            // The job's author wrote no such reduce.
            let own = [Counter::ReduceInputGroups, Counter::ReduceInputRecords, tasks, rows_given];
            own.into_iter().for_each(|counter| counters.clear(counter));
            return Ok(Produce { feeds, parts, counters, ..Produce::default() });
        }
        match source {
            Source::Stage(stage) if flow.is_sequel(stage) => counters.clear(Counter::ReduceInputRecords),
            Source::Stage(stage) if flow.is_sequel(stage + 1) => counters.clear(rows_given),
            _ => {}
        }
        Ok(Produce { feeds, parts, counters, ..seen })
    }

    fn price_of_bytes(&self) -> Price {
        let shuffles = self.blueprint.flow.shuffles().map(|(stage, _)| self.blueprint.bytes_into(Source::Stage(stage)));
        if !self.spill_folder.is_local() || self.settings.tuning.wants_small_shuffle {
            Price::Dear
        } else if shuffles.max() <= Some(self.settings.unwritten_cache) {
            Price::Free
        } else {
            Price::Cheap
        }
    }

    fn fetch_limits(&self) -> FetchLimits {
        FetchLimits { bytes: self.settings.memory.read_ahead(), requests: self.settings.tuning.parallel_fetches }
    }

    fn sort_limits(&self) -> SortLimits {
        SortLimits {
            bytes: self.settings.memory.reduce_buffer(),
            merge_factor: self.settings.tuning.merge_factor,
            fetch: self.fetch_limits(),
        }
    }
}
