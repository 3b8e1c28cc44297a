//! Copies chosen rows into new, compact columns.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteArray, GenericByteViewArray, ListArray, RecordBatch, StructArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{BinaryType, ByteArrayType, ByteViewType, DataType, SchemaRef, Utf8Type};

use super::simd::prefetch;
use super::text::INLINE;
use super::{batch, cast, rows_per_batch, stored_bytes, stored_type};
use crate::error::{Error, Result};

/// How many values ahead of a copy their memory is asked for.
const AHEAD: usize = 16;

/// The rows of `source` at `rows`, in the columns' stored types, which `schema` must have.
pub(crate) fn take_rows(source: &RecordBatch, rows: &UInt32Array, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = source.columns().iter().map(|column| take(column, rows));
    batch(schema, columns.collect::<Result<_>>()?, rows.len())
}

/// The same for many rows of a stored batch, a batch at a time, each with its place in `rows`.
pub(crate) fn take_in_batches(
    source: RecordBatch,
    rows: Vec<u32>,
) -> impl Iterator<Item = (Range<usize>, Result<RecordBatch>)> {
    let (rows, step) = (UInt32Array::from(rows), rows_per_batch(source.num_rows(), stored_bytes(&source)));
    (0..rows.len()).step_by(step).map(move |first| {
        let count = step.min(rows.len() - first);
        (first..first + count, take_rows(&source, &rows.slice(first, count), source.schema_ref()))
    })
}

/// A copy of `source` in the columns' stored types, which keeps no other rows' memory alive.
pub(crate) fn compact(source: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    take_rows(source, &UInt32Array::from_iter_values(0..source.num_rows() as u32), schema)
}

/// The values at `rows`, in the column's stored type.
pub(crate) fn take(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Utf8 => take_bytes(column.as_string::<i32>(), rows.values()),
        DataType::Binary => take_bytes(column.as_binary::<i32>(), rows.values()),
        DataType::Utf8View => take_views::<_, Utf8Type>(column.as_string_view(), rows.values()),
        DataType::BinaryView => take_views::<_, BinaryType>(column.as_binary_view(), rows.values()),
        DataType::Struct(fields)
            if let DataType::Struct(stored) = stored_type(column.data_type())
                && !fields.is_empty() =>
        {
            let members = column.as_struct().columns().iter().map(|member| take(member, rows));
            let nulls = take_nulls(column.nulls(), rows.values());
            Ok(Arc::new(StructArray::try_new(stored, members.collect::<Result<_>>()?, nulls)?))
        }
        DataType::List(_) if let DataType::List(item) = stored_type(column.data_type()) => {
            let (list, nulls) = (column.as_list::<i32>(), take_nulls(column.nulls(), rows.values()));
            let items = |row: &u32| list.offsets()[*row as usize] as u32..list.offsets()[*row as usize + 1] as u32;
            let offsets = OffsetBuffer::try_from_lengths(rows.values().iter().map(|row| items(row).len()));
            let offsets = offsets.map_err(|_| Error::failed("a batch has too many items in one column of lists"))?;
            let items: Vec<u32> = rows.values().iter().flat_map(items).collect();
            Ok(Arc::new(ListArray::try_new(item, offsets, take(list.values(), &items.into())?, nulls)?))
        }
        other => {
            let (taken, stored) = (arrow::compute::take(column, rows, None)?, stored_type(other));
            if *other == stored { Ok(taken) } else { cast(&taken, &stored) }
        }
    }
}

fn take_nulls(nulls: Option<&NullBuffer>, rows: &[u32]) -> Option<NullBuffer> {
    nulls.map(|nulls| BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows[index] as usize)).into())
}

/// A value's length, and the bytes from its start to the end of its buffer.
type Value<'a> = (usize, &'a [u8]);

fn take_bytes<T: ByteArrayType<Offset = i32>>(strings: &GenericByteArray<T>, rows: &[u32]) -> Result<ArrayRef> {
    let (offsets, bytes) = (strings.value_offsets(), strings.value_data());
    take_values::<T>(strings.nulls(), rows, |row| {
        ((offsets[row + 1] - offsets[row]) as usize, &bytes[offsets[row] as usize..])
    })
}

fn take_views<V: ByteViewType, T: ByteArrayType<Offset = i32, Native = V::Native>>(
    strings: &GenericByteViewArray<V>,
    rows: &[u32],
) -> Result<ArrayRef> {
    let views = strings.views();
    // The views themselves are one more buffer, so that short and long values take the same path.
    let buffers: Vec<&[u8]> = strings.data_buffers().iter().chain([views.inner()]).map(Buffer::as_slice).collect();
    take_values::<T>(strings.nulls(), rows, |row| {
        let (view, length) = (views[row], views[row] as u32 as usize);
        let long = ((view >> 64) as u32 as usize, (view >> 96) as usize);
        let (buffer, start) = select_unpredictable(length <= INLINE, (buffers.len() - 1, 16 * row + 4), long);
        (length, &buffers[buffer][start..])
    })
}

#[inline(always)]
fn take_values<'a, T: ByteArrayType<Offset = i32>>(
    nulls: Option<&NullBuffer>,
    rows: &[u32],
    value: impl Fn(usize) -> Value<'a>,
) -> Result<ArrayRef> {
    let nulls = take_nulls(nulls, rows);
    let mut values: Vec<Value> = rows.iter().map(|&row| value(row as usize)).collect();
    values.iter_mut().zip(nulls.iter().flatten()).filter(|(_, is_valid)| !is_valid).for_each(|(value, _)| value.0 = 0);
    let (mut offsets, mut total) = (vec![0; rows.len() + 1], 0);
    for (end, (length, _)) in offsets[1..].iter_mut().zip(&values) {
        total += length;
        *end = total as i32;
    }
    check_size(total)?;
    let bytes = match total / rows.len().max(1) {
        ..=13 => copy_values::<16>(&values, total),
        14..=48 => copy_values::<64>(&values, total),
        _ => copy_values::<128>(&values, total),
    };
    Ok(assemble_values::<T>(offsets, bytes, nulls))
}

/// Copies `WIDTH` bytes for each value that is no longer, and drops the surplus: a fixed size needs no call to `memcpy`.
fn copy_values<const WIDTH: usize>(values: &[Value], total: usize) -> Vec<u8> {
    let (mut bytes, mut end) = (vec![0; total + WIDTH], 0);
    for (index, &(length, rest)) in values.iter().enumerate() {
        values.get(index + AHEAD).inspect(|(length, rest)| prefetch_ends(rest, 0..*length));
        match rest.first_chunk::<WIDTH>() {
            Some(fixed) if length <= WIDTH => bytes[end..end + WIDTH].copy_from_slice(fixed),
            _ => copy_exactly(&rest[..length], &mut bytes[end..end + length]),
        }
        end += length;
    }
    bytes.truncate(total);
    bytes
}

/// Kept apart, or the compiler would merge the fixed copy into it.
#[inline(never)]
fn copy_exactly(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

#[inline(always)]
fn prefetch_ends<T>(items: &[T], range: Range<usize>) {
    prefetch(items, range.start);
    prefetch(items, range.end);
}

pub(super) fn assemble_values<T: ByteArrayType<Offset = i32>>(
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(GenericByteArray::<T>::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls))
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    i32::try_from(bytes).map(drop).map_err(|_| Error::failed("a batch has over 2 GiB of text in one column"))
}
