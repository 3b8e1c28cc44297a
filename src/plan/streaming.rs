//! Plans a Streaming job: one input and one stage, with Hadoop's map tasks.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;

use super::InputPlan;
use super::dataflow::{Dataflow, Filing, Naming, Partitioning, Reducer, Shuffle, StageFlow, sorting_combiner};
use super::graph::Graph;
use crate::columns::packed::Packed;
use crate::error::Result;
use crate::format::columns::{Columns, Schemas};
use crate::format::sequence::Writable;
use crate::format::splits::{self, Cutter, FileRange};
use crate::format::{InputFormat, Reading};
use crate::job::{Format, Job, Streaming};
use crate::operator::{Function, Reduction};
use crate::settings::Settings;
use crate::shuffle::order::RowOrder;
use crate::store::{FileInfo, Store};
use crate::streaming::input::Source;
use crate::streaming::keys::Reordered;
use crate::streaming::record_schema;
use crate::streaming::setup::{Parts, ShuffleParts, Tasks};

pub(super) fn dataflow(job: &Job, streaming: &Streaming, parts: &Parts) -> Result<Dataflow> {
    let ordering = parts.shuffle.as_ref().and_then(|shuffle| shuffle.ordering.clone());
    let steps =
        [parts.mapper.clone().map(|mapper| mapper as Arc<dyn Function>), ordering.map(|ordering| ordering as _)];
    let shuffle = parts.shuffle.as_ref().map(shuffle);
    let schema = shuffle.as_ref().map_or_else(record_schema, Shuffle::result_schema);
    let naming = Naming::Hadoop { is_lazy: streaming.is_lazy };
    Ok(Dataflow {
        graph: Graph::of(job)?,
        inputs: vec![all_columns()],
        stages: vec![StageFlow {
            written: 0,
            label: "streaming".into(),
            entries: vec![None],
            map: steps.into_iter().flatten().collect(),
            shuffle,
            schema,
        }],
        filing: Filing { kept: vec![0, 1], naming, ..Filing::default() },
    })
}

fn all_columns() -> Columns {
    Columns::all(&Schemas { files: record_schema(), folders: Schema::empty().into() })
}

fn shuffle(parts: &ShuffleParts) -> Shuffle {
    // Keys that a comparator finds equal are one group, but each one's records stay together.
    let (schema, key, order) = match &parts.ordering {
        Some(ordering) => (Function::schema(&**ordering), RowOrder::ascending([2]), RowOrder::ascending([2, 0])),
        None => (record_schema(), RowOrder::ascending([0]), RowOrder::ascending([0])),
    };
    let mut shuffle = Shuffle {
        combiner: None,
        sides: vec![schema],
        mapped_key: key.positions(),
        key,
        order,
        grouping: None,
        partitioning: Partitioning::Index(parts.hashing.clone()),
        reducers: Some(parts.reducers),
        reducer: Reducer::Ordered(parts.reducer.clone()),
    };
    shuffle.combiner = parts.combiner.clone().map(|(combiner, is_built_in)| {
        let reordered = parts
            .ordering
            .clone()
            .map(|ordering| Arc::new(Reordered(combiner.clone(), ordering)) as Arc<dyn Reduction>);
        sorting_combiner(&shuffle, reordered.unwrap_or(combiner), is_built_in)
    });
    shuffle
}

pub(super) fn input(parts: &Parts, files: Vec<FileInfo>, settings: &Settings, store: &Store) -> Result<InputPlan> {
    let io = Reading { read_ahead: settings.memory.read_ahead(), ..Reading::new(store, settings.largest_preview()) };
    let (source, tuning, bytes) = (&*parts.source, &settings.tuning, files.iter().map(|file| file.size).sum::<u64>());
    // The parts of a map-only job are its map tasks', so their number must not depend on the machine.
    let slots = if parts.shuffle.is_some() { settings.slots } else { 1 };
    let block = settings.split_size.or(tuning.block_size).unwrap_or_else(|| splits::default_size(bytes, slots));
    let (cutter, uses_offsets) =
        (Cutter { format: source, files: &files, io: &io }, matches!(source, Source::Text { has_offsets: true, .. }));
    let mut tasks: Vec<Vec<FileRange>> = match parts.tasks {
        Tasks::Combined => {
            let size = if tuning.split_sizes.end < u64::MAX {
                tuning.split_sizes.end
            } else {
                block.max(tuning.split_sizes.start)
            };
            cutter.by_bytes(size, false, uses_offsets)?
        }
        Tasks::EachSplit => {
            let size =
                splits::size(block, &(tuning.split_sizes.start..tuning.maps.map_or(u64::MAX, |maps| bytes / maps)));
            cutter.by_bytes(size, false, uses_offsets)?.into_iter().flatten().map(|split| vec![split]).collect()
        }
        Tasks::Lines(lines) => {
            let offset =
                |rows: &RecordBatch, row| Writable::Long.bits(rows.column(0).as_binary::<i32>().value(row)) as u64;
            let splits = cutter.by_rows(lines, &all_columns(), Some(&offset))?.into_iter().flatten();
            splits.filter(|split| split.length > 0).map(|split| vec![split]).collect()
        }
    };
    // Hadoop starts the largest first. Its first split of N lines is a byte short.
    let is_short = |task: &[FileRange]| matches!(parts.tasks, Tasks::Lines(_)) && task[0].start == 0;
    tasks.sort_by_cached_key(|task| {
        std::cmp::Reverse(task.iter().map(|split| split.length).sum::<u64>() - u64::from(is_short(task)))
    });
    let description = source.describe(&files, &[], &io)?;
    Ok(InputPlan {
        name: "input".to_owned(),
        format: if matches!(source, Source::Sequence(_)) { Format::Sequence } else { Format::Text },
        schema: Packed(RecordBatch::new_empty(description.schema)),
        folders: None,
        decoded_bytes: (bytes as f64 * description.expansion) as u64,
        files,
        tasks,
    })
}
