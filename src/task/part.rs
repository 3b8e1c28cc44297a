//! Writes a task's share of the output, as a staged file.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Attempt;
use crate::counters::Counter;
use crate::error::Result;
use crate::format::PartFile;
use crate::store::{Durability, Location, Staged, StagedWriter};

/// A complete part file that is not yet published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Part {
    /// Its name in the output folder.
    pub name: String,
    pub bytes: u64,
    pub rows: u64,
    pub staged: Staged,
}

/// An open upload. Stores cannot list those, so each is recorded for the sweep.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct OpenUpload {
    pub target: Location,
    pub id: String,
}

/// Where an attempt's part file goes.
#[derive(Debug, Clone)]
pub(crate) struct PartPlace {
    /// Where it will be once it is published.
    pub target: Location,
    /// Where it waits, on local disk.
    pub waiting_place: Location,
    /// Where its upload is recorded, in a bucket.
    pub upload_record: Location,
    /// Whether it is written even if it has no rows.
    pub is_required: bool,
}

pub(super) struct PartWriter<'a> {
    attempt: &'a Attempt,
    schema: SchemaRef,
    file: Option<Box<dyn PartFile>>,
    rows: usize,
}

impl<'a> PartWriter<'a> {
    pub(super) fn new(attempt: &'a Attempt, schema: SchemaRef) -> Self {
        Self { attempt, schema, file: None, rows: 0 }
    }

    fn open(&self, first: &RecordBatch) -> Result<Box<dyn PartFile>> {
        let Attempt { store, part, blueprint, settings, context, .. } = self.attempt;
        let staged = StagedWriter::create(store, &part.target, part.waiting_place.clone())?;
        if let Some(id) = staged.upload_id() {
            let (recorder, place) = (store.clone(), part.upload_record.clone());
            let upload = OpenUpload { target: part.target.clone(), id: id.to_owned() };
            store
                .start(
                    &part.upload_record,
                    async move { recorder.write_record(&place, &upload, Durability::Synced).await },
                )
                .wait()?;
        }
        blueprint.output.create(staged, first, settings.memory.row_group(), context)
    }

    pub(super) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.rows += rows.num_rows();
        match &mut self.file {
            Some(file) => file.write(rows),
            None => {
                let file = self.open(rows)?;
                self.file.insert(file).write(rows)
            }
        }
    }

    pub(super) fn finish(mut self) -> Result<Option<Part>> {
        let file = match self.file.take() {
            Some(file) => file,
            None if self.attempt.part.is_required => self.open(&RecordBatch::new_empty(self.schema.clone()))?,
            None => return Ok(None),
        };
        let (staged, bytes) = file.finish()?.finish()?;
        self.attempt.context.tally(Counter::OutputRecords, self.rows);
        Ok(Some(Part { name: self.attempt.part.target.name().to_owned(), bytes, rows: self.rows as u64, staged }))
    }
}
