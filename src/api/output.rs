//! Where a component puts its records.

use std::ops::Deref;

use super::Fallible;
use super::record::{Record, Writer};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::operator::Emit;

/// Takes the records that a component gives. It is also the attempt's [`Context`], for counters,
/// properties and files.
pub struct Output<'a, T> {
    context: Context,
    sink: Sink<'a, T>,
}

enum Sink<'a, T> {
    Engine {
        writer: &'a mut Writer<T>,
        emit: Emit<'a>,
    },
    /// Kept, so that a component that ignores an error cannot lose records in silence.
    Failed(Error),
    Test(Vec<T>),
}

impl<'a, T: Record> Output<'a, T> {
    /// Gives a record.
    #[inline]
    pub fn emit(&mut self, record: T) -> Fallible {
        let written = match &mut self.sink {
            Sink::Engine { writer, emit } => writer.write(&record, emit),
            Sink::Failed(error) => Err(error.clone()),
            Sink::Test(records) => {
                records.push(record);
                Ok(())
            }
        };
        written.map_err(|error| self.fail(error))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Box<dyn std::error::Error + Send + Sync> {
        self.sink = Sink::Failed(error.clone());
        error.into()
    }

    /// An output that keeps its records, to test a component by itself. See [`Mapper`](super::Mapper).
    pub fn for_test() -> Self {
        Self { context: Context::default(), sink: Sink::Test(Vec::new()) }
    }

    /// The records that an output [for a test](Self::for_test) was given.
    pub fn records(&self) -> &[T] {
        if let Sink::Test(records) = &self.sink { records } else { &[] }
    }

    /// Runs `produce`, and passes on all that it gives.
    pub(super) fn collect(
        context: &Context,
        writer: &'a mut Writer<T>,
        emit: Emit<'a>,
        produce: impl FnOnce(&mut Self) -> Fallible,
    ) -> Result<()> {
        let mut output = Self { context: context.clone(), sink: Sink::Engine { writer, emit } };
        let produced = produce(&mut output).map_err(Error::from);
        match output.sink {
            Sink::Engine { writer, emit } => produced.and_then(|()| writer.flush(emit)),
            Sink::Failed(error) => Err(error),
            Sink::Test(_) => Err(Error::failed("a component replaced its output")),
        }
    }
}

impl<T> Deref for Output<'_, T> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}
