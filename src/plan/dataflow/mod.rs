//! A job's stages, compiled against the columns of its inputs.

mod filing;
mod map_side;
mod needs;
mod reduce_side;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};

pub(crate) use self::filing::{Filing, Naming};
use self::needs::Needs;
pub(super) use self::reduce_side::sorting_combiner;
use super::graph::{Graph, Source};
use crate::api::Components;
use crate::columns::{schema_of, stored_schema};
use crate::error::{Error, Result};
use crate::format::bounds::Condition;
use crate::format::columns::{Columns, Schemas};
use crate::function::join::JoinPlan;
use crate::function::pruning;
use crate::function::sql::declared_columns;
use crate::job::{Code, Job};
use crate::operator::{Function, Reduction};
use crate::program::Program;
use crate::shuffle::order::{KeyComparator, RowOrder};
use crate::shuffle::partition::{HashPartitioner, Partitioner};

pub(crate) struct Dataflow {
    pub graph: Graph,
    pub inputs: Vec<Columns>,
    /// The job's, of which one with `DISTINCT` is two, then the one that `filing` may add.
    pub stages: Vec<StageFlow>,
    pub filing: Filing,
}

/// For each source of a stage, what brings its columns into line with the others'.
type Entries = Vec<Option<Arc<dyn Function>>>;

pub(crate) struct StageFlow {
    pub label: String,
    /// Its position in the job, or one past the end.
    pub written: usize,
    pub entries: Entries,
    pub map: Vec<Arc<dyn Function>>,
    pub shuffle: Option<Shuffle>,
    /// The columns that the stage gives.
    pub schema: SchemaRef,
}

pub(crate) struct Shuffle {
    pub combiner: Option<Arc<dyn Function>>,
    /// The columns that go through the store: one set, or a join's two.
    pub sides: Vec<SchemaRef>,
    /// Where the key's columns are before the combiner.
    pub mapped_key: Vec<usize>,
    pub key: RowOrder,
    /// The key, then the order within it.
    pub order: RowOrder,
    /// Decides which adjacent keys are one group.
    pub grouping: Option<Arc<dyn KeyComparator>>,
    pub partitioning: Partitioning,
    pub reducers: Option<u32>,
    pub reducer: Reducer,
}

pub(crate) enum Partitioning {
    /// It can make any number of partitions.
    Hash(Arc<dyn Partitioner>),
    /// It names the reduce task.
    Index(Arc<dyn Partitioner>),
    Range,
}

/// What a reduce task does with its rows, and the form in which it needs them.
pub(crate) enum Reducer {
    /// Takes all of a task's keys in order, each with its rows together and in order. `None` passes them on.
    Ordered(Option<Arc<dyn Reduction>>),
    /// Takes each key's rows together and in order, and the keys in any order.
    Grouped(Arc<dyn Reduction>),
    /// Takes rows in any order and groups them itself. It gives keys in the order in which they first came.
    Hashing(Arc<dyn Function>),
    Join(JoinPlan),
}

impl Shuffle {
    /// One that the engine adds, with the columns at `key` as its key.
    fn by_hash(side: SchemaRef, key: impl Iterator<Item = usize>, reducer: Reducer) -> Self {
        let key = RowOrder::ascending(key);
        Self {
            combiner: None,
            sides: vec![side],
            mapped_key: key.positions(),
            order: key.clone(),
            grouping: None,
            partitioning: Partitioning::Hash(Arc::new(HashPartitioner(key.clone()))),
            reducers: None,
            reducer,
            key,
        }
    }

    pub(crate) fn is_by_range(&self) -> bool {
        matches!(self.partitioning, Partitioning::Range)
    }

    /// Whether a reduce task can be given many partitions and deal with them one by one, in cache.
    pub(crate) fn has_independent_partitions(&self) -> bool {
        match self.partitioning {
            Partitioning::Hash(_) => !matches!(self.reducer, Reducer::Ordered(_)),
            Partitioning::Index(_) => false,
            Partitioning::Range => true,
        }
    }

    /// The side that the rows of the stage's source at `position` are on.
    pub(crate) fn side_of(&self, position: usize) -> usize {
        position.min(self.sides.len() - 1)
    }

    pub(crate) fn key_schema(&self) -> Result<SchemaRef> {
        Ok(self.sides[0].project(&self.key.positions())?.into())
    }

    pub(super) fn result_schema(&self) -> SchemaRef {
        match &self.reducer {
            Reducer::Ordered(None) => self.sides[0].clone(),
            Reducer::Ordered(Some(reduction)) | Reducer::Grouped(reduction) => reduction.schema(),
            Reducer::Hashing(function) => function.schema(),
            Reducer::Join(join) => join.schema.clone(),
        }
    }
}

/// What compiling needs beside the job.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub components: &'a Components,
    /// The value of `now()`.
    pub now: DateTime<Utc>,
}

