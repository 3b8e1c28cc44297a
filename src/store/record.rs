//! The small JSON documents that runs keep in the store. Each says which format it is in.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Durability, FileInfo, Location, Store};
use crate::error::{Error, Lesson, Result};

/// The format of the records that this release writes.
const FORMAT_VERSION: u32 = 1;

/// A record with its format version.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    record: T,
}

impl<T> Versioned<T> {
    pub(crate) fn new(record: T) -> Self {
        Self { format_version: FORMAT_VERSION, record }
    }
}

fn encode<T: Serialize>(record: &T) -> Result<Bytes> {
    Ok(serde_json::to_vec(&Versioned::new(record))?.into())
}

fn decode<T: DeserializeOwned>(location: &Location, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    let damaged = |error| {
        Error::replan(Lesson::LostWork, format!("the record {location} is damaged ({error}); remove its run's folder"))
    };
    match serde_json::from_slice::<Version>(bytes).map_err(damaged)?.format_version {
        FORMAT_VERSION => serde_json::from_slice(bytes).map_err(damaged),
        other => Err(Error::refused(format!(
            "{location} has format version {other}, from a later release; upgrade bucketmill"
        ))),
    }
}

impl Store {
    /// The records in a folder. On disk, one that is still being written has `#` in its name.
    pub(crate) async fn list_records(&self, folder: &Location) -> Result<Vec<FileInfo>> {
        self.list_where(folder, |name| !name.contains('#')).await
    }

    pub(crate) async fn read_record<T: DeserializeOwned>(&self, location: &Location) -> Result<Option<T>> {
        self.get(location).await?.map(|bytes| decode(location, &bytes)).transpose()
    }

    pub(crate) async fn write_record<T: Serialize>(
        &self,
        location: &Location,
        record: &T,
        durability: Durability,
    ) -> Result<()> {
        self.put(location, encode(record)?.into(), durability).await
    }

    /// Writes a record unless there is one already, and returns the one that stands.
    pub(crate) async fn create_record<T: Serialize + DeserializeOwned>(
        &self,
        location: &Location,
        record: T,
        durability: Durability,
    ) -> Result<T> {
        let ours = encode(&record)?;
        let standing = self.create(location, ours.clone(), durability).await?;
        if standing == ours { Ok(record) } else { decode(location, &standing) }
    }
}
