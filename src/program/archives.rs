//! Shipped archives. A worker unpacks each once, and its programs get links to the folders.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::group::Group;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::threads::lock;

pub(crate) struct Archives {
    /// The path that each came from, by its name in a working folder.
    origins: BTreeMap<String, String>,
    /// Its folder goes when the run or the worker ends.
    unpacked: Mutex<Option<Group>>,
}

impl Archives {
    pub(crate) fn new(origins: BTreeMap<String, String>) -> Self {
        Self { origins, unpacked: Mutex::default() }
    }

    /// Where the shipped file `name` is unpacked, if it is an archive.
    pub(super) fn folder(&self, name: &str, context: &Context) -> Result<Option<PathBuf>> {
        if !self.origins.contains_key(name) {
            return Ok(None);
        }
        let mut unpacked = lock(&self.unpacked);
        let group = match unpacked.take() {
            Some(group) => group,
            None => {
                let group = Group::new()?;
                for (name, origin) in &self.origins {
                    let failure = |error| Error::bad_input(format!("cannot unpack {origin}: {error}"));
                    unpack(&context.file(name)?, origin, &group.folder().join(name)).map_err(failure)?;
                }
                group
            }
        };
        Ok(Some(unpacked.insert(group).folder().join(name)))
    }
}

/// Both libraries keep every entry inside `folder`.
fn unpack(bytes: &[u8], origin: &str, folder: &Path) -> std::io::Result<()> {
    let is = |suffixes: &[&str]| suffixes.iter().any(|suffix| origin.to_lowercase().ends_with(suffix));
    std::fs::create_dir_all(folder)?;
    match () {
        () if is(&[".zip", ".jar"]) => Ok(zip::ZipArchive::new(Cursor::new(bytes))?.extract(folder)?),
        () if is(&[".tar.gz", ".tgz"]) => tar::Archive::new(flate2::read::MultiGzDecoder::new(bytes)).unpack(folder),
        () if is(&[".tar"]) => tar::Archive::new(bytes).unpack(folder),
        () => Err(std::io::Error::other("it is not named as a zip, jar, tar, tar.gz or tgz file; ship it with -files")),
    }
}
