//! The contract between the engine and the code that it runs on rows: batches in, batches out.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::counters::{Counter, Counters, ENGINE_GROUP};
use crate::error::{Error, Result};

/// Takes the batches that a reader or an operator gives.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// A mapper, combiner or reducer as planned. Each attempt starts an [`Operator`] from it.
pub(crate) trait Function: Send + Sync {
    /// The columns that its operators give.
    fn schema(&self) -> SchemaRef;

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>>;
}

/// A [`Function`] at work in one attempt.
pub(crate) trait Operator {
    fn push(&mut self, batch: RecordBatch, emit: Emit) -> Result<()>;

    /// Gives up the rows that it holds. A combiner is flushed before each spill; a reducer, only
    /// when every key that it has seen is complete.
    fn flush(&mut self, _emit: Emit) -> Result<()> {
        Ok(())
    }

    /// Called once, after the last batch.
    fn finish(&mut self, emit: Emit) -> Result<()> {
        self.flush(emit)
    }

    /// The memory that a flush would free.
    fn held_bytes(&self) -> usize {
        0
    }
}

/// Passes a batch through each operator in turn.
pub(crate) fn push_through(operators: &mut [Box<dyn Operator>], batch: RecordBatch, emit: Emit) -> Result<()> {
    match operators.split_first_mut() {
        _ if batch.num_rows() == 0 => Ok(()),
        Some((first, rest)) => first.push(batch, &mut |batch| push_through(rest, batch, emit)),
        None => emit(batch),
    }
}

/// Finishes each operator in turn, and passes what it still held through the rest.
pub(crate) fn finish_all(mut operators: &mut [Box<dyn Operator>], emit: Emit) -> Result<()> {
    while let Some(first) = operators.split_off_first_mut() {
        first.finish(&mut |batch| push_through(operators, batch, emit))?;
    }
    Ok(())
}

/// One attempt's counters and progress, and the way to stop it. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Context(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    counters: Mutex<Counters>,
    stopped: AtomicBool,
    bytes_read: AtomicU64,
    bytes_to_read: AtomicU64,
}

impl Context {
    pub(crate) fn count(&self, counter: Counter, amount: usize) {
        self.counters().add(ENGINE_GROUP, counter.name(), amount as i64);
    }

    pub(crate) fn counters(&self) -> MutexGuard<'_, Counters> {
        self.0.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn stop(&self) {
        self.0.stopped.store(true, Relaxed);
    }

    pub(crate) fn expect_bytes(&self, bytes: u64) {
        self.0.bytes_to_read.store(bytes, Relaxed);
    }

    /// Notes progress through the attempt's source, and fails if the attempt was told to stop.
    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        self.0.bytes_read.fetch_add(bytes, Relaxed);
        if self.0.stopped.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// How much of its source the attempt has read, from 0 to 1.
    pub(crate) fn progress(&self) -> f64 {
        match self.0.bytes_to_read.load(Relaxed) {
            0 => 0.0,
            total => (self.0.bytes_read.load(Relaxed) as f64 / total as f64).min(1.0),
        }
    }
}
