//! The map and reduce actors, one of each for every task slot.

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::STACK_BYTES;
use crate::error::{Error, Result};
use crate::run::Executor;
use crate::task::{Attempt, Produce, Task};

/// Runs attempts on its own thread. `Attempt::run` catches panics, which would end that thread for good.
struct TaskActor;

impl Actor for TaskActor {
    type Context = SyncContext<Self>;
}

struct Run(Attempt);

impl Message for Run {
    type Result = Result<Produce>;
}

impl Handler<Run> for TaskActor {
    type Result = Result<Produce>;

    fn handle(&mut self, Run(attempt): Run, _: &mut Self::Context) -> Self::Result {
        attempt.run()
    }
}

/// A pool's mailbox has no bound; the schedule never sends more attempts than there are slots.
pub(super) struct Slots {
    mappers: Addr<TaskActor>,
    reducers: Addr<TaskActor>,
}

impl Slots {
    pub(super) fn start(slots: usize) -> Self {
        let pool = |name: &'static str| {
            let thread = move || std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
            SyncArbiter::start_with_thread_builder(slots, thread, || TaskActor)
        };
        Self { mappers: pool("map"), reducers: pool("reduce") }
    }
}

impl Executor for Slots {
    fn run(&self, attempt: Attempt) -> LocalBoxFuture<'static, Result<Produce>> {
        let pool = if let Task::Map { .. } = attempt.task { &self.mappers } else { &self.reducers };
        pool.send(Run(attempt)).map(|reply| reply.unwrap_or_else(|_| Err(Error::interrupted()))).boxed_local()
    }
}
