//! Tells whether anyone is still working on a run. The answer only saves effort: no result rests on it.

use std::time::Duration;

use futures::future::try_join_all;
use rustix::process::{Pid, test_kill_process};
use tokio_util::sync::CancellationToken;

use super::ledger::{Ledger, random_token};
use super::records::Heartbeat;
use crate::error::Result;
use crate::store::{Durability, Location, Store};

const BEAT: Duration = Duration::from_secs(2);
/// A worker whose record does not change for this long, on the reader's clock, is taken for dead.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Names this boot of this machine and its namespace of process ids.
fn process_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// This worker's record in one run.
pub(super) struct Pulse {
    store: Store,
    place: Location,
    record: Heartbeat,
}

impl Pulse {
    pub(super) async fn start(ledger: &Ledger) -> Result<Self> {
        let record = Heartbeat { process_space: process_space(), process: std::process::id(), beats: 0 };
        let pulse = Self { store: ledger.store().clone(), place: ledger.workers().join(random_token()), record };
        pulse.store.write_record(&pulse.place, &pulse.record, Durability::Cached).await?;
        Ok(pulse)
    }

    /// Beats for as long as `work` runs. No write is left in flight, where it could land after the sweep.
    pub(super) async fn beat_during<T>(mut self, work: impl Future<Output = T>) -> T {
        let ended = CancellationToken::new();
        let beat = async {
            while ended.run_until_cancelled(tokio::time::sleep(BEAT)).await.is_some() {
                self.record.beats += 1;
                // Trouble with the store shows in the work itself.
                let _ = self.store.write_record(&self.place, &self.record, Durability::Cached).await;
            }
        };
        let work = async {
            let _end = ended.clone().drop_guard();
            work.await
        };
        tokio::join!(work, beat).0
    }
}

fn is_known_dead(worker: &Heartbeat) -> bool {
    let is_gone = |process: Pid| test_kill_process(process) == Err(rustix::io::Errno::SRCH);
    worker.process_space.is_some()
        && worker.process_space == process_space()
        && Pid::from_raw(worker.process as i32).is_some_and(is_gone)
}

async fn possible_workers(ledger: &Ledger) -> Result<Vec<Heartbeat>> {
    let (store, files) = (ledger.store(), ledger.store().list_records(&ledger.workers()).await?);
    let records = try_join_all(files.iter().map(|file| store.get(&file.url))).await?;
    // A power cut can leave a record that was never synced unreadable.
    let workers = records.iter().flatten().filter_map(|bytes| serde_json::from_slice(bytes).ok());
    Ok(workers.filter(|worker| !is_known_dead(worker)).collect())
}

/// Watches the workers' records until one changes, or none can.
pub(super) async fn has_live_worker(ledger: &Ledger) -> Result<bool> {
    let (first, deadline) = (possible_workers(ledger).await?, tokio::time::Instant::now() + PATIENCE);
    let mut latest = first.clone();
    while !latest.is_empty() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(LOOK_AGAIN).await;
        latest = possible_workers(ledger).await?;
        if latest.iter().any(|worker| !first.contains(worker)) {
            return Ok(true);
        }
    }
    Ok(false)
}
