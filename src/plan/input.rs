//! Lists an input's files and finds their format and columns.

use std::path::Path;
use std::sync::Arc;

use crate::api::Components;
use crate::error::{Error, Lesson, Result};
use crate::format::{self, Description, InputFormat, Reading, listing};
use crate::function::sql;
use crate::job::{Format, Input, Job};
use crate::store::{FileInfo, Location, Store};

pub(crate) struct Described {
    pub format: Format,
    pub reader: Arc<dyn InputFormat>,
    pub files: Vec<FileInfo>,
    pub description: Description,
}

/// The files of each of the job's inputs.
pub(crate) async fn list_all(job: &Job, store: &Store) -> Result<Vec<Vec<FileInfo>>> {
    let mut listing = Vec::new();
    for (_, key, input) in job.named_inputs() {
        listing.push(list(input, store).await.map_err(|error| error.at(key))?);
    }
    Ok(listing)
}

pub(crate) async fn list(input: &Input, store: &Store) -> Result<Vec<FileInfo>> {
    let paths: Vec<Location> =
        input.path.as_slice().iter().map(|path| Location::parse(path, Path::new("."))).collect::<Result<_>>()?;
    if paths.is_empty() {
        return Err(Error::refused("the input has no path; add `path`, or pass --input"));
    }
    listing::list(store, &paths).await
}

pub(crate) fn describe(
    input: &Input,
    components: &Components,
    files: Vec<FileInfo>,
    lessons: &[Lesson],
    io: &Reading,
) -> Result<Described> {
    let format = input.format.clone().map_or_else(|| format::detect(&files), Ok)?;
    let reader = reader(input, &format, components)?;
    Ok(Described { format, description: reader.describe(&files, lessons, io)?, reader, files })
}

pub(super) fn reader(input: &Input, format: &Format, components: &Components) -> Result<Arc<dyn InputFormat>> {
    format::open(format, input, sql::declared_columns(&input.columns)?, |name| {
        components.input_formats.get("input format", name)
    })
}
