//! What users write, each turned into a job or its settings: job files, parameters and Streaming's arguments.

mod hadoop_conf;
pub(crate) mod job_file;
pub(crate) mod options;
mod params;
pub(crate) mod streaming;
