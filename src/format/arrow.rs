//! Arrow IPC. In a file, a batch belongs to the split in which it starts. A stream has no index, so its first split has it all.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::{FileDecoder, StreamDecoder, read_footer_length};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use arrow::ipc::{Block, CompressionType, MetadataVersion, convert, root_as_footer};

use super::cells::Typing;
use super::columns::Columns;
use super::source::{Pieces, piece_size, read_range};
use super::typed::{self, Probe, Projection};
use super::{Description, InputFormat, OutputFormat, PartFile, Reading, Split, Splitting};
use crate::columns::{conform, rows_per_batch, slices, stored_bytes, stored_schema};
use crate::context::Context;
use crate::error::{Error, Lesson, Result};
use crate::job::Compression;
use crate::operator::Emit;
use crate::store::{FileInfo, StagedWriter};

const MAGIC: &[u8] = b"ARROW1";
/// The footer's length, and the magic again.
const TRAILER: usize = 10;
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
const TAIL_GUESS: u64 = 64 << 10;

pub(super) struct ArrowInput(pub Typing);

struct Index {
    schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<Block>,
    batches: Vec<Block>,
}

fn decoding<T>(file: &FileInfo, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    typed::decoding(file, "valid Arrow IPC", decode)
}

/// A file's footer, or `None` for a stream.
fn read_index(file: &FileInfo, io: &Reading) -> Result<Option<Index>> {
    decoding(file, || {
        let cut_short = || Error::failed("it is cut short");
        let mut tail = read_range(file, file.size.saturating_sub(TAIL_GUESS)..file.size, io)?;
        if !tail.ends_with(MAGIC) {
            let is_stream =
                tail.ends_with(&END_OF_STREAM) && read_range(file, 0..file.size.min(MAGIC.len() as u64), io)? != MAGIC;
            return if is_stream { Ok(None) } else { Err(Error::failed("it does not end as a file or a stream does")) };
        }
        let length = read_footer_length(*tail.last_chunk().ok_or_else(cut_short)?)? + TRAILER;
        if length > tail.len() {
            tail = read_range(file, file.size.checked_sub(length as u64).ok_or_else(cut_short)?..file.size, io)?;
        }
        let footer = root_as_footer(&tail[tail.len() - length..tail.len() - TRAILER]).map_err(Error::failed)?;
        let index = Index {
            schema: Arc::new(convert::try_fb_to_schema(footer.schema().ok_or_else(cut_short)?)?),
            version: footer.version(),
            dictionaries: footer.dictionaries().into_iter().flatten().copied().collect(),
            batches: footer.recordBatches().into_iter().flatten().copied().collect(),
        };
        let is_inside = |block| byte_range(block).is_some_and(|range| range.end <= file.size);
        let is_sound = index.dictionaries.iter().chain(&index.batches).all(is_inside);
        if is_sound { Ok(Some(index)) } else { Err(Error::failed("a batch lies outside it")) }
    })
}

fn byte_range(block: &Block) -> Option<Range<u64>> {
    let end = block.offset().checked_add(block.bodyLength())?.checked_add(block.metaDataLength().into())?;
    Some(u64::try_from(block.offset()).ok()?..u64::try_from(end).ok()?).filter(|range| !range.is_empty())
}

/// Gives a stream's batches to `take` until it returns false, and returns its schema.
fn read_stream(file: &FileInfo, io: &Reading, mut take: impl FnMut(RecordBatch) -> Result<bool>) -> Result<SchemaRef> {
    let mut pieces = Pieces::new(file, Some(0..file.size), piece_size(&file.url, io.read_ahead), io);
    let mut decoder = StreamDecoder::new();
    while let Some(piece) = pieces.next()? {
        io.context.advance(piece.len() as u64)?;
        let mut bytes = Buffer::from(piece);
        while !bytes.is_empty() {
            if let Some(rows) = decoding(file, || Ok(decoder.decode(&mut bytes)?))?.filter(|rows| rows.num_rows() > 0)
                && !take(rows.clone())?
            {
                return Ok(rows.schema());
            }
        }
    }
    decoding(file, || {
        decoder.finish()?;
        decoder.schema().ok_or_else(|| Error::failed("it has no schema"))
    })
}

