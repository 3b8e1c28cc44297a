//! A job as its author describes it. The doc comments here become `schemas/job.schema.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A bucketmill job: an input, the stages that its rows pass through, and an output.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Job {
    /// The name in reports. By default, the job file's.
    pub name: Option<String>,
    /// The only input. A job with several names them under `inputs`.
    pub input: Option<Input>,
    pub inputs: IndexMap<String, Input>,
    /// A job with no stage copies its input to its output.
    #[serde(rename = "stage")]
    pub stages: Vec<Stage>,
    pub output: Output,
    /// Hadoop properties, by their old or new names. `-D` overrides them.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub properties: BTreeMap<String, String>,
}

impl Job {
    /// Each input with its name, and its place in the job file.
    pub(crate) fn named_inputs(&self) -> impl Iterator<Item = (&str, String, &Input)> {
        let only = self.input.iter().map(|input| ("input", "input".to_owned(), input));
        only.chain(self.inputs.iter().map(|(name, input)| (name.as_str(), format!("inputs.{name}"), input)))
    }

    /// How messages refer to a stage.
    pub(crate) fn stage_label(&self, index: usize) -> String {
        self.stages[index]
            .name
            .as_ref()
            .map_or_else(|| format!("stage {}", index + 1), |name| format!("stage `{name}`"))
    }
}

/// The files to read, and how to turn them into rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Input {
    /// A file, a folder (read recursively) or a glob, or a list of them. `--input` replaces it.
    pub path: OneOrMore,
    /// By default, from the file names.
    pub format: Option<Format>,
    /// SQL types by column name. Without a header, the written order gives the positions.
    pub columns: IndexMap<String, String>,
    /// Whether to guess the types that `columns` leaves out (the default), or to read them as text.
    pub infer: Option<bool>,
    /// The character between fields. By default, found in the first row.
    pub delimiter: Option<char>,
    /// Whether the first row names the columns. By default it does.
    pub header: Option<bool>,
    /// The lines to skip at the top of each file, such as a title above the header.
    pub skip_rows: Option<u32>,
    /// The character around fields: `"` by default, or the empty string for none.
    pub quote: Option<String>,
    /// The unquoted text that stands for null. By default, the empty field.
    pub null: Option<String>,
}

/// One string or several.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(crate) enum OneOrMore {
    One(String),
    Many(Vec<String>),
}

impl Default for OneOrMore {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl OneOrMore {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

/// The format of an input's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// A row for each line, in the column `line`.
    Text,
    /// Fields between commas, semicolons, tabs or bars.
    Csv,
    /// Fields between tabs.
    Tsv,
    /// Apache Parquet.
    Parquet,
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Map, then shuffle, then reduce. Each part is optional.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Stage {
    /// The name that other stages, progress lines and errors use.
    pub name: Option<String>,
    /// The input or stage to read. By default, the stage before.
    pub from: OneOrMore,
    /// Several inputs or stages to read as one, with their columns matched by name.
    pub union: Vec<String>,
    pub map: Map,
    /// The columns to group by, each with an optional `DESC` and `NULLS FIRST`.
    /// Without it the stage is map-only; `[]` makes one group.
    pub key: Option<Vec<String>>,
    /// The order of the rows within a key.
    pub order: Vec<String>,
    pub partition: Option<Partition>,
    /// A fixed number of reduce tasks. By default, chosen from the measured size of the shuffle.
    pub reducers: Option<NonZeroU32>,
    pub reduce: Reduce,
}

/// What happens to each row before the shuffle.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Map {
    /// An SQL condition. Rows for which it is false or null are dropped, before `select`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// SQL expressions that give the new columns, each with an optional `AS name`. `*` keeps every column.
    pub select: Option<Vec<String>>,
}

/// How keys are assigned to reduce tasks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Partition {
    /// By a hash of the key.
    #[default]
    Hash,
    /// By sampled ranges of the key, so that the part files in name order are sorted as a whole.
    Range,
}

/// What happens to each key's rows. With none of these, the rows are written in order.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Reduce {
    /// SQL aggregates, each with an optional `AS name`. Gives the key columns, then these.
    pub aggregate: Option<Vec<String>>,
}

/// Where the result goes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Output {
    /// The folder for the part files. `--output` replaces it.
    pub path: Option<String>,
    pub format: OutputFormat,
    pub compression: Compression,
}

/// The format of the part files.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OutputFormat {
    #[default]
    Parquet,
}

/// The codec of the part files.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    #[default]
    Zstd,
    Snappy,
    Gzip,
    None,
}
