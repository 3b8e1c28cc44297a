//! Kernels over Arrow columns that the formats, the shuffle and the functions share.
//!
//! Readers give strings as views into the bytes that they read, so that parsing and slicing copy nothing.
//! Whatever keeps or writes rows turns them into their [`stored_type`] first.

pub(crate) mod gather;
pub(crate) mod json;
pub(crate) mod packed;
pub(crate) mod parse;
pub(crate) mod pieces;
pub(crate) mod simd;
pub(crate) mod text;
mod types;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, NullBufferBuilder, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

pub(crate) use self::types::{map_leaves, stored_schema, stored_type, wider};
use crate::error::{Error, Result};
use crate::memory::MIB;

/// The most rows that a batch should have.
pub(crate) const BATCH_ROWS: usize = 8192;
/// The most bytes that a batch should have, unless one row is larger.
pub(crate) const BATCH_BYTES: usize = MIB;

/// How many rows go in a batch, when `rows` of them take `bytes`.
pub(crate) fn rows_per_batch(rows: usize, bytes: usize) -> usize {
    (BATCH_BYTES / bytes.div_ceil(rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
}

/// A batch that knows its length even if it has no columns.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// A batch of columns that are converted to the schema's types where they differ. No number is rounded.
pub(crate) fn conform(schema: &SchemaRef, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
    let converted = columns.iter().zip(schema.fields()).map(|(column, field)| convert(column, field.data_type()));
    batch(schema, converted.collect::<Result<_>>()?, rows)
}

/// A struct's members are matched by name, and those that it lacks are null.
fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (column.data_type(), to) {
        (from, to) if from == to => Ok(column.clone()),
        (from, to) if from.is_primitive() && to.is_primitive() => cast_exactly(column, to),
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = column.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, convert(&values, item.data_type())?, nulls)?))
        }
        (DataType::Struct(from), DataType::Struct(members))
            if from.iter().all(|it| members.find(it.name()).is_some()) =>
        {
            let member = |field: &FieldRef| match column.as_struct().column_by_name(field.name()) {
                Some(values) => convert(values, field.data_type()),
                None => Ok(new_null_array(field.data_type(), column.len())),
            };
            let values = members.iter().map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                members.clone(),
                values,
                column.nulls().cloned(),
                column.len(),
            )?))
        }
        _ => cast(column, to),
    }
}

fn cast_exactly(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let converted = cast(column, to)?;
    let back = arrow::compute::cast(&converted, column.data_type())?;
    match arrow::compute::kernels::cmp::distinct(&back, column)?.values().set_indices().next() {
        Some(row) => {
            let value = arrow::util::display::array_value_to_string(column, row)?;
            Err(Error::failed(format!("{value} cannot be held exactly as {to}; cast or round it first")))
        }
        None => Ok(converted),
    }
}

/// The values that `read` gives for `rows`, with the default for each null, and which those are.
#[inline(always)]
pub(crate) fn read_cells<T: Clone + Default, E>(
    rows: usize,
    read: impl Fn(usize) -> Result<Option<T>, E>,
) -> Result<(Vec<T>, Option<NullBuffer>), E> {
    let (mut values, mut nulls) = (vec![T::default(); rows], NullBufferBuilder::new(rows));
    for (row, value) in values.iter_mut().enumerate() {
        match read(row)? {
            Some(found) => *value = found,
            None => {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
        }
    }
    nulls.append_n_non_nulls(values.len() - nulls.len());
    Ok((values, nulls.finish()))
}

/// `batch` in slices of at most `rows` rows.
pub(crate) fn slices(batch: &RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

/// There must be at least one piece.
pub(crate) fn concat(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow::compute::concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?)
}

/// A schema whose columns may all hold nulls, as every column in a job may.
pub(crate) fn schema_of<N: Into<String>>(columns: impl IntoIterator<Item = (N, DataType)>) -> SchemaRef {
    let fields: Vec<Field> = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    Arc::new(Schema::new(fields))
}

pub(crate) fn names(schema: &Schema) -> impl Iterator<Item = &str> + Clone {
    schema.fields().iter().map(|field| field.name().as_str())
}

/// Converts a column. A value that does not fit is an error, where Arrow's default makes it null.
pub(crate) fn cast(column: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The bytes of a batch's values: the width of each fixed-width value and the length of each string.
/// It does not depend on how rows are cut into batches.
pub(crate) fn value_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column)).sum()
}

fn column_bytes(column: &dyn Array) -> usize {
    fn span<O: arrow::array::OffsetSizeTrait>(offsets: &[O]) -> (usize, usize) {
        let first = offsets[0].as_usize();
        (first, offsets[offsets.len() - 1].as_usize() - first)
    }
    let items = |values: &dyn Array, (first, length): (usize, usize)| column_bytes(&values.slice(first, length));
    let view_lengths = |views: &[u128]| views.iter().map(|view| *view as u32 as usize).sum();
    match column.data_type() {
        DataType::Null => 0,
        DataType::Boolean => column.len(),
        DataType::Utf8 => span(column.as_string::<i32>().offsets()).1,
        DataType::LargeUtf8 => span(column.as_string::<i64>().offsets()).1,
        DataType::Binary => span(column.as_binary::<i32>().offsets()).1,
        DataType::LargeBinary => span(column.as_binary::<i64>().offsets()).1,
        DataType::Utf8View => view_lengths(column.as_string_view().views()),
        DataType::BinaryView => view_lengths(column.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => *width as usize * column.len(),
        DataType::List(_) => items(column.as_list::<i32>().values(), span(column.as_list::<i32>().offsets())),
        DataType::LargeList(_) => items(column.as_list::<i64>().values(), span(column.as_list::<i64>().offsets())),
        DataType::Map(..) => items(column.as_map().entries(), span(column.as_map().offsets())),
        DataType::FixedSizeList(..) => column_bytes(column.as_fixed_size_list().values()),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|child| column_bytes(child)).sum(),
        other => other.primitive_width().map_or_else(|| column.get_buffer_memory_size(), |width| width * column.len()),
    }
}

/// About the memory that a batch takes in its stored form: its values, and an offset for each.
pub(crate) fn stored_bytes(batch: &RecordBatch) -> usize {
    let with_offsets = batch.columns().iter().filter(|column| !column.data_type().is_primitive()).count();
    value_bytes(batch) + 4 * with_offsets * batch.num_rows()
}

/// The 16 bytes at `start`, little-endian, with zeros past the end of `bytes`.
#[inline(always)]
pub(crate) fn load_16(bytes: &[u8], start: usize) -> u128 {
    #[cold]
    fn padded(rest: &[u8]) -> u128 {
        let mut word = [0; 16];
        word[..rest.len()].copy_from_slice(rest);
        u128::from_le_bytes(word)
    }
    let rest = &bytes[start..];
    rest.first_chunk().map_or_else(|| padded(rest), |word| u128::from_le_bytes(*word))
}

/// A mask of the lowest `count` bytes, for counts under 16.
#[inline(always)]
pub(crate) fn low_bytes(count: usize) -> u128 {
    const MASKS: [u128; 16] = {
        let mut masks = [0; 16];
        let mut count = 0;
        while count < 16 {
            masks[count] = (1 << (8 * count)) - 1;
            count += 1;
        }
        masks
    };
    MASKS[count & 15]
}
