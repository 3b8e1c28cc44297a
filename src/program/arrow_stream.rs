//! The `arrow` protocol: an IPC stream each way.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use super::{Codec, Program};
use crate::columns::gather::compact;
use crate::columns::{conform, names, rows_per_batch, slices, stored_bytes, stored_schema};
use crate::error::{Error, Result, catch_panic, excerpt, printable};
use crate::operator::Emit;

/// Every message of a stream starts with these.
const MARKER: [u8; 4] = [0xFF; 4];

pub(super) struct ArrowStream {
    program: Program,
    /// Programs get plain strings, which every Arrow library can work with.
    sent: SchemaRef,
    writer: StreamWriter<Vec<u8>>,
    decoder: StreamDecoder,
    has_output: bool,
}

impl ArrowStream {
    pub(super) fn new(program: &Program) -> Result<Self> {
        let sent = stored_schema(&program.input);
        Ok(Self {
            program: program.clone(),
            writer: StreamWriter::try_new(Vec::new(), &sent)?,
            sent,
            decoder: StreamDecoder::new(),
            has_output: false,
        })
    }

    /// The declared columns, found by name.
    fn arrange(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let declared = &self.program.output;
        let columns: Option<Vec<ArrayRef>> = names(declared).map(|name| rows.column_by_name(name).cloned()).collect();
        let Some(columns) = columns.filter(|columns| columns.len() == rows.num_columns()) else {
            let list = |schema: &SchemaRef| printable(&names(schema).collect::<Vec<_>>().join(", "));
            return Err(Error::failed(format!(
                "it has the columns ({}), not ({})",
                list(rows.schema_ref()),
                list(declared)
            )));
        };
        conform(declared, &columns, rows.num_rows())
    }
}

impl Codec for ArrowStream {
    fn encode(&mut self, rows: Option<&RecordBatch>) -> Result<Vec<u8>> {
        match rows {
            Some(rows) if *rows.schema_ref() == self.sent => self.writer.write(rows)?,
            Some(rows) => self.writer.write(&compact(rows, &self.sent)?)?,
            None => self.writer.finish()?,
        }
        Ok(std::mem::take(self.writer.get_mut()))
    }

    fn decode(&mut self, bytes: Option<&[u8]>, emit: Emit) -> Result<()> {
        let Some(bytes) = bytes else {
            return self.decoder.finish().map_err(|_| self.program.misfit("its Arrow stream is cut short"));
        };
        // Text would be taken for the length of a huge message, and waited for.
        if !bytes.is_empty()
            && !std::mem::replace(&mut self.has_output, true)
            && !MARKER.starts_with(&bytes[..bytes.len().min(MARKER.len())])
        {
            let problem = format!("it is not an Arrow IPC stream, but starts with `{}`", excerpt(bytes));
            return Err(self.program.misfit(problem));
        }
        let mut bytes = Buffer::from(bytes);
        while !bytes.is_empty() {
            let decoded = catch_panic(|| Ok(self.decoder.decode(&mut bytes)?))
                .and_then(|rows| rows.map(|rows| self.arrange(&rows)).transpose());
            if let Some(rows) = decoded.map_err(|error| self.program.misfit(error))? {
                slices(&rows, rows_per_batch(rows.num_rows(), stored_bytes(&rows))).try_for_each(&mut *emit)?;
            }
        }
        Ok(())
    }
}
