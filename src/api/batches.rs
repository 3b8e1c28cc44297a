//! Mappers and reducers of whole Arrow batches.

use std::ops::Deref;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{Schema, SchemaRef};

use super::{Component, Fallible};
use crate::columns::{BATCH_ROWS, conform, schema_of, slices};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::operator::{Emit, Function, Operator, Reduction, SortedInput, SortedRows};

/// A [`Mapper`](super::Mapper) of Arrow batches, for speed.
///
/// ```
/// use std::sync::Arc;
///
/// use bucketmill::arrow::array::{AsArray, RecordBatch};
/// use bucketmill::arrow::datatypes::{DataType, Field, Schema};
/// use bucketmill::{BatchMapper, BatchOutput, Fallible};
///
/// #[derive(Clone)]
/// struct Words;
///
/// impl BatchMapper for Words {
///     fn schema(&self, _input: &Schema) -> Fallible<Schema> {
///         Ok(Schema::new(vec![Field::new("word", DataType::Utf8View, true)]))
///     }
///
///     fn map(&mut self, rows: RecordBatch, out: &mut BatchOutput) -> Fallible {
///         out.emit(&[Arc::new(bucketmill::split_words(rows["line"].as_string_view()))])
///     }
/// }
///
/// let lines = bucketmill::arrow::array::StringViewArray::from(vec!["to be", "or"]);
/// let mut out = BatchOutput::for_test(Words.schema(&Schema::empty())?);
/// Words.map(RecordBatch::try_from_iter([("line", Arc::new(lines) as _)])?, &mut out)?;
/// assert_eq!(out.batches()[0].num_rows(), 3);
/// # Fallible::Ok(())
/// ```
pub trait BatchMapper: Component {
    /// The columns that it gives for these. Text is `Utf8View` from an input, and `Utf8` after a shuffle.
    /// An error refuses the job.
    fn schema(&self, input: &Schema) -> Fallible<Schema>;

    /// Called before a task's first batch.
    fn setup(&mut self, _context: &Context) -> Fallible {
        Ok(())
    }

    /// Called for each batch.
    fn map(&mut self, rows: RecordBatch, out: &mut BatchOutput) -> Fallible;

    /// Called after a task's last batch.
    fn cleanup(&mut self, _out: &mut BatchOutput) -> Fallible {
        Ok(())
    }
}

/// A [`Reducer`](super::Reducer) of Arrow batches. A batch may hold many keys, and a key may span batches.
pub trait BatchReducer: Component {
    /// The columns that it gives for these. An error refuses the job.
    fn schema(&self, input: &Schema) -> Fallible<Schema>;

    /// Called before a task's first batch.
    fn setup(&mut self, _context: &Context) -> Fallible {
        Ok(())
    }

    /// Called for each batch, in order.
    fn reduce(&mut self, sorted: SortedRows, out: &mut BatchOutput) -> Fallible;

    /// Called after a task's last batch, which ends its last key.
    fn cleanup(&mut self, _out: &mut BatchOutput) -> Fallible {
        Ok(())
    }
}

/// The words of all the strings, as SQL's `unnest(words(...))` gives them. No text is copied.
pub fn split_words(strings: &StringViewArray) -> StringViewArray {
    crate::columns::text::split_words(strings).0
}

/// Takes the batches that a component gives. It is also the attempt's [`Context`].
pub struct BatchOutput<'a> {
    context: Context,
    schema: SchemaRef,
    /// `None` in a test.
    emit: Option<Emit<'a>>,
    kept: Vec<RecordBatch>,
    /// Kept, so that a component that ignores an error cannot lose rows in silence.
    error: Option<Error>,
}

impl<'a> BatchOutput<'a> {
    /// Gives a batch of the declared columns, in their order. A column of another type is cast.
    pub fn emit(&mut self, columns: &[ArrayRef]) -> Fallible {
        let sent = self.error.clone().map_or_else(|| self.send(columns), Err);
        Ok(sent.inspect_err(|error| self.error = Some(error.clone()))?)
    }

    fn send(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if columns.len() != self.schema.fields().len() {
            return Err(Error::failed(format!(
                "a component gave {} columns, but declared {}",
                columns.len(),
                self.schema.fields().len()
            )));
        }
        let rows = conform(&self.schema, columns, columns.first().map_or(0, |column| column.len()))?;
        match &mut self.emit {
            // Rows are cheaper to work on in pieces that fit the cache.
            Some(emit) => slices(&rows, BATCH_ROWS).try_for_each(emit),
            None => {
                self.kept.push(rows);
                Ok(())
            }
        }
    }

    /// An output that keeps its batches, to test a component by itself.
    pub fn for_test(schema: Schema) -> Self {
        Self { context: Context::default(), schema: schema.into(), emit: None, kept: Vec::new(), error: None }
    }

    /// The batches that an output [for a test](Self::for_test) was given.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.kept
    }

    fn collect(
        context: &Context,
        schema: &SchemaRef,
        emit: Emit<'a>,
        produce: impl FnOnce(&mut Self) -> Fallible,
    ) -> Result<()> {
        let mut output =
            Self { context: context.clone(), schema: schema.clone(), emit: Some(emit), kept: Vec::new(), error: None };
        let produced = produce(&mut output);
        output.error.map_or_else(|| Ok(produced?), Err)
    }
}

impl Deref for BatchOutput<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

/// A batch component with the columns that it declared.
pub(super) struct BatchPlan<C> {
    component: C,
    schema: SchemaRef,
}

impl<C> BatchPlan<C> {
    pub(super) fn new(component: C, declared: Fallible<Schema>) -> Result<Self> {
        let declared = declared?;
        if declared.fields().is_empty() {
            return Err(Error::refused("the component declares no columns"));
        }
        Ok(Self {
            component,
            schema: schema_of(declared.fields().iter().map(|field| (field.name(), field.data_type().clone()))),
        })
    }
}

impl<M: BatchMapper> Function for BatchPlan<M> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        let mut mapper = self.component.clone();
        mapper.setup(context)?;
        Ok(Box::new(BatchMapping { mapper, schema: self.schema.clone(), context: context.clone() }))
    }
}

struct BatchMapping<M> {
    mapper: M,
    schema: SchemaRef,
    context: Context,
}

impl<M: BatchMapper> Operator for BatchMapping<M> {
    fn push(&mut self, rows: RecordBatch, emit: Emit) -> Result<()> {
        BatchOutput::collect(&self.context, &self.schema, emit, |out| self.mapper.map(rows, out))
    }

    fn finish(&mut self, emit: Emit) -> Result<()> {
        BatchOutput::collect(&self.context, &self.schema, emit, |out| self.mapper.cleanup(out))
    }
}

impl<R: BatchReducer> Reduction for BatchPlan<R> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn run(&self, input: SortedInput, context: &Context, emit: Emit) -> Result<()> {
        let mut reducer = self.component.clone();
        BatchOutput::collect(context, &self.schema, emit, |out| {
            reducer.setup(context)?;
            for sorted in input {
                reducer.reduce(sorted?, out)?;
            }
            reducer.cleanup(out)
        })
    }
}
