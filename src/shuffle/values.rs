//! A key column of any type, seen as fixed-width or variable-length bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};

use crate::columns::text::INLINE;
use crate::columns::{cast, load_16, low_bytes};
use crate::error::Result;

/// The column with one NaN for all NaNs and 0.0 for -0.0, at any depth, so that equal keys have equal bits.
pub(crate) fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! floats {
        ($type:ty) => {{
            type Float = <$type as ArrowPrimitiveType>::Native;
            // Adding zero turns -0.0 into 0.0, and changes no other number.
            let unify = |value: Float| if value.is_nan() { Float::NAN } else { value + Float::default() };
            Ok(Arc::new(column.as_primitive::<$type>().unary::<_, $type>(unify)))
        }};
    }
    match column.data_type() {
        DataType::Float16 => floats!(Float16Type),
        DataType::Float32 => floats!(Float32Type),
        DataType::Float64 => floats!(Float64Type),
        DataType::Dictionary(_, values) => canonical(&cast(column, values)?),
        nested if nested.is_nested() => {
            let data = column.to_data();
            let children = data.child_data().iter().map(|child| match child.data_type() {
                DataType::Dictionary(..) => Ok(child.clone()),
                _ => Ok(canonical(&make_array(child.clone()))?.to_data()),
            });
            Ok(make_array(data.clone().into_builder().child_data(children.collect::<Result<_>>()?).build()?))
        }
        _ => Ok(column.clone()),
    }
}

/// How the bytes of a fixed-width value are to be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    Unsigned,
    Signed,
    Float,
}

pub(super) enum Layout {
    /// Each value widened to 64 bits.
    Numbers(arrow::buffer::ScalarBuffer<u64>, Number),
    Strings(Strings),
}

/// Values whose order is that of their bytes.
pub(super) enum Strings {
    Offsets(BinaryArray),
    Views(BinaryViewArray),
}

pub(super) struct Values {
    pub layout: Layout,
    pub nulls: Option<NullBuffer>,
}

impl Values {
    /// `nulls_first` places the nulls inside nested values.
    pub(super) fn of(column: &ArrayRef, nulls_first: bool) -> Result<Self> {
        let column = canonical(column)?;
        let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let numbers = |column: &dyn Array, number| {
            let data = column.to_data();
            let words: Buffer = data.buffers()[0].slice_with_length(data.offset() * 8, data.len() * 8);
            Layout::Numbers(words.into(), number)
        };
        let layout = match column.data_type() {
            DataType::Utf8View => Layout::Strings(Strings::Views(column.as_string_view().clone().to_binary_view())),
            DataType::BinaryView => Layout::Strings(Strings::Views(column.as_binary_view().clone())),
            DataType::Utf8 => Layout::Strings(Strings::Offsets(column.as_string::<i32>().clone().into())),
            DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
                Layout::Strings(Strings::Offsets(cast(&column, &DataType::Binary)?.as_binary::<i32>().clone()))
            }
            DataType::UInt64 => numbers(&column, Number::Unsigned),
            float if float.is_floating() => numbers(&cast(&column, &DataType::Float64)?, Number::Float),
            DataType::Int64
            | DataType::Date64
            | DataType::Time64(_)
            | DataType::Timestamp(..)
            | DataType::Duration(_) => numbers(&column, Number::Signed),
            narrow
                if narrow.is_integer() || matches!(narrow, DataType::Boolean | DataType::Null | DataType::Date32) =>
            {
                numbers(&cast(&column, &DataType::Int64)?, Number::Signed)
            }
            other => {
                let field = SortField::new_with_options(other.clone(), SortOptions { descending: false, nulls_first });
                let rows = RowConverter::new(vec![field])?.convert_columns(std::slice::from_ref(&column))?;
                Layout::Strings(Strings::Offsets(rows.try_into_binary()?))
            }
        };
        Ok(Self { layout, nulls })
    }

    #[inline(always)]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

impl Strings {
    #[inline(always)]
    pub(super) fn value(&self, row: usize) -> &[u8] {
        match self {
            Self::Offsets(strings) => strings.value(row),
            Self::Views(strings) => strings.value(row),
        }
    }

    /// A value's length past its first `skip` bytes, and up to 15 of those bytes, padded with zeros.
    #[inline(always)]
    pub(super) fn window(&self, row: usize, skip: usize) -> (usize, u128) {
        let (bytes, start, length) = match self {
            Self::Offsets(strings) => {
                let (start, end) = (strings.value_offsets()[row] as usize, strings.value_offsets()[row + 1] as usize);
                (strings.value_data(), start, end - start)
            }
            Self::Views(strings) => {
                let view = strings.views()[row];
                let length = view as u32 as usize;
                if length <= INLINE {
                    return (length - skip, view >> 32 >> (8 * skip));
                }
                (&strings.data_buffers()[(view >> 64) as u32 as usize][..], (view >> 96) as usize, length)
            }
        };
        (length - skip, load_16(bytes, start + skip) & low_bytes((length - skip).min(15)))
    }
}
