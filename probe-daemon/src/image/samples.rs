//! Made-up pages, windows and manifests for tests.

use fastrand::Rng;

use super::noise::Words;
use super::{Error, Reader};
use crate::model::*;

pub fn page(word: impl FnMut(usize) -> u64) -> Page {
    let words: Words = std::array::from_fn(word);
    Page::new(bytemuck::cast(words))
}

pub fn random_page(rng: &mut Rng) -> Page {
    page(|_| rng.u64(..))
}

pub fn doubles(rng: &mut Rng) -> Page {
    page(|_| (rng.f64() * 200.0 - 100.0).to_bits())
}

pub fn singles(rng: &mut Rng) -> Page {
    let mut single = || u64::from((rng.f64() as f32 * 200.0 - 100.0).to_bits());
    page(|_| single() << 32 | single())
}

pub fn pointers(rng: &mut Rng) -> Page {
    page(|_| 0x55d0_3f80_0000 + 16 * rng.u64(..1 << 20))
}

/// `count` neighbouring pages.
pub fn pages(first: u64, count: u64, mut make: impl FnMut() -> Page) -> Pages {
    (first..first + count).map(|number| (PageNumber(number), make())).collect()
}

pub fn window(pages: Pages) -> Window {
    let mut window = Window { pages, ..Window::default() };
    window.script.process.environment = Span::at(Address(0x7000), window.pages.len() as u64);
    window
}

/// A manifest with these phases, and a window in each of `phase_of`, evenly spaced within its phase.
pub fn manifest(weights: &[f64], phase_of: &[usize]) -> Manifest {
    let count = |windows: &[usize], phase| windows.iter().filter(|&&p| p == phase).count() as f64;
    let entry = |(index, &phase): (usize, &usize)| WindowEntry {
        phase,
        position: (count(&phase_of[..index], phase) + 0.5) / count(phase_of, phase),
        resident_bytes: index as u64,
        ..WindowEntry::default()
    };
    Manifest {
        phases: weights.iter().map(|&w| Phase { weight: Weight(w), ..Phase::default() }).collect(),
        windows: phase_of.iter().enumerate().map(entry).collect(),
        ..Manifest::default()
    }
}

/// The windows of a file, and whether it ends early.
pub fn read(file: &[u8]) -> Result<(Vec<Window>, bool), Error> {
    let mut reader = Reader::open(file)?;
    let mut windows = Vec::new();
    while let Some((index, window)) = reader.next_window()? {
        assert_eq!(index, windows.len());
        windows.push(window);
    }
    Ok((windows, reader.is_partial()))
}
