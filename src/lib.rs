//! MapReduce for data in buckets. `docs/architecture.md` explains how the parts fit together.

#![warn(missing_docs, unreachable_pub, clippy::undocumented_unsafe_blocks)]

// Each group of modules imports only from the groups above it.

mod counters;
mod error;
mod memory;

mod api;
mod columns;
mod job;
mod settings;
mod store;

mod format;
mod shuffle;

mod function;

mod plan;

mod task;

mod run;

mod front;
mod observe;

mod actors;

pub mod cli;

#[doc(hidden)]
pub mod kernels;
#[cfg(test)]
mod schemas;

pub use counters::{Counter, Counters, ENGINE_GROUP};
pub use error::{Error, ErrorKind, Lesson, Result};
pub use run::records::{Failure, OutputFile, Report, State};