impl Compiler<'_> {
    /// Compiles the job so that only the columns that it uses are parsed and shuffled.
    pub(crate) fn compile(self, job: &Job, schemas: &[Schemas]) -> Result<Dataflow> {
        let graph = Graph::of(job)?;
        // Mistakes are looked for with every column in place, so that the nearest name can be any of them.
        self.compile_with(job, &graph, schemas, &Needs::of(job, &graph, self.components, true))?;
        let mut flow = self.compile_with(job, &graph, schemas, &Needs::of(job, &graph, self.components, false))?;
        for (index, input) in flow.inputs.iter_mut().enumerate() {
            let bounds = |text| pruning::bounds(&input.given, text, self.now).unwrap_or(Condition::UNKNOWN);
            let each = graph.filters(job, index).map(|filters| filters.into_iter().map(|text| bounds(text)).collect());
            input.condition = each.map_or(Condition::UNKNOWN, Condition::Any);
        }
        flow.add_filing(&job.output).map_err(|error| error.at("output"))?;
        Ok(flow)
    }

    fn compile_with(self, job: &Job, graph: &Graph, schemas: &[Schemas], needs: &Needs) -> Result<Dataflow> {
        let inputs = job.named_inputs().zip(schemas).zip(&needs.inputs);
        let inputs = inputs
            .map(|(((name, ..), schema), needed)| Columns::new(name, schema, |field| needed.includes(field)))
            .collect();
        let mut flow =
            Dataflow { graph: Graph { sources: Vec::new() }, inputs, stages: Vec::new(), filing: Filing::default() };
        // What gives the rows of each of the job's stages.
        let mut ends = Vec::new();
        for (written, (stage, needs)) in job.stages.iter().zip(&needs.stages).enumerate() {
            let end = |source: &Source| if let Source::Stage(stage) = source { ends[*stage] } else { *source };
            let (sources, label) =
                (graph.sources[written].iter().map(end).collect::<Vec<_>>(), job.stage_label(written));
            let schemas: Vec<SchemaRef> = sources.iter().map(|source| flow.schema(*source)).collect();
            let compiled = self
                .map_side(stage, &schemas, needs)
                .and_then(|mapped| Ok((self.reduce_side(stage, &mapped)?, mapped)));
            let (shuffles, mapped) =
                compiled.map_err(|error| error.before_work().during(&label).at(format!("stage.{written}")))?;
            let mut shuffles = shuffles.into_iter();
            let shuffle = shuffles.next();
            let schema = shuffle.as_ref().map_or(mapped.schema, Shuffle::result_schema);
            flow.graph.sources.push(sources);
            flow.stages.push(StageFlow {
                label: label.clone(),
                written,
                entries: mapped.entries,
                map: mapped.functions,
                shuffle,
                schema,
            });
            shuffles.for_each(|shuffle| flow.add_shuffle(&label, written, shuffle));
            ends.push(flow.graph.last());
        }
        Ok(flow)
    }
}

impl Dataflow {
    /// Adds a stage with no map, which reads the last.
    fn add_shuffle(&mut self, label: &str, written: usize, shuffle: Shuffle) {
        self.graph.sources.push(vec![self.graph.last()]);
        let (label, schema, shuffle) = (label.to_owned(), shuffle.result_schema(), Some(shuffle));
        self.stages.push(StageFlow { label, written, entries: vec![None], map: Vec::new(), shuffle, schema });
    }

    /// Whether a stage is the second of the two that one with `DISTINCT` becomes.
    pub(crate) fn is_sequel(&self, stage: usize) -> bool {
        stage > 0 && self.stages.get(stage).is_some_and(|it| it.written == self.stages[stage - 1].written)
    }

    /// The columns that `source` gives.
    pub(crate) fn schema(&self, source: Source) -> SchemaRef {
        match source {
            Source::Input(index) => self.inputs[index].given.clone(),
            Source::Stage(index) => self.stages[index].schema.clone(),
        }
    }

    /// Each stage that has a shuffle, by its position.
    pub(crate) fn shuffles(&self) -> impl Iterator<Item = (usize, &Shuffle)> {
        self.stages.iter().enumerate().filter_map(|(index, stage)| Some((index, stage.shuffle.as_ref()?)))
    }
}

/// The program in a `map`, `combine` or `reduce` table, if there is one.
fn program(code: Code, role: &'static str, input: &SchemaRef) -> Result<Option<Program>> {
    let Some(command) = code.command else {
        let stray = [("protocol", code.protocol.is_some()), ("columns", !code.columns.is_empty())]
            .into_iter()
            .find(|(_, is_set)| *is_set);
        return stray.map_or(Ok(None), |(key, _)| {
            Err(Error::refused(format!("`{key}` describes a program; add `command`, or remove it")).at(key))
        });
    };
    if code.rust.is_some() {
        return Err(Error::refused(format!("a {role} is either `command` or `rust`; remove one")).at("rust"));
    }
    if command.trim().is_empty() || command.contains('\0') {
        return Err(Error::refused("the command is empty, or has a null character").at("command"));
    }
    let output =
        if code.columns.is_empty() { stored_schema(input) } else { schema_of(declared_columns(code.columns)?) };
    Ok(Some(Program {
        role,
        command: command.to_owned(),
        protocol: code.protocol.unwrap_or_default(),
        input: input.clone(),
        output,
    }))
}
