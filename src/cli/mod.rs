//! The command line: flags, output and exit codes.

mod cat;
mod flags;
mod plan;
mod print;
mod run;

use std::process::ExitCode;

use clap::Parser;

use self::flags::{Cli, Command};
use crate::actors::Engine;
use crate::error::{Result, catch_panic};
use crate::observe::say;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Every panic is caught, and reported as the failure of whatever was being done.
    if std::env::var_os("BUCKETMILL_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    match catch_panic(|| execute(cli.command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error}"));
            ExitCode::from(error.exit_code())
        }
    }
}

fn execute(command: Command) -> Result<()> {
    // The process is about to end, and an orderly shutdown would wait for work that was interrupted.
    let engine = std::mem::ManuallyDrop::new(Engine::start()?);
    match command {
        Command::Run(flags) => run::run(&engine, &flags),
        Command::Plan(flags) => plan::plan(&engine, &flags),
        Command::Cat(flags) => cat::cat(&engine, &flags),
    }
}
