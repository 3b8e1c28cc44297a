//! Copies chosen rows into new, compact columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, NullBufferBuilder, RecordBatch, StringArray, StringViewArray, UInt32Array,
    make_array,
};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, SchemaRef};

use super::text::INLINE;
use super::{batch, cast, stored_type};
use crate::error::{Error, Result};

/// The rows of `source` at `rows`, in the columns' stored types, which `schema` must have.
pub(crate) fn take_rows(source: &RecordBatch, rows: &UInt32Array, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = source.columns().iter().map(|column| take(column, rows));
    batch(schema, columns.collect::<Result<_>>()?, rows.len())
}

/// A copy of `source` in the columns' stored types, which keeps no other rows' memory alive.
pub(crate) fn compact(source: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    take_rows(source, &UInt32Array::from_iter_values(0..source.num_rows() as u32), schema)
}

/// The values at `rows`, in the column's stored type.
pub(crate) fn take(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    if let Some(views) = column.as_string_view_opt() {
        return take_views(views, rows.values());
    }
    let taken = arrow::compute::take(column, rows, None)?;
    let stored = stored_type(column.data_type());
    if *column.data_type() == stored { Ok(taken) } else { cast(&taken, &stored) }
}

fn take_views(strings: &StringViewArray, rows: &[u32]) -> Result<ArrayRef> {
    let nulls: Option<NullBuffer> =
        strings.nulls().map(|nulls| rows.iter().map(|&row| nulls.is_valid(row as usize)).collect());
    let mut views: Vec<u128> = rows.iter().map(|&row| strings.views()[row as usize]).collect();
    for (view, _) in views.iter_mut().zip(nulls.iter().flatten()).filter(|(_, valid)| !valid) {
        *view = 0;
    }
    let total: usize = views.iter().map(|view| *view as u32 as usize).sum();
    check_size(total)?;
    let mut bytes = Vec::with_capacity(total + 16);
    for &view in &views {
        let (length, end) = (view as u32 as usize, bytes.len() + view as u32 as usize);
        if length <= INLINE {
            // A copy of a fixed size needs no call to `memcpy`.
            bytes.extend_from_slice(&(view >> 32).to_le_bytes());
            bytes.truncate(end);
        } else {
            let start = (view >> 96) as usize;
            bytes.extend_from_slice(&strings.data_buffers()[(view >> 64) as u32 as usize][start..start + length]);
        }
    }
    let offsets = OffsetBuffer::from_lengths(views.iter().map(|view| *view as u32 as usize));
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?))
}

fn check_size(bytes: usize) -> Result<()> {
    i32::try_from(bytes).map(drop).map_err(|_| Error::failed("a batch has over 2 GiB of text in one column"))
}

/// A run of rows in one of several batches.
pub(crate) type Piece = (usize, Range<usize>);

/// Joins pieces of `sources`, one column of several batches. With many short pieces this is much
/// quicker than slicing and concatenating, which makes an array for each.
pub(crate) fn join_pieces(sources: &[ArrayData], pieces: &[Piece]) -> Result<ArrayRef> {
    let data_type = sources[0].data_type();
    let rows = pieces.iter().map(|(_, range)| range.len()).sum();
    let shifted = || {
        pieces.iter().map(|(source, range)| (&sources[*source], range.start + sources[*source].offset(), range.len()))
    };
    let buffers = if let Some(width) = data_type.primitive_width() {
        let mut values = MutableBuffer::with_capacity(rows * width);
        shifted().for_each(|(data, start, rows)| {
            values.extend_from_slice(&data.buffers()[0][start * width..][..rows * width])
        });
        vec![values.into()]
    } else if matches!(data_type, DataType::Utf8 | DataType::Binary) {
        let bounds = || {
            shifted().map(|(data, start, rows)| (data, &data.buffers()[0].typed_data::<i32>()[start..=start + rows]))
        };
        let total: usize = bounds().map(|(_, bounds)| (bounds[bounds.len() - 1] - bounds[0]) as usize).sum();
        check_size(total)?;
        let (mut offsets, mut bytes) = (Vec::with_capacity(rows + 1), Vec::<u8>::with_capacity(total));
        offsets.push(0);
        for (data, bounds) in bounds() {
            let shift = bytes.len() as i32 - bounds[0];
            offsets.extend(bounds[1..].iter().map(|offset| offset + shift));
            bytes.extend_from_slice(&data.buffers()[1][bounds[0] as usize..bounds[bounds.len() - 1] as usize]);
        }
        vec![offsets.into(), bytes.into()]
    } else {
        let slice = |(source, range): &Piece| make_array(sources[*source].slice(range.start, range.len()));
        let slices: Vec<ArrayRef> = pieces.iter().map(slice).collect();
        return Ok(arrow::compute::concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
    };
    let mut nulls = NullBufferBuilder::new(rows);
    for (source, range) in pieces {
        match sources[*source].nulls() {
            Some(source) => nulls.append_buffer(&source.slice(range.start, range.len())),
            None => nulls.append_n_non_nulls(range.len()),
        }
    }
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).buffers(buffers).nulls(nulls.finish()).build()?))
}
