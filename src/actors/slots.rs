//! The actors that map and reduce, one for every task slot.

use std::sync::{Arc, Mutex};

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use futures::future::LocalBoxFuture;

use super::STACK_BYTES;
use crate::error::{Error, Result};
use crate::run::Executor;
use crate::task::{Attempt, Produce};
use crate::threads::lock;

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

/// The actors that are idle. One is started whenever there is none, so an attempt that never ends costs no slot.
/// The same actors map and reduce, which lets a later phase use the memory that an earlier one freed.
#[derive(Default)]
pub(super) struct Slots(Arc<Mutex<Vec<Addr<TaskActor>>>>);

impl Executor for Slots {
    fn run(&self, attempt: Attempt) -> LocalBoxFuture<'static, Result<Produce>> {
        let (idle, thread) =
            (self.0.clone(), || std::thread::Builder::new().name("task".to_owned()).stack_size(STACK_BYTES));
        let actor = lock(&idle).pop();
        let actor = actor.unwrap_or_else(|| SyncArbiter::start_with_thread_builder(1, thread, || TaskActor));
        let reply = actor.send(Run(attempt));
        Box::pin(async move {
            let produce = reply.await.map_err(|_| Error::interrupted())?;
            lock(&idle).push(actor);
            produce
        })
    }
}
