//! Reads a split as chunks of whole lines. A line belongs to the split in which it starts.
//!
//! As in Hadoop, a line ends at LF, CRLF or a lone CR, and a byte order mark counts only at the start of a file.

use std::fmt::Display;
use std::io::Read;

use bytesize::ByteSize;
use memchr::{memchr2, memchr2_iter, memrchr2};

use super::codec::Codec;
use super::source::Source;
use super::{Reading, Split};
use crate::columns::text::Text;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::memory::{KIB, MIB};
use crate::store::FileInfo;

/// Small enough that a chunk, and the columns made from it, stay in a core's cache.
const CHUNK: usize = 256 * KIB;
const SAMPLE_CHUNK: usize = 32 * KIB;
/// Read past a split's end, to finish its last line without another request.
const OVERRUN: u64 = 4 * KIB as u64;
const LONGEST_RECORD: usize = 64 * MIB;
/// An error further into a file than this gives no line number, which would take too long to count.
const LINE_COUNT_LIMIT: u64 = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Whole lines, each with its line end.
pub(super) struct Chunk {
    /// Where the first line starts in the file, after decompression.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

pub(super) struct Lines<'a> {
    file: &'a FileInfo,
    io: &'a Reading,
    source: Box<dyn Read>,
    is_exhausted: bool,
    /// Bytes read and not yet given, from the line that starts at `offset`.
    buffer: Vec<u8>,
    offset: u64,
    /// The length of an unfinished record that was put back, at the front of `buffer`.
    unfinished: usize,
    /// Lines that start at or after this are someone else's.
    end: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn open(split: &Split<'a>, io: &'a Reading) -> Result<Self> {
        let (file, start) = (split.file, split.range.start);
        let (source, offset, end): (Box<dyn Read>, _, _) = match Codec::of(file) {
            Some(codec) => (codec.decode(Source::new(file, 0..file.size, io))?, 0, u64::MAX),
            None => {
                // The byte before the split tells whether a line starts at its first.
                let offset = start.saturating_sub(1);
                (
                    Box::new(Source::new(file, offset..split.range.end.saturating_add(OVERRUN), io)),
                    offset,
                    split.range.end,
                )
            }
        };
        let mut lines = Self { file, io, source, is_exhausted: false, buffer: Vec::new(), offset, unfinished: 0, end };
        if start > 0 {
            lines.skip_to(start)?;
        }
        Ok(lines)
    }

    /// The whole of a file.
    pub(super) fn from_start(file: &'a FileInfo, expected_bytes: u64, io: &'a Reading) -> Result<Self> {
        let mut lines = Self::open(&Split { file, range: 0..expected_bytes }, io)?;
        lines.end = u64::MAX;
        Ok(lines)
    }

    /// Where the next line starts.
    pub(super) fn offset(&self) -> u64 {
        self.offset + self.unfinished as u64
    }

    /// The start of the record that was put back, if there is one.
    pub(super) fn unfinished(&self) -> Option<(u64, &[u8])> {
        (self.unfinished > 0).then(|| (self.offset, &self.buffer[..self.unfinished]))
    }

    /// Makes the next chunk start with `tail`, the end of the last, and go on for at least one more line.
    pub(super) fn put_back(&mut self, tail: &[u8]) {
        if !tail.is_empty() {
            self.buffer.splice(..0, tail.iter().copied());
            self.offset -= tail.len() as u64;
            self.unfinished = tail.len();
        }
    }

