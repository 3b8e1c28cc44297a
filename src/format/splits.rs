//! Cuts files into splits by Hadoop's rule, and packs small splits into tasks.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::rejects::Rejects;
use super::{InputFormat, Reading, Split, Splitting};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::MIB;
use crate::operator::Emit;
use crate::settings::task_bytes;
use crate::store::FileInfo;

pub(crate) use super::source::piece_size;

const SMALLEST_DEFAULT_SIZE: u64 = MIB as u64;
const MOST_TASKS: u64 = 1_000_000;

/// A split as a plan stores it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FileRange {
    /// The position in the input's list of files.
    pub file: usize,
    pub start: u64,
    pub length: u64,
    /// The numbers of its rows, where they cannot be told by their bytes. A file's last split has no end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Range<u64>>,
}

impl FileRange {
    pub(crate) fn resolve<'a>(&self, files: &'a [FileInfo]) -> Split<'a> {
        Split { file: &files[self.file], range: self.start..self.start + self.length }
    }

    pub(crate) fn read(
        &self,
        format: &dyn InputFormat,
        files: &[FileInfo],
        columns: &Columns,
        io: &Reading,
        emit: Emit,
    ) -> Result<()> {
        let split = self.resolve(files);
        let Some(wanted) = &self.rows else { return format.read(&split, columns, io, emit) };
        // Each of these splits reads from the top, so the file's bad records are left to the last.
        let rejects = if wanted.end == u64::MAX { io.rejects.clone() } else { Rejects::Ignored };
        let mut columns = columns.clone();
        columns.condition = super::bounds::Condition::UNKNOWN;
        let mut next = 0;
        let read = format.read(&split, &columns, &Reading { rejects, ..io.clone() }, &mut |rows| {
            let [start, end] =
                [wanted.start, wanted.end].map(|row| row.saturating_sub(next).min(rows.num_rows() as u64) as usize);
            emit(rows.slice(start, end - start))?;
            next += rows.num_rows() as u64;
            if next < wanted.end { Ok(()) } else { Err(Error::interrupted()) }
        });
        read.or_else(
            |error| if *error.kind() == ErrorKind::Interrupted && next >= wanted.end { Ok(()) } else { Err(error) },
        )
    }
}

/// 128 MiB, or less if that would leave some of `slots` without a few tasks each, or more for a very large input.
pub(crate) fn default_size(total_bytes: u64, slots: usize) -> u64 {
    let tasks = if slots == 1 { 1 } else { 2 * slots as u64 };
    total_bytes.div_ceil(tasks).clamp(SMALLEST_DEFAULT_SIZE, task_bytes(total_bytes))
}

/// Hadoop's rule: the block size, moved into `limits`, of which the lower wins.
pub(crate) fn size(block: u64, limits: &Range<u64>) -> u64 {
    block.min(limits.end).max(limits.start).max(1)
}

/// Where the splits of a file start. The last may be 10% over `size`, which avoids a tiny one.
pub(crate) fn starts(length: u64, size: u64) -> Vec<u64> {
    let next = |start: &u64| (u128::from(length - start) * 10 > u128::from(size) * 11).then(|| start + size);
    std::iter::successors(Some(0), next).collect()
}

type RowOffset<'a> = &'a dyn Fn(&RecordBatch, usize) -> u64;

/// The offset of a row whose only column is `_offset`.
pub(crate) fn first_column(rows: &RecordBatch, row: usize) -> u64 {
    rows.column(0).as_primitive::<Int64Type>().value(row) as u64
}

/// Cuts an input into tasks. The order of their splits is the input's: by file name, then offset.
pub(crate) struct Cutter<'a> {
    pub format: &'a dyn InputFormat,
    pub files: &'a [FileInfo],
    pub io: &'a Reading,
}

