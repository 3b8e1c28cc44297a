//! How to run a job, whether it comes from the command line or from code.

use std::path::Path;
use std::sync::Arc;

use crate::api::Components;
use crate::error::Result;
use crate::job::Job;
use crate::memory::{Share, default_ceiling, machine_bytes, unwritten_cache};
use crate::properties;
use crate::run::Request;
use crate::run::destination::{Destination, Overwrite, OverwriteScope};
use crate::settings::Settings;
use crate::store::Location;

/// The command line's flags, for a job that is run from code. None changes the rows of a result.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Replace a finished output, once the new one is complete.
    pub overwrite: bool,
    /// How much of it to replace, which a job with `partition_by` must say. It implies `overwrite`.
    pub overwrite_scope: Option<OverwriteScope>,
    /// The budget for the process's memory, in bytes.
    pub memory: Option<u64>,
    /// Tasks at once.
    pub threads: Option<usize>,
    /// The input bytes for each map task.
    pub split_size: Option<u64>,
    /// Where shuffle data, records and history go.
    pub work: Option<String>,
    /// Workers with one id belong to one run, however late they start.
    pub run_id: Option<String>,
    /// Accept a store that has no working create-if-absent, since no other process will run the job.
    pub single_worker: bool,
}

impl Options {
    /// The settings for `job`, whose properties may change it, and what the user should be told about them.
    pub(crate) fn settings(&self, job: &mut Job) -> Result<(Settings, Vec<String>)> {
        let (tuning, mut notices) = properties::apply(job)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let inputs = job.named_inputs().flat_map(|(.., input)| input.path.as_slice().iter().chain(&input.manifest));
        let is_in_bucket = |path: &String| Location::parse(path, Path::new("")).is_ok_and(|place| !place.is_local());
        // Tasks that use a bucket wait for it at their start and end, so a few more keep the cores busy.
        let spare =
            if inputs.chain(&job.output.path).chain(&self.work).any(is_in_bucket) { (cores / 4).max(2) } else { 0 };
        let threads = self.threads.unwrap_or(cores + spare);
        let machine = machine_bytes();
        let ceiling = self.memory.map_or_else(|| machine.clone().map(default_ceiling), Ok)?;
        let (memory, slots) = Share::divide(ceiling, threads)?;
        if slots < threads && self.threads.is_some() {
            notices.push(format!("--memory has room for {slots} of the {threads} tasks at once"));
        }
        let split_size = self.split_size.map(|size| size.max(1));
        Ok((
            Settings {
                slots,
                memory,
                split_size,
                unwritten_cache: machine.map_or(0, unwritten_cache),
                least_map_buffer: 0,
                tuning,
            },
            notices,
        ))
    }

    pub(crate) fn destination(&self, job: &Job) -> Result<Destination> {
        let work = self.work.as_ref().map(|work| Location::parse(work, Path::new(""))).transpose()?;
        Destination::of(job, work.as_ref())
    }

    pub(crate) fn request(&self, job: Job, components: Arc<Components>) -> Result<Request> {
        let may_replace = self.overwrite || self.overwrite_scope.is_some();
        Ok(Request {
            destination: self.destination(&job)?,
            job: Arc::new(job),
            components,
            overwrite: if may_replace { Overwrite::Replace(self.overwrite_scope) } else { Overwrite::Refuse },
            run_id: self.run_id.clone().filter(|id| !id.is_empty()),
            is_single_worker: self.single_worker,
        })
    }
}
