//! The bytes of an input file, pinned to the version that was listed.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::{Reading, Split};
use crate::error::{Error, Result};
use crate::memory::{KIB, MIB};
use crate::store::{Fetch, FileInfo, Location, Prefetch};

const SMALLEST_PIECE: usize = 64 * KIB;
const REQUESTS_IN_FLIGHT: usize = 4;
/// More than is sampled of one file.
const START_BYTES: u64 = 640 * KIB as u64;
const STARTS_AT_ONCE: usize = 16;
const SMALL_FILE: u64 = MIB as u64;
const SMALL_FILES_IN_FLIGHT: usize = 48;

/// The bytes that one request fetches. On disk they should fit the cache; from a bucket, outweigh the round trip.
pub(crate) fn piece_size(location: &Location, read_ahead: usize) -> u64 {
    let largest = if location.is_local() { 256 * KIB } else { 8 * MIB };
    (read_ahead / REQUESTS_IN_FLIGHT).clamp(SMALLEST_PIECE, largest) as u64
}

/// Ranges of one file, fetched ahead in pieces.
pub(super) struct Pieces {
    file: Location,
    pieces: Box<dyn Iterator<Item = Result<Option<Bytes>>> + Send>,
}

fn changed(file: &Location) -> Error {
    Error::bad_input(format!("{file} changed or was removed while the job read it; run the job again"))
}

fn fetch(file: &FileInfo, range: Range<u64>) -> Fetch {
    Fetch { location: file.url.clone(), range, etag: file.etag.clone() }
}

impl Pieces {
    pub(super) fn new(file: &FileInfo, ranges: impl IntoIterator<Item = Range<u64>>, piece: u64, io: &Reading) -> Self {
        let cut = |range: Range<u64>| {
            range.clone().step_by(piece as usize).map(move |start| start..range.end.min(start + piece))
        };
        let mut ranges: Vec<Range<u64>> = ranges.into_iter().flat_map(cut).collect();
        let start = io.at_hand.iter().find(|(url, _)| *url == file.url).map_or(Bytes::new(), |(_, it)| it.clone());
        let others = ranges.split_off(ranges.iter().take_while(|range| range.end <= start.len() as u64).count());
        let fetches: Vec<Fetch> = others.into_iter().map(|range| fetch(file, range)).collect();
        let (store, read_ahead) = (io.store.clone(), io.read_ahead);
        let prefetch = move || Prefetch::new(&store, fetches, read_ahead, REQUESTS_IN_FLIGHT);
        let pieces: Box<dyn Iterator<Item = _> + Send> = if ranges.is_empty() {
            Box::new(prefetch())
        } else {
            // What is at hand may be all that is read.
            let slice = move |range: Range<u64>| Ok(Some(start.slice(range.start as usize..range.end as usize)));
            Box::new(ranges.into_iter().map(slice).chain(std::iter::once_with(prefetch).flatten()))
        };
        Self { file: file.url.clone(), pieces }
    }

    pub(super) fn next(&mut self) -> Result<Option<Bytes>> {
        self.pieces.next().map(|piece| piece?.ok_or_else(|| changed(&self.file))).transpose()
    }
}

/// Fetches the small files among a task's splits whole, many at a time.
pub(crate) struct SmallFiles(Prefetch);

fn is_small(split: &Split) -> bool {
    (1..=SMALL_FILE).contains(&split.file.size) && split.range == (0..split.file.size)
}

impl SmallFiles {
    pub(crate) fn new<'a>(splits: impl Iterator<Item = Split<'a>>, io: &Reading) -> Self {
        let fetches = splits.filter(is_small).map(|split| fetch(split.file, split.range));
        Self(Prefetch::new(&io.store, fetches, io.read_ahead / 2, SMALL_FILES_IN_FLIGHT))
    }

    /// Puts the next split's file at hand, if it is small. It must be called for each split in turn.
    pub(crate) fn hand_over(&mut self, split: &Split, io: &mut Reading) -> Result<()> {
        let bytes = if is_small(split) { self.0.next().transpose()? } else { None };
        let url = &split.file.url;
        let bytes = bytes.map(|bytes| bytes.ok_or_else(|| changed(url))).transpose()?;
        io.at_hand = Vec::from_iter(bytes.map(|bytes| (url.clone(), bytes)));
        Ok(())
    }
}

/// Fetches the starts of some files in a bucket all at once, for a reader that will visit them in turn.
pub(super) fn with_starts<'a>(files: impl Iterator<Item = &'a FileInfo>, io: &Reading) -> Result<Reading> {
    let files: Vec<&FileInfo> = files.filter(|file| !file.url.is_local()).take(STARTS_AT_ONCE).collect();
    let fetches = files.iter().map(|file| fetch(file, 0..file.size.min(START_BYTES)));
    let starts = Prefetch::new(&io.store, fetches, usize::MAX, STARTS_AT_ONCE).zip(&files);
    let at_hand = starts.map(|(bytes, file)| Ok((file.url.clone(), bytes?.ok_or_else(|| changed(&file.url))?)));
    Ok(Reading { at_hand: at_hand.collect::<Result<_>>()?, ..io.clone() })
}

/// One range of a file, in one request.
pub(super) fn read_range(file: &FileInfo, range: Range<u64>, io: &Reading) -> Result<Bytes> {
    Ok(Pieces::new(file, Some(range), file.size.max(1), io).next()?.unwrap_or_default())
}

/// A file from some offset to its end. The expected part is fetched ahead; the rest, only on demand.
pub(crate) struct Source {
    file: FileInfo,
    io: Reading,
    pieces: Pieces,
    current: Bytes,
    /// The end of what `pieces` covers.
    requested: u64,
    next_overrun: u64,
}

impl Source {
    pub(crate) fn new(file: &FileInfo, expected: Range<u64>, io: &Reading) -> Self {
        let requested = expected.end.min(file.size);
        let pieces = Pieces::new(file, Some(expected.start..requested), piece_size(&file.url, io.read_ahead), io);
        let (file, io) = (file.clone(), io.clone());
        Self { file, io, pieces, current: Bytes::new(), requested, next_overrun: SMALLEST_PIECE as u64 }
    }

    fn next_piece(&mut self) -> Result<Bytes> {
        if let Some(piece) = self.pieces.next()? {
            return Ok(piece);
        }
        let overrun = self.requested..self.file.size.min(self.requested + self.next_overrun);
        self.requested = overrun.end;
        self.next_overrun = (2 * self.next_overrun).min(piece_size(&self.file.url, usize::MAX));
        read_range(&self.file, overrun, &self.io)
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.next_piece()?;
        }
        let length = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..length]);
        self.io.context.advance(length as u64)?;
        Ok(length)
    }
}
