//! Reads a Streaming job's arguments and properties as Hadoop does, and makes the parts that it runs with.

use std::sync::Arc;

use super::aggregate::Aggregate;
use super::configuration::{Configuration, KEY_SEPARATOR};
use super::fields::Fields;
use super::input::{Form, Source};
use super::keys::{Hashing, Ordering};
use super::output::KeyValueLines;
use super::pipe::{self, Pipe};
use super::wire::{Giving, Mode, Taking};
use super::{Classes, TEXTS};
use crate::error::{Error, Result};
use crate::format::OutputFormat;
use crate::format::lines::{Ending, Storage};
use crate::format::output::TextOutput;
use crate::format::sequence::{SequenceOutput, Writable};
use crate::job::{Compression, Input, Job, Streaming};
use crate::operator::Reduction;
use crate::program::Archives;
use crate::properties::{REDUCES, compresses_by_record};

pub(super) const CLASS_REMEDY: &str = "use -mapper cat, or name the classes with -D mapreduce.job.output.key.class and \
    mapreduce.job.output.value.class";
/// Where the two Java APIs keep their classes.
const PACKAGES: [&str; 8] = [
    "mapred.",
    "mapred.lib.",
    "mapred.lib.aggregate.",
    "mapreduce.",
    "mapreduce.lib.input.",
    "mapreduce.lib.output.",
    "mapreduce.lib.partition.",
    "mapreduce.lib.aggregate.",
];
const INPUT_FORMATS: [&str; 7] = [
    "TextInputFormat",
    "KeyValueTextInputFormat",
    "NLineInputFormat",
    "CombineTextInputFormat",
    "SequenceFileInputFormat",
    "SequenceFileAsTextInputFormat",
    "CombineSequenceFileInputFormat",
];

/// The one of `known` that `class` names, in either API or by its simple name.
fn known_class<'a>(what: &str, class: &str, known: &[&'a str], remedy: &str) -> Result<&'a str> {
    let in_hadoop = class.trim().strip_prefix("org.apache.hadoop.");
    let is_named =
        |name: &&&str| class == **name || PACKAGES.iter().any(|package| in_hadoop == Some(&format!("{package}{name}")));
    known.iter().find(is_named).copied().ok_or_else(|| {
        Error::refused(format!(
            "the {what} {class} is not supported, since there is no JVM; use {}, or {remedy}",
            known.join(", ")
        ))
    })
}

enum Code<'a> {
    Identity,
    Aggregate,
    Command(&'a str),
}

impl<'a> Code<'a> {
    fn of(role: &str, text: Option<&'a str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::Identity) };
        let is_name =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c));
        let is_class = text.rsplit_once('.').is_some_and(|(package, name)| {
            package.contains('.')
                && text.split('.').all(is_name)
                && name.starts_with(char::is_uppercase)
                && name.len() > 1
        });
        let known: &[&str] = match role {
            "mapper" => &["IdentityMapper", "Mapper"],
            "combiner" => &["IdentityReducer", "Reducer", "ValueAggregatorCombiner"],
            _ if text.eq_ignore_ascii_case("aggregate") => return Ok(Self::Aggregate),
            _ => &["IdentityReducer", "Reducer", "ValueAggregatorReducer"],
        };
        Ok(match is_class.then(|| known_class(role, text, known, "a command")).transpose()? {
            None => Self::Command(text),
            Some(name) if name.starts_with("ValueAggregator") => Self::Aggregate,
            Some(_) => Self::Identity,
        })
    }
}

/// How an input is cut into map tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tasks {
    EachSplit,
    Combined,
    Lines(u64),
}

/// All that a Streaming job runs with.
pub(crate) struct Parts {
    pub source: Arc<Source>,
    pub tasks: Tasks,
    pub mapper: Option<Arc<Pipe>>,
    pub shuffle: Option<ShuffleParts>,
    pub output: Arc<dyn OutputFormat>,
}

pub(crate) struct ShuffleParts {
    pub reducers: u32,
    pub hashing: Arc<Hashing>,
    pub ordering: Option<Arc<Ordering>>,
    /// With whether it is built in.
    pub combiner: Option<(Arc<dyn Reduction>, bool)>,
    pub reducer: Option<Arc<dyn Reduction>>,
}

struct Setup<'a> {
    arguments: &'a Streaming,
    configuration: Configuration<'a>,
    archives: Arc<Archives>,
}

pub(crate) fn writes_sequence_files(arguments: &Streaming) -> Result<bool> {
    let (class, known) = (
        arguments.output_format.as_deref().unwrap_or("TextOutputFormat"),
        ["TextOutputFormat", "SequenceFileOutputFormat"],
    );
    Ok(known_class("output format", class, &known, "a job file, whose `partition_by` gives several outputs")?
        == known[1])
}

fn check_classes(what: &str, given: Classes, declared: Classes) -> Result<()> {
    let names = |classes: Classes| classes.map(Writable::class).join(" and ");
    match given == declared {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "{what} gets {}, but expects {}, which fails in Hadoop too; {CLASS_REMEDY}",
            names(given),
            names(declared)
        ))),
    }
}

