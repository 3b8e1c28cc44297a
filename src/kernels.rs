//! Entry points for `benches/kernels.rs`. Not a part of the library's interface.

#![allow(missing_docs, reason = "hidden from the documentation")]

use arrow::array::{ArrayRef, RecordBatch};

use crate::columns::{BATCH_ROWS, slices};
use crate::error::Result;
use crate::format::csv::scan::{Dialect, Scan};
use crate::shuffle::key::Keys;
use crate::shuffle::order::{RowOrder, SortColumn};
use crate::shuffle::table::GroupTable;

pub fn count_csv_records(text: &[u8]) -> usize {
    let mut scan = Scan::default();
    scan.run(text, Dialect { delimiter: b',', quote: Some(b'"') });
    scan.records.len()
}

pub fn count_groups(key: ArrayRef) -> Result<usize> {
    let (mut table, mut keys, mut groups, mut new_rows) =
        (GroupTable::default(), Keys::default(), Vec::new(), Vec::new());
    for batch in slices(&RecordBatch::try_from_iter([("key", key)])?, BATCH_ROWS) {
        keys.encode(batch.columns(), batch.num_rows())?;
        table.assign(&keys, &mut groups, &mut new_rows);
    }
    Ok(table.len())
}

pub fn sort(key: ArrayRef) -> Result<Vec<u32>> {
    RowOrder::by(vec![SortColumn { index: 0, options: Default::default() }])
        .sort(&RecordBatch::try_from_iter([("key", key)])?)
}
