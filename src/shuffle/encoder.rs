//! Writes a block: an Arrow IPC stream of one batch.
//!
//! The format lets each buffer be compressed or not. Arrow's writer compresses them all, though offsets, narrowed
//! numbers and floats take longer to compress than their few saved bytes take to store.

use std::io::{Cursor, Write};

use arrow::array::RecordBatch;
use arrow::ipc::writer::{
    DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteContext, IpcWriteOptions, StreamWriter, write_message,
};
use arrow::ipc::{self, BodyCompressionArgs, CompressionType, MessageArgs, MetadataVersion, RecordBatchArgs};
use flatbuffers::FlatBufferBuilder;

use super::narrow::narrow;
use crate::columns::stored_bytes;
use crate::error::{Error, Result};
use crate::memory::MIB;

const ALIGNMENT: usize = 8;
/// More than a block says about itself, or about one of its columns.
const HEADER_BYTES: usize = 512;
/// In place of a buffer's length, it says that the buffer is not compressed.
const AS_IT_IS: i64 = -1;
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
/// A buffer that did not shrink enough is stored as it is in this many blocks, before it is tried again.
const REST: u8 = 31;
/// A shorter buffer gains nothing, and says nothing of the next.
const SHORTEST_COMPRESSED: usize = 256;

/// A writer's first bytes are all treated as dear, since so few take no time.
const FIRST_BYTES: usize = MIB;

/// What it costs to store a shuffle's bytes, which decides how much time is worth spending to have fewer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Price {
    /// They cross a network.
    Dear,
    /// They go to a local disk.
    Cheap,
    /// They are read back from the page cache and deleted, with no wait for the disk.
    Free,
}

impl Price {
    /// Level 1 is the lowest that codes single bytes too, which saves up to a third more.
    fn zstd_level(self) -> i32 {
        if self == Self::Dear { 1 } else { -1 }
    }

    /// The part of a buffer that compression must save, if anything can pay for it.
    /// zstd's time goes by the bytes that are left, and each costs it several times what a write to disk does.
    fn least_saving(self) -> Option<f64> {
        match self {
            Self::Dear => Some(0.15),
            Self::Cheap => Some(0.67),
            Self::Free => None,
        }
    }
}

pub(super) struct BlockEncoder {
    codec: Option<CompressionType>,
    price: Price,
    bytes_seen: usize,
    zstd: zstd::bulk::Compressor<'static>,
    /// For each buffer of a batch, the blocks that are left before it is tried again.
    rests: Vec<u8>,
    options: IpcWriteOptions,
    context: IpcWriteContext,
}

impl BlockEncoder {
    pub(super) fn new(codec: Option<CompressionType>, price: Price) -> Result<Self> {
        Ok(Self {
            codec,
            price,
            bytes_seen: 0,
            zstd: zstd::bulk::Compressor::new(price.zstd_level())?,
            rests: Vec::new(),
            options: IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?,
            context: IpcWriteContext::default(),
        })
    }

