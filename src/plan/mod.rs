//! Turns a job and the listing of its inputs into the plan that every worker follows.

pub(crate) mod dataflow;
pub(crate) mod estimate;
pub(crate) mod graph;
pub(crate) mod input;
mod phases;
pub(crate) mod reducers;
mod sample;
pub(crate) mod shipping;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::dataflow::{Compiler, Dataflow, Partitioning, Shuffle};
use self::graph::Source;
use crate::api::Components;
use crate::columns::packed::Packed;
use crate::error::{Error, Lesson, Result, catch_panic};
use crate::format::parquet::ParquetOutput;
use crate::format::splits::{self, FileRange};
use crate::format::{InputFormat, OutputFormat, Reading};
use crate::job::{self, Format, Job};
use crate::memory::MIB;
use crate::settings::Settings;
use crate::shuffle::buffer::Layout;
use crate::shuffle::partition::RangePartitioner;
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
    /// For ranges that were sampled: the first key of each partition after the first.
    pub boundaries: Option<Packed>,
    pub broadcast: Option<BroadcastPlan>,
}

/// A side of a join that is given whole to the tasks that read the other, if its table takes at most `limit` bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BroadcastPlan {
    pub side: usize,
    pub limit: u64,
}

/// A plan with its job compiled: all that a task needs.
pub(crate) struct Blueprint {
    pub job: Arc<Job>,
    pub plan: Plan,
    pub flow: Dataflow,
    pub formats: Vec<Arc<dyn InputFormat>>,
    pub output: Arc<dyn OutputFormat>,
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
    pub(crate) fn draw(
        job: Arc<Job>,
        components: &Components,
        evidence: Evidence,
        settings: &Settings,
        store: &Store,
    ) -> Result<Self> {
        let io = Reading::glance(store);
        let mut described = Vec::new();
        for ((name, key, input), files) in job.named_inputs().zip(evidence.listing) {
            described.push((
                name,
                input::describe(input, components, files, &evidence.lessons, &io).map_err(|error| error.at(key))?,
            ));
        }
        let schemas: Vec<SchemaRef> = described.iter().map(|(_, input)| input.description.schema.clone()).collect();
        let flow = Compiler { components, now: evidence.now }.compile(&job, &schemas)?;
        let output = output_format(&job, components, &flow)?;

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
        let mut blueprint = Self { job, plan: Plan { inputs, shuffles: BTreeMap::new() }, flow, formats, output };
        for (stage, shuffle) in blueprint.flow.shuffles() {
            let planned = blueprint.plan_shuffle(stage, shuffle, settings, store);
            let planned = planned.map_err(|error| {
                error.during(&blueprint.flow.stages[stage].label).at(format!("stage.{stage}.partition"))
            })?;
            blueprint.plan.shuffles.insert(stage, planned);
        }
        Ok(blueprint)
    }

    fn plan_shuffle(&self, stage: usize, shuffle: &Shuffle, settings: &Settings, store: &Store) -> Result<ShufflePlan> {
        let reducers = shuffle.reducers.or(settings.tuning.reducers);
        if reducers.is_none() && matches!(shuffle.partitioning, Partitioning::Index(_)) {
            return Err(Error::refused("a partition can be named only if their number is fixed; set `reducers`"));
        }
        let bytes = if shuffle.key.columns.is_empty() && reducers == Some(1) {
            0
        } else {
            self.bytes_into(Source::Stage(stage))
        };
        let partitions = reducers::partition_count(shuffle, bytes, reducers, settings.slots);
        let boundaries =
            if shuffle.is_by_range() { sample::boundaries(self, stage, shuffle, partitions, store)? } else { None };
        let broadcast = self.broadcast_side(stage).filter(|_| reducers.is_none()).map(|side| {
            // One thread builds the table, which does not pay if the other side is small too.
            let worthwhile = (4 * self.bytes_into(self.flow.graph.sources[stage][1 - side])).max(8 * MIB as u64);
            let joins = self.job.stages.iter().filter(|stage| stage.reduce.join.is_some()).count();
            BroadcastPlan { side, limit: worthwhile.min((settings.memory.broadcast(settings.slots) / joins) as u64) }
        });
        Ok(ShufflePlan { partitions, reducers, boundaries: boundaries.map(Packed), broadcast })
    }

    /// Takes up a plan that was made for the same job.
    pub(crate) fn adopt(job: Arc<Job>, components: &Components, plan: Plan, now: DateTime<Utc>) -> Result<Self> {
        let formats = job
            .named_inputs()
            .zip(&plan.inputs)
            .map(|((_, _, input), planned)| input::reader(input, &planned.format, components));
        let schemas: Vec<SchemaRef> = plan.inputs.iter().map(|input| input.schema.0.schema()).collect();
        let (formats, flow) = (formats.collect::<Result<_>>()?, Compiler { components, now }.compile(&job, &schemas)?);
        Ok(Self { output: output_format(&job, components, &flow)?, formats, flow, job, plan })
    }

    /// How the map side lays out the spills of a stage.
    pub(crate) fn layout(&self, stage: usize, shuffle: &Shuffle) -> Result<Layout> {
        let ShufflePlan { partitions, boundaries, .. } = self.plan.shuffles[&stage].clone();
        Ok(match (&shuffle.partitioning, boundaries) {
            (Partitioning::Hash(partitioner) | Partitioning::Index(partitioner), _) => {
                Layout::Partitioned(partitioner.clone(), partitions)
            }
            (Partitioning::Range, Some(Packed(keys))) => {
                Layout::Partitioned(Arc::new(RangePartitioner::new(shuffle.key.clone(), keys)?), partitions)
            }
            (Partitioning::Range, None) => Layout::Sorted(shuffle.key.clone()),
        })
    }
}

fn output_format(job: &Job, components: &Components, flow: &Dataflow) -> Result<Arc<dyn OutputFormat>> {
    let output = &job.output;
    match (&output.format, output.compression) {
        (job::OutputFormat::Parquet, compression) => {
            ParquetOutput::check(&flow.schema(flow.graph.last()))?;
            Ok(Arc::new(ParquetOutput(compression.unwrap_or_default())))
        }
        (job::OutputFormat::Rust(_), Some(_)) => {
            Err(Error::refused("`compression` is for Parquet; compress in the format's own writer")
                .at("output.compression"))
        }
        (job::OutputFormat::Rust(name), None) => {
            let format =
                components.output_formats.get("output format", name).map_err(|error| error.at("output.format"))?;
            let planned = catch_panic(|| {
                format.plan(output.path.as_deref().unwrap_or_default(), &flow.schema(flow.graph.last()))
            });
            planned.map_err(|error| {
                error.before_work().during(format_args!("the output format `{name}`")).at("output.format")
            })
        }
    }
}
