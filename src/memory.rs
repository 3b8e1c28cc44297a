//! The memory budget: one ceiling for the process, divided among its task slots.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use bytesize::ByteSize;
use mimalloc::sys::mi_option_purge_delay;

use crate::error::{Error, Result};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

pub(crate) const LARGEST_RECORD: usize = 1024 * MIB;

const SMALLEST_CEILING: u64 = 64 * MIB as u64;
/// The executable's own pages, thread stacks, the plan and connections.
const FIXED_COST: usize = 48 * MIB;
const SMALLEST_SHARE: usize = 16 * MIB;

/// The memory of one task slot, and how a task spends it.
///
/// A task has one source (input or shuffle) and one sink (shuffle or output). Each end gets about
/// half, of which half again is for the copy that sorting or encoding makes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share {
    bytes: usize,
    pub ceiling: u64,
}

impl Share {
    /// Divides `ceiling` among at most `threads` slots, and returns their number too.
    pub(crate) fn divide(ceiling: u64, threads: usize) -> Result<(Self, usize)> {
        if ceiling < SMALLEST_CEILING {
            return Err(Error::refused(format!(
                "--memory is {}, but bucketmill needs at least {}; write the size with a unit, as in --memory 1GiB",
                ByteSize(ceiling),
                ByteSize(SMALLEST_CEILING)
            )));
        }
        // A quarter is left for pages that the allocator has not yet given back.
        let usable = (usize::try_from(ceiling).unwrap_or(usize::MAX) - FIXED_COST) / 4 * 3;
        let slots = threads.min(usable / SMALLEST_SHARE).max(1);
        Ok((Self { bytes: usable / slots, ceiling }, slots))
    }

    /// Takes `bytes` from the shares of `slots`, and divides the rest among at `most` so many.
    pub(crate) fn divide_again(self, slots: usize, bytes: usize, most: usize) -> (Self, usize) {
        let usable = (self.bytes * slots).saturating_sub(bytes).max(SMALLEST_SHARE.min(self.bytes));
        let slots = most.min(usable / SMALLEST_SHARE).max(1);
        (Self { bytes: usable / slots, ..self }, slots)
    }

    /// Bytes fetched before they are needed.
    pub(crate) fn read_ahead(self) -> usize {
        (self.bytes / 8).min(64 * MIB)
    }

    /// The largest record that is read. It is held several times over on its way through a task.
    pub(crate) fn largest_record(self) -> usize {
        (self.bytes / 8).min(LARGEST_RECORD)
    }

    /// The most that the map side may buffer. Offsets in a buffer are 32-bit.
    pub(crate) fn largest_map_buffer(self) -> usize {
        (self.bytes / 5 * 2).min(2047 * MIB)
    }

    /// The same with a combiner, whose table shrinks to its rows before they are copied.
    pub(crate) fn largest_combiner_buffer(self) -> usize {
        (self.bytes / 4 * 3).min(2047 * MIB)
    }

    /// Rows that the reduce side sorts or groups at once.
    pub(crate) fn reduce_buffer(self) -> usize {
        (self.bytes / 4).min(512 * MIB)
    }

    /// The aggregate state of one key. Making its value takes a copy.
    pub(crate) fn largest_state(self) -> usize {
        self.bytes / 3
    }

    /// The tables of broadcast joins, which all `slots` share.
    pub(crate) fn broadcast(self, slots: usize) -> usize {
        (self.bytes / 4 * slots).min(512 * MIB)
    }

    /// Each part of an upload costs a request, so a task that reads more sends larger ones.
    pub(crate) fn upload_part(self, task_bytes: u64) -> usize {
        ((task_bytes / 16) as usize).min(self.bytes / 32).min(64 * MIB) / MIB * MIB
    }

    /// Rows that an output file holds back until its row group is complete.
    pub(crate) fn row_group(self) -> usize {
        (self.bytes / 8).min(64 * MIB)
    }
}

/// The process's resident size, where the system tells it cheaply.
pub(crate) fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? * KIB as u64)
}

/// Keeps the allocator from taking the process over `ceiling` with pages that it keeps for later, until the sender
/// is dropped. Giving them back at once is slow, so that is done only near the ceiling.
pub(crate) fn guard_ceiling(ceiling: u64) -> Sender<()> {
    const FASTEST_GROWTH: f64 = 8e9;
    const SHORTEST_NAP: Duration = Duration::from_millis(1);
    let (guard, dropped) = channel();
    std::thread::spawn(move || {
        let (usual_delay, near) = (
            mimalloc::option_get(mi_option_purge_delay),
            ceiling - (ceiling / 10).max(40 * MIB as u64).min(ceiling / 5),
        );
        while let Some(resident) = resident_bytes() {
            if resident > near {
                mimalloc::collect(true);
            }
            let is_still_near = resident > near && resident_bytes() > Some(near);
            mimalloc::option_set(mi_option_purge_delay, if is_still_near { 0 } else { usual_delay });
            let nap = Duration::from_secs_f64(near.saturating_sub(resident) as f64 / FASTEST_GROWTH).max(SHORTEST_NAP);
            if dropped.recv_timeout(nap) == Err(RecvTimeoutError::Disconnected) {
                break;
            }
        }
        mimalloc::option_set(mi_option_purge_delay, usual_delay);
    });
    guard
}

/// What the process and its programs may use, with their page cache.
pub(crate) fn machine_bytes() -> Result<u64> {
    let mut system = sysinfo::System::new()
        .map_err(|error| Error::refused(format!("cannot tell how much memory there is ({error}); pass --memory")))?;
    system.refresh_memory();
    Ok(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory))
}

/// 60% of the machine, which leaves room for the page cache and other programs.
pub(crate) fn default_ceiling(machine: u64) -> u64 {
    (machine / 5 * 3).max(SMALLEST_CEILING)
}

/// Linux starts to write cached files to disk once they take a tenth of the memory.
pub(crate) fn unwritten_cache(machine: u64) -> u64 {
    machine / 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_ceiling_runs_fewer_tasks_at_once() {
        let slots = |mib: u64| Share::divide(mib << 20, 64).unwrap().1;
        assert_eq!([slots(64), slots(256), slots(8192)], [1, 9, 64]);
        assert!(Share::divide(512, 1).unwrap_err().to_string().contains("with a unit"));
    }
}