pub(crate) fn parts(job: &Job, arguments: &Streaming) -> Result<Parts> {
    let archives =
        arguments.files.iter().filter(|file| file.is_archive).map(|file| (file.name.clone(), file.path.clone()));
    let (configuration, archives) = (Configuration(&job.properties), Arc::new(Archives::new(archives.collect())));
    let setup = Setup { arguments, configuration, archives };
    let reducers = configuration.number(REDUCES)?.unwrap_or(1) as u32;
    let mapper = Code::of("mapper", arguments.mapper.as_deref())?;
    let reducer = Code::of("reducer", arguments.reducer.as_deref().filter(|_| reducers > 0))?;

    // The classes that the job is said to give, which Hadoop checks where it serialises them.
    let said = |step: &str, code: &Code| {
        let name = format!("stream.{step}.output");
        let is_said = matches!(code, Code::Command(_)) || configuration.get(&name).is_some();
        is_said.then(|| configuration.mode(&name).map(Mode::classes)).transpose()
    };
    let by_mapper = said("map", &mapper)?;
    let at_end = said("reduce", &reducer)?.or(by_mapper.filter(|_| reducers == 0));
    let at_end = at_end.map_or_else(|| configuration.classes("job", [Writable::Long, Writable::RawText]), Ok)?;
    let in_shuffle = by_mapper.map_or_else(|| configuration.classes("map", at_end), Ok)?;
    let is_sequence = writes_sequence_files(arguments)?;

    let expected = if reducers > 0 { Some(in_shuffle) } else { is_sequence.then_some(at_end) };
    let (source, tasks, giving) = setup.source(matches!(mapper, Code::Command(_)), expected)?;
    let (mut classes, mapper) = match mapper {
        Code::Command(command) => {
            (in_shuffle, Some(Arc::new(setup.pipe("mapper", command, giving, configuration.taking("map")?)?)))
        }
        _ => (giving.classes, None),
    };
    let mut shuffle = None;
    if reducers > 0 {
        check_classes("the shuffle", classes, in_shuffle)?;
        shuffle = Some(setup.shuffle(reducers, &reducer, classes)?);
        classes = match reducer {
            Code::Identity => classes,
            Code::Aggregate => check_classes("`aggregate`", classes, TEXTS).map(|()| TEXTS)?,
            Code::Command(_) => at_end,
        };
    }
    let codec = job.output.compression.unwrap_or(Compression::None);
    let output: Arc<dyn OutputFormat> = if is_sequence {
        check_classes("SequenceFileOutputFormat", classes, at_end)?;
        let by_record = compresses_by_record(&job.properties).unwrap_or(true);
        Arc::new(SequenceOutput { sides: [0, 1].map(|side| (Some(side), classes[side])), codec, by_record, suffix: "" })
    } else {
        let separator = configuration.separator("mapreduce.output.textoutputformat.separator").into();
        Arc::new(TextOutput { extension: "", codec, lines: Arc::new(KeyValueLines { classes, separator }) })
    };
    Ok(Parts { source: Arc::new(source), tasks, mapper, shuffle, output })
}

