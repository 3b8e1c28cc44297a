//! The places in an input from which its columns are guessed.

use super::lines::SAMPLE_CHUNK;
use super::source::with_starts;
use super::{Reading, Split};
use crate::error::{Lesson, Result};
use crate::memory::{KIB, MIB};
use crate::store::FileInfo;

const SAMPLED_FILES: usize = 8;
/// At one site, and at all of them together.
const SAMPLE_BYTES: u64 = 128 * KIB as u64;
const SMALLEST_SAMPLE: u64 = 512 * KIB as u64;
/// After this many wrong guesses, reading everything is quicker than guessing again.
const MOST_GUESSES: usize = 3;
/// A job that names a column which is not in the sample may have a mistake, so the search for it is bounded.
const FILES_SEARCHED: usize = 1000;
const BYTES_SEARCHED: u64 = 256 * MIB as u64;
/// A record that starts this early follows at most a byte order mark.
const TOP: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Site<'a> {
    pub file: &'a FileInfo,
    /// As in [`Lesson::SampleBlock`].
    block: u64,
    pub offset: u64,
    /// The offset at which enough has been seen.
    pub end: u64,
}

impl<'a> Site<'a> {
    pub(crate) fn is_top(&self) -> bool {
        self.block == 0 && self.offset <= TOP
    }

    pub(crate) fn split(&self) -> Split<'a> {
        Split { file: self.file, range: self.block..self.file.size }
    }
}

/// The sites, and a way to read them that does not wait for each in turn.
pub(super) fn prepare<'a>(
    files: &'a [FileInfo],
    lessons: &[Lesson],
    grows: bool,
    io: &Reading,
) -> Result<(Vec<Site<'a>>, Reading)> {
    let sites = sites(files, lessons, grows);
    with_starts(sites.iter().filter(|site| site.is_top()).map(|site| site.file), io)
        .map(|io| (sites, Reading { chunk_bytes: SAMPLE_CHUNK, ..io }))
}

/// In the input's order. `grows` tells that any record can bring a new column, and not just a file's first.
pub(super) fn sites<'a>(files: &'a [FileInfo], lessons: &[Lesson], grows: bool) -> Vec<Site<'a>> {
    let files: Vec<&FileInfo> = files.iter().filter(|file| file.size > 0).collect();
    let site = |file, block, offset: u64, length| Site { file, block, offset, end: offset.saturating_add(length) };
    let taught = lessons.iter().filter_map(|lesson| {
        let (url, block, offset) = match lesson {
            Lesson::Sample { file, offset } => (file, 0, *offset),
            Lesson::SampleBlock { file, block, offset } => (file, *block, *offset),
            _ => return None,
        };
        Some(site(*files.iter().find(|file| file.url.to_string() == *url)?, block, offset, SAMPLE_BYTES))
    });
    let mut sites: Vec<Site> = taught.collect();
    if sites.len() >= MOST_GUESSES {
        return files.into_iter().map(|file| site(file, 0, 0, u64::MAX)).collect();
    }
    let is_search = lessons.contains(&Lesson::SampleMore);
    let count = if is_search { FILES_SEARCHED } else { SAMPLED_FILES }.min(files.len()).max(1);
    let length = if is_search && grows {
        BYTES_SEARCHED / count as u64
    } else {
        SAMPLE_BYTES.max(SMALLEST_SAMPLE / count as u64)
    };
    let spread = files.iter().step_by(files.len().div_ceil(count).max(1)).chain(files.last());
    sites.extend(spread.map(|file| site(file, 0, 0, length)));
    sites.sort_by_key(|site| (&site.file.url, site.block, site.offset));
    sites.dedup();
    sites
}
