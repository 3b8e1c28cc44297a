//! Reads a split as chunks of whole lines. A line belongs to the split in which it starts.
//!
//! A split of an archive cannot see the text before its first block, so there the border is moved a few bytes
//! into that block. As in Hadoop, a byte order mark counts only at the start of a file.

mod ending;
mod passage;
mod storage;

use std::fmt::Display;
use std::io::Read;

use memchr::memchr2;

pub(crate) use self::ending::Ending;
pub(crate) use self::passage::Passage;
pub(crate) use self::storage::Storage;
use self::storage::Stream;
use super::rejects::BadRecord;
use super::sample::Site;
use super::{Reading, Split, too_large};
use crate::error::{Error, ErrorKind, Lesson, Result};
use crate::memory::{KIB, MIB};
use crate::store::FileInfo;

/// Small enough that a chunk, and the columns made from it, stay in a core's cache.
pub(super) const CHUNK: usize = 512 * KIB;
/// For a reader that may stop at any moment.
pub(crate) const SAMPLE_CHUNK: usize = 32 * KIB;
/// Read past a split's end, to finish its last line without another request.
const OVERRUN: u64 = 4 * KIB as u64;
const LONGEST_RECORD: usize = 64 * MIB;
/// An error further into a file than this gives no line number, which would take too long to count.
const LINE_COUNT_LIMIT: u64 = 1 << 30;
const BLOCK_COUNT_LIMIT: u64 = 16 << 20;
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Whole lines, each with its line end.
pub(crate) struct Chunk {
    /// Where the first line starts in the text.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

pub(crate) struct Lines<'a> {
    storage: &'a Storage,
    pub file: &'a FileInfo,
    io: &'a Reading,
    stream: Stream,
    /// Where in an archive the text that offsets count from starts. Elsewhere it is zero.
    block: u64,
    is_exhausted: bool,
    /// Bytes read and not yet given, from the line that starts at `offset`.
    buffer: Vec<u8>,
    offset: u64,
    /// The length of an unfinished record that was put back, at the front of `buffer`.
    unfinished: usize,
    end: End,
}

/// Lines that start at or after this are someone else's.
#[derive(Clone, Copy)]
enum End {
    Offset(u64),
    /// In an archive, the first block from this position on.
    Block(u64),
}

/// A split's bytes, on their way while the top of its file is read.
pub(crate) struct Ahead<'a> {
    lines: Lines<'a>,
    start: u64,
}

impl<'a> Ahead<'a> {
    /// The split's lines that start at or after `least`.
    pub(crate) fn past(mut self, least: u64) -> Result<Lines<'a>> {
        if self.start.max(least) > 0 {
            self.lines.skip_to(self.start.max(least))?;
        }
        Ok(self.lines)
    }
}

impl<'a> Lines<'a> {
    /// A split's lines, less those at the top of the file that the job skips.
    pub(crate) fn open(storage: &'a Storage, split: &Split<'a>, io: &'a Reading) -> Result<Self> {
        if storage.skip_rows == 0 {
            return Self::open_past(storage, split, 0, io);
        }
        let (glance, ahead) = (io.glance(), Self::ahead(storage, split, 0, io)?);
        let top = Lines::top(storage, split, if split.range.start == 0 { io } else { &glance })?;
        ahead.past(top.offset_within(split, top.offset()))
    }

    /// A reader from the top of the split's file, past the lines that the job skips.
    /// If the split starts there, it is the split's reader.
    pub(crate) fn top(storage: &'a Storage, split: &Split<'a>, io: &'a Reading) -> Result<Self> {
        let mut lines = match split.range.start {
            0 => Self::open_past(storage, split, 0, io)?,
            _ => Self::unbounded(storage, split.file, SAMPLE_CHUNK as u64, io)?,
        };
        for _ in 0..storage.skip_rows {
            if lines.next_line()?.is_none() {
                break;
            }
        }
        Ok(lines)
    }

    /// An offset that this reader from the top has reached, as the reader of `split` counts.
    pub(crate) fn offset_within(&self, split: &Split, offset: u64) -> u64 {
        match split.range.start == 0 || self.storage.is_plain(self.file) {
            true => offset,
            false => self.stream.marks.text_offset(split.range.start).map_or(0, |base| offset.saturating_sub(base)),
        }
    }

    /// The lines of a split that start at or after `least`.
    pub(crate) fn open_past(storage: &'a Storage, split: &Split<'a>, least: u64, io: &'a Reading) -> Result<Self> {
        Self::ahead(storage, split, least, io)?.past(least)
    }

