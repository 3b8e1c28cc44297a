//! Reads typed values from their text.

use arrow::array::{Array, ArrayRef, BinaryArray, StringViewArray, new_null_array};
use arrow::datatypes::DataType;

use super::cast;
use crate::error::excerpt;

/// The first value that does not fit its type.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub row: usize,
    pub problem: String,
}

impl Misfit {
    pub(crate) fn of(strings: &StringViewArray, row: usize, expected: impl std::fmt::Display) -> Self {
        Self { row, problem: format!("`{}` is not a valid {expected}", excerpt(strings.value(row).as_bytes())) }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { row: self.row, problem: format!("in column `{name}`, {}", self.problem) }
    }

    /// The same, in the list that holds the value.
    pub(super) fn within(self, offsets: &[i32]) -> Self {
        Self { row: offsets[1..].partition_point(|end| *end as usize <= self.row), ..self }
    }
}

/// Converts by the rules of SQL's `CAST`.
pub(crate) fn parse_strings(strings: &StringViewArray, data_type: &DataType) -> Result<ArrayRef, Misfit> {
    // This cast gives null for a value that does not fit, which shows where it is.
    let values = arrow::compute::cast(strings, data_type).unwrap_or_else(|_| new_null_array(data_type, strings.len()));
    let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > strings.null_count());
    match nulls.and_then(|nulls| (0..strings.len()).find(|&row| nulls.is_null(row) && strings.is_valid(row))) {
        Some(row) => Err(Misfit::of(strings, row, data_type)),
        None => Ok(values),
    }
}

/// Reads bytes that are written in the `encoding` that `decode` undoes.
pub(crate) fn decode_bytes(
    strings: &StringViewArray,
    data_type: &DataType,
    encoding: &str,
    decode: impl Fn(&str) -> Option<Vec<u8>>,
) -> Result<ArrayRef, Misfit> {
    let value = |(row, text): (usize, Option<&str>)| {
        text.map(|text| decode(text).ok_or_else(|| Misfit::of(strings, row, format!("{encoding} string")))).transpose()
    };
    let bytes: BinaryArray = strings.iter().enumerate().map(value).collect::<Result<_, _>>()?;
    cast(&bytes, data_type).map_err(|error| Misfit { row: 0, problem: error.to_string() })
}
