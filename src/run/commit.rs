//! Carries out a run's outcome. Any worker may do it, and every step can be repeated.

use std::collections::{HashMap, HashSet};

use chrono::Utc;
use futures::{StreamExt, TryStreamExt};

use super::crew::Crew;
use super::destination::{SUCCESS, folder_of, is_part, list_output};
use super::ledger::Ledger;
use super::records::{Closed, Decision, Outcome, Verdict};
use super::report::{OutputFile, Report, State};
use super::sweep::{abort_uploads, sweep};
use super::{Worker, table};
use crate::api::Published;
use crate::error::{Error, ErrorKind, Result};
use crate::store::remove_if_empty;
use crate::task::part::Part;

pub(super) const REQUESTS_AT_ONCE: usize = 16;

const TURN: &str = "commit";

/// The outcome that stands.
pub(super) struct Decided {
    pub outcome: Outcome,
    /// Taken while the outcome was written, by a worker that has the turn to carry it out.
    look: Option<Look>,
}

impl From<Outcome> for Decided {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, look: None }
    }
}

/// How far a run has got since its outcome.
#[derive(Clone, Default)]
struct Look {
    is_closed: bool,
    verdict: Option<Verdict>,
    /// The verdict for a part that another job has put in the output.
    clash: Option<Verdict>,
}

/// Proposes an outcome. A worker that is alone gets ready meanwhile to carry it out.
pub(super) async fn decide(ledger: &Ledger, ours: Outcome, crew: &Crew<'_>) -> Result<Decided> {
    if !crew.is_alone() {
        return ledger.run.decide(ours).await.map(Decided::from);
    }
    let turn = ledger.scratch().join(TURN);
    let (outcome, owner, clash) =
        futures::join!(ledger.run.decide(ours.clone()), crew.claim_turn(&turn, 1), survey(ledger, &ours.decision));
    let outcome = outcome?;
    let is_ready = (outcome.decided, &outcome.decision) == (ours.decided, &ours.decision)
        && owner.is_ok_and(|owner| owner == crew.id);
    Ok(Decided { outcome, look: clash.ok().filter(|_| is_ready).map(|clash| Look { clash, ..Look::default() }) })
}

/// Sees to it that the run is published or abandoned, and closed. One worker does that while the others wait, since
/// each would take the marker away for a moment.
pub(super) async fn conclude(ledger: &Ledger, decided: &Decided, crew: &Crew<'_>, worker: &Worker) -> Result<Report> {
    let (Decided { outcome, look }, run) = (decided, &ledger.run);
    if let Some(look) = look {
        return carry_out(ledger, outcome, look.clone(), crew, worker).await;
    }
    if let Some(report) = crew.wait_for_turn(&ledger.scratch().join(TURN), async || closed_report(ledger).await).await?
    {
        return Ok(report);
    }
    let (closed, verdict, clash) =
        futures::try_join!(run.read::<Closed>(), run.read::<Verdict>(), survey(ledger, &outcome.decision))?;
    // The two reads may have been answered in either order.
    let verdict = if closed.is_some() { run.read().await? } else { verdict };
    carry_out(ledger, outcome, Look { is_closed: closed.is_some(), verdict, clash }, crew, worker).await
}

/// The report of a run that is closed.
pub(super) async fn closed_report(ledger: &Ledger) -> Result<Option<Report>> {
    if ledger.run.read::<Closed>().await?.is_some() { ledger.run.read().await } else { Ok(None) }
}

/// Checks that the plan stands, and looks for a clash. That spares another job's output the loss of its marker, and a
/// visit from these parts.
async fn survey(ledger: &Ledger, decision: &Decision) -> Result<Option<Verdict>> {
    let clash = async {
        match decision {
            Decision::Commit { publish, .. } => Ok(inspect(ledger, publish).await?.1),
            Decision::Abort { .. } => Ok(None),
        }
    };
    let (standing, clash) = futures::try_join!(ledger.run.ledger(), clash)?;
    if standing.is_none_or(|standing| standing.header.nonce != ledger.header.nonce) {
        return Err(Error::failed(
            "the run's plan was removed or replaced while it ran, so nothing was published; run the job again",
        ));
    }
    Ok(clash)
}

