//! Works back from the output to the columns that each part of a job needs.

use crate::api::Components;
use crate::function::syntax::Needed;
use crate::job::{Job, Partition, Stage};
use crate::plan::graph::{Graph, Source};

pub(super) struct Needs {
    pub inputs: Vec<Needed>,
    pub stages: Vec<StageNeeds>,
}

/// The columns that a stage needs at each point of its map.
#[derive(Debug, Clone, Default)]
pub(super) struct StageNeeds {
    /// From its sources.
    pub read: Needed,
    /// After `map.where`.
    pub filtered: Needed,
    /// After `map.select`.
    pub selected: Needed,
    /// After the whole map.
    pub mapped: Needed,
}

impl Needs {
    /// With `keep_all`, no real column is left out.
    pub(super) fn of(job: &Job, graph: &Graph, components: &Components, keep_all: bool) -> Self {
        let mut stages = vec![StageNeeds::default(); job.stages.len()];
        let nothing = if keep_all { Needed::default().and_all() } else { Needed::default() };
        let from = |source: Source, stages: &[StageNeeds]| match source == graph.last() {
            true => Needed::default().and_all(),
            false => graph.readers(source).fold(nothing.clone(), |needed, (stage, _)| needed.or(&stages[stage].read)),
        };
        for (index, stage) in job.stages.iter().enumerate().rev() {
            stages[index] = StageNeeds::of(stage, from(Source::Stage(index), &stages), &nothing, components);
        }
        Self {
            inputs: (0..job.named_inputs().count()).map(|index| from(Source::Input(index), &stages)).collect(),
            stages,
        }
    }
}

impl StageNeeds {
    fn of(stage: &Stage, result: Needed, nothing: &Needed, components: &Components) -> Self {
        let everything = || Needed::default().and_all();
        let reduced = match &stage.reduce.aggregate {
            _ if stage.reduce.code().is_set() => everything(),
            _ if stage.combine.code().is_set() => result.and(stage.reduce.aggregate.iter().flatten()).and_all(),
            Some(aggregates) => nothing.clone().and(aggregates),
            None => result,
        };
        let partition = stage.partition.iter().filter_map(|partition| match partition {
            Partition::By(expression) | Partition::Index(expression) => Some(expression),
            _ => None,
        });
        let mapped = reduced.and(stage.key.iter().flatten()).and(&stage.order).and(partition);
        let selected = match stage.map.rust.as_ref().and_then(|name| components.mapper_columns.get(name)?.as_ref()) {
            Some(fields) => nothing.clone().and(fields),
            None if stage.map.code().is_set() => everything(),
            None => mapped.clone(),
        };
        let filtered = match &stage.map.select {
            Some(select) if select.iter().any(|item| item.trim() == "*") => selected.clone().and(select),
            Some(select) => nothing.clone().and(select),
            None => selected.clone(),
        };
        Self {
            read: filtered.clone().and(&stage.map.condition).and(stage.map.count.values()),
            filtered,
            selected,
            mapped,
        }
    }
}
