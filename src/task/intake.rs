//! Brings a reduce task's rows into the form that its reducer needs, unit by unit.

use std::cell::RefCell;
use std::ops::Range;

use arrow::array::RecordBatch;
use bytesize::ByteSize;

use super::blocks::Blocks;
use super::{Attempt, ReduceTask};
use crate::error::{Error, Result};
use crate::operator::{Emit, Operator, SortedRows};
use crate::plan::dataflow::{Reducer, Shuffle};
use crate::shuffle::changes::KeyChanges;
use crate::shuffle::group::{first_of_each, grouping_bytes};
use crate::shuffle::leader::LeaderFirst;
use crate::shuffle::sorter::{Batches, Results, Sorter};
use crate::shuffle::spill::SpillFolder;

/// How much more memory rows may take in a table than in a batch.
const TABLE_OVERHEAD: u64 = 2;

pub(super) struct Intake<'a> {
    attempt: &'a Attempt,
    task: &'a ReduceTask,
    shuffle: &'a Shuffle,
    units: &'a [Range<u32>],
    folder: &'a SpillFolder,
    blocks: RefCell<Blocks<'a>>,
    changes: RefCell<KeyChanges<'a>>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(
        attempt: &'a Attempt,
        task: &'a ReduceTask,
        shuffle: &'a Shuffle,
        units: &'a [Range<u32>],
        folder: &'a SpillFolder,
    ) -> Self {
        let changes = KeyChanges::new(&shuffle.key, shuffle.grouping.as_ref()).into();
        Self { attempt, task, shuffle, units, folder, blocks: Blocks::new(attempt, task, 0, units).into(), changes }
    }

    /// Whether keys may come in any order.
    pub(super) fn is_order_free(&self) -> bool {
        matches!(self.shuffle.reducer, Reducer::Grouped(_) | Reducer::Hashing(_)) && !self.shuffle.is_by_range()
    }

    pub(super) fn blocks(&self, unit: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        std::iter::from_fn(move || self.blocks.borrow_mut().next(unit).transpose())
    }

    /// Finds where each key starts, in rows that have each key's together.
    pub(super) fn mark<'b>(&'b self, batches: Batches<'b>) -> Results<'b, SortedRows> {
        Box::new(batches.map(|rows| self.changes.borrow_mut().mark(rows?)))
    }

    /// A unit with each key's rows together and in order. With `rows_per_key`, the keys need not be in order.
    pub(super) fn arrange(&self, unit: usize, rows_per_key: Option<u64>) -> Result<Results<'_, SortedRows>> {
        let (Shuffle { key, order, .. }, partitions) = (self.shuffle, &self.units[unit]);
        let bytes = grouping_bytes(self.task.rows_in(partitions) as usize, self.task.bytes_in(partitions)[0] as usize);
        Ok(match rows_per_key {
            // The output's folders are few, so as a rule a unit has just one, of any size.
            Some(u64::MAX) if order.columns.len() == key.columns.len() => {
                self.mark(LeaderFirst::arrange(Box::new(self.blocks(unit)), key.positions(), self.sorter())?)
            }
            Some(most) if bytes <= self.attempt.sort_limits().bytes => {
                Box::new(first_of_each(key, order, most, self.blocks(unit).collect::<Result<_>>()?)?)
            }
            _ => self.mark(self.sort(unit)?),
        })
    }

    fn sorter(&self) -> Sorter<'a> {
        Sorter::new(&self.shuffle.order, self.folder, self.attempt.sort_limits())
    }

    fn sort(&self, unit: usize) -> Result<Batches<'a>> {
        let mut sorter = self.sorter();
        self.blocks(unit).try_for_each(|rows| sorter.push(rows?))?;
        sorter.finish()
    }

    /// Feeds a unit to a reducer that groups by itself. If its groups might not fit in memory, or
    /// must come out in order, the unit is sorted first, so that the reducer need keep only the latest.
    pub(super) fn feed(&self, unit: usize, reducer: &mut dyn Operator, emit: Emit) -> Result<()> {
        let bytes = self.task.bytes_in(&self.units[unit])[0];
        let fits = bytes * TABLE_OVERHEAD <= self.attempt.sort_limits().bytes as u64 && self.is_order_free();
        if fits || self.shuffle.key.columns.is_empty() {
            for rows in self.blocks(unit) {
                reducer.push(rows?, emit)?;
                if !fits {
                    self.check_state(reducer)?;
                }
            }
            return reducer.flush(emit);
        }
        for sorted in self.mark(self.sort(unit)?) {
            let SortedRows { rows, starts } = sorted?;
            let complete = starts.last().copied().unwrap_or(0);
            reducer.push(rows.slice(0, complete), emit)?;
            if !starts.is_empty() {
                reducer.flush(emit)?;
            }
            reducer.push(rows.slice(complete, rows.num_rows() - complete), emit)?;
            self.check_state(reducer)?;
        }
        reducer.flush(emit)
    }

    /// For a reducer that holds one key.
    fn check_state(&self, reducer: &dyn Operator) -> Result<()> {
        match self.attempt.settings.memory.largest_state() {
            limit if reducer.held_bytes() <= limit => Ok(()),
            limit => Err(Error::bad_input(format!(
                "the aggregates of one key need over {}, since functions such as array_agg and median keep every value; \
                 raise --memory, lower --threads, or use approx_median or a reducer that streams",
                ByteSize(limit as u64)
            ))),
        }
    }
}
