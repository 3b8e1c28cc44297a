//! Finds where the key changes, in batches that arrive sorted by it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::key::Keys;
use super::order::{KeyComparator, RowOrder};
use crate::error::Result;
use crate::operator::SortedRows;

pub(crate) struct KeyChanges<'a> {
    key: &'a RowOrder,
    /// Decides which keys are the same, in place of their values.
    comparator: Option<&'a Arc<dyn KeyComparator>>,
    /// The key of the row before the next batch.
    last: Option<Vec<ArrayRef>>,
}

impl<'a> KeyChanges<'a> {
    pub(crate) fn new(key: &'a RowOrder, comparator: Option<&'a Arc<dyn KeyComparator>>) -> Self {
        Self { key, comparator, last: None }
    }

    /// Takes the next batch, which must not be empty.
    pub(crate) fn mark(&mut self, rows: RecordBatch) -> Result<SortedRows> {
        let (key, count) = (self.key.arrays(&rows), rows.num_rows());
        let row_of = |row: usize| key.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>();
        let goes_on = match self.last.replace(row_of(count - 1)) {
            Some(last) => {
                let pair = last.iter().zip(row_of(0)).map(|(last, first)| arrow::compute::concat(&[last, &first]));
                self.changes(&pair.collect::<Result<Vec<_>, _>>()?, 2)?.is_empty()
            }
            None => false,
        };
        let starts = (!goes_on).then_some(0).into_iter().chain(self.changes(&key, count)?).collect();
        Ok(SortedRows { rows, starts })
    }

    /// The rows whose key differs from the one before.
    fn changes(&self, key: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        if let Some(comparator) = self.comparator {
            let compare = comparator.prepare(key, key)?;
            return Ok((1..rows).filter(|&row| compare(row - 1, row).is_ne()).collect());
        }
        let mut keys = Keys::default();
        keys.encode(key, rows)?;
        Ok((1..rows).filter(|&row| !keys.equals(row, &keys, row - 1)).collect())
    }
}
