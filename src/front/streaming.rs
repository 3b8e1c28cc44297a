//! Hadoop Streaming's arguments, as a job.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::hadoop_conf;
use crate::error::{Error, Result, unknown};
use crate::job::{Input, Job, OneOrMore, OutputFormat, Shipped, Stage, Streaming};
use crate::properties::{self, Properties, REDUCES};
use crate::store::Location;
use crate::streaming::paths::split_commas;
use crate::streaming::setup::writes_sequence_files;

/// Hadoop's options: the name, what its value is called if it has one, and the help.
pub(crate) const OPTIONS: [(&str, &str, &str); 24] = [
    ("input", "PATHS", "Files, folders or globs, with commas between; may be repeated"),
    ("output", "FOLDER", "Where the parts go; it must not exist"),
    ("mapper", "COMMAND", "By default, the identity"),
    ("combiner", "COMMAND", "Runs on each spill of a map task"),
    ("reducer", "COMMAND", "Or NONE, or aggregate; by default, the identity"),
    ("numReduceTasks", "N", "By default 1; 0 is map-only"),
    ("file", "PATH", "Ship a file or folder to the commands; may be repeated"),
    ("files", "PATHS", "The same, with commas between, each with an optional #alias"),
    ("archives", "PATHS", "The same for zip, jar and tar files, which are unpacked"),
    ("cmdenv", "NAME=VALUE", "Set a variable for the commands"),
    ("D", "NAME=VALUE", "Set a property"),
    ("conf", "FILE.xml", "Read properties from a file"),
    ("partitioner", "CLASS", "HashPartitioner or KeyFieldBasedPartitioner"),
    ("inputformat", "CLASS", "A text, key-value, NLine, combining or SequenceFile format"),
    ("outputformat", "CLASS", "TextOutputFormat or SequenceFileOutputFormat"),
    ("io", "MODE", "text, keyonlytext, rawbytes or typedbytes, for every step"),
    ("lazyOutput", "", "Write no empty parts"),
    ("verbose", "", "Print the properties"),
    ("jobconf", "NAME=VALUE", "The old name of -D"),
    ("cacheFile", "PATH", "The old name of -files"),
    ("cacheArchive", "PATH", "The old name of -archives"),
    ("fs", "URL", "Only file:/// is accepted"),
    ("jt", "ADDRESS", "Has no effect"),
    ("libjars", "PATHS", "Has no effect"),
];

/// The arguments, sorted into Hadoop's and the others.
pub(crate) struct Arguments {
    options: Vec<(&'static str, String)>,
    pub others: Vec<String>,
}

impl Arguments {
    pub(crate) fn sort(arguments: &[String]) -> Result<Self> {
        let (mut sorted, mut rest) = (Self { options: Vec::new(), others: Vec::new() }, arguments.iter().peekable());
        while let Some(argument) = rest.next() {
            let name = argument.strip_prefix("--").or(argument.strip_prefix('-')).unwrap_or_default();
            match OPTIONS.iter().find(|(known, ..)| *known == name) {
                Some((name, "", _)) => sorted.options.push((name, String::new())),
                Some((name, value, _)) => {
                    let missing = || Error::refused(format!("-{name} needs a value; write -{name} {value}"));
                    sorted.options.push((name, rest.next().ok_or_else(missing)?.clone()));
                    // A shell may have expanded a glob.
                    while let Some(more) =
                        rest.next_if(|next| matches!(*name, "input" | "file" | "jobconf") && !next.starts_with('-'))
                    {
                        sorted.options.push((name, more.clone()));
                    }
                }
                None if argument.starts_with("-D") => sorted.options.push(("D", argument[2..].to_owned())),
                None if matches!(name, "h" | "help" | "info") => sorted.others.push("--help".to_owned()),
                None if name.is_empty() || argument.starts_with("--") => sorted.others.push(argument.clone()),
                None if name == "inputreader" => {
                    return Err(Error::refused(
                        "-inputreader is not supported; pass -D textinputformat.record.delimiter with the closing tag",
                    ));
                }
                None if name == "background" => {
                    return Err(Error::refused("-background is not supported; end the command with & instead"));
                }
                None if matches!(name, "mapdebug" | "reducedebug") => {
                    return Err(Error::refused(format!(
                        "-{name} is not supported; remove it. A failure is printed with the end of its task's log"
                    )));
                }
                None => return Err(unknown("option", name, OPTIONS.map(|(name, ..)| name))),
            }
        }
        Ok(sorted)
    }

    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a String> {
        self.options.iter().filter(move |(known, _)| *known == name).map(|(_, value)| value)
    }

    /// As in Hadoop, the first counts if there are several.
    fn one(&self, name: &str) -> Option<String> {
        self.all(name).next().cloned()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.one(name).is_some()
    }

