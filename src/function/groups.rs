//! The distinct keys of many batches, with their values.

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::datatypes::DataType;

use crate::columns::gather::take;
use crate::error::Result;
use crate::shuffle::key::Keys;
use crate::shuffle::order::canonical;
use crate::shuffle::table::GroupTable;

pub(crate) struct Groups {
    table: GroupTable,
    /// For each key column, its stored type and its values, a piece for each batch that brought new keys.
    values: Vec<(DataType, Vec<ArrayRef>)>,
    value_bytes: usize,
    keys: Keys,
    /// The group of each row of the last batch.
    pub of_rows: Vec<usize>,
}

impl Groups {
    pub(crate) fn new(key_types: impl Iterator<Item = DataType>) -> Self {
        let values = key_types.map(|data_type| (data_type, Vec::new())).collect();
        Self { table: GroupTable::new(), values, value_bytes: 0, keys: Keys::default(), of_rows: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn memory(&self) -> usize {
        self.table.memory() + self.value_bytes
    }

    /// Finds or starts the group of each row.
    pub(crate) fn assign(&mut self, key: &[ArrayRef], rows: usize) -> Result<()> {
        let mut new_rows = Vec::new();
        self.keys.encode(key, rows)?;
        self.table.assign(&self.keys, &mut self.of_rows, &mut new_rows);
        if !new_rows.is_empty() {
            let new_rows = UInt32Array::from(new_rows);
            for (column, (_, pieces)) in key.iter().zip(&mut self.values) {
                let piece = canonical(&take(column, &new_rows)?)?;
                self.value_bytes += piece.get_array_memory_size();
                pieces.push(piece);
            }
        }
        Ok(())
    }

    /// The key of each group, after which there are none.
    pub(crate) fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        self.table.clear();
        self.value_bytes = 0;
        let join = |(data_type, pieces): &mut (DataType, Vec<ArrayRef>)| match &std::mem::take(pieces)[..] {
            [] => Ok(new_empty_array(data_type)),
            pieces => Ok(arrow::compute::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        };
        self.values.iter_mut().map(join).collect()
    }
}
