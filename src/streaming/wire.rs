//! Records to a program's input, and its output to records, in each of Streaming's modes.

use std::ops::Range;

use arrow::array::RecordBatch;
use memchr::{memchr, memmem, memrchr2};

use super::typed_bytes::{self, Unreadable};
use super::{Classes, Records, TEXTS, records};
use crate::error::{Error, Result};
use crate::format::lines::Ending;
use crate::format::sequence::Writable;
use crate::operator::Emit;
use crate::program::{Codec, LONGEST_LINE};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Text,
    KeyOnlyText,
    RawBytes,
    TypedBytes,
}

impl Mode {
    /// The classes of the records that a program gives.
    pub(super) fn classes(self) -> Classes {
        match self {
            Self::Text => TEXTS,
            Self::KeyOnlyText => [Writable::RawText, Writable::Null],
            Self::RawBytes => [Writable::Bytes; 2],
            Self::TypedBytes => [Writable::TypedBytes; 2],
        }
    }
}

/// How records are written to a program.
#[derive(Debug, Clone)]
pub(crate) struct Giving {
    pub mode: Mode,
    pub classes: Classes,
    /// `None` leaves the key out.
    pub separator: Option<Vec<u8>>,
}

/// How what it writes is read.
#[derive(Debug, Clone)]
pub(crate) struct Taking {
    pub mode: Mode,
    pub separator: Vec<u8>,
    pub key_fields: usize,
}

impl Giving {
    fn write(&self, rows: &RecordBatch, out: &mut Vec<u8>) {
        // As text, bytes are written as they are, and not in hexadecimal.
        let [key_class, value_class] =
            self.classes.map(|class| if class == Writable::Bytes { Writable::RawText } else { class });
        for [key, value] in records(rows) {
            match (self.mode, &self.separator) {
                (Mode::Text, None) => value_class.print(value, out),
                (Mode::Text, Some(separator)) => {
                    key_class.print(key, out);
                    separator.iter().for_each(|byte| out.push(*byte));
                    value_class.print(value, out);
                }
                (Mode::KeyOnlyText, _) => key_class.print(key, out),
                (Mode::RawBytes, _) => [key, value].iter().for_each(|bytes| {
                    out.extend((bytes.len() as u32).to_be_bytes());
                    out.extend_from_slice(bytes);
                }),
                (Mode::TypedBytes, _) => self
                    .classes
                    .into_iter()
                    .zip([key, value])
                    .for_each(|(class, bytes)| typed_bytes::write(class, bytes, out)),
            }
            if matches!(self.mode, Mode::Text | Mode::KeyOnlyText) {
                out.push(b'\n');
            }
        }
    }
}

impl Taking {
    /// A line with too few separators is all key.
    #[inline(always)]
    pub(super) fn split<'a>(&self, line: &'a [u8]) -> [&'a [u8]; 2] {
        let find = |rest: &[u8]| match self.separator[..] {
            // Keys are short, and a loop finds their end before a vector search has started.
            [byte] if rest.len() < 32 => rest.iter().position(|other| *other == byte),
            [byte] => memchr(byte, rest),
            _ => memmem::find(rest, &self.separator),
        };
        let mut start = 0;
        for _ in 0..self.key_fields {
            let Some(length) = find(&line[start..]).filter(|_| self.mode == Mode::Text) else { return [line, b""] };
            start += length + self.separator.len();
        }
        [&line[..start - self.separator.len()], &line[start..]]
    }
}

pub(super) struct Wire {
    giving: Giving,
    taking: Taking,
    label: String,
    /// What the program has written after its last whole record.
    pending: Vec<u8>,
    /// The length that `pending` must reach before it is worth another look.
    awaited: usize,
    lines: Vec<Range<u32>>,
    records: Records,
}

impl Wire {
    pub(super) fn new(giving: Giving, taking: Taking, label: String) -> Self {
        Self { giving, taking, label, pending: Vec::new(), awaited: 0, lines: Vec::new(), records: Records::default() }
    }

    /// Takes the whole records in `pending`, and returns their length.
    fn take_lines(&mut self, is_last: bool, emit: Emit) -> Result<usize> {
        if is_last && self.pending.last().is_some_and(|last| *last != b'\n') {
            self.pending.push(b'\n');
        }
        // A CR at the end may yet get its LF.
        let settled = self.pending.strip_suffix(b"\r").unwrap_or(&self.pending);
        let text = &self.pending[..memrchr2(b'\n', b'\r', settled).map_or(0, |end| end + 1)];
        Ending::Newline.split(text, &mut self.lines);
        for line in &self.lines {
            self.records.push(self.taking.split(&text[line.start as usize..line.end as usize]), emit)?;
        }
        Ok(text.len())
    }

    fn take_binary(&mut self, is_last: bool, emit: Emit) -> Result<usize> {
        let next = if self.taking.mode == Mode::RawBytes { typed_bytes::counted } else { typed_bytes::next };
        let mut rest = &self.pending[..];
        while !rest.is_empty() {
            let taken = self.pending.len() - rest.len();
            match next(&mut rest).and_then(|key| Ok([key, next(&mut rest)?])) {
                Ok(record) => self.records.push(record, emit)?,
                Err(Unreadable::Cut) if !is_last => return Ok(taken),
                Err(_) => {
                    return Err(Error::failed(format!(
                        "{} wrote something other than whole binary records; check `-io`",
                        self.label
                    )));
                }
            }
        }
        Ok(self.pending.len())
    }
}

impl Codec for Wire {
    fn encode(&mut self, rows: Option<&RecordBatch>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(rows.map_or(0, crate::columns::stored_bytes));
        rows.iter().for_each(|rows| self.giving.write(rows, &mut bytes));
        Ok(bytes)
    }

    fn decode(&mut self, bytes: Option<&[u8]>, emit: Emit) -> Result<()> {
        self.pending.extend_from_slice(bytes.unwrap_or_default());
        if bytes.is_some() && self.pending.len() < self.awaited {
            return Ok(());
        }
        let taken = match self.taking.mode {
            Mode::Text | Mode::KeyOnlyText => self.take_lines(bytes.is_none(), emit)?,
            Mode::RawBytes | Mode::TypedBytes => self.take_binary(bytes.is_none(), emit)?,
        };
        self.pending.drain(..taken);
        self.awaited = (2 * self.pending.len()).min(LONGEST_LINE + 1);
        if self.pending.len() > LONGEST_LINE {
            return Err(Error::failed(format!(
                "{} wrote a record that is longer than the limit of 64 MiB",
                self.label
            )));
        }
        if bytes.is_none() { self.records.flush(emit) } else { Ok(()) }
    }
}
