//! The actor that shows progress.

use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message};

use crate::observe::progress::Progress;

const REFRESH: Duration = Duration::from_millis(100);

pub(super) struct Reporter(pub Progress);

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.run_interval(REFRESH, |reporter, _| reporter.0.refresh());
    }
}

pub(super) struct Finish;

impl Message for Finish {
    type Result = ();
}

impl Handler<Finish> for Reporter {
    type Result = ();

    fn handle(&mut self, _: Finish, context: &mut Self::Context) {
        self.0.finish();
        context.stop();
    }
}
