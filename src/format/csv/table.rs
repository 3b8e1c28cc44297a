//! One chunk of CSV records, and the columns made from its fields.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray, StringViewArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};

use super::scan::{Dialect, Scan};
use super::values;
use crate::columns::parse::parse_strings;
use crate::columns::text::Text;

/// Records that all have the header's number of fields.
pub(super) struct Table<'a> {
    pub text: Text,
    /// Where the text starts in the file.
    pub offset: u64,
    pub scan: &'a Scan,
    pub dialect: Dialect,
    pub null: &'a [u8],
}

/// A column, or the first row whose value does not fit it.
type Parsed = Result<ArrayRef, usize>;

impl Table<'_> {
    pub(super) fn rows(&self) -> usize {
        self.scan.records.len()
    }

    /// The span of each value in a column, without quotes. `None` is null.
    #[inline(always)]
    fn spans(&self, column: usize) -> impl ExactSizeIterator<Item = Option<Range<u32>>> {
        let text = self.text.bytes();
        self.scan.records.iter().map(move |record| {
            let (span, is_quoted) = self.dialect.unquote(text, self.scan.field(record, column));
            let is_null = span.len() == self.null.len() && !is_quoted && *self.slice(&span) == *self.null;
            (!is_null).then_some(span)
        })
    }

    #[inline(always)]
    fn slice(&self, span: &Range<u32>) -> &[u8] {
        &self.text.bytes()[span.start as usize..span.end as usize]
    }

    /// The bytes of each value in a column. `None` is null.
    #[inline(always)]
    pub(super) fn values(&self, column: usize) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.spans(column).map(|span| span.map(|span| self.slice(&span)))
    }

    /// The same for a column that is not text, where spaces around a value mean nothing.
    #[inline(always)]
    fn trimmed(&self, column: usize) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.values(column).map(|value| value.map(<[u8]>::trim_ascii).filter(|value| !value.is_empty()))
    }

    pub(super) fn field_text(&self, row: usize, column: usize) -> String {
        self.dialect.unescape(self.text.bytes(), self.scan.field(&self.scan.records[row], column))
    }

    fn strings(&self, column: usize) -> StringViewArray {
        let has_quote = |value: &[u8]| self.dialect.quote.is_some_and(|quote| value.contains(&quote));
        if self.scan.has_doubled_quotes && self.values(column).flatten().any(has_quote) {
            return self
                .spans(column)
                .enumerate()
                .map(|(row, span)| span.map(|_| self.field_text(row, column)))
                .collect();
        }
        let mut nulls = NullBufferBuilder::new(self.rows());
        let spans = self.spans(column).inspect(|span| nulls.append(span.is_some())).map(Option::unwrap_or_default);
        self.text.column(&spans.collect::<Vec<_>>(), nulls.finish())
    }

    /// Reads a column as the type that was guessed for it.
    pub(super) fn guessed(&self, column: usize, data_type: &DataType) -> Parsed {
        match data_type {
            DataType::Null => match self.values(column).position(|value| value.is_some()) {
                Some(row) => Err(row),
                None => Ok(Arc::new(NullArray::new(self.rows()))),
            },
            DataType::Boolean => {
                let parse = |(row, value): (usize, Option<&[u8]>)| {
                    value.map(|value| values::boolean(value).ok_or(row)).transpose()
                };
                Ok(Arc::new(self.trimmed(column).enumerate().map(parse).collect::<Result<BooleanArray, _>>()?))
            }
            DataType::Int64 => self.primitive::<Int64Type>(column, data_type, values::integer),
            DataType::Decimal128(..) => self.primitive::<Decimal128Type>(column, data_type, values::wide_integer),
            DataType::Float64 => self.primitive::<Float64Type>(column, data_type, values::double),
            DataType::Date32 => self.primitive::<Date32Type>(column, data_type, values::date),
            DataType::Timestamp(_, zone) => self.primitive::<TimestampMicrosecondType>(column, data_type, |value| {
                values::timestamp(value, zone.is_some())
            }),
            _ => Ok(Arc::new(self.strings(column))),
        }
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        column: usize,
        data_type: &DataType,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Parsed {
        let mut numbers = Vec::with_capacity(self.rows());
        let mut nulls = NullBufferBuilder::new(self.rows());
        for value in self.trimmed(column) {
            nulls.append(value.is_some());
            numbers.push(value.map_or(Some(T::Native::default()), &parse).ok_or(numbers.len())?);
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(numbers.into(), nulls.finish()).with_data_type(data_type.clone())))
    }

    /// Reads a column as the type that the job declares, by the rules of SQL's `CAST`.
    pub(super) fn declared(&self, column: usize, data_type: &DataType) -> Parsed {
        let strings = if data_type.is_string() || data_type.is_binary() {
            self.strings(column)
        } else {
            self.trimmed(column).map(|value| value.map(String::from_utf8_lossy)).collect()
        };
        parse_strings(&strings, data_type).map_err(|misfit| misfit.row)
    }
}
