//! Finds bytes 64 at a time. Callers pick the instructions at run time, with `fearless_simd::dispatch!`.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

pub(crate) const BLOCK: usize = 64;

/// 64 bytes of text. Each question gives a mask with a bit for each byte.
#[derive(Clone, Copy)]
pub(crate) struct Block<S: Simd>(u8x64<S>);

impl<S: Simd> Block<S> {
    /// The bytes at `start`. Past the end of the text stands a byte that UTF-8 never has.
    #[inline(always)]
    pub(crate) fn at(simd: S, text: &[u8], start: usize) -> Self {
        let rest = &text[start..];
        if let Some(full) = rest.first_chunk::<BLOCK>() {
            return Self(u8x64::from_slice(simd, full));
        }
        let mut padded = [0xFF; BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        Self(u8x64::from_slice(simd, &padded))
    }

    #[inline(always)]
    pub(crate) fn equal_to(self, byte: u8) -> u64 {
        self.0.simd_eq(byte).to_bitmask()
    }

    /// Space, tab, line feed, vertical tab, form feed and carriage return.
    #[inline(always)]
    pub(crate) fn white_space(self) -> u64 {
        self.equal_to(b' ') | (self.0 - b'\t').simd_le(b'\r' - b'\t').to_bitmask()
    }
}

/// Asks for the cache line of `items[index]`, which need not exist, without waiting for it.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has SSE.
    // Plain loads in its place stall the loop: see `docs/performance.md`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    // SAFETY: as above; the instruction is part of the base architecture.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// The positions of a mask's bits, lowest first.
#[inline(always)]
pub(crate) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        position
    })
}

/// Collects the positions of the bits of many masks.
#[derive(Default)]
pub(crate) struct Positions {
    slots: Vec<u32>,
    len: usize,
}

impl Positions {
    pub(crate) fn clear(&mut self) {
        self.len = 0;
    }

    /// Adds `base` plus the position of each bit. It writes eight at a time and drops the surplus,
    /// since a branch for each bit would often be mispredicted.
    #[inline(always)]
    pub(crate) fn push_bits(&mut self, base: usize, mut mask: u64) {
        if self.slots.len() < self.len + BLOCK {
            self.slots.resize(2 * self.len + BLOCK, 0);
        }
        let slots = &mut self.slots[self.len..self.len + BLOCK];
        self.len += mask.count_ones() as usize;
        for eight in slots.chunks_exact_mut(8) {
            for slot in eight {
                *slot = base as u32 + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                break;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[u32] {
        &self.slots[..self.len]
    }
}
