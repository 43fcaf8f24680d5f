//! Guesses which words of memory are floats, and replaces their low mantissa bits with noise that the file need not store.
//!
//! The guess is made page by page, from the distribution of exponents. It can be wrong, so a thinned window must be verified afresh.

use std::ops::RangeInclusive;

use crate::image::noise::{self, PAGE_WORDS, Words, words_of};
use crate::model::{Page, PageNumber, Pages};

/// The file recognises noise only when enough bits of a float are noise.
const MOST_KEPT_BITS: u32 = 12;
const DOUBLE_MANTISSA_BITS: u32 = 52;
const SINGLE_MANTISSA_BITS: u32 = 23;
/// Biased exponents of the magnitudes that programs compute with: about 1e-38 to 1e19, and 1e-10 to 1e7.
const DOUBLE_EXPONENTS: RangeInclusive<u64> = 1023 - 128..=1023 + 63;
const SINGLE_EXPONENTS: RangeInclusive<u32> = 127 - 32..=127 + 23;
/// A page is thinned when it has at least so many floats: a few among other data are likelier to steer the program.
const LEAST_FLOATS: usize = PAGE_WORDS / 8;
/// Where the kernel places heaps, libraries and stacks, by the high half of the address.
const POINTER_HIGH_HALVES: RangeInclusive<u32> = 0x5500..=0x7fff;
/// Thinning is not worth a second verification unless it changes one page in so many.
const LEAST_PAGE_SHARE: usize = 16;
const SAMPLED_PAGES: usize = 512;

/// Keeps `mantissa_bits` (12 at most) of each float in `pages`. `None` when too few pages hold floats to be worth it.
pub fn thin(pages: &Pages, mantissa_bits: u32) -> Option<Pages> {
    if pages.len() > SAMPLED_PAGES && sample_lacks_floats(pages) {
        return None;
    }
    let kept_bits = mantissa_bits.min(MOST_KEPT_BITS);
    let changed: Vec<_> = (pages.iter())
        .filter_map(|(&number, page)| Some((number, thin_page(number, page, kept_bits)?)))
        .collect();
    if changed.is_empty() || changed.len() * LEAST_PAGE_SHARE < pages.len() {
        return None;
    }
    let mut thinned = pages.clone();
    thinned.extend(changed);
    Some(thinned)
}

/// Most large windows hold no floats, which a few of their pages show.
fn sample_lacks_floats(pages: &Pages) -> bool {
    let step = pages.len().div_ceil(SAMPLED_PAGES) | 1;
    let sample = pages.values().step_by(step);
    let with_floats = sample.filter(|page| guess(&words_of(page)).is_some()).count();
    2 * with_floats * step * LEAST_PAGE_SHARE < pages.len()
}

fn thin_page(number: PageNumber, page: &Page, kept_bits: u32) -> Option<Page> {
    let mut words = words_of(page);
    let format = guess(&words)?;
    for (index, word) in words.iter_mut().enumerate() {
        let dropped = format.dropped_bits(*word, kept_bits);
        *word = *word & !dropped | noise::at(number, index) & dropped;
    }
    Some(Page::new(bytemuck::cast(words)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Doubles,
    Singles,
}

impl Format {
    fn dropped_bits(self, word: u64, kept_bits: u32) -> u64 {
        match self {
            Self::Doubles if is_double(word) => (1 << (DOUBLE_MANTISSA_BITS - kept_bits)) - 1,
            Self::Doubles => 0,
            Self::Singles => {
                let mask = (1 << (SINGLE_MANTISSA_BITS - kept_bits)) - 1;
                let [low, high] = singles(word).map(|single| single.map_or(0, |_| mask));
                high << 32 | low
            }
        }
    }
}

fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

fn has_double_exponent(word: u64) -> bool {
    DOUBLE_EXPONENTS.contains(&(word >> DOUBLE_MANTISSA_BITS & 0x7ff))
}

fn has_single_exponent(half: u32) -> bool {
    SINGLE_EXPONENTS.contains(&(half >> SINGLE_MANTISSA_BITS & 0xff))
}

fn is_small_integer(half: u32) -> bool {
    half.cast_signed().unsigned_abs() < 1 << 20
}

/// Round numbers are left alone: they compress already, and are often counts or flags.
fn is_double(word: u64) -> bool {
    has_double_exponent(word) && !is_small_integer(word as u32)
}

/// The halves of a word that look like floats, and are neither round nor part of a pointer.
fn singles(word: u64) -> [Option<u32>; 2] {
    let [low, high] = halves(word);
    let pointer = POINTER_HIGH_HALVES.contains(&high) || high == 0 && low % 8 == 0;
    [low, high].map(|h| (!pointer && has_single_exponent(h) && h % (1 << 12) != 0).then_some(h))
}

fn guess(words: &Words) -> Option<Format> {
    let doubles = || words.iter().copied().filter(|&word| is_double(word));
    let count = doubles().count();
    // In a double the low half is random. Beside a single, it is another single or an integer.
    let low_singles = doubles().filter(|&word| has_single_exponent(word as u32)).count();
    let beside_integer = |&&word: &&u64| has_double_exponent(word) && word as u32 != 0;
    let low_integers = words.iter().filter(beside_integer).count() - count;
    let (format, floats): (_, Vec<[u8; 4]>) = if 2 * low_singles < count && 8 * low_integers < count
    {
        let ends = |word: u64| {
            let [a, b, c, .., top] = word.to_le_bytes();
            [a, b, c, top]
        };
        (Format::Doubles, doubles().map(ends).collect())
    } else {
        let floats = words.iter().flat_map(|&word| singles(word)).flatten();
        (Format::Singles, floats.map(u32::to_le_bytes).collect())
    };
    let lanes = words.iter().filter(|&&word| word != 0).count()
        * if format == Format::Singles { 2 } else { 1 };
    are_floats(&floats, lanes).then_some(format)
}

/// Tells floats, given as three low bytes and the top one, from code, text, pixels and random bytes, among `lanes` values.
fn are_floats(floats: &[[u8; 4]], lanes: usize) -> bool {
    const SIGN: u8 = 0x80;
    /// Floats that lie together have exponents within so many neighbouring values of the top byte.
    const CLUSTER: usize = 4;
    let mut tops = [0; SIGN as usize];
    floats.iter().for_each(|bytes| tops[usize::from(bytes[3] & !SIGN)] += 1);
    let clustered: usize = tops.windows(CLUSTER).map(|near| near.iter().sum()).max().unwrap_or(0);
    let count = |test: fn(&[u8; 4]) -> bool| floats.iter().filter(|bytes| test(bytes)).count();
    let text = count(|bytes| bytes.iter().all(u8::is_ascii));
    let smooth = count(|&[_, b, c, top]| b.abs_diff(top) < 24 && c.abs_diff(top) < 24);
    clustered >= LEAST_FLOATS.max(lanes / 8)
        && 2 * clustered > floats.len()
        && 4 * text < 3 * floats.len()
        && 2 * smooth < floats.len()
}
