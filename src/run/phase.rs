//! Gets every task of one phase done, together with whatever other workers there are.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::attempt::Launcher;
use super::board::{Board, Known, Listing};
use super::crew::{BEAT, Life};
use super::records::{Claim, Done, Failed, Outcome, Reason, Span};
use super::schedule::{Move, Rules, Schedule, Ticket};
use super::work::Work;
use crate::error::{Error, ErrorKind, Result};
use crate::task::Produce;

/// Each has already been through the client's own retries.
const STORE_TRIES: u32 = 2;
const TICK: Duration = Duration::from_millis(500);
/// How many finished tasks a worker that has finished none asks about their time.
const PACES: usize = 3;

enum Event {
    Claimed(Ticket, Result<Claim>),
    Ended(Ticket, Span, Result<Produce>),
    /// The record that stands for the attempt with this token.
    Recorded(String, Result<Done>),
    FailureRecorded(Ticket, Result<Failed>),
    Listed(Result<Listing>),
    Looked(Result<Sighting>),
}

struct Sighting {
    claims: Vec<(Ticket, Claim)>,
    done: Vec<(usize, Done)>,
}

pub(super) struct Phase<'a> {
    work: &'a Work<'a>,
    launcher: &'a Launcher<'a>,
    board: &'a Board,
    known: &'a mut Known,
    schedule: Schedule,
    /// What is waited for before the phase ends, so that nothing is written once the run is swept.
    writes: FuturesUnordered<LocalBoxFuture<'a, Event>>,
    look: Option<LocalBoxFuture<'a, Event>>,
    store_troubles: BTreeMap<Ticket, u32>,
    started: Instant,
    last_look: Instant,
    last_busy: Instant,
    is_sealed: bool,
}

impl<'a> Phase<'a> {
    pub(super) fn new(launcher: &'a Launcher<'a>, board: &'a Board, known: &'a mut Known, rules: Rules) -> Self {
        let (work, now) = (launcher.work, Instant::now());
        let mut schedule =
            Schedule::new(&work.crew.id, launcher.tasks.iter().map(|task| task.bytes()).collect(), rules);
        schedule.share(work.crew.rank(), work.worker.tokens.number());
        Self {
            work,
            launcher,
            board,
            known,
            schedule,
            writes: FuturesUnordered::new(),
            look: None,
            store_troubles: BTreeMap::new(),
            started: now,
            last_look: now,
            last_busy: now,
            is_sealed: false,
        }
    }

    /// Returns once every task is done. The records that this worker has come across are then in `known`.
    pub(super) async fn run(mut self) -> Result<()> {
        let mut ending = self.take_part().await;
        self.work.worker.monitor.stop_attempts();
        while let Some(event) = self.writes.next().await {
            if let Event::Recorded(..) | Event::FailureRecorded(..) = event {
                ending = ending.and(self.handle(event));
            }
        }
        ending
    }

    async fn take_part(&mut self) -> Result<()> {
        while self.schedule.done() < self.board.tasks && !self.is_sealed {
            while let Some(next) = self.schedule.next(self.started.elapsed()) {
                self.make(next).await?;
            }
            if !self.schedule.has_free_slot() {
                self.last_busy = Instant::now();
            }
            if self.look.is_none() && self.next_look() <= Instant::now() {
                let (board, has_company) = (self.board, self.schedule.has_company());
                let list = async move { if has_company { board.list().await } else { Ok(Listing::default()) } };
                self.look = Some(list.map(Event::Listed).boxed_local());
            }
            let tick = Instant::now() + TICK;
            let deadline = if self.look.is_some() { tick } else { tick.min(self.next_look()) };
            if let Ok(event) = timeout_at(deadline, self.next_event()).await {
                self.handle(event)?;
            }
            self.work.worker.monitor.update_phase(|phase| phase.done = self.schedule.done());
        }
        Ok(())
    }

    async fn next_event(&mut self) -> Event {
        tokio::select! {
            biased;
            Some(event) = futures::future::OptionFuture::from(self.look.as_mut()) => {
                self.look = None;
                event
            }
            Some(event) = self.writes.next() => event,
            else => std::future::pending().await,
        }
    }

