//! A job's stages, compiled against the columns of its inputs.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use chrono::{DateTime, Utc};

use super::graph::{Graph, Source, StageNeeds};
use crate::api::Function;
use crate::columns::{names, schema_of, stored_schema, wider};
use crate::error::{Error, Result};
use crate::format::{ColumnUnion, Columns};
use crate::function::syntax::{Needed, parse_sort_column};
use crate::function::{aggregate, map};
use crate::job::{Job, Partition, Stage};
use crate::shuffle::order::{RowOrder, SortColumn};

const MOST_REDUCERS: u32 = 10_000;

pub(crate) struct Dataflow {
    pub graph: Graph,
    pub inputs: Vec<Columns>,
    pub stages: Vec<StageFlow>,
}

/// For each source of a stage, what brings its columns into line with the others'.
type Entries = Vec<Option<Arc<dyn Function>>>;

pub(crate) struct StageFlow {
    pub label: String,
    pub entries: Entries,
    pub map: Vec<Arc<dyn Function>>,
    pub shuffle: Option<Shuffle>,
    /// The columns that the stage gives.
    pub schema: SchemaRef,
}

pub(crate) struct Shuffle {
    pub combiner: Option<Arc<dyn Function>>,
    /// The columns that go through the store.
    pub schema: SchemaRef,
    pub key: RowOrder,
    /// The key, then the order within it.
    pub order: RowOrder,
    pub partition: Partition,
    pub reducers: Option<u32>,
    pub reducer: Reducer,
}

/// What a reduce task does with its rows, and the form in which it needs them.
pub(crate) enum Reducer {
    /// Takes keys in order, each with its rows together and in order. `None` passes them on.
    Ordered(Option<Arc<dyn Function>>),
    /// Takes rows in any order and groups them itself. It gives keys in the order in which they first came.
    Grouping(Arc<dyn Function>),
}

impl Shuffle {
    /// Whether a reduce task can deal with its partitions one by one, which keeps its work in cache.
    pub(crate) fn has_independent_partitions(&self) -> bool {
        self.partition == Partition::Range || !matches!(self.reducer, Reducer::Ordered(_))
    }
}

impl Dataflow {
    /// Compiles the job so that only the columns that it uses are parsed and shuffled.
    pub(crate) fn compile(job: &Job, schemas: &[SchemaRef], now: DateTime<Utc>) -> Result<Self> {
        let graph = Graph::of(job)?;
        // Mistakes are looked for with every column in place, so that the nearest name can be any of them.
        Self::with_needs(
            job,
            graph.clone(),
            schemas,
            (vec![Needed::All; schemas.len()], vec![StageNeeds::all(); job.stages.len()]),
            now,
        )?;
        let needs = graph.needs(job);
        Self::with_needs(job, graph, schemas, needs, now)
    }

    fn with_needs(
        job: &Job,
        graph: Graph,
        schemas: &[SchemaRef],
        needs: (Vec<Needed>, Vec<StageNeeds>),
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let columns = |(schema, needed): (&SchemaRef, &Needed)| {
            Ok(Columns {
                schema: schema.clone(),
                wanted: Arc::new(schema.project(&map::needed_positions(schema, needed))?),
            })
        };
        let mut flow = Self {
            graph,
            inputs: schemas.iter().zip(&needs.0).map(columns).collect::<Result<_>>()?,
            stages: Vec::new(),
        };
        for (index, (stage, needs)) in job.stages.iter().zip(&needs.1).enumerate() {
            let sources: Vec<SchemaRef> = flow.graph.sources[index].iter().map(|source| flow.schema(*source)).collect();
            let label = job.stage_label(index);
            let compiled = compile_stage(stage, &label, &sources, needs, now);
            flow.stages
                .push(compiled.map_err(|error| error.before_work().during(&label).at(format!("stage.{index}")))?);
        }
        Ok(flow)
    }

    /// The columns that `source` gives.
    pub(crate) fn schema(&self, source: Source) -> SchemaRef {
        match source {
            Source::Input(index) => self.inputs[index].wanted.clone(),
            Source::Stage(index) => self.stages[index].schema.clone(),
        }
    }

    /// Each stage that has a shuffle, by its position.
    pub(crate) fn shuffles(&self) -> impl Iterator<Item = (usize, &Shuffle)> {
        self.stages.iter().enumerate().filter_map(|(index, stage)| Some((index, stage.shuffle.as_ref()?)))
    }
}

fn compile_stage(
    stage: &Stage,
    label: &str,
    sources: &[SchemaRef],
    needs: &StageNeeds,
    now: DateTime<Utc>,
) -> Result<StageFlow> {
    let (read, entries) = match sources {
        [only] => (only.clone(), vec![None]),
        several => unite(several, &needs.read).map_err(|error| error.at("union"))?,
    };
    let mut map: Vec<Arc<dyn Function>> = Vec::new();
    let latest = |map: &[Arc<dyn Function>]| map.last().map_or(read.clone(), |function| function.schema());
    if let Some(condition) = &stage.map.condition {
        map.push(map::filter(&read, condition, &needs.filtered, now).map_err(|error| error.at("map.where"))?);
    }
    if let Some(select) = &stage.map.select {
        map.extend(map::select(&latest(&map), select, &needs.mapped, now).map_err(|error| error.at("map.select"))?);
    }
    map.extend(keep_needed(&latest(&map), &needs.mapped)?);
    let mapped = latest(&map);
    let shuffle = compile_shuffle(stage, &mapped, now)?;
    let schema = shuffle.as_ref().map_or(mapped, |shuffle| match &shuffle.reducer {
        Reducer::Ordered(None) => shuffle.schema.clone(),
        Reducer::Ordered(Some(reducer)) | Reducer::Grouping(reducer) => reducer.schema(),
    });
    Ok(StageFlow { label: label.to_owned(), entries, map, shuffle, schema })
}

