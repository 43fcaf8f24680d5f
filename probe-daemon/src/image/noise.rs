//! The noise that fills the dropped mantissa bits of thinned floats.
//!
//! It depends on the address alone, so the file need not store it: one byte for each word says which bits are noise.

use crate::model::{PAGE_SIZE, PageNumber};

pub const PAGE_WORDS: usize = PAGE_SIZE / 8;

/// A page as little-endian words.
pub type Words = [u64; PAGE_WORDS];

const LOW_SINGLE: u8 = 0x40;
const HIGH_SINGLE: u8 = 0x80;
const BIT_COUNT: u8 = 0x3f;
/// Shorter runs of matching bits happen by chance too often to be taken for noise.
const LEAST_DOUBLE_NOISE: u32 = 32;
const LEAST_SINGLE_NOISE: u32 = 11;
/// A page with fewer thinned floats is stored like any other.
const LEAST_FLOATS: u32 = 16;

pub fn words_of(page: &[u8; PAGE_SIZE]) -> Words {
    bytemuck::cast(*page)
}

/// The noise for word `index` of `page`.
#[inline]
pub fn at(page: PageNumber, index: usize) -> u64 {
    let address = page.address().0.wrapping_add(8 * index as u64);
    let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ mixed >> 32
}

/// The bits that a word's tag marks as noise.
#[inline]
pub(super) fn mask(tag: u8) -> u64 {
    let bits = (1u64 << (tag & BIT_COUNT)) - 1;
    let single = bits & u64::from(u32::MAX);
    match tag & !BIT_COUNT {
        0 => bits,
        LOW_SINGLE => single,
        HIGH_SINGLE => single << 32,
        _ => single << 32 | single,
    }
}

/// How many low bits of a page's floats are noise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Thinning {
    Doubles(u8),
    Singles(u8),
}

/// The shortest common length among runs of matching bits. Half of the thinned floats match one bit more, by chance.
fn noise_bits(runs: impl Iterator<Item = u32>, least: u32) -> Option<u8> {
    let mut counts = [0u32; BIT_COUNT as usize + 1];
    for run in runs.filter(|&run| run >= least) {
        counts[run.min(BIT_COUNT.into()) as usize] += 1;
    }
    let total: u32 = counts.iter().sum();
    let bits = counts.iter().position(|&count| count * 5 > total)?;
    (total >= LEAST_FLOATS).then_some(bits as u8)
}

impl Thinning {
    pub fn detect(page: PageNumber, words: &Words) -> Option<Self> {
        let rest = || words.iter().enumerate().map(|(index, word)| word ^ at(page, index));
        let halves = |word: u64| [word as u32, (word >> 32) as u32].map(u32::trailing_zeros);
        let suspects = rest().filter(|&word| halves(word).iter().any(|&n| n >= LEAST_SINGLE_NOISE));
        suspects.take(LEAST_FLOATS as usize).nth(LEAST_FLOATS as usize / 2 - 1)?;
        noise_bits(rest().map(u64::trailing_zeros), LEAST_DOUBLE_NOISE)
            .map(Self::Doubles)
            .or_else(|| noise_bits(rest().flat_map(halves), LEAST_SINGLE_NOISE).map(Self::Singles))
    }

    /// The tag of a word that differs from its noise in the bits of `difference`.
    #[inline]
    pub fn tag(self, difference: u64) -> u8 {
        let if_noise = |tag: u8| if difference & mask(tag) == 0 { tag } else { 0 };
        match self {
            Self::Doubles(bits) => if_noise(bits),
            Self::Singles(bits) => if_noise(LOW_SINGLE | bits) | if_noise(HIGH_SINGLE | bits),
        }
    }
}
