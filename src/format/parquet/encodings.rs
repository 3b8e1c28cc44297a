//! Chooses each Parquet column's encoding from its first values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Encoding, Type};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use crate::columns::gather::take;
use crate::columns::{BATCH_ROWS, batch, cast, names, schema_of};
use crate::error::Result;
use crate::shuffle::table::Numbering;

/// Fewer values than this say too little, and the writer's defaults stand.
const FEWEST_SAMPLED: usize = 256;
/// The room that a column needs for a dictionary to pay. An empty one takes a fifth of this.
const DICTIONARY_BYTES: usize = 200_000;
/// A larger dictionary does not fit the cache, and takes longer than compressing the values does.
const MOST_ENTRIES: usize = 50_000;

/// The encodings for a file that starts with `first`, and has `memory` for a row group.
pub(super) fn choose_encodings(first: &RecordBatch, memory: usize) -> Result<(WriterPropertiesBuilder, Repetitive)> {
    let has_dictionaries = first.num_columns() * DICTIONARY_BYTES <= memory;
    let mut properties = WriterProperties::builder().set_dictionary_enabled(has_dictionaries);
    let (sample, mut repetitive) = (first.slice(0, first.num_rows().min(BATCH_ROWS)), Repetitive::default());
    let leaves = ArrowSchemaConverter::new().convert(first.schema_ref())?;
    for (index, leaf) in leaves.columns().iter().enumerate().filter(|_| sample.num_rows() >= FEWEST_SAMPLED) {
        let (position, path) = (leaves.get_column_root_idx(index), leaf.path().clone());
        let (column, rows) = (sample.column(position), sample.num_rows() - sample.column(position).null_count());
        if leaf.physical_type() == Type::BYTE_ARRAY {
            properties = properties.set_column_encoding(path.clone(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
        }
        if column.data_type().is_nested() || rows < FEWEST_SAMPLED {
            continue;
        }
        // The writer would find out by itself that values do not repeat, but only after hashing a megabyte
        // in every row group. Among `n` values drawn from `k`, about `n² / 2k` are repeats.
        let distinct = repetitive.assign(column)?.table.len().min(rows);
        let mut suits_dictionary = rows * rows <= 2 * (rows - distinct) * MOST_ENTRIES;
        // Packing the steps between integers is far quicker than compressing their zeros.
        if let Some(bits) = step_bits(column)? {
            suits_dictionary = 4 * distinct < rows && (distinct as f64).log2() < bits + 0.5;
            properties = properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        properties = properties.set_column_dictionary_enabled(path, has_dictionaries && suits_dictionary);
        if has_dictionaries && column.data_type().is_string() && 8 * distinct < rows {
            repetitive.columns.push(position);
        }
    }
    Ok((properties, repetitive))
}

/// For integers whose steps are worth packing, about the bits that one takes.
fn step_bits(column: &ArrayRef) -> Result<Option<f64>> {
    let data_type = column.data_type();
    if !data_type.is_signed_integer() && !matches!(data_type, DataType::Timestamp(..) | DataType::Date32) {
        return Ok(None);
    }
    let numbers: Vec<i64> = cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter().flatten().collect();
    let steps = numbers.windows(2).map(|pair| u64::BITS - pair[0].abs_diff(pair[1]).leading_zeros());
    let bits = f64::from(steps.sum::<u32>()) / numbers.len() as f64 + 1.0;
    Ok((bits < 48.0).then_some(bits))
}

/// The columns of strings that have few values. The writer hashes and compares each string that it is given,
/// but only once if they come numbered.
#[derive(Default)]
pub(super) struct Repetitive {
    columns: Vec<usize>,
    numbering: Numbering,
}

impl Repetitive {
    fn assign(&mut self, column: &ArrayRef) -> Result<&Numbering> {
        self.numbering.table.clear();
        self.numbering.assign(std::slice::from_ref(column), column.len()).map(|()| &self.numbering)
    }

    /// `rows`, with those columns as dictionaries.
    pub(super) fn number(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for position in self.columns.clone() {
            let (column, Numbering { of_rows, new_rows, .. }) =
                (rows.column(position), self.assign(rows.column(position))?);
            let numbers = UInt32Array::new(of_rows.iter().map(|it| *it as u32).collect(), column.nulls().cloned());
            columns[position] = Arc::new(DictionaryArray::try_new(numbers, take(column, &new_rows.clone().into())?)?);
        }
        let schema = schema_of(names(rows.schema_ref()).zip(columns.iter().map(|column| column.data_type().clone())));
        batch(&schema, columns, rows.num_rows())
    }
}