impl Cutter<'_> {
    fn files(&self) -> impl Iterator<Item = (usize, &FileInfo)> {
        self.files.iter().enumerate().filter(|(_, file)| file.size > 0 || self.format.reads_empty_files())
    }

    /// Tasks of about `size` bytes. With `align`, splits start where records do.
    pub(crate) fn by_bytes(&self, size: u64, align: bool, uses_offsets: bool) -> Result<Vec<Vec<FileRange>>> {
        let can_split = |file: &FileInfo| match self.format.splitting(file) {
            Splitting::WithoutOffsets => !uses_offsets,
            splitting => splitting != Splitting::Never,
        };
        let count = self.files.iter().filter(|file| can_split(file)).map(|file| file.size / size).sum();
        check_count(count, format_args!("splits of {size} bytes"), "--split-size")?;
        let mut splits = Vec::new();
        for (index, file) in self.files() {
            let mut starts = if can_split(file) { self.format.split_starts(file, size)? } else { vec![0] };
            if align && starts.len() > 1 {
                self.format.align(file, &mut starts[1..], self.io)?;
            }
            splits.extend(between(index, file, starts).map(|split| (split.length, split)));
        }
        Ok(pack(splits, size, size / 10))
    }

    /// Tasks of at most `limit` rows, found by reading `columns`. `offset` tells where a row starts, if they show that.
    pub(crate) fn by_rows(
        &self,
        limit: u64,
        columns: &Columns,
        offset: Option<RowOffset>,
    ) -> Result<Vec<Vec<FileRange>>> {
        let mut splits = Vec::new();
        for (index, file) in self.files() {
            let offset = offset.filter(|_| self.format.splitting(file) == Splitting::AtRecords);
            let (mut starts, mut rows) = (vec![0], 0);
            self.format.read(&Split { file, range: 0..file.size }, columns, self.io, &mut |batch| {
                let firsts = (starts.len() as u64 * limit..rows + batch.num_rows() as u64).step_by(limit as usize);
                starts.extend(firsts.map(|row| offset.map_or(row, |offset| offset(&batch, (row - rows) as usize))));
                rows += batch.num_rows() as u64;
                check_count((splits.len() + starts.len()) as u64, format_args!("{limit} rows each"), "`rows_per_task`")
            })?;
            let weights = (0..).map(|split| limit.min(rows.saturating_sub(split * limit)));
            if offset.is_some() || starts.len() == 1 {
                splits.extend(weights.zip(between(index, file, starts)));
            } else {
                let ranges =
                    starts.iter().zip(starts[1..].iter().chain([&u64::MAX])).map(|(start, end)| Some(*start..*end));
                splits.extend(weights.zip(ranges.map(|rows| FileRange {
                    file: index,
                    start: 0,
                    length: file.size,
                    rows,
                })));
            }
        }
        Ok(pack(splits, limit, 0))
    }
}

fn check_count(tasks: u64, what: std::fmt::Arguments, setting: &str) -> Result<()> {
    if tasks > MOST_TASKS {
        return Err(Error::refused(format!(
            "{what} would make over {MOST_TASKS} tasks, which is the limit; raise {setting}"
        )));
    }
    Ok(())
}

/// The splits of a file that begin at `starts`. Only an empty file has an empty one.
fn between(index: usize, file: &FileInfo, mut starts: Vec<u64>) -> impl Iterator<Item = FileRange> {
    starts.retain(|start| *start < file.size.max(1));
    starts.dedup();
    let ends: Vec<u64> = starts.iter().skip(1).copied().chain([file.size]).collect();
    starts.into_iter().zip(ends).map(move |(start, end)| FileRange {
        file: index,
        start,
        length: end - start,
        rows: None,
    })
}

/// Puts adjacent splits in one task, as long as their weights add up to at most `limit`. A split that mostly fits may
/// go `slack` over it: otherwise files of nearly one size would leave an odd task, and the other slots idle.
fn pack(splits: Vec<(u64, FileRange)>, limit: u64, slack: u64) -> Vec<Vec<FileRange>> {
    let (mut tasks, mut room) = (Vec::<Vec<FileRange>>::new(), 0u64);
    for (weight, split) in splits {
        match tasks.last_mut().filter(|_| weight <= room.saturating_add(slack.min(room))) {
            Some(task) => task.push(split),
            None => {
                tasks.push(vec![split]);
                room = limit;
            }
        }
        room = room.saturating_sub(weight);
    }
    tasks
}
