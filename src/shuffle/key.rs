//! The bytes of a key and their hash, the same on every processor.
//!
//! A string's bytes are its own. A number is widened to 64 bits, little-endian, less its trailing zero
//! bytes. Decimals and nested values use Arrow's row format, which is fixed for one release, as a run is.
//! With several columns, each value follows its length plus one as a LEB128 number; a null is the byte 0.
//!
//! A key of up to 15 bytes is one 128-bit word, with its length in the top byte, so that most keys are
//! compared and hashed without a loop. The word of a longer key holds its XXH3 and where its bytes are.

use arrow::array::ArrayRef;
use fearless_simd::{Level, dispatch};
use twox_hash::XxHash3_64;

use super::values::{Layout, Strings, Values};
use crate::columns::simd::prefetch;
use crate::columns::text::INLINE;
use crate::columns::{load_16, low_bytes};
use crate::error::Result;

const LONGEST_SHORT: usize = 15;
const TINY_STRIDE: usize = 256;
const TAG: u32 = 120;
const LONG: u128 = 0xFF << TAG;
const NULL: u128 = 0xFE << TAG;
/// A word that no key has.
pub(super) const NO_KEY: u128 = 0xFD << TAG;
const CONTENT: u128 = (1 << TAG) - 1;

/// The keys of a batch of rows, or of a table's groups.
#[derive(Default)]
pub(crate) struct Keys {
    pub(super) words: Vec<u128>,
    /// Each long key, after its length.
    long: Vec<u8>,
}

#[inline(always)]
pub(super) fn is_long(word: u128) -> bool {
    word >= LONG
}

#[inline(always)]
pub(super) fn hash(word: u128) -> u64 {
    let fold = |value: u64, factor: u64| {
        let product = u128::from(value) * u128::from(factor);
        (product >> 64) as u64 ^ product as u64
    };
    let high = std::hint::select_unpredictable(is_long(word), u64::MAX, (word >> 64) as u64);
    fold(fold(word as u64 ^ 0x243F_6A88_85A3_08D3, 0x9E37_79B9_7F4A_7C15) ^ high, 0xBF58_476D_1CE4_E5B9)
}

/// The word of a number.
#[inline(always)]
fn number_word(number: u64) -> u128 {
    u128::from(number) | u128::from(8 - number.leading_zeros() / 8) << TAG
}

/// Appends the word of each value, or just the tag of one that is too long for a word.
fn column_words(values: &Values, words: &mut Vec<u128>) {
    let word = |bytes: &[u8], start: usize, length: usize| {
        std::hint::select_unpredictable(
            length <= LONGEST_SHORT,
            load_16(bytes, start) & low_bytes(length) | (length as u128) << TAG,
            LONG,
        )
    };
    match &values.layout {
        Layout::Numbers(numbers, _) => words.extend(numbers.iter().map(|number| number_word(*number))),
        Layout::Strings(Strings::Offsets(strings)) => {
            let (bytes, offsets) = (strings.value_data(), strings.value_offsets());
            words.extend(
                offsets
                    .iter()
                    .zip(&offsets[1..])
                    .map(|(start, end)| word(bytes, *start as usize, (end - start) as usize)),
            );
        }
        Layout::Strings(Strings::Views(strings)) => {
            words.extend(strings.views().iter().map(|&view| match view as u32 as usize {
                length @ ..=INLINE => view >> 32 | (length as u128) << TAG,
                length => word(&strings.data_buffers()[(view >> 64) as u32 as usize], (view >> 96) as usize, length),
            }))
        }
    }
    for (word, _) in words.iter_mut().zip(values.nulls.iter().flatten()).filter(|(_, is_valid)| !is_valid) {
        *word = NULL;
    }
}

fn append_long(long: &mut Vec<u8>, bytes: &[u8], hash: u64) -> u128 {
    let word = LONG | (long.len() as u128) << 64 | u128::from(hash);
    long.extend_from_slice(&bytes.len().to_le_bytes());
    long.extend_from_slice(bytes);
    word
}

/// The first 8 bytes of some keys of several columns, and their whole lengths.
struct Tiny {
    bytes: [u64; TINY_STRIDE],
    lengths: [u64; TINY_STRIDE],
}

impl Tiny {
    const EMPTY: Self = Self { bytes: [0; TINY_STRIDE], lengths: [0; TINY_STRIDE] };

    /// `parts` gives the first bytes of a value, and its length.
    #[inline(always)]
    fn append<T: Copy>(&mut self, values: &[T], parts: impl Fn(T) -> (u64, u64)) {
        for ((bytes, length), value) in self.bytes.iter_mut().zip(&mut self.lengths).zip(values) {
            let (own_bytes, own_length) = parts(*value);
            *bytes |= (own_bytes << 8 | (own_length + 1)) << (8 * *length % 64);
            *length += own_length + 1;
        }
    }
}

impl Keys {
    /// Replaces the keys with those of `columns`.
    pub(crate) fn encode(&mut self, columns: &[ArrayRef], rows: usize) -> Result<()> {
        self.clear();
        let columns: Vec<Values> = columns.iter().map(|column| Values::of(column, false)).collect::<Result<_>>()?;
        match &columns[..] {
            [only] => self.encode_one(only),
            several if dispatch!(Level::new(), _ => self.encode_tiny(several, rows)) => {}
            several => self.encode_several(several, rows),
        }
        Ok(())
    }

    fn encode_one(&mut self, values: &Values) {
        column_words(values, &mut self.words);
        if let Layout::Strings(strings) = &values.layout {
            for (row, word) in self.words.iter_mut().enumerate().filter(|(_, word)| is_long(**word)) {
                *word = append_long(&mut self.long, strings.value(row), XxHash3_64::oneshot(strings.value(row)));
            }
        }
    }

