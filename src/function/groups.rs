//! The distinct keys of many batches, with their values.

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::datatypes::DataType;

use crate::columns::concat;
use crate::columns::gather::take;
use crate::error::Result;
use crate::shuffle::order::canonical;
use crate::shuffle::table::Numbering;

pub(crate) struct Groups {
    numbering: Numbering,
    /// For each key column, its stored type and its values, a piece for each batch that brought new keys.
    values: Vec<(DataType, Vec<ArrayRef>)>,
    value_bytes: usize,
}

impl Groups {
    pub(crate) fn new(key_types: impl Iterator<Item = DataType>) -> Self {
        let values = key_types.map(|data_type| (data_type, Vec::new())).collect();
        Self { numbering: Numbering::default(), values, value_bytes: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.numbering.table.len()
    }

    pub(crate) fn memory(&self) -> usize {
        self.numbering.table.memory() + self.value_bytes
    }

    /// Finds or starts the group of each row.
    pub(crate) fn assign(&mut self, key: &[ArrayRef], rows: usize) -> Result<()> {
        self.numbering.assign(key, rows)?;
        if !self.numbering.new_rows.is_empty() {
            let new_rows = UInt32Array::from(std::mem::take(&mut self.numbering.new_rows));
            for (column, (_, pieces)) in key.iter().zip(&mut self.values) {
                let piece = canonical(&take(column, &new_rows)?)?;
                self.value_bytes += piece.get_array_memory_size();
                pieces.push(piece);
            }
        }
        Ok(())
    }

    /// The group of each row of the last batch.
    pub(crate) fn of_rows(&self) -> &[usize] {
        &self.numbering.of_rows
    }

    /// The key of each group, after which there are none.
    pub(crate) fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        self.numbering.table.clear();
        self.value_bytes = 0;
        let join = |(data_type, pieces): &mut (DataType, Vec<ArrayRef>)| match &std::mem::take(pieces)[..] {
            [] => Ok(new_empty_array(data_type)),
            pieces => concat(pieces),
        };
        self.values.iter_mut().map(join).collect()
    }
}
