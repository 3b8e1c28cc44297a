//! Cuts files into splits by Hadoop's rule, and packs small splits into tasks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InputFormat, Reading, Split};
use crate::error::{Error, Result};
use crate::memory::MIB;
use crate::store::FileInfo;

pub(crate) use super::source::piece_size;

const DEFAULT_SIZE: u64 = 128 * MIB as u64;
const SMALLEST_DEFAULT_SIZE: u64 = MIB as u64;
const MOST_TASKS: u64 = 1_000_000;

/// A split as a plan stores it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FileRange {
    /// The position in the input's list of files.
    pub file: usize,
    pub start: u64,
    pub length: u64,
}

impl FileRange {
    pub(crate) fn resolve<'a>(&self, files: &'a [FileInfo]) -> Split<'a> {
        Split { file: &files[self.file], range: self.start..self.start + self.length }
    }
}

/// 128 MiB, or less if that would leave some of `slots` without a few tasks each.
pub(crate) fn default_size(total_bytes: u64, slots: usize) -> u64 {
    let tasks = if slots == 1 { 1 } else { 2 * slots as u64 };
    total_bytes.div_ceil(tasks).clamp(SMALLEST_DEFAULT_SIZE, DEFAULT_SIZE)
}

/// Where the splits of a file start. The last may be 10% over `size`, which avoids a tiny one.
pub(crate) fn starts(length: u64, size: u64) -> Vec<u64> {
    let next = |start: &u64| (u128::from(length - start) * 10 > u128::from(size) * 11).then(|| start + size);
    std::iter::successors(Some(0), next).collect()
}

/// The splits of each task. Their order is the input's: by file name, then offset.
pub(crate) fn plan_tasks(
    format: &dyn InputFormat,
    files: &[FileInfo],
    size: u64,
    align: bool,
    io: &Reading,
) -> Result<Vec<Vec<FileRange>>> {
    let splits: u64 = files.iter().filter(|file| format.can_split(file)).map(|file| file.size / size).sum();
    if splits > MOST_TASKS {
        return Err(Error::refused(format!(
            "splits of {size} bytes would make {splits} tasks, and the limit is {MOST_TASKS}; raise --split-size"
        )));
    }
    let mut tasks: Vec<Vec<FileRange>> = Vec::new();
    let mut room = 0;
    for (index, file) in files.iter().enumerate() {
        let mut bounds = format.split_starts(file, size)?;
        if align && bounds.len() > 1 {
            format.align(file, &mut bounds[1..], io)?;
        }
        bounds.push(file.size);
        for pair in bounds.windows(2).filter(|pair| pair[0] < pair[1]) {
            let split = FileRange { file: index, start: pair[0], length: pair[1] - pair[0] };
            match tasks.last_mut().filter(|_| split.length <= room) {
                Some(task) => task.push(split),
                None => {
                    tasks.push(vec![split]);
                    room = size;
                }
            }
            room = room.saturating_sub(split.length);
        }
    }
    Ok(tasks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::text::TextLines;
    use crate::store::testing::Scratch;

    #[test]
    fn the_last_split_may_be_a_tenth_larger() {
        assert_eq!(starts(140 << 20, 128 << 20), [0]);
        assert_eq!(starts(141 << 20, 128 << 20), [0, 128 << 20]);
        assert_eq!(starts(110, 100), [0]);
        assert_eq!(starts(111, 100), [0, 100]);
        assert_eq!(starts(3, 1), [0, 1, 2]);
    }

    #[test]
    fn small_files_share_a_task_and_archives_stay_whole() {
        let scratch = Scratch::new();
        let sizes = [("a", 40), ("b", 0), ("c", 60), ("d", 230), ("e", 10), ("f.gz", 500)];
        let files = sizes.map(|(name, size)| scratch.write(name, vec![b'x'; size]));
        let tasks = plan_tasks(&TextLines, &files, 100, false, &Reading::glance(&scratch.store)).unwrap();
        let shape: Vec<Vec<_>> =
            tasks.iter().map(|task| task.iter().map(|split| (split.file, split.length)).collect()).collect();
        assert_eq!(
            shape,
            [vec![(0, 40), (2, 60)], vec![(3, 100)], vec![(3, 100)], vec![(3, 30), (4, 10)], vec![(5, 500)]]
        );
    }
}