    /// A busy worker looks seldom: only to notice an outcome, and to start timing those who have gone quiet.
    fn next_look(&self) -> Instant {
        let crew = self.work.crew;
        match (self.schedule.is_stale, self.schedule.has_free_slot() && self.schedule.has_company()) {
            (true, _) => self.last_look,
            (false, true) => self.last_look + crew.pause(self.last_busy.elapsed()),
            (false, false) => self.last_look + BEAT * (1 + crew.rank().1 as u32 / 4),
        }
    }

    fn name(&self, task: usize) -> String {
        self.work.ledger.header.task_name(self.launcher.phase, task)
    }

    async fn make(&mut self, next: Move) -> Result<()> {
        let board = self.board;
        match next {
            // A claim that no one is likely to contest is not worth a round trip's wait.
            Move::Claim(ticket, claim)
                if claim.reason == Reason::First && !self.schedule.has_company() && !board.folder.is_local() =>
            {
                self.start_while_claiming(ticket, claim);
                Ok(())
            }
            Move::Claim(ticket, claim) => {
                self.writes
                    .push(board.claim(ticket, claim).map(move |claim| Event::Claimed(ticket, claim)).boxed_local());
                Ok(())
            }
            Move::GiveUp(ticket @ (task, _)) => {
                if !self.known.failed.contains_key(&ticket) {
                    board.complete(self.known).await?;
                }
                let (cause, count) =
                    (self.known.failed.get(&ticket).map_or("", |it| &it.cause), self.schedule.failures(task));
                Err(Error::failed(format!("{} failed on attempt {count} of {count}: {cause}", self.name(task))))
            }
            Move::GiveUpForDeaths(task, deaths) => Err(Error::failed(format!(
                "{deaths} workers died while they ran {}; if they ran out of memory, lower --memory or give them more\n  while reading {}",
                self.name(task),
                self.launcher.tasks[task].describe(&self.work.blueprint, usize::MAX)
            ))),
        }
    }

    fn start(&mut self, ticket: Ticket, reason: Reason) {
        let attempt = self.launcher.start(ticket, reason);
        self.writes.push(attempt.map(move |(span, ending)| Event::Ended(ticket, span, ending)).boxed_local());
    }

    fn start_while_claiming(&mut self, ticket: Ticket, claim: Claim) {
        let (board, monitor) = (self.board, &self.work.worker.monitor);
        let attempt = self.launcher.start(ticket, claim.reason);
        let loss = async move {
            let loss = Some(board.claim(ticket, claim.clone()).await).filter(|it| it.as_ref().ok() != Some(&claim));
            loss.inspect(|_| monitor.stop_task(ticket.0))
        };
        let event = futures::future::join(loss, attempt).map(move |(loss, (span, ending))| match loss {
            Some(standing) => Event::Claimed(ticket, standing),
            None => Event::Ended(ticket, span, ending),
        });
        self.writes.push(event.boxed_local());
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let (board, monitor, now) = (self.board, &self.work.worker.monitor, self.started.elapsed());
        match event {
            Event::Claimed(ticket, claim) => match claim? {
                claim if claim.worker != self.work.crew.id => {
                    self.schedule.ended(ticket);
                    self.schedule.saw_claim(ticket, claim, Life::Alive, now);
                    self.schedule.is_stale = true;
                }
                _ if self.schedule.is_done(ticket.0) => self.schedule.ended(ticket),
                Claim { reason, .. } => {
                    if reason == Reason::Backup {
                        monitor.notify(format!("{} is slow, so it gets a backup attempt", self.name(ticket.0)));
                    }
                    self.start(ticket, reason);
                }
            },
            Event::Ended(ticket, ..) if self.schedule.is_done(ticket.0) => self.schedule.ended(ticket),
            Event::Ended(ticket, span, Ok(produce)) => {
                self.schedule.ended(ticket);
                self.saw_done(ticket.0);
                self.schedule.saw_pace(Duration::from_millis(span.milliseconds), span.bytes);
                let token = span.attempt.clone();
                self.writes
                    .push(board.finish(Done { span, produce }).map(|done| Event::Recorded(token, done)).boxed_local());
            }
            Event::Ended(ticket, span, Err(error)) => self.react(ticket, span, error)?,
            Event::Recorded(token, done) => {
                let done = done?;
                monitor.count(&done, done.span.attempt == token);
                self.known.done.insert(done.span.task, done);
                self.work.check_bad_records(self.launcher.phase, self.known)?;
            }
            Event::FailureRecorded(ticket, failed) => {
                self.known.failed.insert(ticket, failed?);
                self.schedule.saw_failure(ticket);
                self.schedule.ended(ticket);
            }
            Event::Listed(listing) => self.follow_up(listing?),
            Event::Looked(sighting) => {
                let (Sighting { claims, done }, crew) = (sighting?, self.work.crew);
                for (ticket, claim) in claims {
                    let life = crew.life(&claim.worker);
                    self.schedule.saw_claim(ticket, claim, life, now);
                }
                for (task, done) in done {
                    self.schedule.saw_pace(Duration::from_millis(done.span.milliseconds), done.span.bytes);
                    self.known.done.insert(task, done);
                }
                self.schedule.share(crew.rank(), self.work.worker.tokens.number());
                (self.schedule.is_stale, self.last_look) = (false, Instant::now());
            }
        }
        Ok(())
    }