    /// Puts keys together in vector registers, unless one has a null or over 8 bytes.
    #[inline(always)]
    fn encode_tiny(&mut self, columns: &[Values], rows: usize) -> bool {
        for first in (0..rows).step_by(TINY_STRIDE) {
            let (rows, mut tiny) = (first..rows.min(first + TINY_STRIDE), Tiny::EMPTY);
            for Values { layout, nulls } in columns {
                match layout {
                    Layout::Numbers(numbers, _) if nulls.is_none() => {
                        tiny.append(&numbers[rows.clone()], |number| {
                            (number, u64::from(8 - number.leading_zeros() / 8))
                        });
                    }
                    Layout::Strings(Strings::Views(strings)) if nulls.is_none() => {
                        tiny.append(&strings.views()[rows.clone()], |view| ((view >> 32) as u64, (view as u32).into()));
                    }
                    _ => tiny.lengths[0] = u32::MAX.into(),
                }
            }
            if tiny.lengths.iter().fold(0, |longest, length| longest.max(*length)) > 8 {
                self.clear();
                return false;
            }
            let keys = tiny.bytes.iter().zip(&tiny.lengths).take(rows.len());
            self.words.extend(keys.map(|(bytes, length)| u128::from(*bytes) | u128::from(*length) << TAG));
        }
        true
    }

    /// Keys are put together in slots, some rows at a time, with copies of a fixed size.
    fn encode_several(&mut self, columns: &[Values], rows: usize) {
        const STRIDE: usize = 128;
        /// The longest key that a slot holds.
        const ROOM: usize = 63;
        let words_of = |values| {
            let mut words = Vec::with_capacity(rows);
            column_words(values, &mut words);
            words
        };
        let parts: Vec<Vec<u128>> = columns.iter().map(words_of).collect();
        let (mut slots, mut bytes) = ([[0u8; ROOM + 17]; STRIDE], Vec::new());
        self.words.resize(rows, 0);
        for (first, words) in (0..).step_by(STRIDE).zip(self.words.chunks_mut(STRIDE)) {
            let mut lengths = [0; STRIDE];
            for parts in &parts {
                for ((slot, length), &part) in slots.iter_mut().zip(&mut lengths).zip(&parts[first..]) {
                    // The tag of a long value is more than any room.
                    let (at, prefix) = (ROOM.min(*length), if part == NULL { 0 } else { (part >> TAG) as usize + 1 });
                    slot[at] = prefix as u8;
                    slot[at + 1..at + 17].copy_from_slice(&part.to_le_bytes());
                    *length += prefix.max(1);
                }
            }
            for (row, ((word, slot), length)) in (first..).zip(words.iter_mut().zip(&slots).zip(lengths)) {
                *word = if length <= LONGEST_SHORT {
                    load_16(slot, 0) & low_bytes(length) | (length as u128) << TAG
                } else if length <= ROOM {
                    append_long(&mut self.long, &slot[..length], XxHash3_64::oneshot(&slot[..length]))
                } else {
                    bytes.clear();
                    columns.iter().for_each(|values| append_value(&mut bytes, values, row));
                    append_long(&mut self.long, &bytes, XxHash3_64::oneshot(&bytes))
                };
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.words.clear();
        self.long.clear();
    }

    pub(crate) fn hashes(&self) -> impl Iterator<Item = u64> {
        self.words.iter().map(|word| hash(*word))
    }

    fn long_bytes(&self, word: u128) -> &[u8] {
        let rest = &self.long[((word & CONTENT) >> 64) as usize..];
        rest.split_first_chunk().map_or(rest, |(length, bytes)| &bytes[..usize::from_le_bytes(*length)])
    }

    pub(super) fn has_long_keys(&self) -> bool {
        !self.long.is_empty()
    }

    /// Asks for the bytes of the key at `index`, if it is long.
    #[inline(always)]
    pub(super) fn prefetch_long(&self, index: usize) {
        let word = self.words[index];
        let start = std::hint::select_unpredictable(is_long(word), ((word & CONTENT) >> 64) as usize, 0);
        prefetch(&self.long, start);
        prefetch(&self.long, start + 63);
    }

    /// Whether the key at `index` equals the one at `other_index` in `other`.
    #[inline(always)]
    pub(crate) fn equals(&self, index: usize, other: &Self, other_index: usize) -> bool {
        let (word, other_word) = (self.words[index], other.words[other_index]);
        if is_long(word) {
            word as u64 == other_word as u64
                && is_long(other_word)
                && self.long_bytes(word) == other.long_bytes(other_word)
        } else {
            word == other_word
        }
    }

    /// Appends the key at `index` in `other`.
    #[inline(always)]
    pub(super) fn push_from(&mut self, other: &Self, index: usize) {
        let word = other.words[index];
        self.words.push(if is_long(word) {
            append_long(&mut self.long, other.long_bytes(word), word as u64)
        } else {
            word
        });
    }

    pub(super) fn memory(&self) -> usize {
        self.words.capacity() * size_of::<u128>() + self.long.capacity()
    }
}

fn append_value(bytes: &mut Vec<u8>, values: &Values, row: usize) {
    let number;
    let value = match &values.layout {
        _ if values.is_null(row) => return bytes.push(0),
        Layout::Strings(strings) => strings.value(row),
        Layout::Numbers(numbers, _) => {
            number = number_word(numbers[row]).to_le_bytes();
            &number[..usize::from(number[15])]
        }
    };
    let mut prefix = value.len() + 1;
    while prefix >= 0x80 {
        bytes.push(prefix as u8 | 0x80);
        prefix >>= 7;
    }
    bytes.push(prefix as u8);
    bytes.extend_from_slice(value);
}
