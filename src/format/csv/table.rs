//! One chunk of CSV records, and the columns made from its fields.

use std::ops::Range;

use arrow::array::StringViewArray;

use super::scan::{Dialect, Scan};
use crate::columns::text::Text;
use crate::format::cells::{Cells, TextCells, retain_rows};

/// Once they are checked, its records all have the header's number of fields.
pub(super) struct Table<'a> {
    pub scan: Scan,
    pub dialect: Dialect,
    pub null: &'a [u8],
}

impl Table<'_> {
    pub(super) fn field_text(&self, text: &Text, row: usize, column: usize) -> String {
        self.dialect.unescape(text.bytes(), self.scan.column(column, 0)(row))
    }
}

impl TextCells for Table<'_> {
    #[inline(always)]
    fn spans(&self, text: &Text, column: usize, first: usize) -> impl Fn(usize) -> Option<Range<u32>> {
        let (field, dialect, null, bytes) = (self.scan.column(column, first), self.dialect, self.null, text.bytes());
        #[inline(always)]
        move |row| {
            let (span, is_quoted) = dialect.unquote(bytes, field(row));
            let is_null = span.len() == null.len() && !is_quoted && (null.is_empty() || text.slice(&span) == null);
            (!is_null).then_some(span)
        }
    }

    fn strings(&self, text: &Text, column: usize, rows: Range<usize>) -> StringViewArray {
        let span = self.spans(text, column, rows.start);
        let has_quote = |span: Range<u32>| self.dialect.quote.is_some_and(|quote| text.slice(&span).contains(&quote));
        if self.scan.has_doubled_quotes && (0..rows.len()).filter_map(&span).any(has_quote) {
            (0..rows.len()).map(|row| span(row).map(|_| self.field_text(text, rows.start + row, column))).collect()
        } else {
            text.column(rows.len(), span)
        }
    }
}

impl Cells for Table<'_> {
    fn rows(&self) -> usize {
        self.scan.records.len()
    }

    fn record(&self, row: usize) -> Range<u32> {
        self.scan.span(&self.scan.records[row])
    }

    fn retain(&mut self, is_kept: &[bool]) {
        retain_rows(&mut self.scan.records, 1, is_kept);
    }
}