async fn carry_out(ledger: &Ledger, outcome: &Outcome, look: Look, crew: &Crew<'_>, worker: &Worker) -> Result<Report> {
    let (run, header) = (&ledger.run, &ledger.header);
    let (verdict, publish, remove) = match &outcome.decision {
        Decision::Abort { cause, .. } => (Verdict::Void { cause: cause.clone() }, &[][..], &[][..]),
        Decision::Commit { publish, remove, load } => {
            let verdict = match (look.verdict, &header.table) {
                (Some(verdict), _) => verdict,
                (None, Some(table)) => run.decide(table::load(ledger, table, load, worker).await?).await?,
                (None, None) if let Some(void) = look.clash => run.decide(void).await?,
                (None, None) => run.decide(publish_parts(ledger, publish, remove).await?).await?,
            };
            (verdict, &publish[..], &remove[..])
        }
    };
    let settle = async {
        if header.table.is_some() {
            // Once the run is closed, the same command appends again. So little is left for after that.
            sweep(ledger, outcome, &worker.monitor).await;
        } else if !look.is_closed {
            tell_committer(ledger, worker, publish, verdict == Verdict::Ok).await?;
            settle_output(ledger, &verdict, publish, remove).await?;
        }
        Ok(())
    };
    let close = async {
        // The report counts only once the run is closed.
        let ((), report) = futures::try_join!(settle, run.decide(report(ledger, outcome, verdict.clone(), publish)))?;
        run.decide(Closed { closed: Utc::now() }).await.map(|_| report)
    };
    let sweep_early = async {
        // No step that is left needs a work file, and no one waits on this worker's turn.
        if verdict == Verdict::Ok && crew.is_alone() && header.committer.is_none() && header.table.is_none() {
            crew.is_swept.set(true);
            sweep(ledger, outcome, &worker.monitor).await;
        }
    };
    futures::join!(close, sweep_early).0
}

/// Makes the parts visible, and judges what the output then holds.
async fn publish_parts(ledger: &Ledger, publish: &[Part], remove: &[String]) -> Result<Verdict> {
    let (store, output) = (ledger.store(), &ledger.header.output);
    if !remove.is_empty() {
        store.delete(output, &[SUCCESS.to_owned()]).await?;
    }
    let publish_one = |part: &'_ Part| {
        let (staged, target) = (part.staged.clone(), output.join(&part.name));
        async move { store.publish(&staged, &target).await }
    };
    futures::stream::iter(publish).map(publish_one).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
    let (missing, foreign) = inspect(ledger, publish).await?;
    Ok(foreign.or(missing).unwrap_or(Verdict::Ok))
}

/// The verdict for a part that is missing from the output, and the one for a part that another job put there.
async fn inspect(ledger: &Ledger, publish: &[Part]) -> Result<(Option<Verdict>, Option<Verdict>)> {
    let output = &ledger.header.output;
    let (theirs, found) = futures::try_join!(with_others_files(ledger, publish), list_output(ledger.store(), output))?;
    let found: HashMap<String, u64> = found.into_iter().collect();
    let expected: HashSet<&String> = publish.iter().map(|part| &part.name).chain(&ledger.header.replaces).collect();
    let missing = publish.iter().find(|part| found.get(&part.name) != Some(&part.bytes));
    let foreign = found.keys().filter(|name| is_part(name) && !expected.contains(name)).chain(&theirs).min();
    let lost = |part: &Part| format!("{} was lost before it was published in {output}; run the job again", part.name);
    let clash = |name| format!("another job wrote {name} to {output} during this run; give each job its own output");
    Ok((
        missing.map(|part| Verdict::Void { cause: lost(part) }),
        foreign.map(|name| Verdict::Void { cause: clash(name) }),
    ))
}

