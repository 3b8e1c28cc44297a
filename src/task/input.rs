//! The start of a map task: reads its splits, and keeps the records that are skipped.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Attempt;
use crate::columns::{BATCH_BYTES, BATCH_ROWS, stored_bytes};
use crate::context::Context;
use crate::counters::Counter;
use crate::error::{Error, Lesson, Result};
use crate::format::rejects::{BadRecord, Keeper, Rejects};
use crate::format::source::SmallFiles;
use crate::format::splits::FileRange;
use crate::format::{NEEDS_MEMORY, Reading};
use crate::memory::MIB;
use crate::operator::Emit;
use crate::plan::input::previewing;
use crate::store::{Durability, Location, Store};
use crate::threads::lock;

/// Batches with fewer rows, such as those of small files, are joined.
const FEW_ROWS: usize = BATCH_ROWS / 16;
const REJECTED_FILE_BYTES: usize = 4 * MIB;

/// Gives the rows of `splits`, and returns the last record that was skipped, as an error would describe it.
pub(super) fn read(
    attempt: &Attempt,
    input: usize,
    splits: &[FileRange],
    splits_begun: &mut usize,
    emit: Emit,
) -> Result<Option<String>> {
    let Attempt { blueprint, settings, store, context, .. } = attempt;
    let (described, files) = (blueprint.job.input_at(input), &blueprint.plan.inputs[input].files);
    let (limit, place) = (described.max_bad_records, attempt.rejected.clone());
    let saver =
        Arc::new(Saver { store: store.clone(), context: context.clone(), place, limit, saved: Mutex::default() });
    let mut io = Reading {
        read_ahead: settings.memory.read_ahead(),
        context: context.clone(),
        rejects: if limit == 0 { Rejects::Fatal } else { Rejects::Kept(saver.clone()) },
        ..previewing(described, store, settings.memory.largest_record())
    };
    let (mut small_files, mut joiner) =
        (SmallFiles::new(splits.iter().map(|split| split.resolve(files)), &io), Joiner::default());
    let read = splits.iter().try_for_each(|split| {
        *splits_begun += 1;
        small_files.hand_over(&split.resolve(files), &mut io)?;
        let (format, columns) = (&*blueprint.formats[input], &blueprint.flow.inputs[input]);
        split.read(format, files, columns, &io, &mut |rows| joiner.push(rows, emit))
    });
    let mut saved = lock(&saver.saved);
    let read = read.map_err(|error| match error.to_string() {
        message if settings.slots > 1 && message.contains(NEEDS_MEMORY) => Error::replan(
            Lesson::LargeValues,
            format!("fewer tasks must run at once: {}", message.lines().next().unwrap_or_default()),
        ),
        _ => error,
    });
    read.and(saver.flush(&mut saved))?;
    joiner.flush(emit).map(|()| saved.last.take())
}

#[derive(Default)]
struct Joiner {
    held: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Joiner {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        if rows.num_rows() >= FEW_ROWS {
            return self.flush(emit).and_then(|()| emit(rows));
        }
        // A few values may keep a whole chunk of text alive.
        self.bytes += stored_bytes(&rows).max(rows.get_array_memory_size() / 8);
        self.rows += rows.num_rows();
        self.held.push(rows);
        if self.rows >= BATCH_ROWS / 2 || self.bytes >= BATCH_BYTES / 2 { self.flush(emit) } else { Ok(()) }
    }

    fn flush(&mut self, emit: Emit) -> Result<()> {
        match &std::mem::take(self).held[..] {
            [] => Ok(()),
            [only] => emit(only.clone()),
            several => emit(concat_batches(several[0].schema_ref(), several)?),
        }
    }
}

/// Saves bad records as JSON Lines. Every attempt at a task finds the same ones, so they share their files.
struct Saver {
    store: Store,
    context: Context,
    /// The start of the files' paths.
    place: Location,
    limit: u64,
    saved: Mutex<Saved>,
}

#[derive(Default)]
struct Saved {
    count: u64,
    files: usize,
    lines: Vec<u8>,
    last: Option<String>,
}

impl Saver {
    fn flush(&self, saved: &mut Saved) -> Result<()> {
        if saved.lines.is_empty() {
            return Ok(());
        }
        let (store, lines) = (self.store.clone(), std::mem::take(&mut saved.lines));
        let place = self.place.with_suffix(format_args!("-{:05}.jsonl", saved.files));
        saved.files += 1;
        self.store.start(&self.place, async move { store.put(&place, lines.into(), Durability::Synced).await }).wait()
    }
}

impl Keeper for Saver {
    fn keep(&self, record: &BadRecord) -> Result<bool> {
        let mut saved = lock(&self.saved);
        let BadRecord { file, block, offset, bytes, problem } = record;
        let mut line =
            json!({"file": file.url, "offset": offset, "problem": problem, "record": String::from_utf8_lossy(bytes)});
        if *block > 0 {
            line["block"] = json!(block);
        }
        if std::str::from_utf8(bytes).is_err() {
            line["base64"] = json!(STANDARD.encode(bytes));
        }
        serde_json::to_writer(&mut saved.lines, &line)?;
        saved.lines.push(b'\n');
        (saved.count, saved.last) = (saved.count + 1, Some(record.describe(None)));
        self.context.tally(Counter::BadRecords, 1);
        if saved.lines.len() >= REJECTED_FILE_BYTES {
            self.flush(&mut saved)?;
        }
        Ok(saved.count <= self.limit)
    }
}
