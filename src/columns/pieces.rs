//! Joins runs of rows from many batches. With short runs this is much quicker than slicing and
//! concatenating, which makes an array for each.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, ListArray, NullBufferBuilder, StructArray, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{BinaryType, DataType, Utf8Type};

use super::gather::{assemble_values, check_size};
use super::simd::prefetch;
use crate::error::Result;

/// A run of rows in a column.
pub(crate) type Piece<'a> = (&'a ArrayData, Range<usize>);

/// There must be at least one piece, and all of one type.
pub(crate) fn join_pieces(pieces: &[Piece]) -> Result<ArrayRef> {
    let (data_type, rows) = (pieces[0].0.data_type(), pieces.iter().map(|(_, rows)| rows.len()).sum());
    match data_type {
        _ if let Some(width) = data_type.primitive_width() => {
            let runs = pieces
                .iter()
                .map(|(data, rows)| &data.buffers()[0][(data.offset() + rows.start) * width..][..rows.len() * width]);
            let mut values = MutableBuffer::with_capacity(rows * width);
            visit_runs(runs.collect(), |run| values.extend_from_slice(run));
            let data = ArrayData::builder(data_type.clone()).len(rows).add_buffer(values.into());
            Ok(make_array(data.nulls(join_nulls(pieces, rows)).build()?))
        }
        DataType::Utf8 | DataType::Binary => {
            let (offsets, spans) = join_offsets(pieces, rows)?;
            let mut bytes = Vec::with_capacity(offsets[rows] as usize);
            let runs = pieces.iter().zip(spans).map(|((data, _), span)| &data.buffers()[1][span]);
            visit_runs(runs.collect(), |run| bytes.extend_from_slice(run));
            let assemble =
                if data_type.is_string() { assemble_values::<Utf8Type> } else { assemble_values::<BinaryType> };
            Ok(assemble(offsets, bytes, join_nulls(pieces, rows)))
        }
        DataType::List(item) => {
            let (offsets, spans) = join_offsets(pieces, rows)?;
            let items: Vec<Piece> = pieces.iter().map(|(data, _)| &data.child_data()[0]).zip(spans).collect();
            let offsets = OffsetBuffer::new(offsets.into());
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, join_pieces(&items)?, join_nulls(pieces, rows))?))
        }
        DataType::Struct(fields) if pieces.iter().all(|(data, _)| data.offset() == 0) => {
            let member = |index: usize| {
                join_pieces(&Vec::from_iter(
                    pieces.iter().map(|(data, rows)| (&data.child_data()[index], rows.clone())),
                ))
            };
            let members = (0..fields.len()).map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), members, join_nulls(pieces, rows), rows)?))
        }
        _ => {
            let slices =
                Vec::from_iter(pieces.iter().map(|(data, rows)| make_array(data.slice(rows.start, rows.len()))));
            super::concat(&slices)
        }
    }
}

fn join_nulls(pieces: &[Piece], rows: usize) -> Option<NullBuffer> {
    let mut nulls = NullBufferBuilder::new(rows);
    for (data, rows) in pieces {
        match data.nulls() {
            Some(source) => nulls.append_buffer(&source.slice(rows.start, rows.len())),
            None => nulls.append_n_non_nulls(rows.len()),
        }
    }
    nulls.finish()
}

/// The offsets of the joined rows, and what each piece spans of its own bytes or items.
fn join_offsets(pieces: &[Piece], rows: usize) -> Result<(Vec<i32>, Vec<Range<usize>>)> {
    let (mut offsets, mut spans, mut total) = (Vec::with_capacity(rows + 1), Vec::with_capacity(pieces.len()), 0);
    offsets.push(0);
    let runs = pieces.iter().map(|(data, rows)| &data.buffer::<i32>(0)[rows.start..=rows.end]);
    visit_runs(runs.collect(), |bounds| {
        let shift = (total as i32).wrapping_sub(bounds[0]);
        offsets.extend(bounds[1..].iter().map(|offset| offset.wrapping_add(shift)));
        total += spans.push_mut(bounds[0] as usize..bounds[bounds.len() - 1] as usize).len();
    });
    check_size(total).map(|()| (offsets, spans))
}

/// The runs lie far apart, so each is asked for some time before its turn.
#[inline(always)]
fn visit_runs<T>(runs: Vec<&[T]>, mut visit: impl FnMut(&[T])) {
    const AHEAD: usize = 8;
    const LINE: usize = 64;
    for (index, run) in runs.iter().enumerate() {
        if let Some(later) = runs.get(index + AHEAD) {
            let lines = (size_of_val(*later) / LINE + 2).min(16);
            (0..lines).for_each(|line| prefetch(later, line * LINE / size_of::<T>()));
        }
        visit(run);
    }
}
