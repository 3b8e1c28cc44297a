//! Serves a Parquet reader its column chunks, fetched ahead, without holding a whole row group.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::{Bytes, BytesMut};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Error, Result};
use crate::format::Reading;
use crate::format::source::{Pieces, piece_size};
use crate::format::too_large;
use crate::memory::KIB;
use crate::store::FileInfo;
use crate::threads::lock;

const DICTIONARY_PAGE: u64 = 2;
/// Pages are held once, so they may take the room of this many of the largest records.
const RECORDS_FOR_PAGES: u64 = 6;
/// About what a column's decoder and codec take by themselves.
const DECODER_BYTES: u64 = 32 * KIB as u64;

/// Ranges that are read from front to back, such as the chunks of one column.
struct Lane {
    /// What is still to come from `pieces`, last first.
    ahead: Vec<Range<u64>>,
    pieces: Pieces,
    offset: u64,
    held: Bytes,
    /// The unpacked sizes of the dictionary and the data page that its decoder holds.
    pages: [u64; 2],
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

/// The type and the two sizes with which a page's header starts: each is a mark, and a zigzag number of 7 bits a byte.
fn page_header(bytes: &[u8]) -> Option<[u64; 3]> {
    const NEXT_I32: u8 = 0x15;
    let mut rest = bytes;
    let mut field = || {
        rest.split_off_first().filter(|mark| **mark == NEXT_I32)?;
        let digits = rest.split_off(..=rest.iter().take(5).position(|byte| *byte < 0x80)?)?;
        Some(digits.iter().rfold(0, |number, digit| number << 7 | u64::from(digit & 0x7F)) / 2)
    };
    Some([field()?, field()?, field()?])
}

fn outside() -> Error {
    Error::failed("a page lies outside its column chunk")
}

struct Shared {
    file: FileInfo,
    /// The most that the pages of all columns may take at once.
    limit: u64,
    unpacked: AtomicU64,
    /// The reader passes errors on as text.
    error: OnceLock<Error>,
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
            pages: [0; 2],
        };
        Self(Arc::new(Shared {
            file: file.clone(),
            limit: RECORDS_FOR_PAGES * io.largest_record as u64,
            unpacked: AtomicU64::new(DECODER_BYTES * columns.len() as u64),
            index,
            error: OnceLock::new(),
            lanes: Mutex::new(columns.into_iter().map(lane).collect()),
        }))
    }

    fn with_lane<T>(&self, offset: u64, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        let found = self.0.index.get(self.0.index.partition_point(|(chunk, _)| chunk.end <= offset));
        let (_, lane) = found.filter(|(chunk, _)| chunk.contains(&offset)).ok_or_else(outside)?;
        let answer = work(&mut lock(&self.0.lanes)[*lane]);
        answer.map_err(|error| self.0.error.get_or_init(|| error).clone())
    }

    /// What the reader's `error` stands for.
    pub(super) fn cause(&self, error: impl Into<Error>) -> Error {
        self.0.error.get().cloned().unwrap_or_else(|| error.into())
    }

    fn bytes_from(&self, offset: u64) -> Result<Bytes> {
        self.with_lane(offset, |lane| lane.bytes_from(offset))
    }

    /// Refuses the page at `offset` if there is no room for it, since the reader unpacks each one whole.
    fn admit_page(&self, offset: u64) -> Result<()> {
        let Shared { file, limit, unpacked, .. } = &*self.0;
        self.with_lane(offset, |lane| {
            let Some([kind, size, packed]) = page_header(&lane.bytes_from(offset)?) else { return Ok(()) };
            if unpacked.load(Relaxed) + size + packed > *limit {
                let problem = too_large("a page of each column", *limit as usize, true);
                let remedy = "select fewer columns, or write the file with smaller pages or row groups";
                return Err(Error::bad_input(format!("{}, byte {offset}: {problem}; {remedy}", file.url)));
            }
            let replaced = std::mem::replace(&mut lane.pages[usize::from(kind == DICTIONARY_PAGE)], size);
            unpacked.store(unpacked.load(Relaxed) + size - replaced, Relaxed);
            Ok(())
        })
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
        self.0.file.size
    }
}

impl ChunkReader for Chunks {
    type T = Cursor;

    fn get_read(&self, start: u64) -> ParquetResult<Cursor> {
        self.admit_page(start).map_err(|error| ParquetError::External(Box::new(error)))?;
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