fn keep_needed(schema: &SchemaRef, needed: &Needed) -> Result<Option<Arc<dyn Function>>> {
    let kept = map::needed_positions(schema, needed);
    let projected = Arc::new(schema.project(&kept)?);
    Ok((kept.len() < schema.fields().len()).then(|| map::arrange(projected, kept.into_iter().map(Some).collect())))
}

/// The needed columns of all sources, and what brings each source to those.
fn unite(sources: &[SchemaRef], needed: &Needed) -> Result<(SchemaRef, Entries)> {
    let (mut union, mut places) = (ColumnUnion(Vec::<(String, DataType)>::new()), Vec::new());
    for source in sources {
        let positions = union.admit(&names(source).collect::<Vec<_>>(), || DataType::Null);
        for (field, &position) in source.fields().iter().zip(&positions) {
            let known = &mut union.0[position].1;
            *known = wider(known, field.data_type()).ok_or_else(|| {
                let (name, other) = (field.name(), field.data_type());
                Error::refused(format!(
                    "column `{name}` is {known} in one source and {other} in another; cast one in a stage of its own"
                ))
            })?;
        }
        places.push(positions);
    }
    let kept: Vec<usize> = (0..union.0.len()).filter(|position| needed.includes(&union.0[*position].0)).collect();
    let schema = schema_of(kept.iter().map(|position| union.0[*position].clone()));
    let entry = |places: Vec<usize>| {
        Some(map::arrange(
            schema.clone(),
            kept.iter().map(|kept| places.iter().position(|place| place == kept)).collect(),
        ))
    };
    let entries = places.into_iter().map(entry).collect();
    Ok((schema, entries))
}

fn compile_shuffle(stage: &Stage, mapped: &SchemaRef, now: DateTime<Utc>) -> Result<Option<Shuffle>> {
    let Some(key) = &stage.key else { return check_map_only(stage).map(|()| None) };
    let parse = |list: &[String], name: &str| {
        let column = |(index, text): (usize, &String)| {
            parse_sort_column(text, mapped).map_err(|error| error.at(format!("{name}.{index}")))
        };
        list.iter().enumerate().map(column).collect::<Result<Vec<SortColumn>>>()
    };
    let (key, within) = (parse(key, "key")?, parse(&stage.order, "order")?);
    if let Some(repeat) =
        (1..key.len()).find(|&later| key[..later].iter().any(|column| column.index == key[later].index))
    {
        return Err(Error::refused("this column is in the key twice; remove one").at(format!("key.{repeat}")));
    }
    let reducers = stage.reducers.map(u32::from);
    if reducers > Some(MOST_REDUCERS) {
        return Err(Error::refused(format!(
            "the limit is {MOST_REDUCERS} reducers; use fewer, or leave the number out"
        ))
        .at("reducers"));
    }
    let mut shuffle = Shuffle {
        combiner: None,
        schema: stored_schema(mapped),
        order: RowOrder([&key[..], &within].concat()),
        partition: stage.partition.unwrap_or_default(),
        // One group cannot be shared out.
        reducers: if key.is_empty() { Some(1) } else { reducers },
        key: RowOrder(key),
        reducer: Reducer::Ordered(None),
    };
    if let Some(aggregates) = &stage.reduce.aggregate {
        if !within.is_empty() {
            return Err(Error::refused(
                "`order` has no effect on aggregates; order one in its call, as in array_agg(x ORDER BY ts)",
            )
            .at("order"));
        }
        let positions: Vec<usize> = shuffle.key.0.iter().map(|column| column.index).collect();
        let [combiner, reducer] =
            aggregate::plan(mapped, &positions, aggregates, now).map_err(|error| error.at("reduce.aggregate"))?;
        let key = shuffle.key.alone();
        shuffle = Shuffle {
            schema: combiner.schema(),
            combiner: Some(combiner),
            order: key.clone(),
            key,
            reducer: Reducer::Grouping(reducer),
            ..shuffle
        };
    }
    Ok(Some(shuffle))
}

fn check_map_only(stage: &Stage) -> Result<()> {
    let after_the_map = [
        ("order", !stage.order.is_empty()),
        ("partition", stage.partition.is_some()),
        ("reducers", stage.reducers.is_some()),
        ("reduce.aggregate", stage.reduce.aggregate.is_some()),
    ];
    match after_the_map.iter().find(|(_, is_set)| *is_set) {
        Some((name, _)) => {
            Err(Error::refused(format!("`{name}` needs a `key`; list its columns, or write key = [] for one group"))
                .at(name))
        }
        None => Ok(()),
    }
}
