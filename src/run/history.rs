//! Reads runs from the store, finished or not, for someone who is no worker. It writes nothing.

use std::collections::HashMap;
use std::sync::Mutex;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::board::{Board, Known, SEALED};
use super::commit::{REQUESTS_AT_ONCE, closed_report};
use super::crew::possible_workers;
use super::destination::{Destination, WORK_FOLDER};
use super::ledger::{Ledger, RunFolder, run_number};
use super::records::{Account, Failed, Outcome, Shares, Span};
use super::report::Report;
use crate::error::{Error, Result};
use crate::store::{Location, Store};
use crate::threads::lock;

/// How far below a location runs are looked for.
const DEEPEST: usize = 12;

/// All that is known of one run.
#[derive(Serialize)]
pub(crate) struct RunView {
    pub report: Report,
    /// For each phase that has started.
    #[serde(serialize_with = "unpacked")]
    pub accounts: Vec<Account>,
    /// The attempts under way in the last of those.
    pub running: Vec<Span>,
    /// The names of the files in the run's `logs` folder.
    pub logs: Vec<String>,
}

/// A record packs a long list of attempts, which a browser could not read.
fn unpacked<S: serde::Serializer>(accounts: &[Account], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Plain<'a> {
        won: &'a [Span],
        failed: &'a [Failed],
        partition_bytes: &'a [u64],
    }
    serializer.collect_seq(accounts.iter().map(|it| Plain {
        won: &it.won,
        failed: &it.failed,
        partition_bytes: &it.partition_bytes,
    }))
}

pub(crate) struct History {
    pub store: Store,
    /// By run, the records of the phase that is open. They never change, so each is read once.
    open_phases: Mutex<HashMap<Location, (Location, Known)>>,
}

impl History {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, open_phases: Mutex::default() }
    }

    /// The folder of an output's latest run, or of the one with this number.
    pub(crate) async fn run_of(&self, destination: &Destination, number: Option<u32>) -> Result<Location> {
        let mut runs = RunFolder::all(&self.store, &destination.work).await?;
        if let Some((number, latest)) = number.zip(runs.first().map(|run| run.number)) {
            runs.retain(|run| run.number == number);
            if runs.is_empty() {
                return Err(Error::refused(format!(
                    "{} has no run {number}; its latest is {latest}",
                    destination.url()
                )));
            }
        }
        Ok(RunFolder::first_of(runs, |_| true).await?.ok_or_else(|| destination.has_no_runs())?.run.folder)
    }

    /// The folders of the runs below `root`. Tables can have very many folders, and work files are never in those.
    pub(crate) async fn runs_below(&self, root: &Location) -> Result<Vec<Location>> {
        let (mut level, mut runs) = (vec![root.clone()], Vec::new());
        for _ in 0..DEEPEST {
            let list = |folder: Location| async move { self.store.folders(&folder).await.map(|names| (folder, names)) };
            let listings = futures::stream::iter(std::mem::take(&mut level)).map(list).buffered(REQUESTS_AT_ONCE);
            for (folder, names) in listings.try_collect::<Vec<_>>().await? {
                let is_work =
                    folder.folders().any(|name| name == WORK_FOLDER) || folder.name() == WORK_FOLDER || folder == *root;
                let has_runs = names.iter().any(|name| run_number(name).is_some());
                for name in names {
                    match run_number(&name) {
                        _ if folder.join(&name).resolved().below(root).is_none() => {}
                        Some(_) => runs.push(folder.join(name)),
                        None if (name.contains('=') && !is_work) || (has_runs && name == "ids") => {}
                        None => level.push(folder.join(name)),
                    }
                }
            }
        }
        Ok(runs)
    }

    async fn ledger(&self, folder: &Location) -> Result<Option<Ledger>> {
        let Some((work, number)) = folder.parent().zip(run_number(folder.name())) else { return Ok(None) };
        RunFolder::new(&self.store, &work, number).ledger().await
    }

    /// A run's report, with nothing of its progress if it is unfinished. `None` if it has no plan.
    pub(crate) async fn glance(&self, folder: &Location) -> Result<Option<Report>> {
        let Some(ledger) = self.ledger(folder).await? else { return Ok(None) };
        Ok(Some(closed_report(&ledger).await?.unwrap_or_else(|| Report::so_far(&ledger, &[]))))
    }

    pub(crate) async fn view(&self, folder: &Location) -> Result<RunView> {
        let ledger =
            self.ledger(folder).await?.ok_or_else(|| Error::refused(format!("there is no run at {folder}")))?;
        let logs = self.store.list_records(&folder.join("logs")).await?;
        let logs = logs.iter().map(|file| file.url.name().to_owned()).collect();
        let mut outcome = ledger.run.read::<Outcome>().await?;
        let mut accounts = Vec::new();
        if outcome.is_none() {
            // If the run ends meanwhile, its work files go.
            (accounts, outcome) = (self.accounts(&ledger).await?, ledger.run.read().await?);
        }
        let accounts = outcome.map_or(accounts, |outcome| outcome.accounts);
        if let Some(report) = closed_report(&ledger).await? {
            lock(&self.open_phases).remove(folder);
            return Ok(RunView { report, accounts, running: Vec::new(), logs });
        }
        let (mut report, mut running) = (Report::so_far(&ledger, &accounts), Vec::new());
        for mut heartbeat in possible_workers(&ledger).await? {
            let ended = |open: &Account, span: &Span| {
                open.won.iter().any(|won| won.task == span.task)
                    || open.failed.iter().any(|it| it.span.attempt == span.attempt)
            };
            let open = accounts.last().filter(|_| heartbeat.phase + 1 == accounts.len());
            heartbeat.running.retain(|span| open.is_some_and(|open| !ended(open, span)));
            let worker = report.worker(&heartbeat.name);
            (worker.running, worker.last_seen) = (heartbeat.running.len(), Some(heartbeat.time));
            running.extend(heartbeat.running);
        }
        Ok(RunView { report, accounts, running, logs })
    }

    /// Those of the sealed phases, then that of the open one.
    async fn accounts(&self, ledger: &Ledger) -> Result<Vec<Account>> {
        #[derive(Deserialize)]
        struct Sealed {
            account: Account,
            next: Shares,
        }
        let (mut accounts, mut shares) = (Vec::new(), Shares::default());
        for (index, phase) in ledger.header.phases.iter().enumerate() {
            let (folder, Shares { tasks, partition_bytes, .. }) = (ledger.phase(index), shares);
            if let Some(Sealed { account, next }) = self.store.read_record(&folder.join(SEALED)).await? {
                accounts.push(Account { partition_bytes, ..account });
                shares = next;
                continue;
            }
            let open_phases = || lock(&self.open_phases);
            let cached = open_phases().remove(&ledger.run.folder).filter(|(phase, _)| *phase == folder);
            let (mut known, tasks) =
                (cached.map(|(_, known)| known).unwrap_or_default(), phase.map_tasks.unwrap_or(tasks.len()));
            Board { store: self.store.clone(), folder: folder.clone(), tasks }.complete(&mut known).await?;
            known.done.values_mut().for_each(|done| (done.produce.feeds, done.produce.parts) = Default::default());
            accounts.push(Account { partition_bytes, ..known.clone().sum_up(tasks).1 });
            open_phases().insert(ledger.run.folder.clone(), (folder, known));
            break;
        }
        Ok(accounts)
    }
}
