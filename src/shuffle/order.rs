//! The order of rows, and a stable sort by it.
//!
//! A row is read as a series of 64-bit digits, each made only when the earlier ones tie. Digits are
//! packed with their row numbers and sorted as plain integers, so no comparison follows a pointer.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::compute::SortOptions;

pub(crate) use super::values::canonical;
use super::values::{Layout, Number, Values};
use crate::columns::{cast, stored_type};
use crate::error::Result;

/// The bytes of a string in one digit. The last byte counts those that were left, up to one more than this.
const DIGIT_BYTES: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SortColumn {
    pub index: usize,
    pub options: SortOptions,
}

/// Columns to sort by. NaN is above every number, and 0.0 equals -0.0.
#[derive(Clone, Default)]
pub(crate) struct RowOrder {
    pub columns: Vec<SortColumn>,
    pub custom: Option<CustomOrder>,
}

/// Compares row `a` of some columns with row `b` of others.
pub(crate) type Compare = Box<dyn Fn(usize, usize) -> Ordering>;

/// The user's order of keys.
pub(crate) trait KeyComparator: Send + Sync {
    fn prepare(&self, left: &[ArrayRef], right: &[ArrayRef]) -> Result<Compare>;
}

/// An order of the leading columns that comes before their natural one.
#[derive(Clone)]
pub(crate) struct CustomOrder {
    pub comparator: Arc<dyn KeyComparator>,
    pub columns: usize,
    /// Whether the columns' values may break its ties.
    pub is_refined: bool,
}

/// One source of digits.
enum Level {
    /// Parts nulls from values.
    Nulls(arrow::buffer::NullBuffer, SortOptions),
    Values(Values, SortOptions),
}

impl Level {
    /// Appends the digit that each of `rows` has after `skip` bytes.
    fn digits(&self, rows: impl Iterator<Item = usize>, skip: usize, digits: &mut Vec<u64>) {
        let (values, flip) = match self {
            Self::Nulls(nulls, options) => {
                return digits.extend(rows.map(|row| u64::from(nulls.is_null(row) != options.nulls_first)));
            }
            Self::Values(values, options) => (values, if options.descending { u64::MAX } else { 0 }),
        };
        match &values.layout {
            Layout::Numbers(numbers, number) => digits.extend(rows.map(|row| {
                let bits = if values.is_null(row) { 0 } else { numbers[row] };
                flip ^ bits
                    ^ match number {
                        Number::Unsigned => 0,
                        Number::Signed => 1 << 63,
                        Number::Float => 1 << 63 | ((bits as i64) >> 63) as u64,
                    }
            })),
            Layout::Strings(strings) => digits.extend(rows.map(|row| {
                let (left, bytes) = if values.is_null(row) { (0, 0) } else { strings.window(row, skip) };
                flip ^ ((bytes as u64).swap_bytes() & !0xFF | left.min(DIGIT_BYTES + 1) as u64)
            })),
        }
    }

    /// Whether rows that tie on `digit` have more digits at this level.
    fn continues(&self, digit: u64) -> bool {
        let Self::Values(Values { layout: Layout::Strings(_), .. }, options) = self else { return false };
        usize::from(if options.descending { !digit as u8 } else { digit as u8 }) > DIGIT_BYTES
    }
}

impl RowOrder {
    pub(crate) fn by(columns: Vec<SortColumn>) -> Self {
        Self { columns, custom: None }
    }

    pub(crate) fn positions(&self) -> Vec<usize> {
        self.columns.iter().map(|column| column.index).collect()
    }

    pub(crate) fn arrays(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.columns.iter().map(|column| batch.column(column.index).clone()).collect()
    }

    /// The same order, for a batch of just its columns.
    pub(crate) fn alone(&self) -> Self {
        let columns = self.columns.iter().enumerate().map(|(index, column)| SortColumn { index, ..*column }).collect();
        Self { columns, custom: self.custom.clone() }
    }

    fn values(column: &SortColumn, batch: &RecordBatch) -> Result<Values> {
        // A descending column's digits are flipped, and the nulls inside its nested values with them.
        Values::of(batch.column(column.index), column.options.nulls_first != column.options.descending)
    }

