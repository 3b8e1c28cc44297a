//! Any command as a mapper, combiner or reducer.

mod archives;
mod arrow_stream;
mod group;
mod lines;
mod process;
mod stderr;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

pub(crate) use self::archives::Archives;
use self::arrow_stream::ArrowStream;
use self::lines::LineCodec;
pub(crate) use self::process::Launch;
use self::process::Process;
use crate::columns::{BATCH_BYTES, stored_bytes};
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::job::Protocol;
use crate::memory::MIB;
use crate::operator::{Emit, Function, Operator, Reduction, SortedInput, SortedRows};

/// A group up to this size reaches a reducer in one Arrow batch.
const LARGEST_WHOLE_GROUP: usize = 32 * BATCH_BYTES;

pub(crate) const LONGEST_LINE: usize = 64 * MIB;

/// What errors call a command that serves as a `mapper`, `combiner` or `reducer`.
pub(crate) fn label(role: &str, command: &str) -> String {
    format!("the {role} `{}`", excerpt(command.as_bytes()))
}

/// Rows to a program's input, and its output to rows.
pub(crate) trait Codec {
    /// The bytes for `rows`; with `None`, those that end the input.
    fn encode(&mut self, rows: Option<&RecordBatch>) -> Result<Vec<u8>>;

    /// Takes more of the program's output; with `None`, its end.
    fn decode(&mut self, bytes: Option<&[u8]>, emit: Emit) -> Result<()>;
}

/// A command as planned.
#[derive(Debug, Clone)]
pub(crate) struct Program {
    /// `mapper`, `combiner` or `reducer`, for errors.
    pub role: &'static str,
    pub command: String,
    pub protocol: Protocol,
    pub input: SchemaRef,
    pub output: SchemaRef,
}

impl Program {
    fn launch(&self, context: &Context) -> Result<Running> {
        let codec: Box<dyn Codec> = match self.protocol {
            Protocol::Arrow => Box::new(ArrowStream::new(self)?),
            Protocol::Lines | Protocol::Json => Box::new(LineCodec::new(self)),
        };
        Running::start(&Launch::new(label(self.role, &self.command), &self.command), codec, context)
    }

    /// Gives the program `batches` as one.
    fn send(&self, running: &mut Running, mut batches: Vec<RecordBatch>, emit: Emit) -> Result<()> {
        batches.retain(|batch| batch.num_rows() > 0);
        if batches.is_empty() { Ok(()) } else { running.push(concat_batches(&self.input, &batches)?, emit) }
    }

    /// An error for output that does not fit the declared columns.
    fn misfit(&self, problem: impl std::fmt::Display) -> Error {
        let remedy = if self.role == "combiner" {
            "a combiner must keep the columns that it is given"
        } else {
            "mend the program, or declare what it gives in `columns`"
        };
        let label = label(self.role, &self.command);
        Error::failed(format!("the output of {label} does not fit its columns ({remedy}): {problem}"))
    }
}

/// A command at work, with the codec for its pipes.
pub(crate) struct Running {
    process: Process,
    codec: Box<dyn Codec>,
}

impl Running {
    pub(crate) fn start(launch: &Launch, codec: Box<dyn Codec>, context: &Context) -> Result<Self> {
        Ok(Self { process: Process::start(launch, context)?, codec })
    }
}

impl Operator for Running {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        let Self { process, codec } = self;
        let bytes = if process.wants_input() { codec.encode(Some(&rows))? } else { Vec::new() };
        process.feed(&bytes, &mut |output| codec.decode(Some(output), emit))
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        let Self { process, codec } = self;
        let end = codec.encode(None)?;
        process.feed(&end, &mut |output| codec.decode(Some(output), emit))?;
        process.finish(&mut |output| codec.decode(Some(output), emit))?;
        codec.decode(None, emit)
    }
}

impl Function for Program {
    fn schema(&self) -> SchemaRef {
        self.output.clone()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.launch(context)?))
    }
}

impl Reduction for Program {
    fn schema(&self) -> SchemaRef {
        self.output.clone()
    }

    fn run(&self, input: SortedInput, context: &Context, emit: Emit) -> Result<()> {
        let mut running = self.launch(context)?;
        // The rows of a key that may go on in the next batch.
        let (mut open, mut open_bytes) = (Vec::<RecordBatch>::new(), 0);
        for sorted in input {
            let SortedRows { rows, starts } = sorted?;
            let complete = match (self.protocol, starts.last()) {
                (Protocol::Arrow, Some(last_start)) => Some(*last_start),
                (Protocol::Arrow, None) if open_bytes < LARGEST_WHOLE_GROUP => None,
                _ => Some(rows.num_rows()),
            };
            if let Some(complete) = complete {
                open.push(rows.slice(0, complete));
                self.send(&mut running, std::mem::take(&mut open), emit)?;
                open_bytes = 0;
            }
            let rest = rows.slice(complete.unwrap_or(0), rows.num_rows() - complete.unwrap_or(0));
            open_bytes += stored_bytes(&rest);
            open.push(rest);
        }
        self.send(&mut running, open, emit)?;
        running.finish(emit)
    }
}
