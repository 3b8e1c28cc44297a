//! A regular expression whose named groups are the cells of a line.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};
use regex::bytes::{CaptureLocations, Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::columns::simd::{Literal, run_end};
use crate::error::{Error, Result};

pub(super) struct Pattern {
    unicode: Regex,
    /// The same for text that is all ASCII, where its classes are small enough for a much quicker engine.
    ascii: Option<Regex>,
    /// Most patterns for logs are a row of literals and runs. If taking each run whole leads to a match, that is the
    /// one that the engine would find, for much less work. Any other line is left to the engine.
    steps: Option<Vec<Step>>,
    /// The numbers of the named groups.
    groups: Vec<usize>,
    pub names: Vec<String>,
}

enum Step {
    Literal(Literal),
    /// As many ASCII characters of a class as there are, within limits.
    Run {
        class: Box<[(u8, u8)]>,
        least: usize,
        most: usize,
    },
    Start,
    End,
    /// The start and the end of the group for a column.
    Open(usize),
    Close(usize),
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        // A pattern for strings cannot match half a character.
        let checked = regex::Regex::new(text).and_then(|_| Regex::new(text));
        let unicode = checked.map_err(|error| Error::refused(format!("the pattern is not valid: {error}")))?;
        let named = unicode.capture_names().enumerate().filter_map(|(group, name)| Some((group, name?.to_owned())));
        let (groups, names): (Vec<usize>, Vec<String>) = named.unzip();
        if groups.is_empty() {
            return Err(Error::refused("the pattern has no named group; write each column as (?<name>...)"));
        }
        // In any letter case, some other characters equal ASCII letters.
        let is_ascii = text.is_ascii() && !["\\x", "\\u", "\\U"].iter().any(|escape| text.contains(escape));
        let ascii = RegexBuilder::new(text).unicode(false).build().ok().filter(|_| is_ascii);
        let mut steps = Vec::new();
        let is_simple = regex_syntax::parse(text).is_ok_and(|syntax| add_steps(&syntax, &groups, &mut steps).is_some());
        Ok(Self { unicode, ascii, steps: is_simple.then_some(steps), groups, names })
    }

    /// For one thread, which then has the engines' caches to itself.
    pub(super) fn matcher(&self) -> Matcher<'_> {
        let engine = |regex: &Regex| (regex.clone(), regex.capture_locations());
        Matcher { pattern: self, unicode: engine(&self.unicode), ascii: self.ascii.as_ref().map(engine) }
    }
}

fn add_steps(syntax: &Hir, groups: &[usize], steps: &mut Vec<Step>) -> Option<()> {
    let run = |syntax: &Hir, least: u32, most: Option<u32>| {
        let class = match syntax.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                let ascii = class.iter().filter(|range| range.start().is_ascii());
                ascii.map(|range| (range.start() as u8, range.end().min('\x7F') as u8)).collect()
            }
            HirKind::Literal(literal) if let [byte] = *literal.0 => [(byte, byte)].into(),
            _ => return None,
        };
        Some(Step::Run { class, least: least as usize, most: most.map_or(usize::MAX, |most| most as usize) })
    };
    match syntax.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => steps.push(Step::Literal(Literal::new(&literal.0))),
        HirKind::Class(_) => steps.push(run(syntax, 1, Some(1))?),
        HirKind::Repetition(repeat) if repeat.greedy => steps.push(run(&repeat.sub, repeat.min, repeat.max)?),
        HirKind::Look(Look::Start) => steps.push(Step::Start),
        HirKind::Look(Look::End) => steps.push(Step::End),
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| add_steps(part, groups, steps))?,
        HirKind::Capture(group) => {
            let column = groups.iter().position(|named| *named == group.index as usize);
            steps.extend(column.map(Step::Open));
            add_steps(&group.sub, groups, steps)?;
            steps.extend(column.map(Step::Close));
        }
        _ => return None,
    }
    Some(())
}

/// For each column, its span in each line.
type CellSpans = Vec<Vec<Option<Range<u32>>>>;

