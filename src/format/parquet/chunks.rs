//! Serves a Parquet reader its column chunks, fetched ahead, without holding a whole row group.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Bytes, BytesMut};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Error, Result};
use crate::format::Reading;
use crate::format::source::{Pieces, piece_size};
use crate::store::FileInfo;

/// Ranges that are read from front to back, such as the chunks of one column.
struct Lane {
    /// What is still to come from `pieces`, last first.
    ahead: Vec<Range<u64>>,
    pieces: Pieces,
    offset: u64,
    held: Bytes,
}

impl Lane {
    /// The bytes from `offset` to the end of the piece that holds it.
    fn bytes_from(&mut self, offset: u64) -> Result<Bytes> {
        while offset >= self.offset + self.held.len() as u64 {
            let (Some(piece), Some(range)) = (self.pieces.next()?, self.ahead.last_mut()) else {
                return Err(outside());
            };
            (self.offset, range.start, self.held) = (range.start, range.start + piece.len() as u64, piece);
            self.ahead.pop_if(|range| range.is_empty());
        }
        Ok(self.held.slice(offset.checked_sub(self.offset).ok_or_else(outside)? as usize..))
    }
}

fn outside() -> Error {
    Error::failed("a page lies outside its column chunk")
}

struct Shared {
    file_size: u64,
    /// Each range with its lane, by position in the file.
    index: Vec<(Range<u64>, usize)>,
    lanes: Mutex<Vec<Lane>>,
}

#[derive(Clone)]
pub(super) struct Chunks(Arc<Shared>);

impl Chunks {
    /// `columns` has the chunks of each column, in the order in which they will be read.
    pub(super) fn new(file: &FileInfo, mut columns: Vec<Vec<Range<u64>>>, io: &Reading) -> Self {
        columns.iter_mut().for_each(|chunks| chunks.retain(|chunk| !chunk.is_empty()));
        let all = || columns.iter().flatten();
        let span = all().map(|chunk| chunk.start).min().unwrap_or(0)..all().map(|chunk| chunk.end).max().unwrap_or(0);
        let io = Reading { read_ahead: io.read_ahead / columns.len().max(1), ..io.clone() };
        let mut piece = piece_size(&file.url, io.read_ahead);
        // One request for a small span beats one for each of its chunks.
        if span.end - span.start <= piece_size(&file.url, io.read_ahead * columns.len()) {
            (piece, columns) = ((span.end - span.start).max(1), vec![vec![span]]);
        }
        let ranges =
            columns.iter().enumerate().flat_map(|(lane, chunks)| chunks.iter().map(move |chunk| (chunk.clone(), lane)));
        let mut index: Vec<_> = ranges.collect();
        index.sort_by_key(|(chunk, _)| chunk.start);
        let lane = |chunks: Vec<Range<u64>>| Lane {
            pieces: Pieces::new(file, chunks.clone(), piece, &io),
            ahead: chunks.into_iter().rev().collect(),
            offset: 0,
            held: Bytes::new(),
        };
        Self(Arc::new(Shared {
            file_size: file.size,
            index,
            lanes: Mutex::new(columns.into_iter().map(lane).collect()),
        }))
    }

    fn bytes_from(&self, offset: u64) -> Result<Bytes> {
        let found = self.0.index.get(self.0.index.partition_point(|(chunk, _)| chunk.end <= offset));
        let (_, lane) = found.filter(|(chunk, _)| chunk.contains(&offset)).ok_or_else(outside)?;
        self.0.lanes.lock().unwrap_or_else(PoisonError::into_inner)[*lane].bytes_from(offset)
    }

    fn bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut joined = BytesMut::new();
        while joined.len() < length {
            let mut piece = self.bytes_from(start + joined.len() as u64)?;
            piece.truncate(length - joined.len());
            if piece.len() == length {
                return Ok(piece);
            }
            joined.extend_from_slice(&piece);
        }
        Ok(joined.freeze())
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.file_size
    }
}

impl ChunkReader for Chunks {
    type T = Cursor;

    fn get_read(&self, start: u64) -> ParquetResult<Cursor> {
        Ok(Cursor { chunks: self.clone(), offset: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.bytes(start, length).map_err(|error| ParquetError::External(Box::new(error)))
    }
}

pub(super) struct Cursor {
    chunks: Chunks,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.chunks.bytes_from(self.offset)?[..]).read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}
