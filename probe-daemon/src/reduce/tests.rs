//! What a reduction keeps, and what thinning touches.

use fastrand::Rng;

use super::*;
use crate::events::Silent;
use crate::image::noise::words_of;
use crate::image::samples::{self, page, pages, random_page, window};
use crate::image::{Contents, Reader, Spool};
use crate::model::{PAGE_BYTES, Page, PageNumber, Pages, Window};

fn written(
    weights: &[f64],
    windows: &[(usize, Window)],
    options: Options,
) -> Result<Vec<u8>, Error> {
    let manifest = samples::manifest(weights, &Vec::from_iter(windows.iter().map(|w| w.0)));
    let spool = Spool::new().unwrap();
    let ids: Vec<_> = windows.iter().map(|(_, window)| spool.put(window).unwrap()).collect();
    let mut file = Vec::new();
    let summary = write(&manifest, &spool, &ids, &options, &mut file)?;
    assert_eq!(summary.bytes, file.len() as u64);
    Ok(file)
}

/// Windows of so many incompressible pages, in these phases.
fn sized(windows: &[(usize, u64)]) -> Vec<(usize, Window)> {
    let rng = &mut Rng::with_seed(1);
    windows
        .iter()
        .map(|&(phase, size)| (phase, window(pages(0, size, || random_page(rng)))))
        .collect()
}

fn contents(file: &[u8]) -> Contents {
    Reader::open(file).unwrap().contents().clone()
}

/// The windows of a file, by their places in the recording.
fn kept(file: &[u8]) -> Vec<u64> {
    contents(file).manifest.windows.iter().map(|window| window.resident_bytes).collect()
}

fn at_quality(quality: f64) -> Options {
    Options { quality, ..Options::default() }
}

#[test]
fn of_two_minor_phases_the_costly_one_goes() {
    let windows = sized(&[(0, 4), (1, 20), (2, 1)]);
    let file = written(&[0.6, 0.22, 0.18], &windows, at_quality(75.0)).unwrap();
    assert_eq!(kept(&file), [0, 2]);
    let Contents { manifest, dropped, .. } = contents(&file);
    assert_eq!(
        Vec::from_iter(manifest.phases.iter().map(|p| p.gap.is_some())),
        [false, true, false]
    );
    assert_eq!((dropped.phases, dropped.windows), (1, 1));
    assert!(dropped.bytes.abs_diff(20 * PAGE_BYTES) < 3 * PAGE_BYTES);
    assert!(samples::read(&file).unwrap().0 == [windows[0].1.clone(), windows[2].1.clone()]);
}

#[test]
fn all_is_kept_when_the_quality_is_out_of_reach() {
    let file = written(
        &[0.5, 0.4, 0.09, 0.01],
        &sized(&[(0, 1), (0, 1), (1, 1), (3, 9)]),
        Options::default(),
    );
    assert_eq!(kept(&file.unwrap()).len(), 4);
}

#[test]
fn by_default_a_minor_phase_goes_only_if_it_takes_more_than_its_share_and_is_large() {
    let file = |pages| {
        written(&[0.96, 0.02, 0.02], &sized(&[(0, 100), (1, 1), (2, pages)]), Options::default())
            .unwrap()
    };
    let (large, small) = (file(150), file(10));
    let mut found = kept(&large);
    found.sort_unstable();
    assert_eq!((found, kept(&small).len()), (vec![0, 1], 3));
    assert!(
        contents(&large).manifest.phases[2]
            .gap
            .as_ref()
            .unwrap()
            .starts_with("its window would add 6")
    );
}

#[test]
fn a_lower_quality_keeps_fewer_spare_windows_spread_over_the_phase() {
    let windows = sized(&[(0, 1); 24]);
    let at = |quality| kept(&written(&[1.0], &windows, at_quality(quality)).unwrap());
    assert_eq!(at(95.0).len(), 24);
    let few = at(75.0);
    assert!((6..=8).contains(&few.len()), "{few:?}");
    assert!((0..4).all(|quarter| few.iter().any(|window| window / 6 == quarter)), "{few:?}");
    assert!((1..=2).contains(&at(1e-9).len()));
}

#[test]
fn a_major_phase_is_not_crowded_out_by_cheap_minor_ones() {
    let windows = sized(&[(1, 2), (2, 2), (0, 60)]);
    let file = written(&[0.7, 0.15, 0.15], &windows, Options::within(61 * PAGE_BYTES)).unwrap();
    assert_eq!(kept(&file), [2]);
}