impl Setup<'_> {
    /// The input format, and how a mapper would be given its records. Without one they must be of the `expected` classes.
    fn source(&self, has_mapper: bool, expected: Option<Classes>) -> Result<(Source, Tasks, Giving)> {
        let (configuration, class) =
            (self.configuration, self.arguments.input_format.as_deref().unwrap_or(INPUT_FORMATS[0]));
        let name = known_class("input format", class, &INPUT_FORMATS, "a job file, which reads more formats")?;
        let mut giving = configuration.giving("map", TEXTS)?;
        if giving.mode == Mode::Text && configuration.switch("stream.map.input.ignoreKey", name == "TextInputFormat")? {
            giving.separator = None;
        }
        let delimiter = configuration
            .get("textinputformat.record.delimiter")
            .filter(|_| matches!(name, "TextInputFormat" | "CombineTextInputFormat"));
        let storage = Storage::new(&Input::default(), Ending::of(delimiter))?;
        let source = match name {
            "KeyValueTextInputFormat" => {
                let separator = configuration.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator");
                Source::KeyValue { storage, separator: separator.chars().next().unwrap_or('\t') as u8 }
            }
            "SequenceFileAsTextInputFormat" => Source::Sequence(Form::Printed { keeps_bytes: false }),
            _ if name.contains("Sequence") => {
                let (form, classes) = match (expected.filter(|_| !has_mapper), giving.mode) {
                    (Some(classes), _) => (Form::Kept(classes), classes),
                    (None, Mode::RawBytes) if has_mapper => (Form::Content, TEXTS),
                    (None, Mode::TypedBytes) if has_mapper => (Form::TypedBytes, Mode::TypedBytes.classes()),
                    (None, _) => (Form::Printed { keeps_bytes: has_mapper }, TEXTS),
                };
                giving.classes = classes;
                Source::Sequence(form)
            }
            _ => {
                giving.classes[0] = Writable::Long;
                Source::Text {
                    storage,
                    has_offsets: !has_mapper || giving.separator.is_some() || name == "NLineInputFormat",
                }
            }
        };
        let tasks = match name {
            "NLineInputFormat" => Tasks::Lines(
                configuration.number("mapreduce.input.lineinputformat.linespermap")?.unwrap_or(1).max(1) as u64,
            ),
            _ if name.starts_with("Combine") => Tasks::Combined,
            _ => Tasks::EachSplit,
        };
        Ok((source, tasks, giving))
    }

    fn pipe(&self, role: &str, command: &str, giving: Giving, taking: Taking) -> Result<Pipe> {
        let configuration = self.configuration;
        let mut launch = pipe::launch(role, command, &self.arguments.files, &self.archives)?;
        launch.ignores_status = !configuration.switch("stream.non.zero.exit.is.failure", true)?;
        launch.reporter_prefix =
            configuration.get("stream.stderr.reporter.prefix").map(str::to_owned).or(launch.reporter_prefix);
        let own = configuration.get(if role == "reducer" { "mapreduce.reduce.env" } else { "mapreduce.map.env" });
        let listed = own.or(configuration.get("mapred.child.env")).into_iter().flat_map(|list| list.split(','));
        let added =
            listed.chain(configuration.get("stream.addenvironment").into_iter().flat_map(|list| list.split(' ')));
        let added = added
            .filter_map(|setting| setting.trim().split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let limit =
            configuration.number("stream.jobconf.truncate.limit")?.and_then(|limit| usize::try_from(limit).ok());
        let overrides = added.chain(self.arguments.environment.iter().cloned()).collect();
        Ok(Pipe { launch, giving, taking, longest_value: limit.unwrap_or(usize::MAX), overrides })
    }

    fn shuffle(&self, reducers: u32, reducer: &Code, classes: Classes) -> Result<ShuffleParts> {
        let configuration = self.configuration;
        let (giving, taking, from_mapper) =
            (configuration.giving("reduce", classes)?, configuration.taking("reduce")?, configuration.taking("map")?);
        let is_aggregate =
            self.arguments.reducer.as_ref().is_some_and(|reducer| reducer.eq_ignore_ascii_case("aggregate"));
        let combiner: Option<(Arc<dyn Reduction>, bool)> =
            match Code::of("combiner", self.arguments.combiner.as_deref())? {
                Code::Command(command) if !is_aggregate => {
                    check_classes("the shuffle", taking.mode.classes(), classes)
                        .map_err(|error| error.during("from the combiner"))?;
                    // Hadoop leaves a combiner's records where they are. To the same end, a key keeps all of its fields.
                    let key_fields = if taking.separator == from_mapper.separator {
                        from_mapper.key_fields
                    } else {
                        taking.key_fields
                    };
                    let pipe =
                        self.pipe("combiner", command, giving.clone(), Taking { key_fields, ..taking.clone() })?;
                    Some((Arc::new(pipe), false))
                }
                Code::Identity if !is_aggregate => None,
                _ => Some((Arc::new(Aggregate { is_final: false }), true)),
            };
        let reducer: Option<Arc<dyn Reduction>> = match reducer {
            Code::Identity => None,
            Code::Aggregate => Some(Arc::new(Aggregate { is_final: true })),
            Code::Command(command) => Some(Arc::new(self.pipe("reducer", command, giving, taking)?)),
        };
        Ok(ShuffleParts {
            reducers,
            hashing: Arc::new(self.hashing(classes[0])?),
            ordering: self.ordering(classes[0])?.map(Arc::new),
            combiner,
            reducer,
        })
    }

    fn hashing(&self, key: Writable) -> Result<Hashing> {
        let (configuration, known) = (self.configuration, ["HashPartitioner", "KeyFieldBasedPartitioner"]);
        let class = configuration.get("mapreduce.job.partitioner.class").unwrap_or(known[0]);
        if known_class("partitioner", class, &known, "`partition` in a job file")? == known[0] {
            return Ok(Hashing::Whole(key));
        }
        let fields = match configuration.number("num.key.fields.for.partition")? {
            Some(count @ 1..) => Fields::parse(&format!("-k1,{count}"), configuration.separator(KEY_SEPARATOR))?,
            Some(_) => None,
            None => configuration.fields("mapreduce.partition.keypartitioner.options")?,
        };
        Ok(Hashing::Fields(key, fields))
    }

    fn ordering(&self, key: Writable) -> Result<Option<Ordering>> {
        let natural = format!("{}$Comparator", key.class());
        let Some(class) =
            self.configuration.get("mapreduce.job.output.key.comparator.class").filter(|class| *class != natural)
        else {
            return Ok((!key.is_bytes()).then_some(Ordering::Numbers(key)));
        };
        known_class("comparator", class, &["KeyFieldBasedComparator"], "`key` and `order` in a job file")?;
        if key != Writable::RawText {
            return Err(Error::refused(format!(
                "KeyFieldBasedComparator compares Text, but the keys are {}; use -mapper cat",
                key.class()
            )));
        }
        Ok(self.configuration.fields("mapreduce.partition.keycomparator.options")?.map(Ordering::Fields))
    }
}
