//! What becomes of each Hadoop property. `docs/properties.md` is generated from this.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::memory::MIB;
use crate::settings::Tuning;

pub(super) struct Property {
    /// The current name, then older ones. A name that ends with a dot stands for all that start with it.
    pub names: &'static [&'static str],
    pub effect: Effect,
    /// What it does, why it cannot matter, or what to use in its place.
    pub note: &'static str,
}

pub(super) enum Effect {
    Whole(RangeInclusive<u64>, fn(&mut Tuning, u64)),
    Fraction(fn(&mut Tuning, f64)),
    Flag(fn(&mut Tuning, bool)),
    /// True or false. Like `Read`, it is looked up where it matters.
    Switch,
    Read,
    /// Honoured by `streaming`. A job file says the same in the way that is given here.
    Streaming(&'static str),
    /// Set for each attempt, whatever the job says.
    Fact,
    Needless,
    /// Refused, unless its value is one of these, which change nothing.
    Refused(&'static [&'static str]),
}

use Effect::{Fact, Flag, Fraction, Needless, Read, Refused, Streaming, Switch, Whole};

pub(super) const SHUFFLE_COMPRESS: &str = "mapreduce.map.output.compress";
pub(super) const SHUFFLE_CODEC: &str = "mapreduce.map.output.compress.codec";
pub(super) const OUTPUT_COMPRESS: &str = "mapreduce.output.fileoutputformat.compress";
pub(super) const OUTPUT_CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
pub(super) const COMPRESSION_TYPE: &str = "mapreduce.output.fileoutputformat.compress.type";
pub(crate) const RECURSIVE: &str = "mapreduce.input.fileinputformat.input.dir.recursive";
pub(crate) const IGNORES_SUBFOLDERS: &str = "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs";
pub(crate) const REDUCES: &str = "mapreduce.job.reduces";

const NO_JVM: &str = "There is no JVM";
const ONE_BUDGET: &str = "`--memory` is one budget for all of a worker's tasks";
const NO_CLUSTER: &str = "There is no cluster to ask; workers are started by you or by Kubernetes";
const REDUCE_BUFFERS: &str =
    "A reduce task has fixed parts of `--memory`: an eighth for fetching, and a quarter for sorting";
const IN_A_STAGE: &str = "a stage's `map.command`, `combine.command` and `reduce.command`";
const CLASSES: &str = "The Writable that an identity mapper or reducer passes on";
const JAVA: &str = "Java classes cannot run here; use a program, or a Rust component in a job file";

macro_rules! properties {
    ($($($name:expr),+ => $effect:expr, $note:expr;)*) => {
        pub(super) const PROPERTIES: &[Property] = &[$(Property { names: &[$($name),+], effect: $effect, note: $note }),*];
    };
}

