//! A small batch inside a JSON record.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// An Arrow IPC stream with one batch, in base64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Packed(#[serde(serialize_with = "pack")] pub RecordBatch);

fn pack<S: serde::Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
    let stream = StreamWriter::try_new(Vec::new(), batch.schema_ref()).and_then(|mut writer| {
        writer.write(batch)?;
        writer.into_inner()
    });
    serializer.serialize_str(&STANDARD.encode(stream.map_err(serde::ser::Error::custom)?))
}

impl TryFrom<String> for Packed {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let stream = STANDARD.decode(text).map_err(Error::failed)?;
        let batch = StreamReader::try_new(&stream[..], None)?.next();
        Ok(Self(batch.ok_or_else(|| Error::failed("an Arrow stream has no batch"))??))
    }
}
