//! Text files: a row for each line, in the column `line` or cut up by a pattern.

mod pattern;

use std::ops::Range;

use self::pattern::{Matcher, Pattern};
use super::cells::guess::Guess;
use super::cells::{Cells, Sifted, TextCells, Typing, retain_rows, sift};
use super::columns::Columns;
use super::lines::{Ending, Lines, Passage, Storage};
use super::{Description, InputFormat, Reading, Split, Splitting, sample};
use crate::columns::names;
use crate::columns::text::Text;
use crate::error::{Error, Lesson, Result};
use crate::job::Input;
use crate::operator::Emit;
use crate::store::FileInfo;

const LINE: &str = "line";

pub(super) struct TextLines {
    storage: Storage,
    pattern: Option<Pattern>,
    names: Vec<String>,
    null: Option<String>,
    typing: Typing,
}

struct Table<'a> {
    lines: Vec<Range<u32>>,
    /// For each column, its span in each line. With no pattern there are none, and the line is the only cell.
    groups: Vec<Vec<Option<Range<u32>>>>,
    null: Option<&'a [u8]>,
}

impl Table<'_> {
    /// Finds the cells of each line. One that does not match is flagged, unless it is blank.
    fn cut(&mut self, matcher: &mut Matcher, passage: &mut Passage) {
        let is_match = matcher.cut(passage.text.bytes(), &self.lines, &mut self.groups);
        if !is_match.contains(&false) {
            return;
        }
        for (line, _) in self.lines.iter().zip(&is_match).filter(|(_, is_match)| !**is_match) {
            if !passage.text.slice(line).trim_ascii().is_empty() {
                let problem = "the line does not match `pattern`; mend the pattern, or allow it with `max_bad_records`";
                passage.flag(line.clone(), problem);
            }
        }
        self.retain(&is_match);
    }
}

impl TextCells for Table<'_> {
    #[inline(always)]
    fn spans(&self, text: &Text, column: usize, first: usize) -> impl Fn(usize) -> Option<Range<u32>> {
        let (lines, group, null) = (&self.lines[first..], self.groups.get(column).map(|it| &it[first..]), self.null);
        #[inline(always)]
        move |row| {
            let span = if let Some(group) = group { group[row].clone()? } else { lines[row].clone() };
            null.is_none_or(|null| text.slice(&span) != null).then_some(span)
        }
    }
}

impl Cells for Table<'_> {
    fn rows(&self) -> usize {
        self.lines.len()
    }

    fn record(&self, row: usize) -> Range<u32> {
        self.lines[row].clone()
    }

    fn retain(&mut self, is_kept: &[bool]) {
        retain_rows(&mut self.lines, 1, is_kept);
        self.groups.iter_mut().for_each(|group| retain_rows(group, 1, is_kept));
    }
}

impl TextLines {
    pub(super) fn new(input: &Input, typing: Typing) -> Result<Self> {
        if input.delimiter.as_deref() == Some("") {
            return Err(
                Error::refused("`delimiter` is empty; to read each file whole, set format = \"file\"").at("delimiter")
            );
        }
        let storage = Storage::new(input, Ending::of(input.delimiter.as_deref()))?;
        let pattern = input.pattern.as_deref().map(Pattern::new).transpose().map_err(|error| error.at("pattern"))?;
        let names = pattern.as_ref().map_or(vec![LINE.to_owned()], |pattern| pattern.names.clone());
        let typing = Typing { infer: typing.infer && pattern.is_some(), ..typing };
        Ok(Self { storage, pattern, names, null: input.null.clone(), typing })
    }

    /// Gives the good records to `visit`, until it returns false.
    fn visit(&self, mut lines: Lines, mut visit: impl FnMut(Sifted<Table>) -> Result<bool>) -> Result<()> {
        let checked = self.typing.checked(self.names.iter().map(String::as_str));
        let mut matcher = self.pattern.as_ref().map(Pattern::matcher);
        let mut table = Table { lines: Vec::new(), groups: Vec::new(), null: self.null.as_deref().map(str::as_bytes) };
        while let Some(chunk) = lines.next()? {
            let mut passage = Passage::of(chunk);
            self.storage.ending.split(passage.original(), &mut table.lines);
            passage.keep_sound(&mut table.lines);
            matcher.iter_mut().for_each(|matcher| table.cut(matcher, &mut passage));
            if !visit(sift(&mut table, &mut passage, &lines, &checked)?)? {
                break;
            }
        }
        Ok(())
    }
}

impl InputFormat for TextLines {
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description> {
        let mut guesses = vec![Guess::default(); self.names.len()];
        let (sites, ref io) = sample::prepare(if self.typing.infer { files } else { &[] }, lessons, false, io)?;
        for site in &sites {
            self.visit(Lines::at_site(&self.storage, site, io)?, |Sifted { cells, passage, lines, .. }| {
                for (column, guess) in guesses.iter_mut().enumerate() {
                    cells.values(&passage.text, column, cells.rows()).for_each(|value| guess.observe(value));
                }
                Ok(lines.offset() < site.end)
            })?;
        }
        let schema =
            self.typing.schema(self.names.iter().cloned().zip(guesses.iter().map(Guess::data_type)).collect())?;
        Ok(Description { schema, expansion: self.storage.expansion(files), needs_alignment: false })
    }

    fn splitting(&self, file: &FileInfo) -> Splitting {
        self.storage.splitting(file)
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let positions: Vec<Option<usize>> =
            names(&columns.wanted).map(|wanted| self.names.iter().position(|name| name == wanted)).collect();
        self.visit(Lines::open(&self.storage, split, io)?, |rows| emit(rows.batch(columns, &positions)?).map(|()| true))
    }
}
