//! Where a component puts its records.

use std::ops::Deref;

use arrow::array::RecordBatch;
use serde::Serialize;

use super::Fallible;
use super::record::{Binding, Record, Writer};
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
        if let Sink::Test(records) = &mut self.sink {
            records.push(record);
            return Ok(());
        }
        self.emit_fields(&record)
    }

    /// Gives a record as a tuple of its fields, in their order. They may be borrowed, which saves
    /// making a `String` for each record. Fields that do not match `T`'s are an error.
    ///
    /// ```
    /// # #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    /// struct Count { word: String, n: i64 }
    ///
    /// let mut out = bucketmill::Output::<Count>::for_test();
    /// out.emit_fields(("hello", 1)).unwrap();
    /// assert_eq!(out.records(), [Count { word: "hello".into(), n: 1 }]);
    /// assert!(out.emit_fields((1, "hello")).is_err());
    /// ```
    #[inline]
    pub fn emit_fields(&mut self, fields: impl Serialize) -> Fallible {
        let written = match &mut self.sink {
            Sink::Engine { writer, emit } => writer.write(&fields, emit),
            Sink::Failed(error) => Err(error.clone()),
            Sink::Test(records) => rebuild(&fields).map(|record| records.push(record)),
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

/// The record that the engine would make of `fields`.
#[cold]
fn rebuild<T: Record>(fields: &impl Serialize) -> Result<T> {
    let (mut writer, mut record) = (Writer::<T>::new()?, None);
    let binding = Binding::<T>::of_all(&writer.schema())?;
    let mut read = |batch: RecordBatch| binding.rows(batch.columns(), 1)?.take(0).map(|read| record = Some(read));
    writer.write(fields, &mut read).and_then(|()| writer.flush(&mut read))?;
    record.ok_or_else(|| Error::failed("the fields make no record"))
}

impl<T> Deref for Output<'_, T> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}