    fn saw_done(&mut self, task: usize) {
        self.schedule.saw_done(task);
        self.work.worker.monitor.stop_task(task);
    }

    /// The second half of a look: who has the claims, and then whether they live.
    fn follow_up(&mut self, listing: Listing) {
        let (board, Work { crew, ledger, .. }) = (self.board, self.work);
        self.is_sealed = listing.is_sealed;
        listing.done.iter().for_each(|task| self.saw_done(*task));
        listing.failed.iter().for_each(|ticket| self.schedule.saw_failure(*ticket));
        let (mut claims, mut unread) = (Vec::new(), Vec::new());
        for ticket in listing.claims.into_iter().filter(|(task, _)| !self.schedule.is_done(*task)) {
            match self.schedule.claim_of(ticket) {
                Some(claim) => claims.push((ticket, claim.clone())),
                None => unread.push(ticket),
            }
        }
        let samples = listing.done.into_iter().take(if self.schedule.lacks_paces() { PACES } else { 0 }).collect();
        let look = async move {
            // A claim's owner wrote its heartbeat before it, so a listing that starts now has them all.
            let (read, done, (), outcome) = futures::try_join!(
                board.read_claims(unread),
                board.read_done(samples),
                crew.look(),
                ledger.run.read::<Outcome>()
            )?;
            claims.extend(read);
            outcome.map_or(Ok(Sighting { claims, done }), |_| Err(Error::interrupted()))
        };
        self.look = Some(look.map(Event::Looked).boxed_local());
    }

    /// Deals with an attempt that went wrong. An error from here ends the phase.
    fn react(&mut self, ticket: Ticket, span: Span, error: Error) -> Result<()> {
        let (monitor, name) = (&self.work.worker.monitor, self.name(ticket.0));
        let failed = Failed { span, cause: error.to_string() };
        let news =
            format!("{name} failed and will be tried again: {}", failed.cause.lines().next().unwrap_or_default());
        match error.kind() {
            ErrorKind::Failed => {
                monitor.count_failure(self.work.ledger.header.failure(self.launcher.phase, &failed));
                let recorded = self.board.fail(ticket, failed);
                self.writes.push(recorded.map(move |failed| Event::FailureRecorded(ticket, failed)).boxed_local());
            }
            ErrorKind::Unreachable => {
                let troubles = self.store_troubles.entry(ticket).or_default();
                *troubles += 1;
                if *troubles == STORE_TRIES {
                    return Err(error);
                }
                self.start(ticket, failed.span.reason);
            }
            kind => {
                if *kind == ErrorKind::BadInput {
                    monitor.count_failure(self.work.ledger.header.failure(self.launcher.phase, &failed));
                    self.known.failed.insert(ticket, failed);
                }
                return Err(error);
            }
        }
        if self.schedule.has_attempts_left(ticket.0) {
            monitor.notify(news);
        }
        Ok(())
    }
}
