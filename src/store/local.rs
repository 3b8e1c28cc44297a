//! What local disk needs beyond `object_store`.

use std::fs::File;
use std::io::{self, ErrorKind::NotFound};
use std::path::{Path, PathBuf};

use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;

use super::diagnose::{diagnose, diagnose_io};
use super::{FileInfo, Location, file_info};
use crate::error::{Error, Result};

/// Lists a folder. `object_store` would pass over broken links and names like `data#12` in silence,
/// and could not skip unwanted folders.
pub(super) fn walk(folder: &Location, wanted: impl Fn(&str) -> bool) -> Result<Vec<FileInfo>> {
    let Some(root) = folder.path().filter(|path| path.is_dir()) else { return Ok(Vec::new()) };
    let is_wanted = |path: &Path| path.strip_prefix(&root).is_ok_and(|rest| wanted(&rest.to_string_lossy()));
    let mut locations = Vec::new();
    let entries = walkdir::WalkDir::new(&root).min_depth(1).follow_links(true).into_iter();
    for entry in entries.filter_entry(|entry| is_wanted(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() => locations.push(Location::local(entry.path())?),
            Ok(entry) => {
                return Err(Error::refused(format!("{} is not a regular file; move it away", entry.path().display())));
            }
            Err(error) if error.depth() > 0 && error.path().is_some_and(|path| !is_wanted(path) || has_gone(path)) => {}
            Err(error) => {
                let place = error.path().map_or(Ok(folder.clone()), Location::local)?;
                return Err(diagnose_io("list", &place, &error.into()));
            }
        }
    }
    // Outside the runtime, `object_store` works inline instead of changing threads for each file.
    std::thread::scope(|scope| scope.spawn(|| describe(locations)).join()).map_err(|_| Error::interrupted())?
}

fn has_gone(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == NotFound)
}

fn describe(locations: Vec<Location>) -> Result<Vec<FileInfo>> {
    let disk = LocalFileSystem::new();
    let mut files = Vec::with_capacity(locations.len());
    for location in locations {
        let head = async { disk.head(&object_store::path::Path::parse(location.key())?).await };
        match futures::executor::block_on(head) {
            Ok(meta) => files.push(file_info(&location, meta)),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(diagnose("read", &location, &error)),
        }
    }
    Ok(files)
}

pub(super) fn remove_folder(folder: &Location) -> Result<()> {
    match folder.path().map(std::fs::remove_dir_all) {
        Some(Err(error)) if error.kind() != NotFound => Err(diagnose_io("remove", folder, &error)),
        _ => Ok(()),
    }
}

/// `object_store` would write under another name first, which a crash could leave in an output folder.
pub(super) fn create_empty(file: &Location) -> Result<()> {
    let create = |path: &Path| {
        [File::create(path), File::open(path.parent().unwrap_or(path))]
            .into_iter()
            .try_for_each(|opened| opened?.sync_all())
    };
    file.path().map_or(Ok(()), |path| create(&path)).map_err(|error| diagnose_io("write", file, &error))
}

/// Creates a folder and its parents so that they survive a power cut.
pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    std::fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

fn nearest_existing(location: &Location) -> Option<PathBuf> {
    location.path()?.ancestors().find(|path| path.exists()).map(Path::to_owned)
}

/// Checks that files could be put in a local folder, without creating anything.
pub(crate) fn check_writable(folder: &Location) -> Result<()> {
    let Some(existing) = nearest_existing(folder) else { return Ok(()) };
    if !existing.is_dir() {
        return Err(Error::refused(format!(
            "cannot write to {folder}: {} is a file; name a folder",
            existing.display()
        )));
    }
    rustix::fs::access(&existing, rustix::fs::Access::WRITE_OK)
        .map_err(|errno| diagnose_io("write to", folder, &errno.into()))
}

/// Whether a rename could move a file from one folder to the other.
pub(crate) fn can_rename(from: &Location, to: &Location) -> bool {
    let (Some(from), Some(to)) = (nearest_existing(from), nearest_existing(to)) else { return false };
    // The kernel compares the mounts before it looks for the file, so no file is needed.
    let probe = format!(".bucketmill-probe-{:x}", fastrand::u64(..));
    std::fs::rename(from.join(&probe), to.join(&probe)).is_err_and(|error| error.kind() == NotFound)
}
