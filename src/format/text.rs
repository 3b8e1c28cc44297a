//! Text files: a row for each line, in the column `line`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use fearless_simd::{Level, Simd, dispatch};

use super::columns::Columns;
use super::lines::Lines;
use super::{Description, InputFormat, Reading, Split, codec};
use crate::columns::schema_of;
use crate::columns::simd::{BLOCK, Block, bits};
use crate::error::{Lesson, Result};
use crate::operator::Emit;
use crate::store::FileInfo;

pub(super) struct TextLines;

impl InputFormat for TextLines {
    fn describe(&self, files: &[FileInfo], _: &[Lesson], _: &Reading) -> Result<Description> {
        let schema = schema_of([("line", DataType::Utf8View)]);
        Ok(Description { schema, expansion: codec::expansion(files), needs_alignment: false })
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let mut lines = Lines::open(split, io)?;
        let mut spans = Vec::new();
        while let Some(chunk) = lines.next()? {
            let (offset, text) = (chunk.offset, lines.decode(chunk)?);
            spans.clear();
            dispatch!(Level::new(), simd => find_lines(simd, text.bytes(), &mut spans));
            let line = columns.wanted.fields().iter().map(|_| Arc::new(text.column(&spans, None)) as ArrayRef);
            emit(
                columns
                    .assemble(line.collect(), spans.len(), split.file, |row| offset + u64::from(spans[row].start))?,
            )?;
        }
        Ok(())
    }
}

#[inline(always)]
fn find_lines<S: Simd>(simd: S, text: &[u8], spans: &mut Vec<Range<u32>>) {
    let mut start = 0;
    for base in (0..text.len()).step_by(BLOCK) {
        let block = Block::at(simd, text, base);
        for bit in bits(block.equal_to(b'\n') | block.equal_to(b'\r')) {
            let end = base + bit;
            // The LF of a CRLF lies before the next line's start.
            if end >= start {
                spans.push(start as u32..end as u32);
                start = end + 1 + usize::from(text[end..].starts_with(b"\r\n"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::testing::read_all;
    use crate::store::testing::Scratch;

    #[test]
    fn every_split_size_gives_the_same_lines() {
        let scratch = Scratch::new();
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let pieces = ["\n", "\r\n", "\r", "a", "é", "some words ", "\u{feff}"];
            let body: String = (0..random.usize(..16)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let file = scratch.write("lines.txt", &body);
            let unix = body.strip_prefix('\u{feff}').unwrap_or(&body).replace("\r\n", "\n").replace('\r', "\n");
            let expected: Vec<Vec<String>> = unix.lines().map(|line| vec![line.to_owned()]).collect();
            for size in 1..=file.size + 1 {
                assert_eq!(
                    read_all(&TextLines, &file, size, &scratch.store).unwrap(),
                    expected,
                    "{body:?} in splits of {size}"
                );
            }
        }
    }

    #[test]
    fn lines_may_be_longer_than_chunks_and_splits() {
        let scratch = Scratch::new();
        let lines = ["a".repeat(700_000), String::new(), "b".repeat(262_143), "c".repeat(32_767), "d".to_owned()];
        let file = scratch.write("long.txt", lines.join("\r\n"));
        for size in [32_768, 100_001, 262_144, 700_001, 1 << 30] {
            assert!(read_all(&TextLines, &file, size, &scratch.store).unwrap().concat() == lines, "splits of {size}");
        }
    }

    #[test]
    fn names_the_line_that_is_not_utf8() {
        let scratch = Scratch::new();
        let file = scratch.write("latin.txt", b"one\r\ntwo\ncaf\xe9\n");
        for size in [1, 5, 100] {
            let error = read_all(&TextLines, &file, size, &scratch.store).unwrap_err().to_string();
            assert!(error.contains("latin.txt, line 3, byte 9: byte 0xE9 is not UTF-8"), "{error}");
        }
    }
}
