//! The flags, and the job and settings that they add up to.

use std::num::NonZeroU16;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::history::{CleanFlags, StatusFlags, UiFlags};
use crate::error::{Error, Result};
use crate::front::job_file::{JobFile, Overrides};
use crate::front::options::Options;
use crate::job::{Format, Job};
use crate::observe::say;
use crate::run::destination::{Overwrite, OverwriteScope};
use crate::settings::Settings;

/// MapReduce for data in buckets.
#[derive(Parser)]
#[command(name = "bucketmill", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a job, join it or resume it
    #[command(
        after_help = "Example:\n  bucketmill run job.toml --input s3://logs/2026 --output s3://reports/pages\n\n\
        Exit codes:\n  0 committed, 1 failed, 2 refused before any work, 75 interrupted (the same command resumes)"
    )]
    Run(RunFlags),
    /// Run a Hadoop Streaming job, with Hadoop's own arguments
    #[command(disable_help_flag = true)]
    Streaming {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Show a job's files, splits, columns, stages and likely cost, without writing anything
    #[command(after_help = "Example:\n  bucketmill plan job.toml --param day=2026-01-31")]
    Plan(PlanFlags),
    /// Print a file, folder or glob that a job could read
    #[command(after_help = "Example:\n  bucketmill cat s3://reports/pages --limit 10")]
    Cat(CatFlags),
    /// Abandon an output's unfinished run, and remove its work files and open uploads
    #[command(after_help = "Example:\n  bucketmill clean s3://reports/pages")]
    Clean(CleanFlags),
    /// Show the progress, workers, counters and failures of an output's latest run
    #[command(after_help = "Example:\n  bucketmill status s3://reports/pages")]
    Status(StatusFlags),
    /// Serve a web page of the runs under a location
    #[command(after_help = "Example:\n  bucketmill ui s3://reports")]
    Ui(UiFlags),
    /// Print a script that completes commands in your shell
    #[command(
        after_help = "Example:\n  bucketmill completions bash > ~/.local/share/bash-completion/completions/bucketmill"
    )]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct JobFlags {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Read this file, folder or glob in place of the job file's; may be repeated
    #[arg(long, env = "BUCKETMILL_INPUT", value_name = "URL")]
    input: Vec<String>,
    /// Write to this folder in place of the job file's
    #[arg(long, env = "BUCKETMILL_OUTPUT", value_name = "URL", hide_env_values = true)]
    output: Option<String>,
    /// Fill ${NAME} in the job file's strings
    #[arg(long, env = "BUCKETMILL_PARAM", value_name = "NAME=VALUE", value_parser = assignment, hide_env_values = true)]
    param: Vec<(String, String)>,
    /// Replace a finished output, once the new one is complete; with partition_by, all of it or the folders that get rows
    #[arg(long, env = "BUCKETMILL_OVERWRITE", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        default_value = "false", hide_default_value = true, value_name = "all|partitions", value_parser = overwrite, action = clap::ArgAction::Set)]
    overwrite: Overwrite,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(Args)]
pub(super) struct EngineFlags {
    /// The budget for the process's memory [default: 60% of the cgroup limit or RAM]
    #[arg(long, env = "BUCKETMILL_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Tasks at once [default: the cores that the process may use, and a few more with a bucket]
    #[arg(long, env = "BUCKETMILL_THREADS", value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Input bytes for each map task [default: 128MiB; less if cores would idle, and more over 16GiB of input]
    #[arg(long, env = "BUCKETMILL_SPLIT_SIZE", value_name = "SIZE", value_parser = size)]
    split_size: Option<u64>,
    /// Where shuffle data, records and history go [default: _bucketmill beside the output]
    #[arg(long, env = "BUCKETMILL_WORK", value_name = "URL")]
    work: Option<String>,
    /// Workers with one id belong to one run, however late they start; if it has succeeded they exit 0
    #[arg(long, env = "BUCKETMILL_RUN_ID", value_name = "ID")]
    run_id: Option<String>,
    /// Accept a store with no working create-if-absent, since only this process will run the job
    #[arg(long, env = "BUCKETMILL_SINGLE_WORKER", value_parser = clap::builder::FalseyValueParser::new())]
    single_worker: bool,
    /// Set a Hadoop property, by its old or new name
    #[arg(short = 'D', env = "BUCKETMILL_D", value_name = "name=value", value_parser = assignment, hide_env_values = true)]
    pub property: Vec<(String, String)>,
}

#[derive(Args)]
pub(super) struct RunFlags {
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub watch: WatchFlags,
}