impl InputFormat for ArrowInput {
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description> {
        typed::describe(files, lessons, &self.0, |file| {
            let mut has_rows = false;
            let schema = match read_index(file, io)? {
                Some(index) => {
                    has_rows = index.batches.iter().any(|block| block.bodyLength() > 0);
                    index.schema
                }
                None => read_stream(file, io, |_| {
                    has_rows = true;
                    Ok(false)
                })?,
            };
            Ok(Probe { schema: Schema::clone(&schema), has_rows, decoded_bytes: 2 * file.size })
        })
    }

    fn splitting(&self, _: &FileInfo) -> Splitting {
        Splitting::WithoutOffsets
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let (file, mut rows_before) = (split.file, 0);
        let mut give = |rows: RecordBatch| -> Result<()> {
            if rows.num_rows() == 0 {
                return Ok(());
            }
            let projection = Projection::new(columns, &self.0, file, rows.schema_ref())?;
            let rows = rows.project(&projection.read)?;
            for rows in slices(&rows, rows_per_batch(rows.num_rows(), stored_bytes(&rows))) {
                // As in Parquet, a row's number stands for its offset.
                let offset = |row: usize| rows_before + row as u64;
                emit(columns.assemble(projection.arrange(&rows, columns), rows.num_rows(), file, offset)?)?;
                rows_before += rows.num_rows() as u64;
            }
            Ok(())
        };
        let Some(mut index) = read_index(file, io)? else {
            if split.range.start == 0 {
                read_stream(file, io, |rows| give(rows).map(|()| true))?;
            }
            return Ok(());
        };
        index.batches.retain(|block| split.range.contains(&(block.offset() as u64)));
        let mut decoder = FileDecoder::new(index.schema, index.version);
        let blocks =
            if index.batches.is_empty() { Vec::new() } else { [&index.dictionaries[..], &index.batches].concat() };
        let mut pieces = Pieces::new(file, blocks.iter().filter_map(byte_range), file.size, io);
        for (position, block) in blocks.iter().enumerate() {
            let bytes = Buffer::from(pieces.next()?.unwrap_or_default());
            io.context.advance(bytes.len() as u64)?;
            if position < index.dictionaries.len() {
                decoding(file, || Ok(decoder.read_dictionary(block, &bytes)?))?;
            } else {
                let rows = decoding(file, || {
                    decoder.read_record_batch(block, &bytes)?.ok_or_else(|| Error::failed("a batch is missing"))
                });
                give(rows?)?;
            }
        }
        Ok(())
    }
}

pub(super) struct ArrowOutput(Option<CompressionType>);

impl ArrowOutput {
    pub(super) fn new(compression: Compression) -> Result<Self> {
        match compression {
            Compression::None => Ok(Self(None)),
            Compression::Zstd => Ok(Self(Some(CompressionType::ZSTD))),
            Compression::Lz4 => Ok(Self(Some(CompressionType::LZ4_FRAME))),
            other => Err(Error::refused(format!("Arrow files cannot use {other}; choose zstd, lz4 or none"))),
        }
    }
}

impl OutputFormat for ArrowOutput {
    fn suffix(&self) -> String {
        ".arrow".to_owned()
    }

    fn create(&self, file: StagedWriter, first: &RecordBatch, _: usize, _: &Context) -> Result<Box<dyn PartFile>> {
        let (schema, options) =
            (stored_schema(first.schema_ref()), IpcWriteOptions::default().try_with_compression(self.0)?);
        Ok(Box::new(FileWriter::try_new_with_options(std::io::BufWriter::new(file), &schema, options)?))
    }
}

impl PartFile for FileWriter<std::io::BufWriter<StagedWriter>> {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let stored = conform(self.schema(), rows.columns(), rows.num_rows())?;
        Ok(FileWriter::write(self, &stored)?)
    }

    fn finish(self: Box<Self>) -> Result<StagedWriter> {
        Ok(self.into_inner()?.into_inner().map_err(std::io::IntoInnerError::into_error)?)
    }
}
