//! MapReduce for data in buckets.
//!
//! A program that embeds this library registers its [`Components`], and then either gets the whole
//! `bucketmill` command line from [`main`], with job files that name them, or builds a [`job::Job`] and
//! passes it to [`run()`].
//!
//! | Hadoop | Here |
//! |---|---|
//! | `Mapper`, `Reducer` | [`Mapper`] and [`Reducer`], or [`BatchMapper`] and [`BatchReducer`] |
//! | combiner | [`Combiner`], or any reducer that keeps its columns |
//! | `Partitioner` | [`Partitioner`] |
//! | sort and grouping comparators | [`Comparator`] |
//! | `InputFormat`, `RecordReader` | [`InputFormat`] |
//! | `OutputFormat`, `RecordWriter`, `OutputCommitter` | [`OutputFormat`] |
//! | `Writable` | any serde struct: see [`Record`] |
//! | `Context`, counters, the distributed cache | [`Context`] |
//!
//! Word count, as a whole program:
//!
//! ```no_run
#![doc = include_str!("../examples/wordcount/wordcount.rs")]
//! ```

#![warn(missing_docs, unreachable_pub, clippy::undocumented_unsafe_blocks)]

// Each group of modules imports only from the groups above it.

mod counters;
mod error;
mod memory;
mod threads;

mod columns;
pub mod job;
mod settings;

mod properties;
mod store;

mod context;

mod operator;

mod format;
mod mysql;
mod program;
mod shuffle;

mod function;
mod streaming;

mod api;

mod plan;

mod task;

mod run;

mod front;
mod observe;

mod actors;

mod cli;
mod embedded;
#[doc(hidden)]
pub mod kernels;
#[cfg(test)]
mod schemas;

/// The release of Arrow that batches come from.
pub use arrow;
/// The allocator of the `bucketmill` binary. Jobs allocate heavily, so a program is faster with it as its `#[global_allocator]`.
pub use mimalloc::MiMalloc as Allocator;

pub use self::api::*;
pub use self::cli::main;
pub use self::context::Context;
pub use self::counters::{Counter, Counters, ENGINE_GROUP, USER_GROUP};
pub use self::embedded::run;
pub use self::error::{Error, ErrorKind, Lesson, Result};
pub use self::front::options::Options;
pub use self::operator::SortedRows;
pub use self::run::destination::OverwriteScope;
pub use self::run::report::{Failure, OutputFile, PhaseReport, Report, State, WorkerReport};
