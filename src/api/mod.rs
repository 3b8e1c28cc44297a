//! What authors of Rust jobs implement, and the adapters that run it on the engine's batches.
//!
//! A component is registered once in [`Components`], and cloned for each attempt.

mod batches;
mod combiner;
mod components;
mod formats;
mod keys;
mod output;
mod record;
mod records;

pub use self::batches::{BatchMapper, BatchOutput, BatchReducer, split_words};
pub use self::combiner::Combiner;
pub use self::components::Components;
pub use self::formats::{InputFormat, InputSplit, OutputFormat, Published};
pub use self::keys::{Comparator, Partitioner};
pub use self::output::Output;
pub use self::record::Record;
pub use self::records::{Mapper, Reducer};

/// What a component's methods return. Any error fails the attempt, with its message.
pub type Fallible<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What every component must be, so that each attempt can have a copy on its own thread.
pub trait Component: Clone + Send + Sync + 'static {}

impl<T: Clone + Send + Sync + 'static> Component for T {}