#[test]
fn the_size_bound_and_the_quality_hold_for_any_recording() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let weights = [0.4, 0.3, 0.15, 0.1, 0.05];
        let windows = sized(&Vec::from_iter((0..8).map(|w| (w % 5, rng.u64(1..6)))));
        let bound = rng.u64(1..30 * PAGE_BYTES);
        match written(&weights, &windows, Options::within(bound)) {
            Ok(file) => assert!(file.len() as u64 <= bound, "seed {seed}"),
            Err(Error::TooSmall { needed, .. }) => {
                assert!(
                    needed > bound && written(&weights, &windows, Options::within(needed)).is_ok()
                );
            }
            Err(error) => panic!("{error}"),
        }
        let quality = f64::from(rng.u8(1..=20) * 5);
        let file = written(&weights, &windows, at_quality(quality)).unwrap();
        assert!(Reader::open(&file[..]).unwrap().curve().last().unwrap().quality >= quality);
    }
}

#[test]
fn a_file_that_ends_early_is_rewritten_as_a_whole_one() {
    let file = written(&[0.7, 0.3], &sized(&[(0, 2), (1, 2)]), Options::default()).unwrap();
    let mut mended = Vec::new();
    let mut reader = Reader::open(&file[..file.len() - 1]).unwrap();
    let spool = Spool::new().unwrap();
    let recording = Recording::read(&mut reader, &spool, &Silent).unwrap();
    assert_eq!(recording.write(&Options::default(), &Silent, &mut mended).unwrap().quality, 70.0);
    assert!(contents(&mended).manifest.phases[1].gap.as_ref().unwrap().contains("cut short"));
    assert!(!samples::read(&mended).unwrap().1);
}

fn thin_one(page: &Page) -> Option<Page> {
    thin(&pages(0x7f00, 1, || page.clone()), 4)?.remove(&PageNumber(0x7f00))
}

#[test]
fn thinned_floats_keep_their_value_and_lose_their_size() {
    let rng = &mut Rng::with_seed(2);
    type Make = fn(&mut Rng) -> Page;
    for (make, bits, most) in [
        (samples::doubles as Make, 4, 0.14),
        (samples::doubles, 12, 0.27),
        (samples::singles, 4, 0.3),
    ] {
        let exact = pages(0x7f00, 64, || make(rng));
        let thinned = thin(&exact, bits).unwrap();
        assert!(thin(&thinned, bits).unwrap() == thinned);
        let file = written(&[1.0], &[(0, window(thinned.clone()))], Options::default()).unwrap();
        let share = file.len() as f64 / (64 * PAGE_BYTES) as f64;
        assert!(share < most, "{bits} bits left {share}");
        assert!(samples::read(&file).unwrap().0[0].pages == thinned);
    }
    let exact = samples::doubles(rng);
    for (old, new) in words_of(&exact).into_iter().zip(words_of(&thin_one(&exact).unwrap())) {
        assert!((f64::from_bits(new) / f64::from_bits(old) - 1.0).abs() < 1.0 / 16.0);
    }
}

#[test]
fn only_the_floats_of_records_are_thinned() {
    let rng = &mut Rng::with_seed(3);
    let wide = page(|index| match index % 4 {
        0 => 0x7f12_3f80_0000 + 8 * rng.u64(..1 << 20),
        1 => rng.i64(-999..999).cast_unsigned(),
        2 => 3f64.to_bits(),
        _ => rng.f64().to_bits(),
    });
    let (old, new) = (words_of(&wide), words_of(&thin_one(&wide).unwrap()));
    assert!((0..old.len()).all(|index| index % 4 == 3 || old[index] == new[index]));
    let narrow = page(|index| u64::from((rng.f64() as f32).to_bits()) << 32 | index as u64);
    let thinned = words_of(&thin_one(&narrow).unwrap());
    assert!(thinned.iter().enumerate().all(|(index, &word)| word as u32 == index as u32));
}

#[test]
fn what_is_not_floats_is_left_alone() {
    let rng = &mut Rng::with_seed(4);
    let mut bytes =
        |byte: fn(&mut Rng) -> u8| page(|_| u64::from_le_bytes([(); 8].map(|()| byte(rng))));
    let genes = bytes(|rng| b"ACGT"[rng.usize(..4)]);
    let pixels = bytes(|rng| rng.u8(0xbb..0xc5));
    for other in [genes, pixels, random_page(rng), samples::pointers(rng), page(|i| i as u64)] {
        assert!(thin_one(&other).is_none());
    }
    let program = std::fs::read("/bin/sh").unwrap();
    for chunk in program.as_chunks().0 {
        assert!(thin(&Pages::from([(PageNumber(1), Page::new(*chunk))]), 4).is_none());
    }
}
