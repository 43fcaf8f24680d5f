//! Sorts the words of a group of pages into streams of like bytes, which compress well, and back again.

use std::io::Read;

use super::Error;
use super::block::Source;
use super::noise::{self, PAGE_WORDS, Thinning, Words, words_of};
use super::table::Layout;
use crate::model::{Page, PageNumber};

/// So many stored pages are compressed together.
pub const GROUP_PAGES: usize = 1024;
const BITMAP_BYTES: usize = PAGE_WORDS / 8;

type Planes = [Vec<u8>; 8];

/// How a page is stored, which both directions know.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub number: PageNumber,
    pub layout: Layout,
    /// Only the words that differ from this page are stored.
    pub base: Option<&'a Page>,
}

#[derive(Default)]
pub struct Streams {
    /// A bit for each word of each page that has a base: set when the word is stored.
    changes: Vec<u8>,
    plain: Vec<u8>,
    split: Planes,
    tags: Vec<u8>,
    thinned: Planes,
}

/// The bytes that storing a group's pages avoided.
#[derive(Default)]
pub struct Saved {
    pub unchanged_bytes: u64,
    pub noise_bits: u64,
}

fn split(words: &[u64], planes: &mut Planes) {
    for (byte, plane) in planes.iter_mut().enumerate() {
        plane.extend(words.iter().map(|word| (word >> (8 * byte)) as u8));
    }
}

fn join(planes: &Planes, start: usize, words: &mut [u64]) {
    let [a, b, c, d, e, f, g, h] = planes.each_ref().map(|plane| &plane[start..][..words.len()]);
    for (i, word) in words.iter_mut().enumerate() {
        *word = u64::from_le_bytes([a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]]);
    }
}

/// The indices of the words that a page stores: all of them when there is no bitmap.
fn stored_indices<'a>(bitmap: Option<&[u8]>, room: &'a mut [u16; PAGE_WORDS]) -> &'a [u16] {
    const ALL: [u16; PAGE_WORDS] = {
        let (mut all, mut index) = ([0; PAGE_WORDS], 0);
        while index < PAGE_WORDS {
            all[index] = index as u16;
            index += 1;
        }
        all
    };
    let Some(bitmap) = bitmap else { return &ALL };
    let mut count = 0;
    for index in 0..PAGE_WORDS {
        room[count] = index as u16;
        count += usize::from(bitmap[index / 8] >> (index % 8) & 1);
    }
    &room[..count]
}

impl Streams {
    /// In the order in which the file holds them.
    pub fn sections(&self) -> impl Iterator<Item = &Vec<u8>> {
        let head = [&self.changes, &self.plain].into_iter();
        head.chain(&self.split).chain([&self.tags]).chain(&self.thinned)
    }

    pub fn push(&mut self, stored: Stored, page: &Page, saved: &mut Saved) {
        let mut words = words_of(page);
        let thinning = (stored.layout == Layout::Thinned)
            .then(|| Thinning::detect(stored.number, &words).unwrap_or(Thinning::Doubles(0)));
        let bitmap = stored.base.map(|base| changes(&words, &words_of(base)));
        let mut room = [0; PAGE_WORDS];
        let indices = stored_indices(bitmap.as_ref().map(|bitmap| &bitmap[..]), &mut room);
        if let Some(bitmap) = &bitmap {
            self.changes.extend_from_slice(bitmap);
            indices.iter().enumerate().for_each(|(to, &from)| words[to] = words[usize::from(from)]);
            saved.unchanged_bytes += 8 * (PAGE_WORDS - indices.len()) as u64;
        }
        let words = &mut words[..indices.len()];
        if let Some(thinning) = thinning {
            self.tags.extend(words.iter_mut().zip(indices).map(|(word, &index)| {
                let tag = thinning.tag(*word ^ noise::at(stored.number, index.into()));
                *word &= !noise::mask(tag);
                saved.noise_bits += u64::from(noise::mask(tag).count_ones());
                tag
            }));
        }
        match stored.layout {
            Layout::Plain => self.plain.extend_from_slice(bytemuck::cast_slice(words)),
            Layout::Split => split(words, &mut self.split),
            Layout::Thinned => split(words, &mut self.thinned),
        }
    }

    /// Reads the streams of `group`. Their lengths follow from the group and its bitmaps.
    pub fn read(&mut self, group: &[Stored], source: &mut Source<impl Read>) -> Result<(), Error> {
        let patched = group.iter().filter(|stored| stored.base.is_some()).count();
        source.read_section(patched * BITMAP_BYTES, &mut self.changes)?;
        let mut bitmaps = self.changes.chunks(BITMAP_BYTES);
        let mut counts = [0; Layout::ALL.len()];
        for stored in group {
            let ones = |bitmap: &[u8]| bitmap.iter().map(|byte| byte.count_ones() as usize).sum();
            counts[stored.layout as usize] +=
                stored.base.and_then(|_| bitmaps.next()).map_or(PAGE_WORDS, ones);
        }
        let [plain, split, thinned] = counts;
        source.read_section(8 * plain, &mut self.plain)?;
        self.split.iter_mut().try_for_each(|plane| source.read_section(split, plane))?;
        source.read_section(thinned, &mut self.tags)?;
        self.thinned.iter_mut().try_for_each(|plane| source.read_section(thinned, plane))
    }

    /// The pages of `group`, whose streams these are.
    pub fn pages(&self, group: &[Stored]) -> impl Iterator<Item = (PageNumber, Page)> {
        let mut bitmaps = self.changes.chunks(BITMAP_BYTES);
        let mut taken = [0; Layout::ALL.len()];
        let (mut room, mut words) = ([0; PAGE_WORDS], [0; PAGE_WORDS]);
        group.iter().map(move |stored| {
            let indices = stored_indices(stored.base.and_then(|_| bitmaps.next()), &mut room);
            let start = &mut taken[stored.layout as usize];
            self.take(stored, *start, indices, &mut words[..indices.len()]);
            *start += indices.len();
            let whole = stored.base.map_or(words, |base| {
                let mut whole = words_of(base);
                indices.iter().zip(&words).for_each(|(&to, &word)| whole[usize::from(to)] = word);
                whole
            });
            (stored.number, Page::new(bytemuck::cast(whole)))
        })
    }

    fn take(&self, stored: &Stored, start: usize, indices: &[u16], words: &mut [u64]) {
        match stored.layout {
            Layout::Plain => {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
                bytes.copy_from_slice(&self.plain[8 * start..][..bytes.len()]);
            }
            Layout::Split => join(&self.split, start, words),
            Layout::Thinned => {
                join(&self.thinned, start, words);
                for ((word, &index), &tag) in words.iter_mut().zip(indices).zip(&self.tags[start..])
                {
                    *word ^= noise::at(stored.number, index.into()) & noise::mask(tag);
                }
            }
        }
    }
}

fn changes(words: &Words, base: &Words) -> [u8; BITMAP_BYTES] {
    std::array::from_fn(|byte| {
        (0..8).map(|bit| u8::from(words[8 * byte + bit] != base[8 * byte + bit]) << bit).sum()
    })
}
