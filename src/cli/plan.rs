//! `bucketmill plan`

use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytesize::ByteSize;
use chrono::Utc;
use indicatif::HumanCount;
use serde::Serialize;

use super::flags::{Loaded, PlanFlags, locate};
use super::print::to_stdout;
use crate::actors::Engine;
use crate::api::Components;
use crate::columns::stored_type;
use crate::error::{Result, printable};
use crate::format::columns::{Columns, is_virtual};
use crate::format::splits::FileRange;
use crate::job::{Format, Partition};
use crate::observe::plural;
use crate::plan::estimate::{self, Estimate, InBucket};
use crate::plan::graph::{Graph, Source};
use crate::plan::{Blueprint, Evidence, input, shipping};
use crate::run::destination::Destination;
use crate::settings::Settings;
use crate::store::FileInfo;

/// The files that the text names for each input.
const FILES_SHOWN: usize = 5;

#[derive(Serialize)]
struct Overview<'a> {
    name: &'a str,
    inputs: Vec<InputOverview<'a>>,
    stages: Vec<StageOverview<'a>>,
    output: Option<String>,
    work: Option<String>,
    columns: Vec<Column>,
    requests: Estimate,
}

#[derive(Serialize)]
struct InputOverview<'a> {
    name: &'a str,
    format: &'a Format,
    bytes: u64,
    files: &'a [FileInfo],
    splits: Vec<FileRange>,
    map_tasks: usize,
    columns: Vec<Column>,
    columns_read: Vec<&'a str>,
}

#[derive(Serialize)]
struct StageOverview<'a> {
    name: &'a str,
    shuffle: Option<ShuffleOverview<'a>>,
    columns: Vec<Column>,
}

#[derive(Serialize)]
struct ShuffleOverview<'a> {
    key: Vec<&'a str>,
    partition: Partition,
    partitions: u32,
    combines: bool,
    /// The side of a join that is broadcast if it proves small.
    may_broadcast: Option<&'static str>,
    /// An estimate, unless the job fixes it.
    reduce_tasks: u64,
}

#[derive(Serialize)]
struct Column {
    name: String,
    r#type: String,
}

