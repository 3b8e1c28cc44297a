//! Output files that are complete but invisible, until any worker publishes them without copying a byte.
//!
//! In a bucket that is a multipart upload to the final key, left open. On local disk it is a file in the
//! work folder, to be renamed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStoreExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnose::{diagnose, diagnose_io, until_answered};
use super::{Location, Pending, Store, local};
use crate::error::{Error, Result};
use crate::memory::MIB;

pub(crate) const UPLOAD_PART_SIZE: usize = 8 * MIB;
/// An upload may have 10,000 parts. The second half are larger, which allows files of 660 GiB.
const SMALL_PARTS: usize = 5_000;
const LARGE_PART_SIZE: usize = 128 * MIB;
const REQUESTS_IN_FLIGHT: usize = 2;

/// Where a staged file waits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum Staged {
    File { path: Location },
    Upload { id: String, parts: Vec<String> },
}

/// Writes a staged file, from blocking code.
pub(crate) struct StagedWriter {
    store: Store,
    target: Location,
    staged: Staged,
    file: Option<Arc<File>>,
    /// The upload's next part.
    part: Vec<u8>,
    unsent: usize,
    written: u64,
    /// Parts being sent, which give their ids, or syncs under way.
    in_flight: VecDeque<Pending<Option<String>>>,
}

impl StagedWriter {
    /// Starts the file that will become `target`. On local disk it waits at `waiting_place`.
    pub(crate) fn create(store: &Store, target: &Location, waiting_place: Location) -> Result<Self> {
        let (staged, file) = if let Some(path) = waiting_place.path().filter(|_| target.is_local()) {
            let file = path.parent().map_or(Ok(()), local::create_folder).and_then(|()| File::create_new(&path));
            let file = file.map_err(|error| diagnose_io("write", &waiting_place, &error))?;
            (Staged::File { path: waiting_place }, Some(Arc::new(file)))
        } else {
            let (opener, target) = (store.clone(), target.clone());
            let id = store.spawn(async move {
                let (uploads, path) = opener.uploads(&target).await?;
                until_answered(|| uploads.create_multipart(&path))
                    .await
                    .map_err(|error| diagnose("write", &target, &error))
            });
            (Staged::Upload { id: id.wait()?, parts: Vec::new() }, None)
        };
        let (store, target) = (store.clone(), target.clone());
        Ok(Self { store, target, staged, file, part: Vec::new(), unsent: 0, written: 0, in_flight: VecDeque::new() })
    }

    /// The open upload, which must be recorded before anything is written, since uploads cannot be listed.
    pub(crate) fn upload_id(&self) -> Option<&str> {
        match &self.staged {
            Staged::Upload { id, .. } => Some(id),
            Staged::File { .. } => None,
        }
    }

    fn parts_started(&self) -> usize {
        match &self.staged {
            Staged::Upload { parts, .. } => parts.len() + self.in_flight.len(),
            Staged::File { .. } => 0,
        }
    }

    /// Starts to make the bytes so far durable, so that little is left to wait for at the end.
    fn send(&mut self) -> Result<()> {
        self.settle(REQUESTS_IN_FLIGHT - 1)?;
        let (store, target, index) = (self.store.clone(), self.target.clone(), self.parts_started());
        let (file, part) = (self.file.clone(), std::mem::take(&mut self.part));
        let id = self.upload_id().unwrap_or_default().to_owned();
        self.unsent = 0;
        self.in_flight.push_back(self.store.spawn(async move {
            if let Some(file) = file {
                let sync = move || file.sync_data().map_err(|error| diagnose_io("write", &target, &error));
                return store.blocking(sync).await.map(|()| None);
            }
            let (uploads, path) = store.uploads(&target).await?;
            let sent = uploads.put_part(&path, &id, index, part.into()).await;
            sent.map(|part| Some(part.content_id)).map_err(|error| diagnose("write", &target, &error))
        }));
        Ok(())
    }

    fn settle(&mut self, leave: usize) -> Result<()> {
        for request in self.in_flight.drain(..self.in_flight.len().saturating_sub(leave)) {
            if let (Some(part), Staged::Upload { parts, .. }) = (request.wait()?, &mut self.staged) {
                parts.push(part);
            }
        }
        Ok(())
    }

    /// Waits until the whole file is durable, and returns it with its size.
    pub(crate) fn finish(mut self) -> Result<(Staged, u64)> {
        if self.unsent > 0 || self.written == 0 {
            self.send()?;
        }
        self.settle(0)?;
        if let Staged::File { path } = &self.staged
            && let Some(folder) = path.parent().and_then(|folder| folder.path())
        {
            File::open(folder)
                .and_then(|folder| folder.sync_all())
                .map_err(|error| diagnose_io("write", path, &error))?;
        }
        Ok((self.staged, self.written))
    }
}

impl Write for StagedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Some stores require parts of one size, so each is filled exactly.
        let part_size = if self.parts_started() < SMALL_PARTS { UPLOAD_PART_SIZE } else { LARGE_PART_SIZE };
        let bytes = &bytes[..bytes.len().min(part_size - self.unsent)];
        match &self.file {
            Some(file) => (&**file).write_all(bytes).map_err(|error| diagnose_io("write", &self.target, &error))?,
            None => self.part.extend_from_slice(bytes),
        }
        self.unsent += bytes.len();
        self.written += bytes.len() as u64;
        if self.unsent == part_size {
            self.send()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    async fn uploads(&self, target: &Location) -> Result<(Arc<dyn MultipartStore>, Path)> {
        let (backend, path) = self.backend(target).await?;
        Ok((backend.uploads.ok_or_else(|| Error::failed(format!("{target} is not in a bucket")))?, path))
    }

    /// Makes a staged file visible at `target`. One that is no longer staged is no error: it has been
    /// published already or it is lost, and only a look at the target tells which.
    pub(crate) async fn publish(&self, staged: &Staged, target: &Location) -> Result<()> {
        let published = match staged {
            Staged::File { path: waiting_place } => {
                let (_, from) = self.backend(waiting_place).await?;
                let (backend, to) = self.backend(target).await?;
                backend.synced.rename(&from, &to).await
            }
            Staged::Upload { id, parts } => {
                let (uploads, path) = self.uploads(target).await?;
                let parts = || parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
                until_answered(|| uploads.complete_multipart(&path, id, parts())).await.map(drop)
            }
        };
        match published {
            Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
            Err(error) => Err(diagnose("publish", target, &error)),
        }
    }

    /// Ends an upload, if it is still open.
    pub(crate) async fn abort_upload(&self, target: &Location, id: &str) -> Result<()> {
        let (uploads, path) = self.uploads(target).await?;
        match uploads.abort_multipart(&path, &id.to_owned()).await {
            Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
            Err(error) => Err(diagnose("abort the upload to", target, &error)),
        }
    }
}
