//! Removes all that a run no longer needs. Nothing here may happen before its parts are published or given up.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};

use super::commit::REQUESTS_AT_ONCE;
use super::ledger::{Ledger, RunFolder, is_token};
use super::monitor::Monitor;
use super::records::{Decision, Header, Outcome};
use crate::error::Result;
use crate::store::{FileInfo, OpenUpload, Staged};
use crate::task::part::Part;

/// A failure changes no result, and the next run tries again.
pub(super) async fn sweep(ledger: &Ledger, outcome: &Outcome, monitor: &Monitor) {
    if let Err(error) = remove_work(ledger, outcome).await {
        monitor.notify(format!("some work files are left for the next run or `bucketmill clean` to remove: {error}"));
    }
}

pub(super) async fn remove_work(ledger: &Ledger, outcome: &Outcome) -> Result<()> {
    let Header { staging, nonce, .. } = &ledger.header;
    if *staging != ledger.scratch() && staging.name() == nonce {
        ledger.store().delete_folder(staging).await?;
    }
    let ended = if let Decision::Commit { publish, .. } = &outcome.decision { &publish[..] } else { &[] };
    let scratch = ledger.scratch();
    let (own, others) = (ledger.store().delete_folder(&scratch), remove_scratch(&ledger.run, Some(nonce)));
    futures::try_join!(abort_uploads(ledger, ended), own, others).map(drop)
}

/// Removes the work files of the plans that lost the race for this run's number.
pub(super) async fn remove_scratch(run: &RunFolder, winner: Option<&String>) -> Result<()> {
    for nonce in run.store.folders(&run.folder).await?.iter().filter(|name| is_token(name) && Some(*name) != winner) {
        run.store.delete_folder(&run.scratch(nonce)).await?;
    }
    Ok(())
}

/// Aborts the recorded uploads, but for those of parts that are known to have `ended` one way or the other.
pub(super) async fn abort_uploads(ledger: &Ledger, ended: &[Part]) -> Result<()> {
    let (store, folder) = (ledger.store(), ledger.uploads());
    let records = if ledger.header.output.is_local() { Vec::new() } else { store.list_records(&folder).await? };
    let ended: HashSet<&str> = ended
        .iter()
        .filter_map(|part| if let Staged::Upload { owner, .. } = &part.staged { owner.as_deref() } else { None })
        .collect();
    let abort = async |record: FileInfo| {
        if !ended.contains(record.url.name())
            && let Some(upload) = store.read_record::<OpenUpload>(&record.url).await?
        {
            store.abort_upload(&upload.target, &upload.id).await?;
        }
        Result::Ok(record.url.name().to_owned())
    };
    // Only the records that were read are removed, since a slow worker may be adding one.
    let names: Result<Vec<String>> =
        futures::stream::iter(records).map(abort).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await;
    store.delete(&folder, &names?).await
}