properties! {
    "mapreduce.task.io.sort.mb", "io.sort.mb" => Whole(1..=2047, |it, size| it.map_buffer = Some(size as usize * MIB)),
        "A map task's buffer, as far as `--memory` allows. By default 100, and 256 for a combiner";
    "mapreduce.map.sort.spill.percent", "io.sort.spill.percent" => Fraction(|it, share| it.spill_fraction = share),
        "The share of that buffer at which the task spills. By default 0.8";
    "mapreduce.task.io.sort.factor", "io.sort.factor" => Whole(2..=100_000, |it, runs| it.merge_factor = runs as usize),
        "The most spills or sorted runs in one merge. By default 10";
    "mapreduce.reduce.shuffle.parallelcopies", "mapred.reduce.parallel.copies"
        => Whole(1..=1000, |it, requests| it.parallel_fetches = requests as usize),
        "A reduce task's requests at once. By default 16";
    "mapreduce.reduce.shuffle.read.timeout", "mapred.shuffle.read.timeout"
        => Whole(1..=86_400_000, |it, time| it.read_timeout = Duration::from_millis(time)),
        "The milliseconds that any reply from a bucket may stall before the request is sent again. By default 120000";
    "mapreduce.input.fileinputformat.split.minsize", "mapred.min.split.size"
        => Whole(0..=u64::MAX, |it, size| it.split_sizes.start = size),
        "The least size of a split. It beats the maximum and `--split-size`";
    "mapreduce.input.fileinputformat.split.maxsize", "mapred.max.split.size"
        => Whole(0..=u64::MAX, |it, size| it.split_sizes.end = if size == 0 { u64::MAX } else { size }),
        "The greatest size of a split. As in Hadoop, `streaming` heeds it only with a combining input format";
    "fs.local.block.size" => Whole(1..=u64::MAX, |it, size| it.block_size = Some(size)), "The size of a split, unless `--split-size` is given";
    "mapreduce.job.maps", "mapred.map.tasks" => Whole(0..=1_000_000, |it, tasks| it.maps = Some(tasks.max(1))),
        "Makes splits small enough for about this many map tasks";
    REDUCES, "mapred.reduce.tasks" => Whole(0..=10_000, |it, tasks| it.reducers = Some(tasks as u32).filter(|_| tasks > 0)),
        "The number of reduce tasks, for stages that do not set `reducers`. In `streaming`, 1 by default, and 0 is map-only";
    "mapreduce.map.maxattempts", "mapred.map.max.attempts" => Whole(1..=1000, |it, most| it.map_attempts = most as u32),
        "The attempts at a map task before the job fails. By default 4, but bad input gets one";
    "mapreduce.reduce.maxattempts", "mapred.reduce.max.attempts"
        => Whole(1..=1000, |it, most| it.reduce_attempts = most as u32), "The same for a reduce task";
    "mapreduce.map.speculative", "mapred.map.tasks.speculative.execution" => Flag(|it, is_on| it.has_map_backups = is_on),
        "`false` starts no backup attempts of slow map tasks";
    "mapreduce.reduce.speculative", "mapred.reduce.tasks.speculative.execution"
        => Flag(|it, is_on| it.has_reduce_backups = is_on), "The same for reduce tasks";
    "mapreduce.task.timeout", "mapred.task.timeout"
        => Whole(0..=u64::MAX, |it, time| it.task_timeout = (time > 0).then(|| Duration::from_millis(time))),
        "The milliseconds for which an attempt may read, write and report nothing. By default 600000, and 0 is no limit";
    SHUFFLE_COMPRESS, "mapred.compress.map.output" => Switch,
        "`false` leaves the shuffle uncompressed. `true` compresses one on disk as thoroughly as one in a bucket";
    SHUFFLE_CODEC, "mapred.map.output.compression.codec" => Read,
        "The shuffle's codec: zstd (the default) or LZ4. Snappy and LZO get LZ4, and the others zstd";
    OUTPUT_COMPRESS, "mapred.output.compress" => Switch, "Whether the output is compressed, unless it sets `compression`";
    OUTPUT_CODEC, "mapred.output.compression.codec" => Read,
        "The output's codec, by its class. By default `DefaultCodec`, which is deflate. Parquet and Arrow get their nearest";
    COMPRESSION_TYPE, "mapred.output.compression.type" => Read,
        "`RECORD`, `BLOCK` or `NONE`, for SequenceFiles. By default `BLOCK`, and in `streaming` `RECORD`";
    "mapreduce.job.name", "mapred.job.name" => Read, "The name in reports, unless the job file has one";

    RECURSIVE, "mapred.input.dir.recursive" => Streaming(""),
        "Reads the folders inside an input folder, which a job file always does";
    IGNORES_SUBFOLDERS => Streaming("a glob in `path`"),
        "Passes over those folders, where they would fail the job";
    "textinputformat.record.delimiter" => Streaming("`delimiter`"), "What ends an input record";
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator", "key.value.separator.in.input.line"
        => Streaming("`pattern`"), "What ends the key for KeyValueTextInputFormat";
    "mapreduce.input.lineinputformat.linespermap", "mapred.line.input.format.linespermap"
        => Streaming("`rows_per_task`"), "The lines of each task for NLineInputFormat";
    "stream.map.streamprocessor" => Streaming(IN_A_STAGE), "As `-mapper`, URL-encoded";
    "stream.combine.streamprocessor" => Streaming(IN_A_STAGE), "As `-combiner`, URL-encoded";
    "stream.reduce.streamprocessor" => Streaming(IN_A_STAGE), "As `-reducer`, URL-encoded";
    "stream.map.input" => Streaming("`protocol`"), "`text`, `keyonlytext`, `rawbytes` or `typedbytes`: how the mapper is given its records";
    "stream.map.output" => Streaming("`protocol`"), "The same for what the mapper gives";
    "stream.reduce.input" => Streaming("`protocol`"), "The same for what the combiner and the reducer are given";
    "stream.reduce.output" => Streaming("`protocol`"), "The same for what they give";
    "stream.map.input.ignoreKey" => Streaming("`map.select`"), "Whether the mapper gets only values. By default, with TextInputFormat";
    "stream.map.input.field.separator" => Streaming("`protocol`"), "Between the key and the value that the mapper is given";
    "stream.map.output.field.separator" => Streaming("`columns` and `key`"), "Between the fields that the mapper gives";
    "stream.num.map.output.key.fields" => Streaming("`columns` and `key`"), "How many of those are the key";
    "stream.reduce.input.field.separator" => Streaming("`protocol`"), "Between the key and the value that the reducer is given";
    "stream.reduce.output.field.separator" => Streaming("`columns`"), "Between the fields that the reducer gives";
    "stream.num.reduce.output.key.fields" => Streaming("`columns`"), "How many of those are the key";
    "stream.non.zero.exit.is.failure" => Streaming("`; true` in the command"), "`false` ignores a program's exit status";
    "stream.stderr.reporter.prefix" => Streaming("`reporter:`"), "What starts a line of counters or status";
    "stream.addenvironment" => Streaming("`NAME=value` in the command"), "As `-cmdenv`, with spaces between";
    "stream.jobconf.truncate.limit" => Streaming(""), "The longest value of a property in a program's environment";
    "mapreduce.job.partitioner.class", "mapred.partitioner.class" => Streaming("`partition`"), "As `-partitioner`";
    "mapreduce.partition.keypartitioner.options", "mapred.text.key.partitioner.options"
        => Streaming("`partition`"), "The parts of the key that KeyFieldBasedPartitioner hashes, such as `-k1,2`";
    "num.key.fields.for.partition" => Streaming("`partition`"), "The same as a number of fields. It beats those options";
    "mapreduce.job.output.key.comparator.class", "mapred.output.key.comparator.class"
        => Streaming("`key` and `order`"), "KeyFieldBasedComparator, in place of the keys' own order";
    "mapreduce.partition.keycomparator.options", "mapred.text.key.comparator.options"
        => Streaming("`key` and `order`"), "The order for KeyFieldBasedComparator, such as `-k2,2nr`";
    "mapreduce.map.output.key.field.separator", "map.output.key.field.separator"
        => Streaming("`key`"), "Between the fields of a key, for both of those classes";
    "mapreduce.output.textoutputformat.separator", "mapred.textoutputformat.separator"
        => Streaming("`delimiter`"), "Between the key and the value in text output";
    "mapreduce.map.output.key.class", "mapred.mapoutput.key.class" => Streaming("`columns`"), CLASSES;
    "mapreduce.map.output.value.class", "mapred.mapoutput.value.class" => Streaming("`columns`"), CLASSES;
    "mapreduce.job.output.key.class", "mapred.output.key.class" => Streaming("`columns`"), CLASSES;
    "mapreduce.job.output.value.class", "mapred.output.value.class" => Streaming("`columns`"), CLASSES;
    "mapreduce.job.cache.files", "mapred.cache.files", "tmpfiles" => Streaming("`files`"), "As `-files`";
    "mapreduce.job.cache.archives", "mapred.cache.archives", "tmparchives" => Streaming("`files`"), "As `-archives`";
    "mapreduce.map.env", "mapred.map.child.env" => Streaming("`NAME=value` in the command"), "`A=x,B=y` for the mapper and the combiner";
    "mapreduce.reduce.env", "mapred.reduce.child.env" => Streaming("`NAME=value` in the command"), "The same for the reducer";
    "mapred.child.env" => Streaming("`NAME=value` in the command"), "The same for all three";

    "mapreduce.task.partition", "mapred.task.partition" => Fact, "The task's number";
    "mapreduce.task.ismap", "mapred.task.is.map" => Fact, "`true` or `false`";
    "mapreduce.job.id", "mapred.job.id" => Fact, "The run, as Hadoop would name it";
    "mapreduce.task.id", "mapred.tip.id" => Fact, "The task, likewise";
    "mapreduce.task.attempt.id", "mapred.task.id" => Fact, "The attempt, likewise";
    "mapreduce.map.input.file", "map.input.file" => Fact, "The file of a map task's first split";
    "mapreduce.map.input.start", "map.input.start" => Fact, "Where that split starts";
    "mapreduce.map.input.length", "map.input.length" => Fact, "Its length";
    "mapreduce.input.fileinputformat.inputdir", "mapred.input.dir" => Fact, "The input's paths";
    "mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir" => Fact, "The output's path";

    "mapreduce.reduce.shuffle.input.buffer.percent", "mapred.job.shuffle.input.buffer.percent" => Needless, REDUCE_BUFFERS;
    "mapreduce.reduce.shuffle.merge.percent", "mapred.job.shuffle.merge.percent" => Needless, REDUCE_BUFFERS;
    "mapreduce.reduce.input.buffer.percent", "mapred.job.reduce.input.buffer.percent" => Needless, REDUCE_BUFFERS;
    "mapreduce.reduce.shuffle.memory.limit.percent" => Needless, REDUCE_BUFFERS;
    "mapreduce.reduce.merge.inmem.threshold", "mapred.inmem.merge.threshold" => Needless, REDUCE_BUFFERS;
    "mapreduce.map.memory.mb", "mapred.job.map.memory.mb" => Needless, ONE_BUDGET;
    "mapreduce.reduce.memory.mb", "mapred.job.reduce.memory.mb" => Needless, ONE_BUDGET;
    "mapreduce.map.cpu.vcores", "mapreduce.reduce.cpu.vcores" => Needless, "`--threads` is the number of tasks at once";
    "mapreduce.map.java.opts", "mapred.map.child.java.opts" => Needless, NO_JVM;
    "mapreduce.reduce.java.opts", "mapred.reduce.child.java.opts" => Needless, NO_JVM;
    "mapred.child.java.opts" => Needless, NO_JVM;
    "mapreduce.job.jvm.numtasks", "mapred.job.reuse.jvm.num.tasks" => Needless, "One process runs all of a worker's tasks";
    "mapreduce.job.ubertask." => Needless, "One process runs all of a worker's tasks";
    "mapreduce.job.reduce.slowstart.completedmaps", "mapred.reduce.slowstart.completed.maps"
        => Needless, "Reduce tasks start when the maps are done";
    "mapreduce.job.queuename", "mapred.job.queue.name" => Needless, NO_CLUSTER;
    "mapreduce.job.priority", "mapred.job.priority" => Needless, NO_CLUSTER;
    "mapreduce.framework.name", "mapreduce.jobtracker.address", "mapred.job.tracker" => Needless, NO_CLUSTER;
    "yarn." => Needless, NO_CLUSTER;
    "mapreduce.job.counters." => Needless, "A task may have 10,000 counters";
    "mapreduce.fileoutputcommitter." => Needless, "There is one way to commit, which always writes `_SUCCESS`";
    "mapreduce.job.cache.symlink.create", "mapred.create.symlink" => Needless, "Shipped files are always in the working folder";
    "mapreduce.map.failures.maxpercent", "mapred.max.map.failures.percent"
        => Refused(&["0"]), "A result is never partial; to skip bad records, use `max_bad_records` in a job file";
    "mapreduce.reduce.failures.maxpercent", "mapred.max.reduce.failures.percent" => Refused(&["0"]), "A result is never partial";
    "mapreduce.map.skip.maxrecords", "mapred.skip.map.max.skip.records"
        => Refused(&["0"]), "Records that crash a program are not skipped; catch the error in the program";
    "mapreduce.reduce.skip.maxgroups", "mapred.skip.reduce.max.skip.groups"
        => Refused(&["0"]), "Groups that crash a program are not skipped; catch the error in the program";
    "mapreduce.input.linerecordreader.line.maxlength", "mapred.linerecordreader.maxlength"
        => Refused(&["2147483647"]), "Long lines are not dropped; filter them in the mapper";
    "mapreduce.job.output.group.comparator.class", "mapred.output.value.groupfn.class"
        => Refused(&[]), "A program sees no groups; use KeyFieldBasedPartitioner, or `key` and `order` in a job file";
    "mapreduce.job.combiner.group.comparator.class" => Refused(&[]), JAVA;
    "mapreduce.input.pathFilter.class", "mapred.input.pathFilter.class" => Refused(&[]), "Use a glob in the input's path";
    "mapreduce.job.map.class", "mapred.mapper.class" => Refused(&["org.apache.hadoop.mapred.lib.IdentityMapper"]), JAVA;
    "mapreduce.job.combine.class", "mapred.combiner.class" => Refused(&[]), JAVA;
    "mapreduce.job.reduce.class", "mapred.reducer.class" => Refused(&["org.apache.hadoop.mapred.lib.IdentityReducer"]), JAVA;
    "mapreduce.job.inputformat.class", "mapred.input.format.class" => Refused(&[]), "Use `-inputformat`, or `format` in a job file";
    "mapreduce.job.outputformat.class", "mapred.output.format.class" => Refused(&[]), "Use `-outputformat`, or `format` in a job file";
    "mapreduce.fieldsel.", "mapreduce.totalorderpartitioner." => Refused(&[]), "Use `map.select` and `partition = \"range\"` in a job file";
    "stream.recordreader." => Refused(&[]), "Use `textinputformat.record.delimiter` with the closing tag";
    "stream.io.identifier.resolver.class" => Refused(&[]), JAVA;
    "stream.map.input.writer.class", "stream.map.output.reader.class", "stream.reduce.input.writer.class",
        "stream.reduce.output.reader.class" => Refused(&[]), "Use `stream.map.input` and its like";
    "fs.defaultFS", "fs.default.name" => Refused(&["file:///", "local"]), "A path with no scheme is local; write s3:// paths in full";
    "fs.s3a.access.key", "fs.s3a.secret.key", "fs.s3a.session.token", "fs.s3a.endpoint", "fs.s3n.awsAccessKeyId",
        "fs.s3n.awsSecretAccessKey" => Refused(&[]),
        "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or use a profile; properties are stored with the run";
    "fs.s3a.encryption.", "fs.s3a.server-side-encryption-algorithm", "fs.s3a.server-side-encryption.key" => Refused(&[]),
        "Set the bucket's default encryption, or AWS_SERVER_SIDE_ENCRYPTION and AWS_SSE_KMS_KEY_ID";
}
