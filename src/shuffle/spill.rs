//! A spill is one object of blocks side by side, in order of partition.
//! Each block is a self-contained Arrow IPC stream, compressed with zstd by default.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::encoder::BlockEncoder;
pub(crate) use super::encoder::Price;
use super::narrow::widen;
use crate::columns::packed::Packed;
use crate::columns::stored_bytes;
use crate::context::Context;
use crate::counters::Counter;
use crate::error::{Error, Lesson, Result};
use crate::memory::MIB;
use crate::store::{Draft, Location, Pending, Store};

/// Blocks are cut at about this size in memory, so that a large partition can be read a little at a time.
pub(super) const BLOCK_BYTES: usize = 2 * MIB;

/// A shuffle object and its index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Spill {
    pub object: Location,
    pub blocks: Vec<Block>,
    /// In a spill that is sorted and not partitioned, the first key of each block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_keys: Option<Packed>,
}

/// Rows of one partition within a spill.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Block {
    pub partition: u32,
    pub offset: u64,
    pub length: u64,
    pub rows: u64,
    /// The size of the rows in memory.
    pub decoded: u64,
    /// The low 32 bits of the XXH3-64 of its bytes.
    pub checksum: u32,
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash3_64::oneshot(bytes) as u32
}

pub(super) fn lost(object: &Location, problem: &str) -> Error {
    Error::replan(Lesson::LostWork, format!("the shuffle object {object} {problem}"))
}

impl Block {
    pub(super) fn decode(&self, object: &Location, bytes: Bytes) -> Result<RecordBatch> {
        if checksum(&bytes) != self.checksum {
            return Err(lost(object, "fails its checksum"));
        }
        let batch = StreamDecoder::new().decode(&mut Buffer::from(bytes))?;
        widen(
            &batch
                .filter(|batch| batch.num_rows() as u64 == self.rows)
                .ok_or_else(|| lost(object, "does not match its index"))?,
        )
    }
}

/// Where one attempt keeps its spills. No other attempt writes there.
pub(crate) struct SpillFolder {
    pub store: Store,
    pub context: Context,
    price: Price,
    folder: Location,
    codec: Option<CompressionType>,
    spills: AtomicU32,
}

impl SpillFolder {
    pub(crate) fn new(
        store: &Store,
        folder: Location,
        codec: Option<CompressionType>,
        price: Price,
        context: &Context,
    ) -> Self {
        Self { store: store.clone(), context: context.clone(), price, folder, codec, spills: AtomicU32::new(0) }
    }

    /// Removes spills that this attempt has merged into others.
    pub(super) fn discard(&self, spills: &[Spill]) -> Result<()> {
        let (store, folder) = (self.store.clone(), self.folder.clone());
        let names: Vec<String> = spills.iter().map(|spill| spill.object.name().to_owned()).collect();
        self.store.start(&self.folder, async move { store.delete(&folder, &names).await }).wait()
    }
}

/// Writes spills. Each is uploaded while the next is built.
pub(super) struct SpillWriter<'a> {
    folder: &'a SpillFolder,
    encoder: BlockEncoder,
    blocks: Vec<Block>,
    /// Checksums guard a spill, so it needs no sync.
    draft: Option<Draft>,
    upload: Option<Pending<()>>,
    spills: Vec<Spill>,
}

impl<'a> SpillWriter<'a> {
    pub(super) fn new(folder: &'a SpillFolder) -> Result<Self> {
        Ok(Self {
            folder,
            encoder: BlockEncoder::new(folder.codec, folder.price)?,
            blocks: Vec::new(),
            draft: None,
            upload: None,
            spills: Vec::new(),
        })
    }

    /// The compressed size of the open spill.
    pub(super) fn open_bytes(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.offset + block.length)
    }

    /// Adds a block to the open spill. Partitions must not fall.
    pub(super) fn write(&mut self, partition: u32, batch: &RecordBatch) -> Result<()> {
        let bytes = self.encoder.encode(batch)?;
        self.blocks.push(Block {
            partition,
            offset: self.open_bytes(),
            length: bytes.len() as u64,
            rows: batch.num_rows() as u64,
            decoded: stored_bytes(batch) as u64,
            checksum: checksum(&bytes),
        });
        let SpillFolder { folder, spills, .. } = self.folder;
        let create = || Draft::create(folder.join(format!("spill-{}.arrows", spills.fetch_add(1, Relaxed))));
        let draft = self.draft.take().map_or_else(create, Ok)?;
        self.draft.insert(draft).append(bytes)?;
        self.folder.context.advance(0)
    }

    /// Ends the open spill, if it has any blocks.
    pub(super) fn close_spill(&mut self) -> Result<()> {
        self.close_indexed_spill(None)
    }

    pub(super) fn close_indexed_spill(&mut self, first_keys: Option<RecordBatch>) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        let SpillFolder { store, context, .. } = self.folder;
        context.tally(Counter::Spills, 1);
        context.tally(Counter::SpilledBytes, self.open_bytes() as usize);
        context.tally(Counter::SpilledRecords, self.blocks.iter().map(|block| block.rows as usize).sum());
        self.spills.push(Spill {
            object: draft.location.clone(),
            blocks: std::mem::take(&mut self.blocks),
            first_keys: first_keys.map(Packed),
        });

        self.wait_for_upload()?;
        self.upload = draft.finish(store);
        Ok(())
    }

    fn wait_for_upload(&mut self) -> Result<()> {
        self.upload.take().map_or(Ok(()), Pending::wait)
    }

    /// The spills written since the last call, all safe in the store.
    pub(super) fn take_spills(&mut self) -> Result<Vec<Spill>> {
        self.close_spill()?;
        self.wait_for_upload()?;
        Ok(std::mem::take(&mut self.spills))
    }
}
