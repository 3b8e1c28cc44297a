//! Takes a task's rows through the stages that read them, up to the next shuffles or the output.

use std::cell::RefCell;

use arrow::array::RecordBatch;

use super::part::{Part, PartWriter};
use super::{Attempt, Feed};
use crate::api::{Function, Operator, finish_all, push_through};
use crate::columns::value_bytes;
use crate::counters::Counter;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::dataflow::{Dataflow, StageFlow};
use crate::plan::graph::Source;
use crate::shuffle::buffer::{BufferLimits, MapBuffer};
use crate::shuffle::spill::SpillFolder;

pub(super) struct Pipeline<'a> {
    attempt: &'a Attempt,
    flow: &'a Dataflow,
    source: Source,
    /// The stages that this task reaches. Rows flow only to later ones, so none is borrowed twice.
    stages: Vec<Option<RefCell<Mapping<'a>>>>,
    output: Option<RefCell<PartWriter<'a>>>,
}

/// The map side of one stage.
struct Mapping<'a> {
    entries: Vec<Vec<Box<dyn Operator>>>,
    map: Vec<Box<dyn Operator>>,
    buffer: Option<MapBuffer<'a>>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn start(attempt: &'a Attempt, source: Source, folder: &'a SpillFolder) -> Result<Self> {
        let flow = &attempt.blueprint.flow;
        let (mut givers, mut reached) = (vec![source], Vec::new());
        for (index, stage) in flow.stages.iter().enumerate() {
            if flow.graph.sources[index].iter().any(|source| givers.contains(source)) {
                reached.push(index);
                givers.extend(stage.shuffle.is_none().then_some(Source::Stage(index)));
            }
        }
        let buffers = reached.iter().filter(|index| flow.stages[**index].shuffle.is_some()).count();
        let limits = BufferLimits {
            spill_threshold: attempt.settings.spill_threshold() / buffers.max(1),
            merge_factor: attempt.settings.tuning.merge_factor,
            merge_bytes: attempt.settings.memory.largest_map_buffer() / 2,
            fetch: attempt.fetch_limits(),
        };
        let start = |(index, stage)| {
            reached.contains(&index).then(|| Mapping::start(attempt, index, stage, folder, limits).map(RefCell::new))
        };
        let stages = flow.stages.iter().enumerate().map(|stage| start(stage).transpose()).collect::<Result<_>>()?;
        let output = givers
            .contains(&flow.graph.last())
            .then(|| RefCell::new(PartWriter::new(attempt, flow.schema(flow.graph.last()))));
        Ok(Self { attempt, flow, source, stages, output })
    }

    /// Takes rows from the task's source.
    pub(super) fn push(&self, rows: RecordBatch) -> Result<()> {
        self.attempt.context.advance(0)?;
        self.pass_on(self.source, rows)
    }

    fn pass_on(&self, giver: Source, rows: RecordBatch) -> Result<()> {
        if let Some(output) = self.output.as_ref().filter(|_| giver == self.flow.graph.last()) {
            if let Source::Input(_) = self.source {
                self.count_map_output(&rows);
            }
            return output.borrow_mut().write(&rows);
        }
        for (stage, position) in self.flow.graph.readers(giver) {
            self.in_stage(stage, |Mapping { entries, map, buffer }| {
                push_through(&mut entries[position], rows.clone(), &mut |rows| {
                    push_through(map, rows, &mut |rows| self.after_map(stage, buffer, rows))
                })
            })?;
        }
        Ok(())
    }

    fn after_map(&self, stage: usize, buffer: &mut Option<MapBuffer>, rows: RecordBatch) -> Result<()> {
        let Some(buffer) = buffer else { return self.pass_on(Source::Stage(stage), rows) };
        self.count_map_output(&rows);
        buffer.push(rows)
    }

    fn count_map_output(&self, rows: &RecordBatch) {
        self.attempt.context.count(Counter::MapOutputRecords, rows.num_rows());
        self.attempt.context.count(Counter::MapOutputBytes, value_bytes(rows));
    }

    fn in_stage<T: Default>(&self, stage: usize, work: impl FnOnce(&mut Mapping<'a>) -> Result<T>) -> Result<T> {
        let Some(mapping) = &self.stages[stage] else { return Ok(T::default()) };
        work(&mut mapping.borrow_mut()).map_err(|error| blame(&self.flow.stages[stage], error))
    }

    pub(super) fn finish(self) -> Result<(Vec<Feed>, Vec<Part>)> {
        let mut feeds = Vec::new();
        for stage in 0..self.stages.len() {
            let spills = self.in_stage(stage, |Mapping { map, buffer, .. }| {
                finish_all(map, &mut |rows| self.after_map(stage, buffer, rows))?;
                buffer.take().map(MapBuffer::finish).transpose()
            })?;
            feeds.extend(spills.filter(|spills| !spills.is_empty()).map(|spills| Feed { stage, spills }));
        }
        let part = self.output.map(|output| output.into_inner().finish()).transpose()?;
        Ok((feeds, part.flatten().into_iter().collect()))
    }
}

/// Names the stage in a failure, unless a later stage, which it only passed through, is named already.
pub(super) fn blame(stage: &StageFlow, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Failed if error.job_key().is_none() => error.during(&stage.label).at("stage"),
        _ => error,
    }
}

impl<'a> Mapping<'a> {
    fn start(
        attempt: &'a Attempt,
        index: usize,
        stage: &StageFlow,
        folder: &'a SpillFolder,
        limits: BufferLimits,
    ) -> Result<Self> {
        let start = |function: &std::sync::Arc<dyn Function>| {
            function.clone().start(&attempt.context).map_err(|error| blame(stage, error))
        };
        let buffer = stage.shuffle.as_ref().map(|shuffle| {
            let (partitioner, combiner) =
                (attempt.blueprint.partitioner(index, shuffle)?, shuffle.combiner.as_ref().map(start).transpose()?);
            MapBuffer::new(folder, shuffle.schema.clone(), partitioner, combiner, limits)
        });
        Ok(Self {
            entries: stage.entries.iter().map(|entry| entry.iter().map(start).collect()).collect::<Result<_>>()?,
            map: stage.map.iter().map(start).collect::<Result<_>>()?,
            buffer: buffer.transpose()?,
        })
    }
}