/// The parts whose names are taken by files that are not this run's.
async fn with_others_files(ledger: &Ledger, parts: &[Part]) -> Result<Vec<String>> {
    let look = |part: &'_ Part| {
        let Part { name, staged, .. } = part.clone();
        async move {
            let is_ours = ledger.store().is_published(&staged, &ledger.header.output.join(&name)).await?;
            Ok((is_ours == Some(false)).then_some(name))
        }
    };
    let shared = parts.iter().filter(|_| ledger.header.has_plain_names);
    let looks = futures::stream::iter(shared).map(look).buffer_unordered(REQUESTS_AT_ONCE);
    looks.try_filter_map(|name| std::future::ready(Ok(name))).try_collect().await
}

/// Lets a Rust output format do its own part of the commit or the abort.
async fn tell_committer(ledger: &Ledger, worker: &Worker, publish: &[Part], is_committed: bool) -> Result<()> {
    let Some(name) = &ledger.header.committer else { return Ok(()) };
    let format = worker.request.components.output_formats.get("output format", name);
    let files = publish.iter().filter(|_| is_committed).map(|part| part.name.clone()).collect();
    let published = Published { output: ledger.header.output.to_string(), run_id: ledger.header.nonce.clone(), files };
    match ledger.store().blocking(move || format?.conclude(&published, is_committed)).await {
        // The run is decided, so all that is left is to try again.
        Err(error) if is_committed => {
            return Err(Error::new(ErrorKind::Denied, format!("the output format `{name}` could not commit: {error}")));
        }
        Err(error) => worker.monitor.notify(format!("the output format `{name}` could not abort: {error}")),
        Ok(()) => {}
    }
    Ok(())
}

/// Leaves one whole output: the new one or, after a void verdict, whatever was there.
async fn settle_output(ledger: &Ledger, verdict: &Verdict, publish: &[Part], remove: &[String]) -> Result<()> {
    let (store, output) = (ledger.store(), &ledger.header.output);
    let without_marker = |names: &[String]| names.iter().filter(|name| *name != SUCCESS).cloned().collect::<Vec<_>>();
    let unwanted = match verdict {
        Verdict::Ok => without_marker(remove),
        Verdict::Void { .. } if publish.is_empty() => Vec::new(),
        Verdict::Void { .. } => {
            // A slow publisher must not bring back a part that has been removed.
            abort_uploads(ledger, &[]).await?;
            let theirs = with_others_files(ledger, publish).await?;
            publish.iter().map(|part| part.name.clone()).filter(|name| !theirs.contains(name)).collect()
        }
    };
    store.delete(output, &unwanted).await?;
    let folders: HashSet<&str> =
        unwanted.iter().map(|name| folder_of(name)).filter(|folder| !folder.is_empty()).collect();
    folders.into_iter().for_each(|folder| remove_if_empty(&output.join(folder), output));
    let is_whole = *verdict == Verdict::Ok
        || (remove.iter().any(|name| name == SUCCESS)
            && list_output(store, output)
                .await?
                .into_iter()
                .map(|(name, _)| name)
                .eq(without_marker(&ledger.header.replaces)));
    if is_whole { store.put_marker(&output.join(SUCCESS)).await } else { Ok(()) }
}

fn report(ledger: &Ledger, outcome: &Outcome, verdict: Verdict, publish: &[Part]) -> Report {
    let (state, files, error) = match verdict {
        Verdict::Ok => (State::Succeeded, publish, None),
        Verdict::Void { cause } => (State::Failed, &[][..], Some(cause)),
    };
    let file = |part: &Part| OutputFile { name: part.name.clone(), bytes: part.bytes, rows: part.rows };
    let (counters, failures, files) =
        (outcome.counters.clone(), outcome.failures.clone(), files.iter().map(file).collect());
    Report {
        state,
        finished: Some(Utc::now()),
        counters,
        failures,
        files,
        error,
        ..Report::so_far(ledger, &outcome.accounts)
    }
}
