//! Finds the values of some fields in lines of JSON, and makes columns of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use fearless_simd::{Level, Simd, dispatch};
use indexmap::IndexMap;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::plain::value_end;
use super::shape;
use crate::columns::json::{from_scalars, from_texts_with, unquote};
use crate::columns::parse::{Misfit, parse_exactly};
use crate::columns::simd::Literal;
use crate::columns::text::Text;
use crate::error::excerpt;
use crate::format::cells::{Cells, TypedCells, guess, retain_rows};
use crate::format::lines::Passage;

const ONE_OBJECT_A_LINE: &str = "JSON Lines has one whole object on each line; \
    convert a JSON document with `jq -c`, or read it whole with format = \"file\"";

struct Key {
    /// Where its values go, if they are read.
    column: Option<usize>,
    /// The last record that had it.
    seen_in: u64,
    /// As it is most often written, with its quotes and its colon.
    written: Literal,
}

pub(super) struct Objects {
    keys: IndexMap<String, Key>,
    /// For each column, whether strings keep their quotes.
    is_raw: Vec<bool>,
    lines: Vec<Range<u32>>,
    /// Row after row. An empty span is null.
    values: Vec<Range<u32>>,
    records_seen: u64,
    has_escapes: bool,
    /// The start of each record that has a key which is not known, and the key.
    pub new_keys: Vec<(u32, String)>,
}

impl Objects {
    /// `keys` are those that are known, each with whether it is read and, if so, as raw JSON.
    pub(super) fn new<'a>(keys: impl Iterator<Item = (&'a str, Option<bool>)>) -> Self {
        let mut is_raw = Vec::new();
        let keys = keys.map(|(name, reading)| {
            is_raw.extend(reading);
            let written = Literal::new(format!("{}:", serde_json::Value::from(name)).as_bytes());
            (name.to_owned(), Key { column: reading.map(|_| is_raw.len() - 1), seen_in: 0, written })
        });
        Self {
            keys: keys.collect(),
            is_raw,
            lines: Vec::new(),
            values: Vec::new(),
            records_seen: 0,
            has_escapes: false,
            new_keys: Vec::new(),
        }
    }

    pub(super) fn column_of(&self, key: &str) -> Option<usize> {
        self.keys.get(key)?.column
    }

    /// Takes up `lines`, and flags those that are not objects. `matters` tells which new keys to note.
    pub(super) fn load(&mut self, passage: &mut Passage, lines: &[Range<u32>], matters: impl Fn(&str) -> bool) {
        self.lines.clear();
        self.values.clear();
        self.new_keys.clear();
        let span = lines.first().map_or(0, |line| line.start)..lines.last().map_or(0, |line| line.end);
        self.has_escapes = memchr::memchr(b'\\', passage.text.slice(&span)).is_some();
        let mut lines = lines.iter();
        while let Some(line) =
            dispatch!(Level::new(), simd => self.add_plain_lines(simd, passage.text.bytes(), &mut lines))
        {
            self.values.truncate(self.lines.len() * self.is_raw.len());
            let bytes = passage.text.slice(line);
            if bytes.trim_ascii().is_empty() {
                continue;
            }
            match self.add(bytes, line.start, &matters) {
                Ok(()) => self.lines.push(line.clone()),
                Err(Flaw(problem)) => {
                    self.values.truncate(self.lines.len() * self.is_raw.len());
                    passage.flag(line.clone(), problem);
                }
            }
        }
    }

    /// Returns the first line that is not plain.
    #[inline(always)]
    fn add_plain_lines<'a, S: Simd>(
        &mut self,
        simd: S,
        text: &[u8],
        lines: &mut std::slice::Iter<'a, Range<u32>>,
    ) -> Option<&'a Range<u32>> {
        for line in lines {
            if self.add_plain(simd, text, line).is_none() {
                return Some(line);
            }
            self.lines.push(line.clone());
        }
        None
    }

    /// Reads the usual line more quickly than the parser: a flat object with no escapes, whose keys are known
    /// and in order. It gives up at anything else.
    #[inline(always)]
    fn add_plain<S: Simd>(&mut self, simd: S, text: &[u8], line: &Range<u32>) -> Option<()> {
        let (first, mut at) = (self.values.len(), line.start as usize);
        self.values.resize(first + self.is_raw.len(), 0..0);
        // A branch for the space is well predicted, and lets the next load start before this one is in.
        let after = |at: usize, mark: u8| match text[at..] {
            [found, b' ', ..] if found == mark => {
                std::hint::cold_path();
                Some(at + 2)
            }
            [found, ..] if found == mark => Some(at + 1),
            _ => None,
        };
        at = after(at, b'{')?;
        for key in self.keys.values() {
            if !key.written.is_at(text, at) {
                continue;
            }
            let start = after(at + key.written.len() - 1, b':')?;
            at = value_end(simd, text, start)?;
            if let Some(column) = key.column.filter(|_| text[start] != b'n') {
                self.values[first + column] = start as u32..at as u32;
            }
            match after(at, b',') {
                Some(next) => at = next,
                None => return (text[at] == b'}' && at + 1 == line.end as usize).then_some(()),
            }
        }
        None
    }

    #[inline(always)]
    fn add(&mut self, line: &[u8], start: u32, matters: &impl Fn(&str) -> bool) -> Result<(), Flaw> {
        // Python writes NaN without quotes.
        let mut parser = Jiter::new(line).with_allow_inf_nan();
        if parser.peek()? != Peek::Object {
            return Err(Flaw(format!("the line is not a JSON object; {ONE_OBJECT_A_LINE}")));
        }
        let first = self.values.len();
        self.values.resize(first + self.is_raw.len(), 0..0);
        self.records_seen += 1;
        // Objects tend to have their keys in one order, so the next is tried first.
        let (mut next_name, mut next) = (parser.known_object()?, 0);
        while let Some(name) = next_name {
            let is_next = self.keys.get_index(next).is_some_and(|(known, _)| known == name);
            let mut column = None;
            if let Some(position) = if is_next { Some(next) } else { self.keys.get_index_of(name) } {
                let key = &mut self.keys[position];
                if std::mem::replace(&mut key.seen_in, self.records_seen) == self.records_seen {
                    return Err(Flaw(format!("the field `{}` is there twice; remove one", excerpt(name.as_bytes()))));
                }
                (column, next) = (key.column, position + 1);
            } else if matters(name) && self.new_keys.last().is_none_or(|(record, _)| *record != start) {
                self.new_keys.push((start, name.to_owned()));
            }
            let (kind, from) = (parser.peek()?, parser.current_index());
            parser.known_skip(kind)?;
            if let Some(column) = column.filter(|_| kind != Peek::Null) {
                self.values[first + column] = start + from as u32..start + parser.current_index() as u32;
            }
            next_name = parser.next_key()?;
        }
        parser.finish()?;
        // Skipping a string does not check that its escapes make whole characters.
        if self.has_escapes && [b"\\ud", b"\\uD"].iter().any(|half| memchr::memmem::find(line, *half).is_some()) {
            check_escapes(line)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn spans(&self, column: usize, first: usize) -> impl Fn(usize) -> Option<Range<u32>> {
        let (values, width) = (&self.values[first * self.is_raw.len()..], self.is_raw.len());
        #[inline(always)]
        move |row| Some(values[row * width + column].clone()).filter(|span| !span.is_empty())
    }

    fn strings(&self, text: &Text, column: usize) -> StringViewArray {
        let (span, rows, is_raw) = (self.spans(column, 0), self.rows(), self.is_raw[column]);
        let is_string = |span: &Range<u32>| !is_raw && text.bytes()[span.start as usize] == b'"';
        let has_escape = |span: Range<u32>| is_string(&span) && text.slice(&span).contains(&b'\\');
        if self.has_escapes && (0..rows).filter_map(&span).any(has_escape) {
            let raw = text.column(rows, span);
            return raw.iter().map(|value| value.map(|value| unquote(value).unwrap_or(value.into()))).collect();
        }
        text.column(rows, |row| {
            span(row).map(|span| if is_string(&span) { span.start + 1..span.end - 1 } else { span })
        })
    }
}

/// Decodes every string in a line that is otherwise known to be valid.
fn check_escapes(mut line: &[u8]) -> Result<(), JiterError> {
    while let Some(start) = memchr::memchr(b'"', line) {
        let mut parser = Jiter::new(&line[start..]);
        parser.next_str()?;
        line = &line[start + parser.current_index()..];
    }
    Ok(())
}

struct Flaw(String);

impl From<JiterError> for Flaw {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self(match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                "the value is nested deeper than the limit of 200 levels; flatten it".to_owned()
            }
            problem => format!("the line is not valid JSON ({problem}); {ONE_OBJECT_A_LINE}"),
        })
    }
}

