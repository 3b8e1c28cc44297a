//! Runs one attempt at a task. This is ordinary blocking code, which knows nothing of actors or of other attempts.

pub(crate) mod part;
mod pipeline;
mod reduce;

use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::part::{Part, PartPlace};
use self::pipeline::Pipeline;
use crate::api::Context;
use crate::counters::{Counter, Counters};
use crate::error::{Error, ErrorKind, Result, catch_panic};
use crate::format::Reading;
use crate::format::splits::FileRange;
use crate::plan::Blueprint;
use crate::plan::graph::Source;
use crate::settings::Settings;
use crate::shuffle::fetch::FetchLimits;
use crate::shuffle::spill::{Spill, SpillFolder};
use crate::store::{Location, Store};

/// What a task reads.
#[derive(Debug, Clone)]
pub(crate) enum Task {
    Map { input: usize, splits: Vec<FileRange> },
    Reduce { stage: usize, partitions: Range<u32>, spills: Arc<Vec<Spill>> },
}

/// One try at a task, with places of its own for all that it writes.
pub(crate) struct Attempt {
    pub task: Task,
    pub blueprint: Arc<Blueprint>,
    pub settings: Settings,
    pub store: Store,
    pub context: Context,
    pub spill_folder: Location,
    pub part: PartPlace,
}

/// Spills on their way to a stage's reduce.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Feed {
    pub stage: usize,
    pub spills: Vec<Spill>,
}

/// What a task has made, or several tasks together. None of it is visible in the output.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Produce {
    pub feeds: Vec<Feed>,
    pub parts: Vec<Part>,
    pub counters: Counters,
}

impl Produce {
    pub(crate) fn append(&mut self, other: Self) {
        self.feeds.extend(other.feeds);
        self.parts.extend(other.parts);
        self.counters.merge(&other.counters);
    }
}

impl Task {
    /// The bytes that the task reads, which tell how long it will take.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Map { splits, .. } => splits.iter().map(|split| split.length).sum(),
            Self::Reduce { partitions, spills, .. } => reduce::decoded_bytes(spills, partitions),
        }
    }
}

impl Attempt {
    /// Runs to the end. A panic fails the attempt and nothing else.
    pub(crate) fn run(&self) -> Result<Produce> {
        catch_panic(|| {
            self.context.expect_bytes(self.task.bytes());
            let folder = SpillFolder::new(&self.store, self.spill_folder.clone(), &self.context);
            let source = match self.task {
                Task::Map { input, .. } => Source::Input(input),
                Task::Reduce { stage, .. } => Source::Stage(stage),
            };
            let pipeline = Pipeline::start(self, source, &folder)?;
            match &self.task {
                Task::Map { input, splits } => self.map(*input, splits, &pipeline)?,
                Task::Reduce { stage, partitions, spills } => {
                    reduce::run(self, *stage, partitions, spills, &folder, &mut |rows| pipeline.push(rows))?;
                }
            }
            let (feeds, parts) = pipeline.finish()?;
            Ok(Produce { feeds, parts, counters: self.context.counters().clone() })
        })
    }

    fn map(&self, input: usize, splits: &[FileRange], pipeline: &Pipeline) -> Result<()> {
        let Blueprint { plan, flow, formats, .. } = &*self.blueprint;
        let (store, context) = (self.store.clone(), self.context.clone());
        let io = Reading { store, read_ahead: self.settings.memory.read_ahead(), context, is_sample: false };
        self.context.count(Counter::MapTasks, 1);
        for split in splits.iter().map(|split| split.resolve(&plan.inputs[input].files)) {
            let read = catch_panic(|| {
                formats[input].read(&split, &flow.inputs[input], &io, &mut |rows| {
                    self.context.count(Counter::MapInputRecords, rows.num_rows());
                    pipeline.push(rows)
                })
            });
            read.map_err(|error: Error| match error.kind() {
                ErrorKind::Failed => {
                    error.during(format_args!("{}, bytes {} to {}", split.file.url, split.range.start, split.range.end))
                }
                _ => error,
            })?;
        }
        Ok(())
    }

    fn fetch_limits(&self) -> FetchLimits {
        FetchLimits { bytes: self.settings.memory.read_ahead(), requests: self.settings.tuning.parallel_fetches }
    }
}
