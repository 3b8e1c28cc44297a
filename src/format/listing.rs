//! Finds the files that a path, folder or glob stands for.

use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt};
use globset::{GlobBuilder, GlobMatcher};

use crate::error::{Error, ErrorKind, Result};
use crate::store::{FileInfo, Location, Store};

const PATHS_AT_ONCE: usize = 32;

/// The files of all `paths`, in name order. A file that several of them name is read once.
pub(crate) async fn list(store: &Store, paths: &[Location]) -> Result<Vec<FileInfo>> {
    let each = futures::stream::iter(paths)
        .map(|path| list_path(store, path, paths.len() <= PATHS_AT_ONCE))
        .buffered(PATHS_AT_ONCE);
    let mut files = each.try_concat().await?;
    files.sort_by(|a, b| a.url.cmp(&b.url));
    files.dedup_by(|a, b| a.url == b.url);
    Ok(files)
}

/// The paths on the lines of a manifest. Relative ones start at its folder.
pub(crate) async fn read_manifest(store: &Store, manifest: &Location) -> Result<Vec<Location>> {
    let missing = || Error::refused(format!("the manifest {manifest} does not exist; check its path"));
    let bytes = store.get(manifest).await?.ok_or_else(missing)?;
    let text = std::str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::refused(format!("the manifest {manifest} is not UTF-8; save it as that")))?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let parse = |line: &str| {
        // Windows' "Copy as path" and spreadsheets put quotes around it.
        let line = line.strip_prefix('"').and_then(|line| line.strip_suffix('"')).unwrap_or(line);
        manifest.parse_beside(line).map_err(|error| error.during(format_args!("in the manifest {manifest}")))
    };
    lines.map(parse).collect()
}

/// The files that one path stands for, in name order. `is_hasty` spends a request to save waiting for one.
pub(crate) async fn list_path(store: &Store, path: &Location, is_hasty: bool) -> Result<Vec<FileInfo>> {
    let literal = list_one(store, path, is_hasty).await;
    // Two slashes in a row may be part of a key, but are more often a slip.
    match &literal {
        Err(_) if !path.is_local() && path.resolved() != *path => list_one(store, &path.resolved(), is_hasty).await,
        _ => literal,
    }
}

/// A name is taken literally first, so that `report[1].csv` needs no escapes.
async fn list_one(store: &Store, path: &Location, is_hasty: bool) -> Result<Vec<FileInfo>> {
    let below = || store.list_where(path, |relative| !relative.split('/').any(is_hidden));
    let (head, early) =
        futures::join!(store.head(path), OptionFuture::from((is_hasty && !path.is_local()).then(below)));
    let head = match head {
        Ok(Some(file)) if file.size > 0 => return Ok(vec![file]),
        // A denied HEAD has no body to say why; the listing's reply does.
        Err(error) if *error.kind() != ErrorKind::Denied => return Err(error),
        head => head,
    };
    let mut files = if let Some(files) = early { files } else { below().await }?;
    if files.is_empty() {
        files.extend(head?);
    }
    if files.is_empty()
        && let Some((folder, pattern)) = split_glob(path)
    {
        let glob = Glob::new(&pattern).map_err(|error| error.during(path))?;
        files = store.list_where(&folder, glob.clone().into_guide()).await?;
        files.retain(|file| file.url.below(&folder).is_some_and(|relative| glob.selects(relative)));
    }
    if files.is_empty() {
        return Err(Error::refused(format!(
            "the input {path} does not exist or has no files; check the path (names that start with _ or . are skipped)"
        )));
    }
    Ok(files)
}

/// Markers, checksums and work folders, by Hadoop's convention, and the indexes that it keeps beside LZO files.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.ends_with(".lzo.index")
}

/// The longest folder with no pattern in it, and the pattern below that.
fn split_glob(path: &Location) -> Option<(Location, String)> {
    let ancestors = std::iter::successors(Some(path.clone()), Location::parent);
    let not_on_disk = ancestors.take_while(|place| place.path().is_none_or(|path| !path.exists()));
    let folder = not_on_disk.filter(|place| place.name().contains(['*', '?', '[', '{'])).last()?.parent()?;
    let pattern = path.below(&folder)?.to_owned();
    Some((folder, pattern))
}

#[derive(Clone)]
struct Glob {
    whole: GlobMatcher,
    /// The pattern's leading segments, as far as each stands for exactly one segment of a path.
    leading: Vec<GlobMatcher>,
    /// The segments that ask for hidden names, such as `_*.csv`.
    hidden: Vec<GlobMatcher>,
}

impl Glob {
    fn new(pattern: &str) -> Result<Self> {
        let compile = |pattern: &str| {
            GlobBuilder::new(pattern)
                .literal_separator(true)
                .empty_alternates(true)
                .build()
                .map(|glob| glob.compile_matcher())
        };
        Ok(Self {
            whole: compile(pattern)
                .map_err(|error| Error::refused(format!("no such file, and not a valid glob: {}", error.kind())))?,
            leading: pattern
                .split('/')
                .map_while(|segment| compile(segment).ok().filter(|_| !segment.contains("**")))
                .collect(),
            hidden: pattern
                .split('/')
                .filter(|segment| is_hidden(segment))
                .filter_map(|segment| compile(segment).ok())
                .collect(),
        })
    }

    /// Tells a listing which paths can lead to a match.
    fn into_guide(self) -> impl Fn(&str) -> bool {
        move |relative| {
            let is_visible = |name: &str| !is_hidden(name) || self.hidden.iter().any(|glob| glob.is_match(name));
            relative.split('/').all(is_visible)
                && relative.split('/').zip(&self.leading).all(|(name, glob)| glob.is_match(name))
        }
    }

    /// Whether the pattern matches the file, or a folder that it is in.
    fn selects(&self, relative: &str) -> bool {
        let ends = relative.match_indices('/').map(|(end, _)| end).chain([relative.len()]);
        ends.into_iter().any(|end| self.whole.is_match(&relative[..end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::Scratch;

    #[test]
    fn lists_files_folders_and_globs() {
        let scratch = Scratch::new();
        for name in
            ["in/a.csv", "in/b[1].csv", "in/_SUCCESS", "in/.x/c.csv", "in/2026/01/d.csv", "in/2026/e.txt", "in2/f.csv"]
        {
            scratch.write(name, "x");
        }
        let list = |paths: &[&str]| {
            let paths: Vec<Location> = paths.iter().map(|path| scratch.folder.join(path)).collect();
            let files = scratch.wait(list(&scratch.store, &paths))?;
            Ok::<_, Error>(files.iter().map(|file| file.url.name()).collect::<Vec<_>>().join(" "))
        };
        for (paths, expected) in [
            (&["in"][..], "d.csv e.txt a.csv b[1].csv"),
            (&["in/*.csv"], "a.csv b[1].csv"),
            (&["in/b[1].csv"], "b[1].csv"),
            (&["in/**/*.csv"], "d.csv a.csv b[1].csv"),
            (&["in/20*"], "d.csv e.txt"),
            (&["in*/{a,f}.csv"], "a.csv f.csv"),
            (&["{in/2026,in2}/*.*"], "e.txt f.csv"),
            (&["in/_*"], "_SUCCESS"),
            (&["in2", "in/a.csv", "in/a.*"], "a.csv f.csv"),
        ] {
            assert_eq!(list(paths).unwrap(), expected, "{paths:?}");
        }
        for missing in ["i", "in/*.json", "in/a.csv/x", "in/[a"] {
            assert_eq!(list(&["in", missing]).unwrap_err().exit_code(), 2, "{missing}");
        }
    }
}