impl Cells for Objects {
    fn rows(&self) -> usize {
        self.lines.len()
    }

    fn record(&self, row: usize) -> Range<u32> {
        self.lines[row].clone()
    }

    fn retain(&mut self, is_kept: &[bool]) {
        retain_rows(&mut self.lines, 1, is_kept);
        retain_rows(&mut self.values, self.is_raw.len(), is_kept);
    }
}

impl TypedCells for Objects {
    fn guessed(&self, text: &Text, column: usize, to: &DataType) -> Result<ArrayRef, (usize, String)> {
        let span = self.spans(column, 0);
        let parsed = match to {
            strings if strings.is_string() => Ok(Arc::new(self.strings(text, column)) as ArrayRef),
            nested if nested.is_nested() => {
                shape::parse(&text.column(self.rows(), span).iter().collect::<Vec<_>>(), nested)
                    .map_err(|misfit| misfit.row)
            }
            literal => guess::parse(text.bytes(), self.rows(), span, literal),
        };
        parsed.map_err(|row| (row, text.column(1, self.spans(column, row)).value(0).to_owned()))
    }

    fn declared(&self, text: &Text, column: usize, rows: Range<usize>, to: &DataType) -> Result<ArrayRef, Misfit> {
        let values = text.column(rows.len(), self.spans(column, rows.start));
        let scalars = |values: &[Option<&str>], data_type: &DataType| from_scalars(values, data_type, parse_exactly);
        from_texts_with(&values.iter().collect::<Vec<_>>(), to, &scalars)
    }
}