/// Takes each step once along each line, and tells which lines got to the end. The lines go step by step together,
/// so that the processor can work on several at once.
#[inline(always)]
fn walk<S: Simd>(simd: S, steps: &[Step], text: &[u8], lines: &[Range<u32>], cells: &mut CellSpans) -> Vec<bool> {
    let (mut rests, mut is_match) = (lines.to_vec(), vec![true; lines.len()]);
    for step in steps {
        let walkers = rests.iter_mut().zip(&mut is_match);
        match step {
            Step::Literal(literal) => {
                for (rest, is_match) in walkers {
                    *is_match &= rest.len() >= literal.len() && literal.is_at(text, rest.start as usize);
                    rest.start = rest.end.min(rest.start + literal.len() as u32);
                }
            }
            Step::Run { class, least, most } => {
                for (rest, is_match) in walkers {
                    let (start, limit) = (rest.start as usize, rest.start as usize + rest.len().min(*most));
                    let stop = run_end(simd, text, start..limit, class);
                    // The class may have the character that stopped the run, if that is not ASCII.
                    *is_match &= stop - start >= *least && (stop == limit || text[stop].is_ascii());
                    rest.start = stop as u32;
                }
            }
            Step::Start => walkers.zip(lines).for_each(|((rest, is_match), line)| *is_match &= rest == line),
            Step::End => walkers.for_each(|(rest, is_match)| *is_match &= rest.start == rest.end),
            Step::Open(column) => {
                cells[*column].iter_mut().zip(&rests).for_each(|(cell, rest)| *cell = Some(rest.clone()))
            }
            Step::Close(column) => {
                cells[*column].iter_mut().flatten().zip(&rests).for_each(|(cell, rest)| cell.end = rest.start)
            }
        }
    }
    is_match
}

pub(super) struct Matcher<'a> {
    pattern: &'a Pattern,
    unicode: (Regex, CaptureLocations),
    ascii: Option<(Regex, CaptureLocations)>,
}

impl Matcher<'_> {
    /// Tells which of the `lines` of `text` match, and sets the cells of those.
    pub(super) fn cut(&mut self, text: &[u8], lines: &[Range<u32>], cells: &mut CellSpans) -> Vec<bool> {
        let Pattern { steps, groups, .. } = self.pattern;
        cells.resize(groups.len(), Vec::new());
        cells.iter_mut().for_each(|column| column.resize(lines.len(), None));
        let mut is_match = match steps {
            Some(steps) => dispatch!(Level::new(), simd => walk(simd, steps, text, lines, cells)),
            None => vec![false; lines.len()],
        };
        for (row, is_match) in is_match.iter_mut().enumerate().filter(|(_, is_match)| !**is_match) {
            let (base, line) = (lines[row].start, &text[lines[row].start as usize..lines[row].end as usize]);
            let (regex, found) = self.ascii.as_mut().filter(|_| line.is_ascii()).unwrap_or(&mut self.unicode);
            *is_match = regex.captures_read(found, line).is_some();
            for (column, group) in cells.iter_mut().zip(groups) {
                column[row] = found.get(*group).map(|(start, end)| base + start as u32..base + end as u32);
            }
        }
        is_match
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_ways_find_what_the_engine_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut jumble = |pieces: &[&str], most| {
            (0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
        };
        let pieces = [
            "a", "b", " ", "é", r"\S+", r"\s*", "[^b]*", ".", ".+?", "a?", r"\w{1,2}", "(?i:k)", "^", "$", "(a|ab)",
            "(b+)",
        ];
        let mut walked = 0;
        for _ in 0..400 {
            let text = format!(
                "{}(?<x>{}){}(?<y>{})",
                jumble(&pieces, 3),
                jumble(&pieces, 3),
                jumble(&pieces, 2),
                jumble(&pieces, 3)
            );
            let (pattern, engine) = (Pattern::new(&text).unwrap(), regex::Regex::new(&text).unwrap());
            let (mut all, mut lines, mut cells) = (String::new(), Vec::new(), Vec::new());
            for line in (0..40).map(|_| jumble(&["a", &"a".repeat(31), "b", " ", "é", "K", "\u{212A}", "\u{a0}"], 7)) {
                lines.push(all.len() as u32..(all.len() + line.len()) as u32);
                all += &line;
            }
            let is_match = pattern.matcher().cut(all.as_bytes(), &lines, &mut cells);
            for (row, span) in lines.iter().enumerate() {
                let (line, base) = (&all[span.start as usize..span.end as usize], span.start);
                let cell = |cell: regex::Match| base + cell.start() as u32..base + cell.end() as u32;
                let expected = engine.captures(line).map(|found| ["x", "y"].map(|name| found.name(name).map(cell)));
                let found = is_match[row].then(|| [cells[0][row].clone(), cells[1][row].clone()]);
                assert_eq!(found, expected, "{text} on {line:?}");
            }
            if let Some(steps) = &pattern.steps {
                let ends = dispatch!(Level::new(), simd => walk(simd, steps, all.as_bytes(), &lines, &mut cells));
                walked += ends.into_iter().filter(|is_match| *is_match).count();
            }
        }
        assert!(walked > 500);
    }
}
