//! `reduce.first`: the first rows of each key.

use arrow::array::UInt32Array;
use arrow::datatypes::SchemaRef;

use crate::columns::gather::take_rows;
use crate::context::Context;
use crate::error::Result;
use crate::operator::{Emit, Reduction, SortedInput};

pub(crate) struct First {
    pub schema: SchemaRef,
    pub rows: u64,
}

impl Reduction for First {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn run(&self, input: SortedInput, _: &Context, emit: Emit) -> Result<()> {
        let mut left = 0;
        for sorted in input {
            let (sorted, mut kept) = (sorted?, Vec::new());
            for (rows, is_new) in sorted.groups() {
                left = if is_new { self.rows } else { left };
                let taken = left.min(rows.len() as u64);
                kept.extend(rows.start as u32..rows.start as u32 + taken as u32);
                left -= taken;
            }
            emit(if kept.len() == sorted.rows.num_rows() {
                sorted.rows
            } else {
                take_rows(&sorted.rows, &UInt32Array::from(kept), &self.schema)?
            })?;
        }
        Ok(())
    }
}
