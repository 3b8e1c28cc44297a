//! Reads a CSV file's header, then its records, chunk by chunk.

use super::Csv;
use super::scan::{Dialect, Record, Scan};
use super::table::Table;
use crate::error::{Error, Lesson, Result};
use crate::format::lines::{Chunk, Lines};
use crate::format::{Reading, Split};
use crate::store::FileInfo;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MOST_COLUMNS: u32 = 20_000;

pub(super) struct Records<'a> {
    csv: &'a Csv,
    file: &'a FileInfo,
    pub lines: Lines<'a>,
    pub scan: Scan,
    dialect: Dialect,
    /// The columns of this file; none if it is empty.
    pub names: Vec<String>,
}

impl<'a> Records<'a> {
    /// Opens a split, on the assumption that its first line starts a record.
    /// `glance` reads the header, when the split is too far from it to read both in one go.
    pub(super) fn open(csv: &'a Csv, split: &Split<'a>, io: &'a Reading, glance: &'a Reading) -> Result<Self> {
        let (file, range) = (split.file, split.range.clone());
        let lines = if range.start == 0 { Lines::open(split, io)? } else { Lines::from_start(file, 0, glance)? };
        let dialect = Dialect { delimiter: csv.delimiter.unwrap_or(b','), quote: csv.quote };
        let mut records = Self { csv, file, lines, scan: Scan::default(), dialect, names: Vec::new() };
        let data_start = records.read_header()?;
        if range.start > 0 || !csv.has_header() {
            let start = range.start.max(data_start);
            records.lines = Lines::open(&Split { file, range: start..range.end.max(start) }, io)?;
        }
        Ok(records)
    }

    /// Learns the delimiter and the names from the first record, and returns where the data starts.
    fn read_header(&mut self) -> Result<u64> {
        for _ in 0..self.csv.skip_rows {
            if self.lines.next_line()?.is_none() {
                break;
            }
        }
        let before = self.lines.offset();
        while let Some(chunk) = self.lines.next_line()? {
            let offset = chunk.offset;
            let text = self.lines.decode(chunk)?;
            if self.csv.delimiter.is_none() {
                self.dialect.delimiter = self.find_delimiter(offset, text.bytes())?;
            }
            self.scan_text(offset, text.bytes())?;
            if let Some(record) = self.scan.records.first() {
                if record.fields > MOST_COLUMNS {
                    return Err(self.lines.bad_record(
                        offset,
                        text.bytes(),
                        format!("over {MOST_COLUMNS} columns; check `delimiter`"),
                    ));
                }
                let field = |index| self.dialect.unescape(text.bytes(), self.scan.field(record, index));
                self.names = self.csv.name_columns((0..record.fields as usize).map(field));
                return Ok(if self.csv.has_header() { self.lines.offset() } else { before });
            }
        }
        self.check_finished()?;
        Ok(self.lines.offset())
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
            return Err(self.lines.bad_record(
                offset,
                line,
                format!("both {first:?} and {second:?} could separate the fields; set `delimiter`"),
            ));
        }
        Ok(first)
    }

    /// Scans whole lines, and puts back a record that goes on in the next ones.
    fn scan_text(&mut self, offset: u64, text: &[u8]) -> Result<()> {
        self.scan.run(text, self.dialect);
        let rest = &text[self.scan.complete..];
        if self.scan.is_malformed {
            let problem = "a quoted field has text after its closing quote; double the quotes inside it, \
                           or set quote = \"\" if the file uses no quoting";
            return Err(self.lines.bad_record(offset + self.scan.complete as u64, rest, problem));
        }
        self.lines.put_back(rest);
        Ok(())
    }

    /// Gives the split's records to `visit`, until it returns false.
    pub(super) fn visit(&mut self, mut visit: impl FnMut(&Table, &Lines) -> Result<bool>) -> Result<()> {
        while let Some(chunk) = self.lines.next()? {
            let offset = chunk.offset;
            let text = self.lines.decode(chunk)?;
            self.scan_text(offset, text.bytes())?;
            let is_misfit = |record: &Record| record.fields as usize != self.names.len();
            if self.scan.records.iter().any(is_misfit) {
                // A line of only spaces is as good as empty.
                let is_blank = |record: &Record| {
                    text.bytes()[record.start as usize..]
                        .iter()
                        .find(|byte| **byte != b' ')
                        .is_some_and(|next| b"\r\n".contains(next))
                };
                self.scan.records.retain(|record| !(is_misfit(record) && is_blank(record)));
            }
            if let Some(record) = self.scan.records.iter().find(|record| is_misfit(record)) {
                let remedy = match self.names.len() {
                    1 => "if a title stands above the header, set `skip_rows`; otherwise check `delimiter`",
                    _ => "mend the row, or check `delimiter`, `quote` and `skip_rows`",
                };
                let problem = format!(
                    "the row has {} fields, but the first row has {}; {remedy}",
                    record.fields,
                    self.names.len()
                );
                return Err(self.lines.bad_record(
                    offset + u64::from(record.start),
                    &text.bytes()[record.start as usize..],
                    problem,
                ));
            }
            let table = Table { text, offset, scan: &self.scan, dialect: self.dialect, null: self.csv.null.as_bytes() };
            if table.rows() > 0 && !visit(&table, &self.lines)? {
                return Ok(());
            }
        }
        self.check_finished()
    }

    /// A record that is open at the end of a split means that the next split starts inside it.
    fn check_finished(&mut self) -> Result<()> {
        let Some((offset, text)) = self.lines.unfinished().map(|(offset, text)| (offset, text.to_vec())) else {
            return Ok(());
        };
        Err(match self.lines.next_line()? {
            Some(_) => self.misaligned(),
            None => self.lines.bad_record(
                offset,
                &text,
                "a quote is never closed; close it, or set quote = \"\" if the file uses no quoting",
            ),
        })
    }

    pub(super) fn misaligned(&self) -> Error {
        Error::replan(Lesson::AlignSplits, format!("{} has line breaks inside quotes", self.file.url))
    }

    /// Skips the records that start before `offset`. Returns where the next starts, and whether it
    /// is the first line at or after `offset`.
    pub(super) fn skip_records(&mut self, offset: u64) -> Result<(u64, bool)> {
        while let Some(Chunk { offset, bytes }) = self.lines.next_before(offset)? {
            self.scan_text(offset, &bytes)?;
        }
        let is_aligned = self.lines.unfinished().is_none();
        while self.lines.unfinished().is_some() {
            match self.lines.next_line()? {
                Some(Chunk { offset, bytes }) => self.scan_text(offset, &bytes)?,
                None => self.check_finished()?,
            }
        }
        Ok((self.lines.offset().min(self.file.size), is_aligned))
    }
}
