//! Brings each key's rows together by hashing, which is quicker than putting the keys in order.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;

use super::order::{RowOrder, SortColumn};
use super::table::Numbering;
use crate::columns::gather::take_in_batches;
use crate::error::Result;
use crate::operator::SortedRows;

/// About the memory that grouping takes for `rows` of `bytes`, with the rows themselves.
pub(crate) fn grouping_bytes(rows: usize, bytes: usize) -> usize {
    2 * bytes + 64 * rows
}

/// The first `most` rows of each key, from batches in their stored form. `order` starts with the key's columns.
pub(crate) fn first_of_each(
    key: &RowOrder,
    order: &RowOrder,
    most: u64,
    batches: Vec<RecordBatch>,
) -> Result<impl Iterator<Item = Result<SortedRows>> + use<>> {
    let schema = batches.first().map_or_else(|| Arc::new(arrow::datatypes::Schema::empty()), RecordBatch::schema);
    let (mut numbering, mut numbers) = (Numbering::default(), Vec::new());
    for rows in &batches {
        numbering.assign(&key.arrays(rows), rows.num_rows())?;
        numbers.extend(numbering.of_rows.iter().map(|group| *group as u64));
    }
    let (all, numbers) = (concat_batches(&schema, &batches)?, UInt64Array::from(numbers));
    drop((batches, numbering));
    let within = &order.columns[key.columns.len()..];
    let sorted = if numbers.is_empty() { Vec::new() } else { sort_by_number(&numbers, within, &all)? };
    let (mut kept, mut starts) = (Vec::<u32>::new(), Vec::new());
    for group in sorted.chunk_by(|a, b| numbers.value(*a as usize) == numbers.value(*b as usize)) {
        starts.push(kept.len());
        kept.extend(group.iter().take(most as usize));
    }
    Ok(take_in_batches(all, kept).map(move |(places, rows)| {
        let [from, to] = [places.start, places.end].map(|row| starts.partition_point(|start| *start < row));
        Ok(SortedRows { rows: rows?, starts: starts[from..to].iter().map(|start| start - places.start).collect() })
    }))
}

fn sort_by_number(numbers: &UInt64Array, within: &[SortColumn], rows: &RecordBatch) -> Result<Vec<u32>> {
    let first = SortColumn { index: 0, options: Default::default() };
    let order = RowOrder::by([&[first], within].concat()).alone();
    let columns = within.iter().map(|column| rows.column(column.index).clone());
    let columns = std::iter::once(Arc::new(numbers.clone()) as ArrayRef).chain(columns);
    order.sort(&RecordBatch::try_from_iter(columns.map(|column| ("", column)))?)
}
