//! Numbers the distinct keys that it sees, from 0, in order of first appearance.

use arrow::array::ArrayRef;

use super::key::{Keys, NO_KEY, hash, is_long};
use crate::columns::simd::prefetch;
use crate::error::Result;

const SMALLEST: usize = 1 << 10;
/// Rows looked up together: enough for their cache misses to overlap, few enough to stay in cache.
const STRIDE: usize = 512;

/// The group of a key that is not in the table.
pub(crate) const ABSENT: usize = usize::MAX;

/// A key that needs a search: its place in its stride, and the slot to start at.
#[derive(Clone, Copy)]
struct Miss {
    index: usize,
    home: usize,
}

/// An open-addressed table. Slots are small and keys lie in order of arrival, which keeps the
/// frequent ones, that tend to come first, close together.
pub(crate) struct GroupTable {
    /// A position in `keys`, or 0 for a free slot. At most half are used.
    slots: Vec<u32>,
    /// Group `n` is at `n + 1`.
    keys: Keys,
}

/// A table that takes columns, with what it found in the last of them.
#[derive(Default)]
pub(crate) struct Numbering {
    pub table: GroupTable,
    keys: Keys,
    /// The group of each row.
    pub of_rows: Vec<usize>,
    /// The rows that started a group.
    pub new_rows: Vec<u32>,
}

impl Numbering {
    pub(crate) fn assign(&mut self, key: &[ArrayRef], rows: usize) -> Result<()> {
        self.keys.encode(key, rows)?;
        self.table.assign(&self.keys, &mut self.of_rows, &mut self.new_rows);
        Ok(())
    }
}

impl Default for GroupTable {
    fn default() -> Self {
        let mut table = Self { slots: vec![0; SMALLEST], keys: Keys::default() };
        table.clear();
        table
    }
}

impl GroupTable {
    pub(crate) fn len(&self) -> usize {
        self.keys.words.len() - 1
    }

    /// Forgets every key, but keeps the room for as many.
    pub(crate) fn clear(&mut self) {
        self.slots.truncate((4 * self.keys.words.len()).next_power_of_two().max(SMALLEST));
        self.slots.fill(0);
        self.keys.clear();
        self.keys.words.push(NO_KEY);
    }

    pub(crate) fn memory(&self) -> usize {
        self.slots.capacity() * size_of::<u32>() + self.keys.memory()
    }

    /// Sets `groups` to the group of each key, and `new_rows` to the rows that start a group.
    pub(crate) fn assign(&mut self, keys: &Keys, groups: &mut Vec<usize>, new_rows: &mut Vec<u32>) {
        groups.resize(keys.words.len(), 0);
        new_rows.clear();
        let mut misses = Vec::with_capacity(STRIDE);
        for (stride, groups) in groups.chunks_mut(STRIDE).enumerate() {
            self.make_room(groups.len());
            self.look_at_home(keys, stride * STRIDE, groups, &mut misses);
            for &Miss { index, home } in &misses {
                let row = stride * STRIDE + index;
                groups[index] = self.search(keys, row, home).unwrap_or_else(|free_slot| {
                    self.slots[free_slot] = self.keys.words.len() as u32;
                    self.keys.push_from(keys, row);
                    new_rows.push(row as u32);
                    self.len() - 1
                });
            }
        }
    }

    /// Sets `groups` to the group of each key, or to [`ABSENT`].
    pub(crate) fn find(&self, keys: &Keys, groups: &mut Vec<usize>) {
        groups.resize(keys.words.len(), 0);
        let mut misses = Vec::with_capacity(STRIDE);
        for (stride, groups) in groups.chunks_mut(STRIDE).enumerate() {
            self.look_at_home(keys, stride * STRIDE, groups, &mut misses);
            misses.iter().for_each(|&Miss { index, home }| {
                groups[index] = self.search(keys, stride * STRIDE + index, home).unwrap_or(ABSENT)
            });
        }
    }

    /// Finds the short keys that are in their home slots, for the rows from `first`, and lists the others.
    /// Each loop asks for the memory that the next will need, and has no branch that depends on the data.
    #[inline(always)]
    fn look_at_home(&self, keys: &Keys, first: usize, groups: &mut [usize], misses: &mut Vec<Miss>) {
        let (words, mask, mut homes) = (&keys.words[first..first + groups.len()], self.slots.len() - 1, [0; STRIDE]);
        for (word, home) in words.iter().zip(&mut homes) {
            *home = hash(*word) as usize & mask;
            prefetch(&self.slots, *home);
        }
        for (group, home) in groups.iter_mut().zip(&homes) {
            *group = self.slots[*home] as usize;
            prefetch(&self.keys.words, *group);
        }
        let (mut missed, mut count) = ([0u16; STRIDE], 0);
        for (index, (word, group)) in words.iter().zip(groups.iter_mut()).enumerate() {
            missed[count % STRIDE] = index as u16;
            count += usize::from((self.keys.words[*group] != *word) | is_long(*word));
            *group = group.wrapping_sub(1);
        }
        misses.clear();
        misses.extend(missed[..count].iter().map(|index| usize::from(*index)).map(|index| {
            // A long key misses even at its own slot, and then needs nothing of the next.
            let is_other = self.keys.words[groups[index].wrapping_add(1)] as u64 != words[index] as u64;
            prefetch(&self.keys.words, self.slots[(homes[index] + usize::from(is_other)) & mask] as usize);
            Miss { index, home: homes[index] }
        }));
        if keys.has_long_keys() {
            // Slots with other hashes are passed first, so that only the likely key's bytes are asked for.
            for Miss { index, home } in misses {
                while self.slots[*home] != 0
                    && self.keys.words[self.slots[*home] as usize] as u64 != words[*index] as u64
                {
                    *home = (*home + 1) & mask;
                }
                self.keys.prefetch_long(self.slots[*home] as usize);
            }
        }
    }

    /// The group of a key, or the free slot at which the search for it ended.
    #[inline(always)]
    fn search(&self, keys: &Keys, row: usize, mut slot: usize) -> Result<usize, usize> {
        loop {
            match self.slots[slot] as usize {
                0 => return Err(slot),
                position if keys.equals(row, &self.keys, position) => return Ok(position - 1),
                _ => slot = (slot + 1) & (self.slots.len() - 1),
            }
        }
    }

    /// Makes room for `more` keys.
    pub(crate) fn reserve(&mut self, more: usize) {
        self.keys.words.reserve_exact(more);
        self.make_room(more);
    }

    fn make_room(&mut self, more: usize) {
        if 2 * (self.len() + more) <= self.slots.len() {
            return;
        }
        self.slots = vec![0; (2 * (self.len() + more)).next_power_of_two().max(4 * self.slots.len())];
        let mask = self.slots.len() - 1;
        for (position, hash) in self.keys.hashes().enumerate().skip(1) {
            self.keys
                .words
                .get(position + 16)
                .inspect(|ahead| prefetch(&self.slots, super::key::hash(**ahead) as usize & mask));
            let mut slot = hash as usize & mask;
            while self.slots[slot] != 0 {
                slot = (slot + 1) & mask;
            }
            self.slots[slot] = position as u32;
        }
    }
}
