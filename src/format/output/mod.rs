//! Picks the writer for an output, and writes the formats that are lines of text.

pub(crate) mod delimited;

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use self::delimited::Delimited;
use super::arrow::ArrowOutput;
use super::codec::Encoder;
use super::parquet::ParquetOutput;
use super::sequence::SequenceOutput;
use super::{OutputFormat, PartFile, inapplicable};
use crate::columns::json;
use crate::context::Context;
use crate::error::Result;
use crate::job::{self, Compression, Job};
use crate::properties::compresses_by_record;
use crate::store::StagedWriter;

/// The writer for the job's files, which have the columns in `schema`. `registered` finds a Rust format.
pub(crate) fn writer(
    job: &Job,
    schema: &SchemaRef,
    registered: impl FnOnce(&str) -> Result<Arc<dyn OutputFormat>>,
) -> Result<Arc<dyn OutputFormat>> {
    use job::OutputFormat::{Arrow, Csv, Jsonl, Parquet, Rust, Sequence, Text, Tsv};
    let (output, format) = (&job.output, &job.output.format);
    let (is_csv, codec) = (matches!(format, Csv | Tsv), output.compression.unwrap_or(Compression::None));
    let keys = [
        ("delimiter", output.delimiter.is_some(), is_csv || *format == Text),
        ("null", output.null.is_some(), is_csv || *format == Text),
        ("header", output.header.is_some(), is_csv || *format == Text),
        ("quote", output.quote.is_some(), is_csv),
        ("spreadsheet", output.spreadsheet, is_csv),
        ("compression", output.compression.is_some(), !matches!(format, Rust(_))),
    ];
    if let Some((key, ..)) = keys.into_iter().find(|(_, is_set, applies)| *is_set && !applies) {
        return Err(inapplicable(key, format, "csv"));
    }
    let lines = |extension, lines: Arc<dyn LineFormat>| Arc::new(TextOutput { extension, codec, lines });
    Ok(match format {
        Parquet => Arc::new(ParquetOutput::new(schema, output.compression.unwrap_or_default())?),
        Arrow => Arc::new(ArrowOutput::new(codec).map_err(|error| error.at("compression"))?),
        Sequence => {
            let by_record = compresses_by_record(&job.properties).unwrap_or(false);
            Arc::new(SequenceOutput::new(schema, codec, by_record).map_err(|error| error.at("format"))?)
        }
        Csv => lines(".csv", Arc::new(Delimited::quoted(output, b',')?)),
        Tsv => lines(".tsv", Arc::new(Delimited::quoted(output, b'\t')?)),
        Text => lines(".txt", Arc::new(Delimited::plain(output)?)),
        Jsonl => lines(".jsonl", Arc::new(JsonLines)),
        Rust(name) => registered(name).map_err(|error| error.at("format"))?,
    })
}

/// Turns rows into lines.
pub(crate) trait LineFormat: Send + Sync {
    /// What stands above the rows in each file.
    fn top(&self, _schema: &SchemaRef, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn write(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()>;
}

struct JsonLines;

impl LineFormat for JsonLines {
    fn write(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        json::write_lines(rows, out)
    }
}

pub(crate) struct TextOutput {
    pub extension: &'static str,
    pub codec: Compression,
    pub lines: Arc<dyn LineFormat>,
}

impl OutputFormat for TextOutput {
    fn suffix(&self) -> String {
        format!("{}{}", self.extension, self.codec.suffix())
    }

    fn create(&self, file: StagedWriter, first: &RecordBatch, _: usize, _: &Context) -> Result<Box<dyn PartFile>> {
        let (mut encoder, mut text) = (Encoder::new(self.codec, file)?, Vec::new());
        self.lines.top(first.schema_ref(), &mut text)?;
        encoder.write_all(&text)?;
        Ok(Box::new(TextPart { lines: self.lines.clone(), encoder, text }))
    }
}

struct TextPart {
    lines: Arc<dyn LineFormat>,
    encoder: Encoder<StagedWriter>,
    text: Vec<u8>,
}

impl PartFile for TextPart {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.text.clear();
        self.lines.write(rows, &mut self.text)?;
        Ok(self.encoder.write_all(&self.text)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.encoder.flush()?)
    }

    fn finish(self: Box<Self>) -> Result<StagedWriter> {
        Ok(self.encoder.finish()?)
    }
}
