//! What the code in an attempt can see of it, and leave with it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{Debug, Display};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::counters::{Counter, Counters, ENGINE_GROUP};
use crate::error::{Error, Lesson, Result, unknown};
use crate::memory::KIB;
use crate::store::{Location, Store};
use crate::threads::lock;

/// An attempt's log keeps this much of its end.
const LOG_BYTES: usize = 256 * KIB;
/// More counters than this are data, which belongs in the output.
const MOST_COUNTERS: usize = 10_000;

/// One attempt at a task: its counters and log, and the job's properties and files. Clones share them.
#[derive(Clone, Default)]
pub struct Context(Arc<Shared>);

#[derive(Default)]
struct Shared {
    surroundings: Surroundings,
    counters: Mutex<Counters>,
    log: Mutex<VecDeque<u8>>,
    stopped: AtomicBool,
    /// Set by any sign of life, and cleared by whoever watches for a hang.
    has_stirred: AtomicBool,
    bytes_read: AtomicU64,
    bytes_to_read: AtomicU64,
}

/// What an attempt is told of its job and its task.
#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    pub properties: BTreeMap<String, String>,
    pub files: Option<ShippedFiles>,
}

/// The job's `files`, where the run keeps them.
#[derive(Clone)]
pub(crate) struct ShippedFiles {
    pub store: Store,
    pub folder: Location,
    pub names: Arc<[String]>,
}

impl Context {
    /// Adds to the counter that a variant of an enum names. The group is the enum's name.
    pub fn count<C: Debug>(&self, counter: C, amount: i64) {
        let group = std::any::type_name::<C>().rsplit("::").next().unwrap_or_default();
        self.count_named(group, &format!("{counter:?}"), amount);
    }

    /// Adds to a counter. Only the totals of attempts that win are reported.
    pub fn count_named(&self, group: &str, name: &str, amount: i64) {
        // The engine's own counters stay exact, whatever users call theirs.
        let group = if group == ENGINE_GROUP { "bucketmill (user)" } else { group };
        lock(&self.0.counters).add(group, name, amount);
        self.stir();
    }

    /// The counters so far.
    pub fn counters(&self) -> Counters {
        lock(&self.0.counters).clone()
    }

    /// A value from `-D` or `[properties]`, or a fact about the task, such as `mapreduce.task.partition`.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.0.surroundings.properties.get(name).map(String::as_str)
    }

    /// The content of one of the job's `files`, by its name.
    pub fn file(&self, name: &str) -> Result<Bytes> {
        let files = self.0.surroundings.files.as_ref().filter(|files| files.names.iter().any(|known| known == name));
        let Some(ShippedFiles { store, folder, .. }) = files else {
            return Err(Error::failed(unknown("file", name, self.file_names())));
        };
        let (reader, place) = (store.clone(), folder.join(name));
        let content = store.start(folder, async move { reader.get(&place).await }).wait()?;
        content
            .ok_or_else(|| Error::replan(Lesson::LostWork, format!("the shipped file {name} is missing from {folder}")))
    }

    /// Adds a line to the attempt's log, which the run's history keeps.
    pub fn log(&self, line: impl Display) {
        let mut log = lock(&self.0.log);
        log.extend(format!("{line}\n").as_bytes());
        let excess = log.len().saturating_sub(LOG_BYTES);
        log.drain(..excess);
        self.stir();
    }

    pub(crate) fn new(surroundings: Surroundings) -> Self {
        Self(Arc::new(Shared { surroundings, ..Shared::default() }))
    }

    pub(crate) fn properties(&self) -> &BTreeMap<String, String> {
        &self.0.surroundings.properties
    }

    pub(crate) fn file_names(&self) -> impl Iterator<Item = &str> {
        self.0.surroundings.files.iter().flat_map(|files| files.names.iter().map(String::as_str))
    }

    pub(crate) fn take_log(&self) -> Vec<u8> {
        std::mem::take(&mut *lock(&self.0.log)).into()
    }

    /// Adds to one of the engine's counters.
    pub(crate) fn tally(&self, counter: Counter, amount: usize) {
        lock(&self.0.counters).add(ENGINE_GROUP, counter.name(), amount as i64);
    }

    pub(crate) fn stop(&self) {
        self.0.stopped.store(true, Relaxed);
    }

    /// Fails if the attempt must not go on.
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.stopped.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Gives a sign of life, so that the attempt is not taken for hung.
    #[inline]
    pub(crate) fn stir(&self) {
        self.0.has_stirred.store(true, Relaxed);
    }

    /// Whether there has been a sign of life since the last call.
    pub(crate) fn has_stirred(&self) -> bool {
        self.0.has_stirred.swap(false, Relaxed)
    }

    pub(crate) fn expect_bytes(&self, bytes: u64) {
        self.0.bytes_to_read.store(bytes, Relaxed);
    }

    /// Notes progress through the attempt's source, and fails if the attempt must not go on.
    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        self.0.bytes_read.fetch_add(bytes, Relaxed);
        if lock(&self.0.counters).len() > MOST_COUNTERS {
            return Err(Error::bad_input(format!(
                "a task has over {MOST_COUNTERS} counters; to count by a value, make it a key"
            )));
        }
        self.stir();
        self.check()
    }

    /// How much of its source the attempt has read, from 0 to 1.
    pub(crate) fn progress(&self) -> f64 {
        match self.0.bytes_to_read.load(Relaxed) {
            0 => 0.0,
            total => (self.0.bytes_read.load(Relaxed) as f64 / total as f64).min(1.0),
        }
    }
}
