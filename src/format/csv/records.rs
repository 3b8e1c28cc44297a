//! Reads a CSV file's header, then its records, chunk by chunk.

use super::Csv;
use super::scan::{Dialect, Record, Scan};
use super::table::Table;
use crate::error::{Error, Lesson, Result};
use crate::format::cells::{Cells, Sifted, sift};
use crate::format::lines::{Chunk, Lines, Passage};
use crate::format::{MOST_COLUMNS, Reading, Split, is_part_name};

const DELIMITERS: [u8; 4] = *b",;\t|";
const TEXT_AFTER_QUOTE: &str = "a quoted field has text after its closing quote; double the quotes inside it, \
                                or set quote = \"\" if the file uses no quoting";

pub(super) struct Records<'a> {
    csv: &'a Csv,
    pub lines: Lines<'a>,
    pub table: Table<'a>,
    /// The columns of this file; none if it is empty.
    pub names: Vec<String>,
    /// Whether a row of only delimiters is a row of nulls.
    keeps_empty_rows: bool,
}

impl<'a> Records<'a> {
    /// Opens a split at its first line from `least` on, on the assumption that it starts a record.
    /// `glance` reads the header, when the split is too far from it to read both in one go.
    pub(super) fn open(
        csv: &'a Csv,
        split: &Split<'a>,
        least: u64,
        io: &'a Reading,
        glance: &'a Reading,
    ) -> Result<Self> {
        let is_top = split.range.start == 0 && least == 0;
        let ahead = || Lines::ahead(&csv.storage, split, least, io);
        let early = (!is_top).then(ahead).transpose()?;
        let lines = Lines::top(&csv.storage, split, if is_top { io } else { glance })?;
        let dialect = Dialect { delimiter: csv.delimiter.unwrap_or(b','), quote: csv.quote };
        let table = Table { scan: Scan::default(), dialect, null: csv.null.as_bytes() };
        // Spreadsheets pad a table with empty rows. A job writes one only for a row of nulls.
        let is_written_by_job = is_part_name(split.file.url.name());
        let keeps_empty_rows = csv.skip_empty_rows.map_or(is_written_by_job, |skip| !skip);
        let mut records = Self { csv, lines, table, names: Vec::new(), keeps_empty_rows };
        let data_start = records.read_header()?;
        records.table.scan.keeps_empty_lines = keeps_empty_rows && records.names.len() == 1;
        if !is_top || !csv.has_header() {
            records.lines = early.map_or_else(ahead, Ok)?.past(records.lines.offset_within(split, data_start))?;
        }
        Ok(records)
    }

    /// Learns the delimiter and the names from the first record, and returns where the data starts.
    fn read_header(&mut self) -> Result<u64> {
        let (mut top, mut is_delimiter_known) = (self.lines.offset(), self.csv.delimiter.is_some());
        while let Some(chunk) = self.lines.next_line()? {
            let passage = Passage::of(chunk);
            let (offset, text) = (passage.offset, passage.text.bytes());
            // Excel's way of naming the delimiter.
            if let [b's', b'e', b'p', b'=', delimiter @ (..=0x7F), b'\r' | b'\n', ..] = text
                && !b"\r\n".contains(delimiter)
            {
                self.table.dialect.delimiter = self.csv.delimiter.unwrap_or(*delimiter);
                (top, is_delimiter_known) = (self.lines.offset(), true);
                continue;
            }
            if !is_delimiter_known {
                self.table.dialect.delimiter = self.find_delimiter(offset, text)?;
            }
            self.scan(offset, passage.original())?;
            let Some(&record) = self.table.scan.records.first() else { continue };
            if self.is_blank(text, &record) && (self.csv.has_header() || !self.keeps_empty_rows) {
                continue;
            }
            if let Some(problem) = self.header_problem(&passage, &record) {
                return Err(self.lines.bad_record(offset, passage.original(), problem));
            }
            let field = |index| self.table.field_text(&passage.text, 0, index);
            self.names = self.csv.name_columns((0..record.fields as usize).map(field));
            return Ok(if self.csv.has_header() { self.lines.offset() } else { top });
        }
        self.check_finished()?;
        if !self.csv.has_header() && self.keeps_empty_rows && self.lines.offset() > top {
            // Only empty lines: one column of nulls.
            self.names = self.csv.name_columns(std::iter::once(String::new()));
            return Ok(top);
        }
        Ok(self.lines.offset())
    }

    fn header_problem(&self, passage: &Passage, record: &Record) -> Option<String> {
        let span = self.table.scan.span(record);
        match () {
            () if record.fields as usize > MOST_COLUMNS => {
                Some(format!("over {MOST_COLUMNS} columns; check `delimiter`"))
            }
            () if !self.csv.has_header() => None,
            () if passage.is_damaged() => passage.encoding_problem(&span),
            () if passage.text.slice(&span).contains(&0) => {
                Some("the header has null bytes, as UTF-16 does; set `encoding`".to_owned())
            }
            () => (!self.table.scan.malformed.is_empty()).then(|| TEXT_AFTER_QUOTE.to_owned()),
        }
    }