    /// A number for each row, such that a smaller number means an earlier row. Equal numbers mean nothing.
    pub(super) fn leading_digits(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let Some(first) = self.columns.first().filter(|_| self.custom.is_none()) else {
            return Ok(vec![0; batch.num_rows()]);
        };
        let values = Self::values(first, batch)?;
        let nulls = values.nulls.clone();
        let mut digits = Vec::with_capacity(batch.num_rows());
        Level::Values(values, first.options).digits(0..batch.num_rows(), 0, &mut digits);
        for (digit, _) in digits.iter_mut().zip(nulls.iter().flatten()).filter(|(_, is_valid)| !is_valid) {
            *digit = if first.options.nulls_first { 0 } else { u64::MAX };
        }
        Ok(digits)
    }

    /// Compares a row of `left` with a row of `right`, which is in the order `right_order`.
    pub(super) fn comparator(
        &self,
        left: &RecordBatch,
        right_order: &Self,
        right: &RecordBatch,
    ) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
        let (left, right) = (self.arrays(left), right_order.arrays(right));
        let custom = self
            .custom
            .as_ref()
            .map(|custom| custom.comparator.prepare(&left[..custom.columns], &right[..custom.columns]));
        let settled = self.custom.as_ref().filter(|custom| !custom.is_refined).map_or(0, |custom| custom.columns);
        let pairs = left.into_iter().zip(right).zip(&self.columns).skip(settled);
        let compare = |((left, right), column): ((ArrayRef, ArrayRef), &SortColumn)| {
            let common =
                if left.data_type().is_string() { left.data_type().clone() } else { stored_type(left.data_type()) };
            let (left, right) = (canonical(&cast(&left, &common)?)?, canonical(&cast(&right, &common)?)?);
            Ok(make_comparator(&left, &right, column.options)? as Compare)
        };
        let columns: Vec<Compare> = custom.into_iter().chain(pairs.map(compare)).collect::<Result<_>>()?;
        Ok(move |left, right| {
            columns.iter().map(|compare| compare(left, right)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }

    /// The row numbers of `batch` in order. Rows that tie keep theirs.
    pub(crate) fn sort(&self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let mut rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
        if self.custom.is_some() {
            let compare = self.comparator(batch, self, batch)?;
            rows.sort_by(|a, b| compare(*a as usize, *b as usize));
            return Ok(rows);
        }
        let mut levels = Vec::new();
        for column in &self.columns {
            let values = Self::values(column, batch)?;
            levels.extend(values.nulls.clone().map(|nulls| Level::Nulls(nulls, column.options)));
            levels.push(Level::Values(values, column.options));
        }
        let row_bits = u32::BITS - (rows.len() as u32).leading_zeros();
        let mut digits = Vec::with_capacity(rows.len());
        let mut ties = vec![Tie { rows: 0..rows.len(), level: 0, skip: 0 }];
        while let Some(tie) = ties.pop() {
            let Some(level) = levels.get(tie.level).filter(|_| tie.rows.len() > 1) else { continue };
            let tied = &mut rows[tie.rows.clone()];
            digits.clear();
            level.digits(tied.iter().map(|row| *row as usize), tie.skip, &mut digits);

            // Only the bits that vary are kept. If they leave no room for the row number, the lowest wait their turn.
            let (least, most) =
                digits.iter().fold((u64::MAX, 0), |(least, most), digit| (least.min(*digit), most.max(*digit)));
            let dropped = row_bits.saturating_sub((most - least).leading_zeros());
            digits
                .iter_mut()
                .zip(tied.iter())
                .for_each(|(digit, row)| *digit = (*digit - least) >> dropped << row_bits | u64::from(*row));
            digits.sort_unstable();
            tied.iter_mut().zip(&digits).for_each(|(row, packed)| *row = (packed & ((1 << row_bits) - 1)) as u32);

            let mut start = tie.rows.start;
            for equal in digits.chunk_by(|a, b| a >> row_bits == b >> row_bits) {
                let rows = start..start + equal.len();
                start = rows.end;
                if equal.len() > 1 {
                    let (level, skip) = match dropped {
                        0 if level.continues(least + (equal[0] >> row_bits)) => (tie.level, tie.skip + DIGIT_BYTES),
                        0 => (tie.level + 1, 0),
                        _ => (tie.level, tie.skip),
                    };
                    ties.extend((level < levels.len()).then_some(Tie { rows, level, skip }));
                }
            }
        }
        Ok(rows)
    }
}

/// Rows that are equal in every digit before this place.
struct Tie {
    rows: Range<usize>,
    level: usize,
    skip: usize,
}

/// The first number below `length` for which `is_before` is false.
pub(super) fn partition_point(length: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
