//! Tells who else is working on a run. The answer only saves effort: no result rests on it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use rustix::process::{Pid, test_kill_process};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Worker;
use super::ledger::Ledger;
use super::records::{Claim, Heartbeat, Outcome, Reason};
use crate::error::Result;
use crate::store::{Durability, FileInfo, Location, Store};

pub(super) const BEAT: Duration = Duration::from_secs(2);
/// A worker is taken for dead if its record stays the same while the reader writes its own this many times.
/// So an outage of the store, or the reader's own pause, makes no one seem dead.
const PATIENCE: u32 = 5;
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Alive,
    /// It removed its record, as a worker does that is told to stop.
    Left,
    Silent,
}

/// Names this boot of this machine and its namespace of process ids.
fn process_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

pub(super) fn is_known_dead(worker: &Heartbeat) -> bool {
    let is_gone = |process: Pid| test_kill_process(process) == Err(rustix::io::Errno::SRCH);
    worker.process_space.is_some()
        && Pid::from_raw(worker.process as i32).is_some_and(is_gone)
        && worker.process_space == process_space()
}

struct Peer {
    /// As it was when it was first seen.
    record: Option<Heartbeat>,
    tag: Option<Arc<str>>,
    /// The reader's own beats when the tag was new.
    changed_at: u32,
    life: Life,
}

/// One worker's place in a run, and its view of the others.
pub(super) struct Crew<'a> {
    worker: &'a Worker,
    pub id: String,
    /// For people.
    pub name: String,
    folder: Location,
    /// Those that reached the store.
    beats: Cell<u32>,
    peers: RefCell<BTreeMap<String, Peer>>,
    /// Whether it has swept the run, and written no heartbeat since.
    pub is_swept: Cell<bool>,
}

impl<'a> Crew<'a> {
    /// Writes the first heartbeat, which must come before any claim, and checks that the store can decide claims.
    pub(super) async fn join(worker: &'a Worker, ledger: &Ledger) -> Result<Self> {
        let name = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        let (id, folder) = (worker.tokens.next(), ledger.workers());
        let crew = Self {
            worker,
            id,
            name,
            folder,
            beats: Cell::new(0),
            peers: RefCell::default(),
            is_swept: Cell::new(false),
        };
        let (heartbeat, probe) = (crew.folder.join(&crew.id), ledger.scratch().join("probes").join(&crew.id));
        worker.monitor.status().heartbeat = Some(heartbeat);
        let (beaten, checked) = futures::join!(crew.beat(), worker.store.check_creation(&probe));
        match beaten.and(checked) {
            // The sweep of a run that has ended can take the probe away between two rivals.
            Err(error) if error.is_resumable() || ledger.run.read::<Outcome>().await?.is_none() => Err(error),
            _ => Ok(crew),
        }
    }

    async fn beat(&self) -> Result<()> {
        let (phase, running) = self.worker.monitor.running();
        let record = Heartbeat {
            process_space: process_space(),
            process: std::process::id(),
            beats: self.beats.get().into(),
            time: chrono::Utc::now(),
            name: self.name.clone(),
            slots: self.worker.settings.slots,
            phase,
            running,
        };
        let written = self.worker.store.write_record(&self.folder.join(&self.id), &record, Durability::Cached).await;
        self.is_swept.set(false);
        written.map(|()| self.beats.update(|beats| beats + 1))
    }

    /// Beats for as long as `work` runs. No write is left in flight, where it could land after the sweep.
    pub(super) async fn beat_during<T>(&self, work: impl Future<Output = T>) -> T {
        let ended = CancellationToken::new();
        let beat = async {
            while ended.run_until_cancelled(sleep(BEAT)).await.is_some() {
                // Trouble with the store shows in the work itself.
                let _ = self.beat().await;
            }
        };
        let work = async {
            let _end = ended.clone().drop_guard();
            work.await
        };
        futures::join!(work, beat).0
    }