    fn assignments<'a>(&'a self, option: &'a str) -> impl Iterator<Item = Result<(String, String)>> {
        self.all(option).map(move |text| {
            let (name, value) = text
                .split_once('=')
                .filter(|(name, _)| !name.is_empty())
                .ok_or_else(|| Error::refused(format!("-{option} needs NAME=VALUE, as one argument")))?;
            Ok((name.trim().to_owned(), value.to_owned()))
        })
    }

    fn properties(&self, from_environment: &[(String, String)]) -> Result<Properties> {
        let mut settings = Vec::new();
        for path in self.all("conf") {
            settings.extend(hadoop_conf::read(path)?);
        }
        settings.extend_from_slice(from_environment);
        settings.extend(self.assignments("D").chain(self.assignments("jobconf")).collect::<Result<Vec<_>>>()?);
        let modes = ["stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output"]
            .map(|name| ("io", name));
        let others = [
            ("numReduceTasks", REDUCES),
            ("partitioner", "mapreduce.job.partitioner.class"),
            ("fs", "fs.defaultFS"),
            ("jt", "mapred.job.tracker"),
        ];
        settings.extend(
            modes.into_iter().chain(others).filter_map(|(option, name)| Some((name.to_owned(), self.one(option)?))),
        );
        settings.extend(
            self.one("reducer").filter(|reducer| reducer == "NONE").map(|_| (REDUCES.to_owned(), "0".to_owned())),
        );
        let written = properties::merge([(REDUCES.to_owned(), "1".to_owned())].into_iter().chain(settings));
        let expand = |(name, value): (&String, &String)| {
            Ok((name.clone(), hadoop_conf::expand(value, &written).map_err(|error| error.during(name))?))
        };
        written.iter().map(expand).collect()
    }

    fn shipped(&self, properties: &Properties) -> Vec<Shipped> {
        let listed = |options: [&'static str; 2], property: &str, is_archive| {
            let lists = options.into_iter().flat_map(|option| self.all(option)).chain(properties.get(property));
            let paths = lists.flat_map(|list| list.split(',')).filter(|path| !path.is_empty());
            paths
                .map(|path| path.rsplit_once('#').map_or((path, None), |(path, alias)| (path, Some(alias))))
                .map(|(path, alias)| shipped(path, alias, is_archive))
                .collect::<Vec<_>>()
        };
        let files = self.all("file").map(|path| shipped(path, None, false)).collect();
        [
            files,
            listed(["files", "cacheFile"], "mapreduce.job.cache.files", false),
            listed(["archives", "cacheArchive"], "mapreduce.job.cache.archives", true),
        ]
        .concat()
    }

    /// The job. `from_environment` has the properties that the engine's own variable sets.
    pub(crate) fn job(&self, from_environment: &[(String, String)]) -> Result<Job> {
        let properties = self.properties(from_environment)?;
        let resolve = |path: &str| Location::parse(path, Path::new("")).map(String::from);
        let paths: Vec<String> =
            self.all("input").flat_map(|list| split_commas(list)).map(resolve).collect::<Result<_>>()?;
        let Some(output) = self.one("output").filter(|_| !paths.is_empty()) else {
            return Err(Error::refused("a job needs -input and -output; see bucketmill streaming --help"));
        };
        let code = |option: &str, step: &str| {
            let encoded = properties.get(&format!("stream.{step}.streamprocessor")).map(|text| text.replace('+', " "));
            self.one(option).or(encoded.map(|text| percent_decode_str(&text).decode_utf8_lossy().into_owned()))
        };
        let streaming = Streaming {
            mapper: code("mapper", "map"),
            combiner: code("combiner", "combine"),
            reducer: code("reducer", "reduce"),
            input_format: self.one("inputformat"),
            output_format: self.one("outputformat"),
            is_lazy: self.has("lazyOutput"),
            files: self.shipped(&properties),
            environment: self.assignments("cmdenv").collect::<Result<_>>()?,
        };
        let mut job = Job::named(properties.get("mapreduce.job.name").map_or("streaming", String::as_str))
            .stage(Stage::new())
            .output(resolve(&output)?);
        job.output.format =
            if writes_sequence_files(&streaming)? { OutputFormat::Sequence } else { OutputFormat::Text };
        let input = Input { path: OneOrMore::Many(paths), ..Input::default() };
        Ok(Job { input: Some(input), streaming: Some(streaming), properties, ..job })
    }
}

fn shipped(path: &str, alias: Option<&str>, is_archive: bool) -> Shipped {
    let name = alias.unwrap_or_else(|| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default());
    Shipped { path: path.to_owned(), name: name.to_owned(), is_archive }
}
