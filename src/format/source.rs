//! The bytes of an input file, pinned to the version that was listed.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::Reading;
use crate::error::{Error, Result};
use crate::memory::{KIB, MIB};
use crate::store::{Fetch, FileInfo, Location, Prefetch};

const SMALLEST_PIECE: usize = 64 * KIB;
const REQUESTS_IN_FLIGHT: usize = 4;

/// The bytes that one request fetches. On disk they should fit the cache; from a bucket, outweigh the round trip.
pub(crate) fn piece_size(location: &Location, read_ahead: usize) -> u64 {
    let largest = if location.is_local() { 256 * KIB } else { 8 * MIB };
    (read_ahead / REQUESTS_IN_FLIGHT).clamp(SMALLEST_PIECE, largest) as u64
}

/// Ranges of one file, fetched ahead in pieces.
pub(super) struct Pieces {
    file: Location,
    prefetch: Prefetch,
}

impl Pieces {
    pub(super) fn new(file: &FileInfo, ranges: impl IntoIterator<Item = Range<u64>>, piece: u64, io: &Reading) -> Self {
        let cut = |range: Range<u64>| {
            range.clone().step_by(piece as usize).map(move |start| start..range.end.min(start + piece))
        };
        let fetch = |range| Fetch { location: file.url.clone(), range, etag: file.etag.clone() };
        let fetches = ranges.into_iter().flat_map(cut).map(fetch);
        Self { file: file.url.clone(), prefetch: Prefetch::new(&io.store, fetches, io.read_ahead, REQUESTS_IN_FLIGHT) }
    }

    pub(super) fn next(&mut self) -> Result<Option<Bytes>> {
        let changed = || {
            Error::bad_input(format!("{} changed or was removed while the job read it; run the job again", self.file))
        };
        self.prefetch.next().map(|piece| piece?.ok_or_else(changed)).transpose()
    }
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