    /// Brings the view up to date. A listing tells which records have changed, so each is read only once.
    pub(super) async fn look(&self) -> Result<()> {
        let (store, beats) = (&self.worker.store, self.beats.get());
        let mut files = store.list_records(&self.folder).await?;
        files.retain(|file| file.url.name() != self.id);
        let read = async |file: &FileInfo| {
            let known = self.peers.borrow().get(file.url.name()).and_then(|peer| peer.record.clone());
            if known.is_some() { Ok(known) } else { read_heartbeat(store, file).await }
        };
        let records = try_join_all(files.iter().map(read)).await?;
        let before = self.peers.take();
        let peers = files.into_iter().zip(records).map(|(file, record)| {
            let unchanged = before.get(file.url.name()).filter(|peer| peer.tag == file.etag);
            let changed_at = unchanged.map_or(self.beats.get(), |peer| peer.changed_at);
            let is_silent = beats >= changed_at + PATIENCE || record.as_ref().is_some_and(is_known_dead);
            let life = if is_silent { Life::Silent } else { Life::Alive };
            (file.url.name().to_owned(), Peer { record, tag: file.etag, changed_at, life })
        });
        self.peers.replace(peers.collect());
        Ok(())
    }

    /// As of the last look, which must have begun after the worker's claim was seen.
    pub(super) fn life(&self, id: &str) -> Life {
        if id == self.id { Life::Alive } else { self.peers.borrow().get(id).map_or(Life::Left, |peer| peer.life) }
    }

    /// This worker's position among the living, and their number.
    pub(super) fn rank(&self) -> (usize, usize) {
        let peers = self.peers.borrow();
        let living = || peers.iter().filter(|(_, peer)| peer.life == Life::Alive);
        (living().filter(|(id, _)| **id < self.id).count(), living().count() + 1)
    }

    pub(super) fn is_alone(&self) -> bool {
        self.rank().1 == 1
    }

    /// The tasks that the living can run at once.
    pub(super) fn slots(&self) -> usize {
        let peers = self.peers.borrow();
        let living = peers.values().filter(|peer| peer.life == Life::Alive).flat_map(|peer| &peer.record);
        self.worker.settings.slots + living.map(|record| record.slots).sum::<usize>()
    }

    /// The pause between two looks of a worker that has had nothing to do for `idle`. Listings cost money, so it grows
    /// with the wait and with the crew.
    pub(super) fn pause(&self, idle: Duration) -> Duration {
        (idle / 8).max(Duration::from_millis(15) * self.rank().1 as u32).min(BEAT)
    }

    /// Gives the owner of the claim that stands.
    pub(super) async fn claim_turn(&self, work: &Location, number: u32) -> Result<String> {
        let ours = Claim { worker: self.id.clone(), reason: Reason::First, deaths: 0 };
        let place = work.with_suffix(format_args!(".claim-{number}"));
        Ok(self.worker.store.create_record(&place, ours, Durability::Cached).await?.worker)
    }

    /// For work that one worker does for all. Gives what `result` finds once it is done, or `None` if this worker is to do it.
    pub(super) async fn wait_for_turn<T>(
        &self,
        work: &Location,
        result: impl AsyncFn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let started = Instant::now();
        for number in 1.. {
            let owner = self.claim_turn(work, number).await?;
            if owner == self.id {
                break;
            }
            loop {
                self.look().await?;
                if let Some(result) = result().await? {
                    return Ok(Some(result));
                }
                if self.life(&owner) != Life::Alive {
                    break;
                }
                sleep(self.pause(started.elapsed())).await;
            }
        }
        Ok(None)
    }
}

/// A power cut can leave a record that was never synced unreadable.
async fn read_heartbeat(store: &Store, file: &FileInfo) -> Result<Option<Heartbeat>> {
    Ok(store.get(&file.url).await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// The workers that have not left, and are not known to be dead.
pub(super) async fn possible_workers(ledger: &Ledger) -> Result<Vec<Heartbeat>> {
    let files = ledger.store().list_records(&ledger.workers()).await?;
    let records = try_join_all(files.iter().map(|file| read_heartbeat(ledger.store(), file))).await?;
    Ok(records.into_iter().flatten().filter(|worker| !is_known_dead(worker)).collect())
}

/// For someone outside the crew: watches the workers' records until one changes, or none can.
pub(super) async fn has_live_worker(ledger: &Ledger) -> Result<bool> {
    let (first, deadline) = (possible_workers(ledger).await?, Instant::now() + BEAT * PATIENCE);
    let mut latest = first.clone();
    while !latest.is_empty() && Instant::now() < deadline {
        sleep(LOOK_AGAIN).await;
        latest = possible_workers(ledger).await?;
        if latest.iter().any(|worker| !first.contains(worker)) {
            return Ok(true);
        }
    }
    Ok(false)
}
