//! Attempts that take time and write to the store, but compute nothing. No two give the same result.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::bucket::Link;
use crate::error::{Error, Lesson, Result};
use crate::run::Executor;
use crate::shuffle::spill::{Block, Spill};
use crate::store::{Durability, StagedWriter, StagingPlace};
use crate::task::part::Part;
use crate::task::{Attempt, Feed, Produce, Task};

pub(super) const PLANTED: &str = "a planted failure";

/// What a part file holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub run: String,
    pub attempt: String,
    pub reducer: u32,
    /// The numbers that the map attempts drew.
    pub mapped: Vec<i64>,
    /// The one that this attempt drew.
    pub reduced: i64,
}

#[derive(Clone)]
pub(super) struct Pretender {
    pub link: Link,
    /// Whether every attempt at the last reduce task fails.
    pub is_doomed: bool,
    /// For a large job, whose spills are neither written nor read.
    pub bytes_per_second: Option<u64>,
    /// The folders of the runs that it has worked on.
    pub runs: Arc<Mutex<Vec<String>>>,
}

impl Executor for Pretender {
    fn run(&self, attempt: Attempt) -> LocalBoxFuture<'static, Result<Produce>> {
        Box::pin(self.clone().pretend(attempt))
    }
}

impl Pretender {
    async fn pretend(self, attempt: Attempt) -> Result<Produce> {
        let (link, store) = (&self.link, &attempt.store);
        let run = attempt.log.parent().unwrap().parent().unwrap().to_string();
        self.runs.lock().unwrap().push(run.clone());
        let (fault, number) = (link.fault(4, 4.0), link.bucket().random.i64(0..1 << 40));
        let least = Duration::from_secs(self.bytes_per_second.map_or(0, |rate| attempt.task.bytes() / rate));
        for _ in 0..[30, 1000].get(fault.unwrap_or(9) as usize).copied().unwrap_or(1) {
            tokio::time::sleep(least + link.time(2000)).await;
            attempt.context.check()?;
        }
        let mut produce = Produce::default();
        produce.counters.add("drawn", "sum", number);
        match &attempt.task {
            _ if fault == Some(2) => return Err(Error::failed(PLANTED)),
            Task::Map { splits, .. } => {
                let object = attempt.spill_folder.join("spill");
                if fault != Some(3) && self.bytes_per_second.is_none() {
                    store.put(&object, number.to_string().into(), Durability::Cached).await?;
                }
                let (decoded, partitions) = (splits[0].length, attempt.blueprint.plan.shuffles[&0].partitions);
                let partition = (splits[0].start / decoded) as u32 % partitions;
                let blocks = vec![Block { partition, offset: 0, length: 1, rows: 1, decoded, checksum: 0 }];
                produce.feeds.push(Feed {
                    stage: 0,
                    side: 0,
                    spills: vec![Spill { object, blocks, first_keys: None }],
                });
            }
            Task::Reduce(task) if self.is_doomed && task.partitions.start > 0 => return Err(Error::failed(PLANTED)),
            Task::Reduce(task) => {
                let mut content = Content {
                    run,
                    attempt: attempt.part.attempt.clone(),
                    reducer: task.partitions.start,
                    mapped: Vec::new(),
                    reduced: number,
                };
                for spill in task.sides[0].iter().filter(|_| self.bytes_per_second.is_none()) {
                    let bytes = store.get(&spill.object).await?.ok_or(Error::replan(Lesson::LostWork, PLANTED))?;
                    content.mapped.push(serde_json::from_slice(&bytes)?);
                }
                let (place, bytes) = (&attempt.part, serde_json::to_vec(&content)?);
                let (target, upload_record) =
                    (place.output.join(&place.stem), place.upload_records.join(&place.attempt));
                let mut file = StagedWriter::create(
                    store,
                    StagingPlace { waiting_place: target.clone(), target, upload_record },
                    0,
                )?;
                file.write_all(&bytes)?;
                let staged = file.finish()?.into_future().await?;
                produce.parts.push(Part { name: place.stem.clone(), bytes: bytes.len() as u64, rows: 1, staged });
            }
        }
        Ok(produce)
    }
}