    /// Starts to fetch those lines, and waits for nothing.
    pub(crate) fn ahead(storage: &'a Storage, split: &Split<'a>, least: u64, io: &'a Reading) -> Result<Ahead<'a>> {
        let (file, range, lookback) = (split.file, split.range.clone(), storage.ending.lookback() as u64);
        let is_plain = storage.is_plain(file);
        let start = least.max(if is_plain || range.start == 0 { range.start } else { lookback });
        let (offset, block, end, bytes) = if is_plain {
            let offset = start.saturating_sub(lookback);
            (offset, 0, End::Offset(range.end), offset..range.end.max(start).saturating_add(OVERRUN))
        } else {
            (0, range.start, End::Block(range.end), range)
        };
        let stream = storage.open(file, bytes, io).map_err(|error| blame(file, error))?;
        let lines = Self {
            storage,
            file,
            io,
            stream,
            block,
            is_exhausted: false,
            buffer: Vec::new(),
            offset,
            unfinished: 0,
            end,
        };
        Ok(Ahead { lines, start })
    }

    /// The lines from a place that is to be sampled.
    pub(crate) fn at_site(storage: &'a Storage, site: &Site<'a>, io: &'a Reading) -> Result<Self> {
        match site.is_top() {
            true => Self::open(storage, &site.split(), io),
            false => Self::open_past(storage, &site.split(), site.offset, io),
        }
    }

    fn unbounded(storage: &'a Storage, file: &'a FileInfo, expected_bytes: u64, io: &'a Reading) -> Result<Self> {
        let lines = Self::open_past(storage, &Split { file, range: 0..expected_bytes }, 0, io)?;
        Ok(Self { end: End::Offset(u64::MAX), ..lines })
    }

    /// Where the next line starts.
    pub(crate) fn offset(&self) -> u64 {
        self.offset + self.unfinished as u64
    }

    /// The start of the record that was put back, if there is one.
    pub(crate) fn unfinished(&self) -> Option<(u64, &[u8])> {
        (self.unfinished > 0).then(|| (self.offset, &self.buffer[..self.unfinished]))
    }

    /// Makes the next chunk start with `tail`, the end of the last, and go on for at least one more line.
    pub(crate) fn put_back(&mut self, tail: &[u8]) {
        if !tail.is_empty() {
            self.buffer.splice(..0, tail.iter().copied());
            self.offset -= tail.len() as u64;
            self.unfinished = tail.len();
        }
    }

    /// The next lines of the split.
    pub(crate) fn next(&mut self) -> Result<Option<Chunk>> {
        self.next_until(self.end)
    }

    /// One more line, whichever split it belongs to.
    pub(crate) fn next_line(&mut self) -> Result<Option<Chunk>> {
        self.next_before(self.offset() + 1)
    }

    /// The next lines that start before `end`.
    pub(crate) fn next_before(&mut self, end: u64) -> Result<Option<Chunk>> {
        self.next_until(End::Offset(end))
    }

    /// The bytes from the buffer's start to `end`, as far as that is known yet.
    fn room(&self, end: End) -> usize {
        let end = match end {
            End::Offset(offset) => Some(offset),
            End::Block(block) => {
                self.stream.marks.text_offset(block).map(|at| at + self.storage.ending.lookback() as u64)
            }
        };
        end.and_then(|end| usize::try_from(end.saturating_sub(self.offset)).ok()).unwrap_or(usize::MAX)
    }

    fn next_until(&mut self, end: End) -> Result<Option<Chunk>> {
        let longest = self.io.largest_record.min(LONGEST_RECORD);
        let mut wanted =
            self.io.chunk_bytes.max(2 * self.unfinished).min(self.room(end).saturating_add(OVERRUN as usize));
        let cut = loop {
            if self.room(end) > self.unfinished {
                self.fill(wanted.min(longest + 2))?;
            }
            let (room, is_top) = (self.room(end), self.is_at_top());
            if room <= self.unfinished {
                return Ok(None);
            }
            let cut = (self.storage.ending.start_from(&self.buffer, room, is_top))
                .or(self.is_exhausted.then_some(self.buffer.len()))
                .or_else(|| self.storage.ending.last_start(&self.buffer, is_top));
            match cut.filter(|&cut| cut > self.unfinished) {
                Some(cut) => break cut,
                None if self.is_exhausted => return Ok(None),
                None if self.buffer.len() > longest => return Err(self.too_long(longest)),
                None => wanted = 2 * self.buffer.len(),
            }
        };
        let rest = self.buffer.split_off(cut);
        let mut chunk = Chunk { offset: self.offset, bytes: std::mem::replace(&mut self.buffer, rest) };
        if self.is_at_top() && chunk.bytes.starts_with(BYTE_ORDER_MARK) {
            chunk.bytes.drain(..BYTE_ORDER_MARK.len());
            chunk.offset = BYTE_ORDER_MARK.len() as u64;
        }
        (self.offset, self.unfinished) = (self.offset + cut as u64, 0);
        Ok(Some(chunk))
    }

    fn is_at_top(&self) -> bool {
        self.offset == 0 && self.block == 0
    }

    /// Drops bytes up to the first line that starts at or after `start`, or up to the split's end.
    fn skip_to(&mut self, mut start: u64) -> Result<()> {
        let lookback = self.storage.ending.lookback();
        while start - self.offset < self.room(self.end) as u64 {
            self.fill(self.buffer.len() + SAMPLE_CHUNK.min(self.room(self.end).saturating_add(1)))?;
            let found = self.storage.ending.start_from(&self.buffer, (start - self.offset) as usize, self.is_at_top());
            let found = found.or(self.is_exhausted.then_some(self.buffer.len()));
            let dropped = found.unwrap_or(self.buffer.len().saturating_sub(lookback));
            self.buffer.drain(..dropped);
            self.offset += dropped as u64;
            if found.is_some() {
                return Ok(());
            }
            start = start.max(if dropped > 0 { self.offset + lookback as u64 } else { 0 });
        }
        self.end = End::Offset(0);
        Ok(())
    }

    /// Reads until the buffer holds `wanted` bytes. A last line with no newline is given one.
    fn fill(&mut self, wanted: usize) -> Result<()> {
        let missing = wanted.saturating_sub(self.buffer.len());
        if missing == 0 || self.is_exhausted {
            return Ok(());
        }
        self.buffer.reserve_exact(missing + 1);
        let read = (&mut self.stream.text).take(missing as u64).read_to_end(&mut self.buffer);
        self.is_exhausted = read.map_err(|error| blame(self.file, error))? < missing;
        if !self.is_exhausted {
            return Ok(());
        }
        if self.is_at_top() && self.buffer == BYTE_ORDER_MARK {
            self.buffer.clear();
        }
        if matches!(self.storage.ending, Ending::Newline) && self.buffer.last().is_some_and(|&last| last != b'\n') {
            self.buffer.push(b'\n');
        }
        // The rows of many small files are held together, each with its buffer.
        self.buffer.shrink_to(self.buffer.len() + KIB);
        Ok(())
    }

    fn too_long(&self, limit: usize) -> Error {
        let cause = if self.unfinished > 0 { "a quote is not closed" } else { "the file has the right line ends" };
        let problem = format!("{}; check whether {cause}", too_large("the record", limit, limit < LONGEST_RECORD));
        self.bad_record(self.offset, &self.buffer, problem)
    }

    /// Skips a record that cannot be read, if the job allows one more.
    pub(crate) fn reject(&self, offset: u64, bytes: &[u8], problem: String) -> Result<()> {
        let record = BadRecord { file: self.file, block: self.block, offset, bytes, problem };
        self.io.rejects.take(&record, || self.bad_record(offset, bytes, &record.problem))
    }

    /// An error for the record at `offset`, which `text` starts with.
    pub(crate) fn bad_record(&self, offset: u64, text: &[u8], problem: impl Display) -> Error {
        let bytes = &text[..memchr2(b'\n', b'\r', text).unwrap_or(text.len())];
        let record = BadRecord { file: self.file, block: self.block, offset, bytes, problem: problem.to_string() };
        Error::bad_input(match self.locate(offset) {
            Some((line, offset)) => BadRecord { block: 0, offset, ..record }.describe(Some(line)),
            None => record.describe(None),
        })
    }

    /// Asks for a new plan whose sample includes the record at `offset`.
    pub(crate) fn widen(&self, offset: u64, reason: impl Display) -> Error {
        let file = self.file.url.to_string();
        let lesson = match self.block {
            0 => Lesson::Sample { file, offset },
            block => Lesson::SampleBlock { file, block, offset },
        };
        Error::replan(lesson, format!("{} {reason}", self.file.url))
    }

    /// The number of the line at `offset`, and its offset from the top of the file.
    fn locate(&self, offset: u64) -> Option<(usize, u64)> {
        if self.io.is_sample || offset > LINE_COUNT_LIMIT || self.block > BLOCK_COUNT_LIMIT {
            return None;
        }
        // Marked as a sample so that an error in here does not count lines in turn.
        let io = Reading { is_sample: true, ..self.io.clone() };
        let (mut lines, mut number) = (Lines::unbounded(self.storage, self.file, offset, &io).ok()?, 1);
        let target = |lines: &Lines| match self.block {
            0 => Some(offset),
            block => Some(lines.stream.marks.text_offset(block)? + offset),
        };
        while let Some(chunk) = lines.next_before(target(&lines).unwrap_or(u64::MAX)).ok()? {
            let length = target(&lines).unwrap_or(u64::MAX).saturating_sub(chunk.offset).min(chunk.bytes.len() as u64);
            number += self.storage.ending.count(&chunk.bytes[..length as usize]);
        }
        Some((number, target(&lines)?))
    }
}

/// What stops a decoder is the archive's fault, unless it is an error of ours that was passed along.
fn blame(file: &FileInfo, error: std::io::Error) -> Error {
    let is_ours = error.get_ref().is_some_and(|inner| inner.is::<Error>());
    match Error::from(error) {
        error if is_ours || *error.kind() != ErrorKind::Failed => error,
        error => Error::bad_input(format!("{} is cut short or corrupt ({error}); replace it", file.url)),
    }
}
