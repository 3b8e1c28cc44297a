//! A job's output folder and the work folder beside it, and what may be done to them.

use std::path::Path;

use twox_hash::XxHash3_64;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::store::{FileInfo, Location, Store, can_rename, check_writable};

pub(crate) const SUCCESS: &str = "_SUCCESS";
const WORK_FOLDER: &str = "_bucketmill";

#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub output: Location,
    /// Holds a folder for each run.
    pub work: Location,
}

/// Whether a name in an output folder is that of a part file, ours or Hadoop's.
pub(super) fn is_part(name: &str) -> bool {
    let rest = ["part-r-", "part-m-", "part-"].iter().find_map(|prefix| name.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 5 && !rest.contains('/'))
}

/// Parts, the marker, and the checksum files that Hadoop leaves beside them on local disk.
fn is_replaceable(name: &str) -> bool {
    let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    name == SUCCESS || is_part(name)
}

/// Beside the output, above any `name=value` folders, where readers of a table would take work files for data.
fn default_work(output: &Location) -> Option<Location> {
    let table =
        std::iter::successors(Some(output.clone()), Location::parent).find(|folder| !folder.name().contains('='))?;
    let beside = table.parent()?;
    Some(beside.join(WORK_FOLDER).join(output.below(&beside)?))
}

impl Destination {
    pub(crate) fn of(job: &Job, work: Option<&Location>) -> Result<Self> {
        let path = job
            .output
            .path
            .as_ref()
            .ok_or_else(|| Error::refused("the job has no output; add `path` under [output], or pass --output"))?;
        let output = Location::parse(path, Path::new("."))?.resolved();
        let work = match work {
            // Many jobs may be given the same folder.
            Some(shared) => shared.resolved().join(format!(
                "{}-{:08x}",
                output.name(),
                XxHash3_64::oneshot(output.to_string().as_bytes()) as u32
            )),
            None => default_work(&output).ok_or_else(|| {
                Error::refused(format!(
                    "there is no room for work files beside {output}; write to a folder below it, or pass --work"
                ))
            })?,
        };
        if work.below(&output).is_some() {
            return Err(Error::refused(format!(
                "the work folder is inside the output {output}, where readers would take its files for data; pass another --work"
            )));
        }
        Ok(Self { output, work })
    }

    /// The folder under which local parts wait: one from which a rename reaches the output.
    pub(super) fn staging_root(&self) -> Result<Location> {
        check_writable(&self.work)?;
        check_writable(&self.output)?;
        let mut choices = std::iter::once(self.work.clone()).chain(default_work(&self.output));
        let root = choices.find(|root| !self.output.is_local() || can_rename(root, &self.output)).ok_or_else(|| {
            Error::refused(format!(
                "files cannot be renamed into {} from outside it; write to a folder below it",
                self.output
            ))
        })?;
        check_writable(&root).map(|()| root)
    }

    /// Refuses inputs that a run would overwrite, or take for data the next time.
    pub(super) fn check_apart_from(&self, listing: &[Vec<FileInfo>]) -> Result<()> {
        let mut resolved_folder: Option<(Location, Location)> = None;
        for file in listing.iter().flatten() {
            let is_link = file.url.path().is_some_and(|path| path.is_symlink());
            let folder = if is_link { file.url.resolved() } else { file.url.clone() }
                .parent()
                .unwrap_or_else(|| file.url.clone());
            let known = resolved_folder.take().filter(|(known, _)| *known == folder);
            let (_, real) = resolved_folder.insert(known.unwrap_or_else(|| (folder.clone(), folder.resolved())));
            if let Some((ours, name)) = [(&self.output, "output"), (&self.work, "work folder")]
                .into_iter()
                .find(|(ours, _)| real.below(ours).is_some())
            {
                return Err(Error::refused(format!(
                    "the input {} is inside the {name} {ours}; keep them apart",
                    file.url
                )));
            }
        }
        Ok(())
    }

    /// The files in the output folder, which a run may replace only if `overwrite` says so.
    pub(super) async fn replaceable_files(&self, store: &Store, overwrite: bool) -> Result<Vec<String>> {
        let output = &self.output;
        if store.head(output).await?.is_some_and(|file| file.size > 0 || output.is_local()) {
            return Err(Error::refused(format!("the output {output} is a file; name a folder for the part files")));
        }
        let names: Vec<String> = list_output(store, output).await?.into_iter().map(|(name, _)| name).collect();
        if let Some(foreign) = names.iter().find(|name| !is_replaceable(name)) {
            return Err(Error::refused(format!(
                "the output {output} already exists and holds `{foreign}`, which is not a part file, so not even --overwrite replaces it; choose another output"
            )));
        }
        if !names.is_empty() && !overwrite {
            return Err(Error::refused(format!(
                "the output {output} already exists; pass --overwrite to replace it, or choose another"
            )));
        }
        Ok(names)
    }
}

/// The name and size of each file in an output folder.
pub(super) async fn list_output(store: &Store, output: &Location) -> Result<Vec<(String, u64)>> {
    let files = store.list(output).await?;
    Ok(files.iter().filter_map(|file| Some((file.url.below(output)?.to_owned(), file.size))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_files_go_beside_the_table() {
        let work = |output: &str| default_work(&Location::parse(output, Path::new("/")).unwrap()).map(String::from);
        assert_eq!(work("s3://b/lake/t").as_deref(), Some("s3://b/lake/_bucketmill/t"));
        assert_eq!(work("s3://b/lake/t/day=1/hour=2").as_deref(), Some("s3://b/lake/_bucketmill/t/day=1/hour=2"));
        assert_eq!(work("s3://b/t").as_deref(), Some("s3://b/_bucketmill/t"));
        assert_eq!((work("s3://b"), work("s3://b/day=1")), (None, None));
    }

    #[test]
    fn only_parts_and_markers_are_replaceable() {
        for name in ["part-00000-ab12.parquet", "part-r-00003", "_SUCCESS", "._SUCCESS.crc", ".part-00000.crc"] {
            assert!(is_replaceable(name), "{name}");
        }
        for name in ["part-list.csv", "part-1.csv", "notes.txt", "part-00000/x", "day=1/part-00000.parquet"] {
            assert!(!is_replaceable(name), "{name}");
        }
    }
}
