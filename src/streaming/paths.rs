//! The files that Streaming's `-input` paths stand for. Unlike a job file's, a folder is read one level deep,
//! and a file that is named twice is read twice.

use std::path::Path;

use super::configuration::Configuration;
use crate::error::{Error, ErrorKind, Result};
use crate::format::listing::list_path;
use crate::properties::{IGNORES_SUBFOLDERS, RECURSIVE};
use crate::store::{FileInfo, Location, Store};

/// Cuts `text` at the commas that are outside braces.
pub(crate) fn split_commas(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_cut = |c: char| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth <= 0
    };
    text.split(is_cut).collect()
}

/// The paths that the braces in `path` stand for, as far as they differ in depth.
fn expand(path: &str) -> Vec<String> {
    let mut depth = 0;
    let group = path.find('{').and_then(|open| {
        let closes = |c: char| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        };
        Some((open, open + path[open..].find(closes)?))
    });
    let Some((open, close)) = group.filter(|(open, _)| path[*open..].contains('/')) else {
        return vec![path.to_owned()];
    };
    let choices = split_commas(&path[open + 1..close]).into_iter();
    choices.flat_map(|choice| expand(&format!("{}{choice}{}", &path[..open], &path[close + 1..]))).collect()
}

pub(crate) async fn list(paths: &[String], configuration: Configuration<'_>, store: &Store) -> Result<Vec<FileInfo>> {
    let (is_recursive, ignores_subfolders) =
        (configuration.switch(RECURSIVE, false)?, configuration.switch(IGNORES_SUBFOLDERS, false)?);
    let mut all = Vec::new();
    for path in paths {
        let (mut exists, mut missing) = (false, None);
        let is_literal = Location::parse(path, Path::new("."))?.path().is_some_and(|path| path.exists());
        for path in if is_literal { vec![path.clone()] } else { expand(&path.replace("**", "*")) } {
            let path = Location::parse(&path, Path::new("."))?;
            let mut files = match list_path(store, &path, false).await {
                Ok(files) => files,
                Err(_) if path.path().is_some_and(|path| path.read_dir().is_ok()) && is_empty(&path, store).await? => {
                    Vec::new()
                }
                Err(error) if *error.kind() == ErrorKind::Refused => {
                    missing = Some(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let is_deep = |file: &FileInfo| !is_recursive && file.url.folders().count() > path.folders().count() + 1;
            if let Some(file) = files.iter().find(|file| is_deep(file)).filter(|_| !ignores_subfolders) {
                let url = &file.url;
                return Err(Error::refused(format!(
                    "the input {path} has a folder in it, with {url}; to read those too, pass -D {RECURSIVE}=true"
                )));
            }
            files.retain(|file| !is_deep(file));
            all.extend(files);
            exists = true;
        }
        missing.filter(|_| !exists).map_or(Ok(()), Err)?;
    }
    Ok(all)
}

/// A folder with no data, such as the output of a job that wrote only its marker, is an input with no records.
async fn is_empty(folder: &Location, store: &Store) -> Result<bool> {
    Ok(store.list_where(folder, |name| !name.starts_with(['_', '.'])).await?.is_empty())
}