    /// The most frequent of the usual delimiters outside quotes.
    fn find_delimiter(&self, offset: u64, line: &[u8]) -> Result<u8> {
        let unquoted = || line.split(|byte| Some(*byte) == self.csv.quote).step_by(2).flatten();
        let mut counts = DELIMITERS.map(|delimiter| (unquoted().filter(|byte| **byte == delimiter).count(), delimiter));
        counts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let [(most, first), (next, second), ..] = counts;
        if self.csv.prefers_tabs && (most == 0 || line.contains(&b'\t')) {
            return Ok(b'\t');
        }
        if most > 0 && most == next {
            let (first, second) = (char::from(first), char::from(second));
            let problem = format!("both {first:?} and {second:?} could separate the fields; set `delimiter`");
            return Err(self.lines.bad_record(offset, line, problem));
        }
        Ok(first)
    }

    /// Scans whole lines, and puts back a record that goes on in the next ones.
    fn scan(&mut self, offset: u64, text: &[u8]) -> Result<()> {
        let scan = &mut self.table.scan;
        scan.run(text, self.table.dialect);
        // A stray quote may have swallowed good rows, so only a record of one line can be skipped for this.
        let span = |index: &usize| {
            scan.records.get(*index).map_or(scan.complete as u32..text.len() as u32, |it| scan.span(it))
        };
        let mut spans = scan.malformed.iter().map(span).map(|span| span.start as usize..span.end as usize);
        if let Some(span) = spans.find(|span| text[span.clone()].iter().any(is_line_end)) {
            return Err(self.lines.bad_record(offset + span.start as u64, &text[span], TEXT_AFTER_QUOTE));
        }
        self.lines.put_back(&text[scan.complete..]);
        Ok(())
    }

    /// Whether a record has nothing but delimiters and spaces.
    #[inline(always)]
    fn is_blank(&self, text: &[u8], record: &Record) -> bool {
        let rest = text[record.start as usize..].iter();
        rest.into_iter().find(|byte| **byte != b' ' && **byte != self.table.dialect.delimiter).is_some_and(is_line_end)
    }

    /// Drops blank records, and flags those that cannot be rows.
    fn weed(&mut self, passage: &mut Passage) {
        let (scan, width) = (&self.table.scan, self.names.len());
        let is_skipped = |text: &[u8], record: &Record| {
            (record.fields as usize != width || (!self.keeps_empty_rows && width > 1)) && self.is_blank(text, record)
        };
        let is_plain = |record: &Record| record.fields as usize == width && !is_skipped(passage.text.bytes(), record);
        if !passage.is_damaged() && scan.malformed.is_empty() && scan.records.iter().all(is_plain) {
            return;
        }
        let remedy = match width {
            1 => "if a title stands above the header, set `skip_rows`; otherwise check `delimiter`",
            _ => "mend the row, or check `delimiter`, `quote` and `skip_rows`",
        };
        let mut is_kept = |(index, record): (usize, &Record)| {
            let is_malformed = scan.malformed.binary_search(&index).is_ok();
            let problem = match passage.encoding_problem(&scan.span(record)) {
                _ if is_skipped(passage.text.bytes(), record) => return false,
                Some(problem) => problem,
                None if is_malformed => TEXT_AFTER_QUOTE.to_owned(),
                None if record.fields as usize == width => return true,
                None => format!("the row has {} fields, but the first row has {width}; {remedy}", record.fields),
            };
            passage.flag(scan.span(record), problem);
            false
        };
        let is_kept: Vec<bool> = scan.records.iter().enumerate().map(&mut is_kept).collect();
        self.table.retain(&is_kept);
    }

    /// Gives the split's good records to `visit`, with the file's columns, until it returns false.
    pub(super) fn visit(&mut self, mut visit: impl FnMut(Sifted<Table>, &[&str]) -> Result<bool>) -> Result<()> {
        let names = self.names.clone();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let checked = self.csv.typing.checked(names.iter().copied());
        while let Some(chunk) = self.lines.next()? {
            let mut passage = Passage::of(chunk);
            self.scan(passage.offset, passage.original())?;
            self.weed(&mut passage);
            let rows = sift(&mut self.table, &mut passage, &self.lines, &checked)?;
            if rows.cells.rows() > 0 && !visit(rows, &names)? {
                return Ok(());
            }
        }
        self.check_finished()
    }

    /// A record that is open at the end of a split means that the next split starts inside it.
    fn check_finished(&mut self) -> Result<()> {
        let Some((offset, _)) = self.lines.unfinished() else { return Ok(()) };
        if self.lines.next_line()?.is_some() {
            let message = format!("{} has line breaks inside quotes", self.lines.file.url);
            return Err(Error::replan(Lesson::AlignSplits, message));
        }
        let problem = "a quote is never closed; close it, or set quote = \"\" if the file uses no quoting";
        Err(self.lines.bad_record(offset, self.lines.unfinished().unwrap_or_default().1, problem))
    }

    /// Fails unless the split ends between two records.
    pub(super) fn check_end(&mut self) -> Result<()> {
        while let Some(Chunk { offset, bytes }) = self.lines.next()? {
            self.scan(offset, &bytes)?;
        }
        self.check_finished()
    }

    /// Skips the records that start before `offset`, and returns where the next starts.
    pub(super) fn skip_records(&mut self, offset: u64) -> Result<u64> {
        while let Some(Chunk { offset, bytes }) = self.lines.next_before(offset)? {
            self.scan(offset, &bytes)?;
        }
        while self.lines.unfinished().is_some() {
            match self.lines.next_line()? {
                Some(Chunk { offset, bytes }) => self.scan(offset, &bytes)?,
                None => self.check_finished()?,
            }
        }
        Ok(self.lines.offset().min(self.lines.file.size))
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
