//! Turns a job and the listing of its inputs into the plan that every worker follows.

pub(crate) mod dataflow;
pub(crate) mod estimate;
pub(crate) mod graph;
pub(crate) mod input;
pub(crate) mod reducers;
mod sample;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::dataflow::Dataflow;
use self::graph::Source;
use crate::columns::packed::Packed;
use crate::error::{Lesson, Result};
use crate::format::splits::{self, FileRange};
use crate::format::{InputFormat, Reading};
use crate::job::{Format, Job, Partition};
use crate::settings::Settings;
use crate::shuffle::partition::{HashPartitioner, Partitioner, RangePartitioner};
use crate::store::{FileInfo, Store};

/// The decisions that depend on the data or on the planner's machine. With the job, they fix the result of every task.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Plan {
    pub inputs: Vec<InputPlan>,
    /// By the position of the stage.
    pub shuffles: BTreeMap<usize, ShufflePlan>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct InputPlan {
    pub name: String,
    pub format: Format,
    pub files: Vec<FileInfo>,
    /// A batch with the input's columns and no rows.
    pub schema: Packed,
    /// About the size of its rows in memory.
    pub decoded_bytes: u64,
    /// The splits of each map task.
    pub tasks: Vec<Vec<FileRange>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ShufflePlan {
    pub partitions: u32,
    /// A fixed number of reduce tasks, which divides `partitions`.
    pub reducers: Option<u32>,
    /// For range partitioning: the first key of each partition after the first.
    pub boundaries: Option<Packed>,
}

/// A plan with its job compiled: all that a task needs.
pub(crate) struct Blueprint {
    pub job: Arc<Job>,
    pub plan: Plan,
    pub flow: Dataflow,
    pub formats: Vec<Arc<dyn InputFormat>>,
}

/// What planning starts from, besides the job.
pub(crate) struct Evidence {
    /// The files of each input.
    pub listing: Vec<Vec<FileInfo>>,
    pub lessons: Vec<Lesson>,
    pub now: DateTime<Utc>,
}

impl Blueprint {
    /// Makes a plan. It blocks while it reads samples of the inputs.
    pub(crate) fn draw(job: Arc<Job>, evidence: Evidence, settings: &Settings, store: &Store) -> Result<Self> {
        let io = Reading::glance(store);
        let mut described = Vec::new();
        for ((name, key, input), files) in job.named_inputs().zip(evidence.listing) {
            described
                .push((name, input::describe(input, files, &evidence.lessons, &io).map_err(|error| error.at(key))?));
        }
        let schemas: Vec<SchemaRef> = described.iter().map(|(_, input)| input.description.schema.clone()).collect();
        let flow = Dataflow::compile(&job, &schemas, evidence.now)?;

        let (mut inputs, mut formats) = (Vec::new(), Vec::new());
        for (name, input::Described { format, reader, files, description }) in described {
            let bytes: u64 = files.iter().map(|file| file.size).sum();
            let size = settings.split_size.unwrap_or_else(|| splits::default_size(bytes, settings.slots));
            let io = Reading { read_ahead: settings.memory.read_ahead(), ..io.clone() };
            let mut tasks = splits::plan_tasks(&*reader, &files, size, description.needs_alignment, &io)?;
            if tasks.is_empty() {
                // Someone has to write the empty result.
                tasks.push(Vec::new());
            }
            let (schema, decoded_bytes) =
                (Packed(RecordBatch::new_empty(description.schema)), (bytes as f64 * description.expansion) as u64);
            inputs.push(InputPlan { name: name.to_owned(), format, files, schema, decoded_bytes, tasks });
            formats.push(reader);
        }
        let mut blueprint = Self { job: job.clone(), plan: Plan { inputs, shuffles: BTreeMap::new() }, flow, formats };
        for (stage, shuffle) in blueprint.flow.shuffles() {
            let reducers = shuffle.reducers.or(settings.tuning.reducers);
            let bytes = if shuffle.key.0.is_empty() { 0 } else { blueprint.bytes_into(Source::Stage(stage)) };
            let partitions = reducers::partition_count(shuffle, bytes, reducers, settings.slots);
            let boundaries = (shuffle.partition == Partition::Range)
                .then(|| sample::boundaries(&blueprint, stage, partitions, store));
            blueprint
                .plan
                .shuffles
                .insert(stage, ShufflePlan { partitions, reducers, boundaries: boundaries.transpose()?.map(Packed) });
        }
        Ok(blueprint)
    }

    /// Takes up a plan that was made for the same job.
    pub(crate) fn adopt(job: Arc<Job>, plan: Plan, now: DateTime<Utc>) -> Result<Self> {
        let formats =
            job.named_inputs().zip(&plan.inputs).map(|((_, _, input), planned)| input::reader(input, planned.format));
        let schemas: Vec<SchemaRef> = plan.inputs.iter().map(|input| input.schema.0.schema()).collect();
        Ok(Self { formats: formats.collect::<Result<_>>()?, flow: Dataflow::compile(&job, &schemas, now)?, job, plan })
    }

    /// The decoded size of the inputs that lead to `source`: all that is known of its size before it runs.
    pub(crate) fn bytes_into(&self, source: Source) -> u64 {
        match source {
            Source::Input(input) => self.plan.inputs[input].decoded_bytes,
            Source::Stage(stage) => self.flow.graph.sources[stage]
                .iter()
                .map(|source| self.bytes_into(*source))
                .fold(0, u64::saturating_add),
        }
    }

    /// The sets of tasks, in the order in which they run. The tasks of a phase read one input or one
    /// shuffle, and take its rows through every stage up to the next shuffles or the output.
    pub(crate) fn phases(&self) -> Vec<Source> {
        (0..self.plan.inputs.len())
            .map(Source::Input)
            .chain(self.flow.shuffles().map(|(stage, _)| Source::Stage(stage)))
            .collect()
    }

    /// How progress lines and errors refer to a phase.
    pub(crate) fn phase_label(&self, phase: Source) -> String {
        match phase {
            Source::Input(_) if self.plan.inputs.len() == 1 => "map".to_owned(),
            Source::Input(input) => format!("map `{}`", self.plan.inputs[input].name),
            Source::Stage(_) if self.plan.shuffles.len() == 1 => "reduce".to_owned(),
            Source::Stage(stage) => format!("reduce {}", self.flow.stages[stage].label),
        }
    }

    pub(crate) fn partitioner(&self, stage: usize, shuffle: &dataflow::Shuffle) -> Result<Box<dyn Partitioner>> {
        let ShufflePlan { partitions, boundaries, .. } = self.plan.shuffles[&stage].clone();
        Ok(match boundaries {
            Some(Packed(boundaries)) => Box::new(RangePartitioner::new(shuffle.key.clone(), partitions, boundaries)?),
            None => Box::new(HashPartitioner { key: shuffle.key.clone(), partitions }),
        })
    }
}
