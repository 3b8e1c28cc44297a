//! Picks out the rows of the key that is most frequent in a first batch.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, not};

use super::key::Keys;
use super::sorter::{Batches, Sorter};
use super::table::Numbering;
use crate::columns::gather::compact;
use crate::error::Result;

pub(crate) struct Leader {
    /// The positions of the key's columns.
    positions: Vec<usize>,
    /// One row of those columns.
    pub values: RecordBatch,
    key: Keys,
}

fn keys_of(columns: &RecordBatch) -> Result<Keys> {
    let mut keys = Keys::default();
    keys.encode(columns.columns(), columns.num_rows()).map(|()| keys)
}

impl Leader {
    /// `first` is in its stored form, and not empty.
    pub(crate) fn of(first: &RecordBatch, positions: Vec<usize>) -> Result<Self> {
        let (columns, mut numbering) = (first.project(&positions)?, Numbering::default());
        numbering.assign(columns.columns(), columns.num_rows())?;
        let mut counts = vec![0u32; numbering.table.len()];
        numbering.of_rows.iter().for_each(|group| counts[*group] += 1);
        let row = counts.into_iter().zip(numbering.new_rows).max().map_or(0, |(_, row)| row as usize);
        let values = compact(&columns.slice(row, 1), &columns.schema())?;
        Ok(Self { positions, key: keys_of(&values)?, values })
    }

    /// Which of `rows` have the key.
    pub(crate) fn find(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let keys = keys_of(&rows.project(&self.positions)?)?;
        Ok(BooleanBuffer::collect_bool(rows.num_rows(), |row| keys.equals(row, &self.key, 0)).into())
    }
}

/// Gives the leader's rows as they come, then the others, sorted.
pub(crate) struct LeaderFirst<'a> {
    leader: Leader,
    rows: Batches<'a>,
    /// Holds the others. Once it is gone, `rows` gives them.
    sorter: Option<Sorter<'a>>,
}

impl<'a> LeaderFirst<'a> {
    pub(crate) fn arrange(mut rows: Batches<'a>, key: Vec<usize>, sorter: Sorter<'a>) -> Result<Batches<'a>> {
        let Some(first) = rows.next().transpose()? else { return Ok(rows) };
        let leader = Leader::of(&first, key)?;
        let mut rest = Self { leader, rows: Box::new(std::iter::once(Ok(first)).chain(rows)), sorter: Some(sorter) };
        Ok(Box::new(std::iter::from_fn(move || rest.next().transpose())))
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(sorter) = &mut self.sorter
            && let Some(rows) = self.rows.next().transpose()?
        {
            let is_leader = self.leader.find(&rows)?;
            if is_leader.false_count() > 0 {
                sorter.push(filter_record_batch(&rows, &not(&is_leader)?)?)?;
            }
            if is_leader.true_count() > 0 {
                return Ok(Some(filter_record_batch(&rows, &is_leader)?));
            }
        }
        if let Some(sorter) = self.sorter.take() {
            self.rows = sorter.finish()?;
        }
        self.rows.next().transpose()
    }
}