    pub(super) fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (narrowed, price) = (narrow(batch)?, if self.bytes_seen < FIRST_BYTES { Price::Dear } else { self.price });
        let Some((codec, least_saving)) = self.codec.zip(price.least_saving()) else {
            let bytes = Vec::with_capacity(stored_bytes(batch) * 9 / 8 + HEADER_BYTES * (1 + batch.num_columns()));
            let mut writer = StreamWriter::try_new_with_options(bytes, narrowed.schema_ref(), self.options.clone())?;
            writer.write(&narrowed)?;
            return Ok(writer.into_inner()?);
        };
        let (generator, mut dictionaries) = (IpcDataGenerator::default(), DictionaryTracker::new(false));
        let schema =
            generator.schema_to_bytes_with_dictionary_tracker(narrowed.schema_ref(), &mut dictionaries, &self.options);
        let (_, plain) = generator.encode(&narrowed, &mut dictionaries, &self.options, &mut self.context)?;
        let rows = self.compress(&plain, codec, least_saving)?;
        let mut bytes =
            Vec::with_capacity(schema.ipc_message.len() + rows.ipc_message.len() + rows.arrow_data.len() + 64);
        write_message(&mut bytes, schema, &self.options)?;
        write_message(&mut bytes, rows, &self.options)?;
        bytes.extend_from_slice(&END_OF_STREAM);
        Ok(bytes)
    }

    /// The same message, with a compressed body.
    fn compress(&mut self, plain: &EncodedData, codec: CompressionType, least_saving: f64) -> Result<EncodedData> {
        let message = ipc::root_as_message(&plain.ipc_message).map_err(Error::failed)?;
        let batch = message.header_as_record_batch().ok_or_else(|| Error::failed("a block has no rows"))?;
        let (mut body, mut buffers) = (Vec::with_capacity(plain.arrow_data.len() + 1024), Vec::new());
        for (index, buffer) in batch.buffers().into_iter().flatten().enumerate() {
            let start = body.len();
            let bytes = &plain.arrow_data[buffer.offset() as usize..][..buffer.length() as usize];
            self.append(index, bytes, codec, least_saving, &mut body)?;
            buffers.push(ipc::Buffer::new(start as i64, (body.len() - start) as i64));
            body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
        }

        self.bytes_seen += plain.arrow_data.len();

        let builder = &mut FlatBufferBuilder::new();
        let compression = BodyCompressionArgs { codec, ..Default::default() };
        let batch = RecordBatchArgs {
            length: batch.length(),
            nodes: batch.nodes().map(|nodes| builder.create_vector_from_iter(nodes.iter())),
            buffers: Some(builder.create_vector(&buffers)),
            compression: Some(ipc::BodyCompression::create(builder, &compression)),
            variadicBufferCounts: batch.variadicBufferCounts().map(|it| builder.create_vector_from_iter(it.iter())),
        };
        let message = MessageArgs {
            version: message.version(),
            header_type: message.header_type(),
            header: Some(ipc::RecordBatch::create(builder, &batch).as_union_value()),
            bodyLength: body.len() as i64,
            custom_metadata: None,
        };
        let root = ipc::Message::create(builder, &message);
        builder.finish(root, None);
        Ok(EncodedData { ipc_message: builder.finished_data().to_vec(), arrow_data: body })
    }

    fn append(
        &mut self,
        index: usize,
        bytes: &[u8],
        codec: CompressionType,
        least_saving: f64,
        body: &mut Vec<u8>,
    ) -> Result<()> {
        self.rests.resize(self.rests.len().max(index + 1), 0);
        let start = body.len();
        if self.rests[index] > 0 {
            self.rests[index] -= 1;
        } else if bytes.len() >= SHORTEST_COMPRESSED {
            body.extend((bytes.len() as i64).to_le_bytes());
            if codec == CompressionType::ZSTD {
                body.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
                let mut end = Cursor::new(&mut *body);
                end.set_position(end.get_ref().len() as u64);
                self.zstd.compress_to_buffer(bytes, &mut end)?;
            } else {
                let mut frame = lz4_flex::frame::FrameEncoder::new(&mut *body);
                frame.write_all(bytes)?;
                frame.finish().map_err(Error::failed)?;
            }
            let saving = 1.0 - (body.len() - start) as f64 / bytes.len() as f64;
            if saving >= least_saving {
                return Ok(());
            }
            self.rests[index] = REST;
            body.truncate(start);
        }
        if !bytes.is_empty() {
            body.extend(AS_IT_IS.to_le_bytes());
            body.extend_from_slice(bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryArray};
    use arrow::ipc::reader::StreamReader;

    use super::*;

    #[test]
    fn a_buffer_is_compressed_where_that_pays_and_any_reader_takes_the_mixture() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut column = |noise: usize| -> ArrayRef {
            let value = |_| [(0..noise).map(|_| random.u8(..)).collect(), vec![0; 1000 - noise]].concat();
            Arc::new(BinaryArray::from_iter_values((0..300).map(value)))
        };
        let rows =
            RecordBatch::try_from_iter([("all", column(1000)), ("half", column(500)), ("none", column(0))]).unwrap();
        for codec in [CompressionType::ZSTD, CompressionType::LZ4_FRAME] {
            for (price, last_size) in [(Price::Dear, 4), (Price::Cheap, 6), (Price::Free, 9)] {
                let mut encoder = BlockEncoder::new(Some(codec), price).unwrap();
                let blocks: Vec<Vec<u8>> = (0..8).map(|_| encoder.encode(&rows).unwrap()).collect();
                for block in &blocks {
                    assert!(StreamReader::try_new(&block[..], None).unwrap().next().unwrap().unwrap() == rows);
                }
                assert_eq!([blocks[0].len() / 100_000, blocks[7].len() / 100_000], [4, last_size]);
            }
        }
    }
}
