//! The order of rows, and a stable sort by it.
//!
//! A row is read as a series of 64-bit digits, each made only when the earlier ones tie. Digits are
//! packed with their row numbers and sorted as plain integers, so no comparison follows a pointer.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::compute::SortOptions;

pub(crate) use super::values::canonical;
use super::values::{Layout, Number, Values};
use crate::columns::simd::bounds;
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

    pub(crate) fn ascending(positions: impl IntoIterator<Item = usize>) -> Self {
        Self::by(positions.into_iter().map(|index| SortColumn { index, options: Default::default() }).collect())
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
    pub(crate) fn leading_digits(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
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
        let (mut words, mut scratch) = (Vec::with_capacity(rows.len()), Vec::new());
        let mut ties = vec![(0..rows.len(), Place::default())];
        while let Some((range, place)) = ties.pop() {
            let tied = &mut rows[range.clone()];
            if tied.len() < 2 || place.level == levels.len() {
                continue;
            }
            let packing = pack(&levels, place, tied, u64::BITS - row_bits, &mut words, &mut scratch);
            words.iter_mut().zip(tied.iter()).for_each(|(word, row)| *word = *word << row_bits | u64::from(*row));
            sort_words(&mut words, packing.bits + row_bits, &mut scratch);
            tied.iter_mut().zip(&words).for_each(|(row, word)| *row = (word & ((1 << row_bits) - 1)) as u32);

            let mut start = range.start;
            for equal in words.chunk_by(|a, b| a >> row_bits == b >> row_bits) {
                let rows = start..start + equal.len();
                start = rows.end;
                if equal.len() > 1 {
                    let next = packing.next(&levels, equal[0] >> row_bits);
                    ties.extend((next.level < levels.len()).then_some((rows, next)));
                }
            }
        }
        Ok(rows)
    }
}

/// Where a digit comes from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Place {
    level: usize,
    skip: usize,
}

impl Place {
    /// The place that tells apart the rows that have `digit` at this one.
    #[inline(always)]
    fn after(self, levels: &[Level], digit: u64) -> Self {
        match levels[self.level].continues(digit) {
            true => Self { skip: self.skip + DIGIT_BYTES, ..self },
            false => Self { level: self.level + 1, skip: 0 },
        }
    }
}

/// How some words were made: their width, and the rest tells of the last digit in them.
struct Packing {
    bits: u32,
    place: Place,
    least: u64,
    /// The bits in which the digit varies, if they all fitted.
    mask: Option<u64>,
}

impl Packing {
    /// The place that tells apart the rows that have this word.
    #[inline(always)]
    fn next(&self, levels: &[Level], word: u64) -> Place {
        self.mask.map_or(self.place, |mask| self.place.after(levels, self.least + (word & mask)))
    }
}

/// Makes a word of at most `room` bits for each row, from the bits that vary in its digits from `place` on.
/// It takes digits for as long as many rows are likely to tie. Bits that find no room wait their turn.
#[inline(always)]
fn pack(
    levels: &[Level],
    mut place: Place,
    rows: &[u32],
    room: u32,
    words: &mut Vec<u64>,
    digits: &mut Vec<u64>,
) -> Packing {
    words.clear();
    words.resize(rows.len(), 0);
    let mut bits = 0;
    loop {
        digits.clear();
        levels[place.level].digits(rows.iter().map(|row| *row as usize), place.skip, digits);
        let (least, most) = bounds(digits).unwrap_or_default();
        let varying = u64::BITS - (most - least).leading_zeros();
        let taken = varying.min(room - bits);
        for (word, digit) in words.iter_mut().zip(digits.iter()) {
            *word = *word << taken | (digit - least).unbounded_shr(varying - taken);
        }
        bits += taken;
        let next = place.after(levels, least);
        let goes_on = taken == varying
            && next.level < levels.len()
            && bits <= rows.len().ilog2() + 2
            && digits.iter().all(|digit| place.after(levels, *digit) == next);
        if !goes_on {
            return Packing { bits, place, least, mask: (taken == varying).then(|| (1 << taken) - 1) };
        }
        place = next;
    }
}

/// Sorts numbers of at most `bits`. Two counting passes put them in the order of their highest bits,
/// which as a rule leaves little to compare.
fn sort_words(words: &mut [u64], bits: u32, scratch: &mut Vec<u64>) {
    const RADIX_BITS: u32 = 10;
    if words.len() < 1 << RADIX_BITS || words.is_sorted() {
        return words.sort_unstable();
    }
    let pass = |from: &[u64], to: &mut [u64], shift: u32| {
        let (mut starts, bucket) = ([0u32; 1 << RADIX_BITS], |word: u64| (word >> shift) as usize % (1 << RADIX_BITS));
        from.iter().for_each(|word| starts[bucket(*word)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &word in from {
            to[starts[bucket(word)] as usize] = word;
            starts[bucket(word)] += 1;
        }
    };
    let shift = bits.saturating_sub(2 * RADIX_BITS);
    scratch.resize(words.len(), 0);
    pass(words, scratch, shift);
    pass(scratch, words, shift + RADIX_BITS);
    words.chunk_by_mut(|a, b| a >> shift == b >> shift).filter(|it| it.len() > 1).for_each(<[u64]>::sort_unstable);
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