fn columns(schema: &Schema) -> Vec<Column> {
    schema
        .fields()
        .iter()
        .map(|field| Column { name: field.name().clone(), r#type: stored_type(field.data_type()).to_string() })
        .collect()
}

pub(super) fn plan(engine: &Engine, flags: &PlanFlags, components: &Components) -> Result<()> {
    let Loaded { file, job, settings, options } = flags.job.load()?;
    let destination = job.output.path.is_some().then(|| options.destination(&job)).transpose()?;
    let drawn = engine
        .block_on(async {
            Graph::of(&job)?;
            shipping::gather(&job, &engine.store).await?;
            input::list_all(&job, &engine.store).await
        })
        .and_then(|listing| {
            let evidence = Evidence { listing, lessons: Vec::new(), now: Utc::now() };
            Blueprint::draw(Arc::new(job), components, evidence, &settings, &engine.store)
        });
    let blueprint = drawn.map_err(|error| locate(file.as_ref(), error.before_work()))?;
    let overview = Overview::of(&blueprint, destination.as_ref(), &settings);
    let text = if flags.json { serde_json::to_string_pretty(&overview)? } else { overview.lines().join("\n") };
    to_stdout(|out| Ok(writeln!(out, "{text}")?))
}

impl<'a> Overview<'a> {
    fn of(blueprint: &'a Blueprint, destination: Option<&Destination>, settings: &Settings) -> Self {
        let Blueprint { job, plan, flow, .. } = blueprint;
        let inputs = plan.inputs.iter().zip(&flow.inputs).map(|(input, read)| InputOverview {
            name: &input.name,
            format: &input.format,
            bytes: input.files.iter().map(|file| file.size).sum(),
            files: &input.files,
            splits: input.tasks.concat(),
            map_tasks: input.tasks.len(),
            columns: columns(&Columns::all(&input.schemas()).given),
            columns_read: read
                .given
                .fields()
                .iter()
                .filter(|field| !is_virtual(field))
                .map(|field| field.name().as_str())
                .collect(),
        });
        let stages = flow.stages.iter().enumerate().map(|(index, stage)| StageOverview {
            name: &stage.label,
            columns: columns(&stage.schema),
            shuffle: stage.shuffle.as_ref().map(|shuffle| ShuffleOverview {
                key: shuffle
                    .key
                    .columns
                    .iter()
                    .map(|column| shuffle.sides[0].field(column.index).name().as_str())
                    .collect(),
                partition: job
                    .stages
                    .get(stage.written)
                    .filter(|_| !flow.is_sequel(index + 1))
                    .and_then(|stage| stage.partition.clone())
                    .unwrap_or(Partition::Hash),
                may_broadcast: plan.shuffles[&index].broadcast.map(|broadcast| ["left", "right"][broadcast.side]),
                partitions: plan.shuffles[&index].partitions,
                combines: shuffle.combiner.is_some(),
                reduce_tasks: estimate::task_count(blueprint, Source::Stage(index), settings),
            }),
        });
        let in_bucket = InBucket {
            work: destination.is_some_and(|destination| !destination.work.is_local()),
            output: destination.is_some_and(|destination| !destination.output.is_local()),
        };
        Self {
            name: job.name.as_deref().unwrap_or_default(),
            inputs: inputs.collect(),
            stages: stages.collect(),
            output: destination.map(Destination::url),
            work: destination.map(|destination| destination.work.to_string()),
            columns: columns(&flow.schema(flow.graph.last())),
            requests: estimate::estimate(blueprint, settings, in_bucket),
        }
    }

    fn lines(&self) -> Vec<String> {
        let list = |columns: &[Column]| {
            columns.iter().map(|column| format!("{} {}", column.name, column.r#type)).collect::<Vec<_>>().join(", ")
        };
        let mut lines = vec![format!("job {}", self.name)];
        for input in &self.inputs {
            let [files, splits, tasks] =
                [(input.files.len(), "file"), (input.splits.len(), "split"), (input.map_tasks, "map task")]
                    .map(|(count, noun)| plural(count as u64, noun));
            lines.push(format!(
                "{}: {}, {files}, {}, {splits}, {tasks}",
                input.name,
                input.format,
                ByteSize(input.bytes)
            ));
            lines.extend(
                input.files.iter().take(FILES_SHOWN).map(|file| format!("  {} ({})", file.url, ByteSize(file.size))),
            );
            lines.extend(
                (input.files.len() > FILES_SHOWN).then(|| format!("  and {} more", input.files.len() - FILES_SHOWN)),
            );
            lines.push(format!("  columns: {}", list(&input.columns)));
            lines.extend((input.columns_read.len() < input.columns.len()).then(|| match &input.columns_read[..] {
                [] => "  parsed: no column".to_owned(),
                read => format!("  parsed: {}", read.join(", ")),
            }));
        }
        for stage in &self.stages {
            lines.push(match &stage.shuffle {
                None => format!("{}: map only", stage.name),
                Some(shuffle) => format!(
                    "{}: key ({}), {} by {}, about {}{}",
                    stage.name,
                    shuffle.key.join(", "),
                    plural(shuffle.partitions.into(), "partition"),
                    match &shuffle.partition {
                        Partition::Hash => "hash".to_owned(),
                        Partition::Range => "range".to_owned(),
                        Partition::By(text) => format!("the hash of `{text}`"),
                        Partition::Index(text) | Partition::Rust(text) => format!("`{text}`"),
                    },
                    plural(shuffle.reduce_tasks, "reduce task"),
                    if shuffle.combines { ", combined on the map side" } else { "" },
                ),
            });
            let broadcast = stage.shuffle.as_ref().and_then(|shuffle| shuffle.may_broadcast);
            lines.extend(broadcast.map(|side| format!("  the {side} side is broadcast if it proves small")));
            lines.push(format!("  columns: {}", list(&stage.columns)));
        }
        lines.push(format!("output: {}", self.output.as_deref().unwrap_or("not set")));
        lines.extend(self.work.as_ref().map(|work| format!("work: {work}")));
        lines.push(match self.requests {
            Estimate { reads: 0, writes: 0, .. } => "requests: none to a bucket, so no cost".to_owned(),
            Estimate { reads, writes, dollars } => format!(
                "requests: about {} reads and {} writes, which cost ${dollars:.4} at S3's prices",
                HumanCount(reads),
                HumanCount(writes)
            ),
        });
        lines.iter().map(|line| printable(line)).collect()
    }
}