    /// The next lines of the split.
    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        self.next_before(self.end)
    }

    /// One more line, whichever split it belongs to.
    pub(super) fn next_line(&mut self) -> Result<Option<Chunk>> {
        self.next_before(self.offset() + 1)
    }

    /// The next lines that start before `end`.
    pub(super) fn next_before(&mut self, end: u64) -> Result<Option<Chunk>> {
        if self.offset() >= end {
            return Ok(None);
        }
        let limit = usize::try_from(end - self.offset).unwrap_or(usize::MAX);
        let chunk = if self.io.is_sample { SAMPLE_CHUNK } else { CHUNK };
        let mut wanted = (chunk.max(2 * self.unfinished)).min(limit.saturating_add(OVERRUN as usize));
        let cut = loop {
            self.fill(wanted)?;
            let cut = self.line_start_from(limit).or_else(|| self.last_line_start());
            match cut.filter(|&cut| cut > self.unfinished) {
                Some(cut) => break cut,
                None if self.is_exhausted => return Ok(None),
                None if self.buffer.len() > LONGEST_RECORD => return Err(self.too_long()),
                None => wanted = (2 * self.buffer.len()).min(LONGEST_RECORD + 2),
            }
            if self.unfinished > LONGEST_RECORD {
                return Err(self.too_long());
            }
        };
        let rest = self.buffer.split_off(cut);
        let mut chunk = Chunk { offset: self.offset, bytes: std::mem::replace(&mut self.buffer, rest) };
        (self.offset, self.unfinished) = (self.offset + cut as u64, 0);
        if chunk.offset == 0 && chunk.bytes.starts_with(BYTE_ORDER_MARK) {
            chunk.bytes.drain(..BYTE_ORDER_MARK.len());
            chunk.offset = BYTE_ORDER_MARK.len() as u64;
        }
        Ok(Some(chunk))
    }

    /// Drops bytes up to the first line that starts at or after `start`, or up to the split's end.
    pub(super) fn skip_to(&mut self, start: u64) -> Result<()> {
        while self.offset < start || (self.offset < self.end && self.unfinished > 0) {
            self.fill(
                SAMPLE_CHUNK.min(usize::try_from(self.end - self.offset).unwrap_or(usize::MAX).saturating_add(2)),
            )?;
            let from = usize::try_from(start.saturating_sub(self.offset)).unwrap_or(usize::MAX).max(1);
            let found = self.line_start_from(from).or(self.is_exhausted.then_some(self.buffer.len()));
            // Until a line start is found the last byte is kept, since it may be a CR.
            let dropped = found.unwrap_or(self.buffer.len() - usize::from(!self.buffer.is_empty()));
            self.buffer.drain(..dropped);
            (self.offset, self.unfinished) = (self.offset + dropped as u64, usize::from(found.is_none()));
            if found.is_some() {
                break;
            }
        }
        self.unfinished = 0;
        Ok(())
    }

    /// Reads until the buffer holds `wanted` bytes. A last line with no line end is given one.
    fn fill(&mut self, wanted: usize) -> Result<()> {
        let missing = wanted.saturating_sub(self.buffer.len());
        if missing == 0 || self.is_exhausted {
            return Ok(());
        }
        self.buffer.reserve_exact(missing + 1);
        let read = (&mut self.source).take(missing as u64).read_to_end(&mut self.buffer).map_err(|error| {
            let error = Error::from(error);
            match error.kind() {
                ErrorKind::Failed if Codec::of(self.file).is_some() => {
                    Error::bad_input(format!("{} is cut short or corrupt ({error}); replace it", self.file.url))
                }
                _ => error,
            }
        })?;
        self.is_exhausted = read < missing;
        let is_empty_file = self.offset == 0 && self.buffer == BYTE_ORDER_MARK;
        if is_empty_file && self.is_exhausted {
            self.buffer.clear();
        }
        if self.is_exhausted && self.buffer.last().is_some_and(|&last| last != b'\n') {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    /// The first line start in the buffer at or after `from`, which is at least 1.
    fn line_start_from(&self, from: usize) -> Option<usize> {
        let line_end = from - 1 + memchr2(b'\n', b'\r', self.buffer.get(from - 1..)?)?;
        match self.buffer[line_end..] {
            [b'\r'] => None,
            [b'\r', b'\n', ..] => Some(line_end + 2),
            _ => Some(line_end + 1),
        }
    }

    fn last_line_start(&self) -> Option<usize> {
        Some(memrchr2(b'\n', b'\r', self.buffer.strip_suffix(b"\r").unwrap_or(&self.buffer))? + 1)
    }

    fn too_long(&self) -> Error {
        let cause = if self.unfinished > 0 { "a quote is not closed" } else { "the file is not text" };
        let problem = format!(
            "the record is longer than the limit of {}; check whether {cause}",
            ByteSize(LONGEST_RECORD as u64)
        );
        self.bad_record(self.offset, &self.buffer, problem)
    }

    /// The chunk as text, or an error that names the first line that is not UTF-8.
    pub(super) fn decode(&self, chunk: Chunk) -> Result<Text> {
        Text::new(chunk.bytes).map_err(|(bytes, position)| {
            let start = memrchr2(b'\n', b'\r', &bytes[..position]).map_or(0, |line_end| line_end + 1);
            let problem = format!(
                "byte 0x{:02X} is not UTF-8; convert the file's encoding to UTF-8, or set `format` if it is not text",
                bytes[position]
            );
            self.bad_record(chunk.offset + start as u64, &bytes[start..], problem)
        })
    }

    /// An error for the record at `offset`, which `text` starts with.
    pub(super) fn bad_record(&self, offset: u64, text: &[u8], problem: impl Display) -> Error {
        let line = self.line_number(offset).map_or(String::new(), |line| format!("line {line}, "));
        let text = excerpt(&text[..memchr2(b'\n', b'\r', text).unwrap_or(text.len())]);
        Error::bad_input(format!("{}, {line}byte {offset}: {problem}\n  {text}", self.file.url))
    }

    fn line_number(&self, offset: u64) -> Option<usize> {
        if self.io.is_sample || offset > LINE_COUNT_LIMIT {
            return None;
        }
        // Marked as a sample so that an error in here does not count lines in turn.
        let io = Reading { is_sample: true, ..self.io.clone() };
        let (mut lines, mut number) = (Lines::from_start(self.file, offset, &io).ok()?, 1);
        while let Some(Chunk { offset: start, bytes }) = lines.next_before(offset).ok()? {
            let before = &bytes[..bytes.len().min((offset - start) as usize)];
            let is_line_end = |at: &usize| !before[*at..].starts_with(b"\r\n");
            number += memchr2_iter(b'\n', b'\r', before).filter(is_line_end).count();
        }
        Some(number)
    }
}