#[derive(Args)]
pub(super) struct WatchFlags {
    /// Write the final report to this file, as JSON
    #[arg(long, env = "BUCKETMILL_REPORT", value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Serve Prometheus metrics at http://ADDR/metrics
    #[arg(long, env = "BUCKETMILL_METRICS", value_name = "ADDR")]
    pub metrics: Option<String>,
    /// Wait this long at the end for a last scrape [default: 15 if there has been a scrape, otherwise 0]
    #[arg(long, env = "BUCKETMILL_METRICS_LINGER", value_name = "SECONDS")]
    pub metrics_linger: Option<u32>,
    /// Push the run's totals to this Prometheus Pushgateway when it ends
    #[arg(long, env = "BUCKETMILL_PUSH", value_name = "URL", hide_env_values = true)]
    pub push: Option<String>,
    /// The label bucketmill_job of what is pushed [default: the job's name]
    #[arg(long, env = "BUCKETMILL_PUSH_NAME", value_name = "NAME")]
    pub push_name: Option<String>,
}

#[derive(Args)]
pub(super) struct PlanFlags {
    #[command(flatten)]
    pub job: JobFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct CatFlags {
    /// Files, folders or globs
    #[arg(required = true, value_name = "URL")]
    pub urls: Vec<String>,
    /// How to print [default: table on a terminal, otherwise csv]
    #[arg(long)]
    pub format: Option<Style>,
    /// Print at most this many rows
    #[arg(long, short = 'n', value_name = "ROWS")]
    pub limit: Option<usize>,
    /// text, csv, tsv, jsonl, parquet, arrow, sequence, file, or a Rust format's name [default: from the files' names]
    #[arg(long, value_name = "FORMAT", value_parser = format)]
    pub input_format: Option<Format>,
    /// Whether the first row of a CSV file names the columns
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    pub header: Option<bool>,
    /// The character between the fields of a CSV file, or what ends a record of text
    #[arg(long, value_name = "TEXT")]
    pub delimiter: Option<String>,
    /// The encoding of text, such as windows-1252 or utf-16 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// The lines to skip at the top of each file
    #[arg(long, value_name = "LINES")]
    pub skip_rows: Option<u32>,
    /// The AWS profile to read with
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Send no credentials, as a public bucket allows
    #[arg(long)]
    pub anonymous: bool,
    /// Accept the charges of a Requester Pays bucket
    #[arg(long)]
    pub requester_pays: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Style {
    Table,
    Csv,
    #[value(alias = "json")]
    Jsonl,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn format(name: &str) -> Result<Format, &'static str> {
    Ok(serde_json::from_value(name.into()).unwrap_or_else(|_| Format::Rust(name.to_owned())))
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.0);
    bytes.filter(|bytes| *bytes > 0).ok_or("write a size of at least one byte, such as 4096, 64KiB, 512MiB or 2GB")
}

fn overwrite(text: &str) -> Result<Overwrite, &'static str> {
    match text {
        "true" | "1" => Ok(Overwrite::Replace(None)),
        "all" => Ok(Overwrite::Replace(Some(OverwriteScope::All))),
        "partitions" => Ok(Overwrite::Replace(Some(OverwriteScope::Partitions))),
        "false" | "0" | "" => Ok(Overwrite::Refuse),
        _ => Err("write --overwrite alone, --overwrite=all or --overwrite=partitions"),
    }
}

/// A job with all that the flags say about it.
pub(super) struct Loaded {
    pub file: Option<JobFile>,
    pub job: Job,
    pub settings: Settings,
    pub options: Options,
}

/// Adds the place in the job file, if there is one.
pub(super) fn locate(file: Option<&JobFile>, error: Error) -> Error {
    file.map_or(error.clone(), |file| file.locate(error))
}

impl JobFlags {
    pub(super) fn load(&self) -> Result<Loaded> {
        let file = JobFile::read(&self.job)?;
        let job = file.job(&Overrides {
            params: self.param.iter().cloned().collect(),
            inputs: self.input.clone(),
            output: self.output.clone(),
            properties: self.engine.property.clone(),
        })?;
        self.engine.load(Some(file), job, self.overwrite)
    }
}

impl EngineFlags {
    pub(super) fn load(&self, file: Option<JobFile>, mut job: Job, overwrite: Overwrite) -> Result<Loaded> {
        let options = Options {
            memory: self.memory,
            threads: self.threads.map(|threads| threads.get().into()),
            split_size: self.split_size,
            work: self.work.clone(),
            run_id: self.run_id.clone(),
            single_worker: self.single_worker,
            overwrite: overwrite != Overwrite::Refuse,
            overwrite_scope: if let Overwrite::Replace(scope) = overwrite { scope } else { None },
        };
        let (settings, notices) = options.settings(&mut job)?;
        notices.iter().for_each(say);
        Ok(Loaded { file, job, settings, options })
    }
}
