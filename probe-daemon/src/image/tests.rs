//! The round trip, and what becomes of files that are cut short, damaged or too large.

use std::io::Write;

use fastrand::Rng;

use super::block::{Packer, Sink};
use super::contents::CodeKeys;
use super::samples::{self, pages, random_page, read, window};
use super::*;
use crate::model::{Library, WindowCode};
use crate::model::{PAGE_BYTES, PAGE_SIZE, Page, PageNumber, Pages, Window, zero_page};

fn write(windows: &[Window], compression: Compression) -> Vec<u8> {
    let spool = Spool::new().unwrap();
    let ids: Vec<_> = windows.iter().map(|window| spool.put(window).unwrap()).collect();
    let mut writer = Writer::new(&spool, &ids, compression).unwrap();
    for id in ids {
        let packed = writer.pack(id).unwrap();
        writer.push(packed).unwrap();
    }
    let mut file = Vec::new();
    let manifest = samples::manifest(&[1.0], &vec![0; windows.len()]);
    let bytes = writer.finish(manifest, Dropped::default(), &mut file).unwrap();
    assert_eq!(bytes, file.len() as u64);
    file
}

fn extents(file: &[u8]) -> Vec<Extent> {
    Reader::open(file).unwrap().contents().extents.clone()
}

/// Fills a word here and there with the noise of its address, as thinning does, in any width.
fn with_noise(number: PageNumber, rng: &mut Rng) -> crate::model::Page {
    let mask = noise::mask(rng.u8(..));
    samples::page(|index| {
        let mask = if rng.u8(..) < 200 { mask } else { 0 };
        rng.u64(..) & !mask | noise::at(number, index) & mask
    })
}

/// Windows that keep, change, move and lose each other's pages.
fn evolving_windows(rng: &mut Rng, most_pages: usize) -> Vec<Window> {
    let mut memory = Pages::new();
    let step = |_| {
        for _ in 0..rng.usize(..most_pages) {
            let number = PageNumber(rng.u64(..24) << [0, 30][rng.usize(..2)]);
            let mut changed = *memory.get(&number).cloned().unwrap_or_else(zero_page);
            (0..rng.usize(..300)).for_each(|_| changed[rng.usize(..PAGE_SIZE)] = rng.u8(..));
            let page = match rng.u8(..9) {
                0 => zero_page(),
                1 => random_page(rng),
                2 => samples::pointers(rng),
                3 | 4 => with_noise(number, rng),
                5 => rng.choice(memory.values()).cloned().unwrap_or_else(zero_page),
                _ => Page::new(changed),
            };
            memory.insert(number, page);
        }
        window(memory.clone().into_iter().filter(|_| rng.u8(..) < 220).collect())
    };
    (0..5).map(step).collect()
}

#[test]
fn any_windows_come_back_as_they_were() {
    for seed in 0..30 {
        let windows = evolving_windows(&mut Rng::with_seed(seed), 30);
        let compression = [Compression::Zstd, Compression::Gzip][seed as usize % 2];
        assert!(read(&write(&windows, compression)).unwrap() == (windows, false), "seed {seed}");
    }
}

#[test]
fn zero_shared_and_unchanged_bytes_are_not_stored() {
    let rng = &mut Rng::with_seed(1);
    let first = pages(0, 20, || random_page(rng));
    let moved = first.iter().map(|(number, page)| (PageNumber(number.0 + 99), page.clone()));
    let mut changed = first.clone();
    changed.values_mut().for_each(|page| page.change(|bytes| bytes[9] ^= 1));
    let windows = [first.clone(), moved.collect(), changed, pages(0, 20, zero_page)].map(window);
    let file = write(&windows, Compression::Zstd);
    let saved: Vec<_> = extents(&file).iter().map(|e| (e.shared_bytes, e.zero_bytes)).collect();
    let all = 20 * PAGE_BYTES;
    assert_eq!(saved, [(0, 0), (all, 0), (all - 20 * 8, 0), (0, all)]);
    assert!((file.len() as u64) < all + PAGE_BYTES);
}

#[test]
fn windows_larger_than_the_pool_share_what_fits() {
    let count = table::POOL_SLOTS as u64 + 100;
    let mut serial = 0u64;
    let numbered = pages(0, count, || {
        let mut page = [0; PAGE_SIZE];
        serial += 1;
        page[..8].copy_from_slice(&serial.to_le_bytes());
        Page::new(page)
    });
    let windows = [window(numbered.clone()), window(numbered)];
    let file = write(&windows, Compression::Zstd);
    assert_eq!(extents(&file)[1].shared_bytes, table::POOL_SLOTS as u64 * PAGE_BYTES);
    assert!(read(&file).unwrap().0 == windows);
}

fn small_file() -> (Vec<Window>, Vec<u8>) {
    let windows: Vec<_> =
        (1..4).map(|n| window(pages(n, 2, || samples::page(|i| n * (i as u64 % 5))))).collect();
    let file = write(&windows, Compression::Zstd);
    (windows, file)
}

#[test]
fn every_prefix_past_the_manifest_is_a_partial_probe() {
    let (windows, file) = small_file();
    let curve = Reader::open(&file[..]).unwrap().curve();
    let head = (curve[0].bytes - extents(&file)[0].bytes) as usize;
    for length in 1..file.len() {
        let whole = curve.iter().filter(|point| point.bytes <= length as u64).count();
        match read(&file[..length]) {
            Ok(found) => assert!(length >= head && found == (windows[..whole].to_vec(), true)),
            Err(error) => assert!(length < head && matches!(error, Error::Truncated), "{error}"),
        }
    }
}

#[test]
fn every_altered_byte_is_an_error() {
    let (_, file) = small_file();
    for place in 0..file.len() {
        let mut altered = file.clone();
        altered[place] ^= 1 << (place % 8);
        match read(&altered) {
            Err(Error::Corrupt(_)) => {}
            Err(Error::Foreign | Error::Newer(_)) if place < 12 => {}
            other => panic!("byte {place} gave {:?}", other.map(|found| found.1)),
        }
    }
    assert!(matches!(read(&[&file[..], b"\n"].concat()), Err(Error::Corrupt(_))));
}

#[test]
fn a_gzipped_probe_reads_like_a_plain_one() {
    let windows = evolving_windows(&mut Rng::with_seed(7), 30);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&write(&windows, Compression::Zstd)).unwrap();
    let mut gzipped = encoder.finish().unwrap();
    assert!(read(&gzipped).unwrap() == (windows, false));
    assert!(read(&gzipped[..gzipped.len() / 2]).unwrap().1);
    let middle = gzipped.len() / 2;
    gzipped[middle] ^= 1;
    assert!(matches!(read(&gzipped), Err(Error::Corrupt(_))));
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert!(matches!(read(b""), Err(Error::Empty)));
    assert!(matches!(read(b"#!/bin/sh\necho hello\n"), Err(Error::Foreign)));
    assert!(matches!(read(b"x"), Err(Error::Foreign)));
    let newer = [&contents::MAGIC[..], &[2, 0, 0, 0]].concat();
    assert!(matches!(read(&newer), Err(Error::Newer(2))));
}

/// A file with sound checksums, whose head is `change`d and followed by `section`.
fn forged(change: impl FnOnce(&mut Contents), section: &[u8]) -> Vec<u8> {
    forged_with(&CodeKeys::default(), change, section)
}

fn forged_with(code: &CodeKeys, change: impl FnOnce(&mut Contents), section: &[u8]) -> Vec<u8> {
    let manifest = samples::manifest(&[1.0], &[0]);
    let mut contents =
        Contents { manifest, extents: vec![Extent::default()], ..Default::default() };
    change(&mut contents);
    let blocks = Packer::for_total(contents.compression, 0).pack(section).unwrap();
    let body = blocks.into_iter().flat_map(block::Block::into_parts);
    let mut file = Vec::new();
    let mut sink = Sink::new(&mut file);
    let parts = writer::head_parts(&contents, code).unwrap().into_iter().chain(body);
    parts.for_each(|part| sink.write_part(&part).unwrap());
    file
}

#[test]
fn a_file_past_a_limit_or_at_odds_with_itself_is_refused_on_opening() {
    type Change = fn(&mut Contents);
    let cases: [(Change, &str); 11] = [
        (|c| c.extents = vec![Extent::default(); 1025], "1025 windows, and the limit is 1024"),
        (|c| c.extents[0].mappings = 1 << 20, "mappings in one window"),
        (|c| c.extents[0].threads = 4097, "4097 threads"),
        (|c| c.extents[0].script_bytes = 1 << 30, "logged calls"),
        (|c| c.extents[0].pages = u64::MAX, "unpacked bytes in one window"),
        (
            |c| c.extents = vec![Extent { pages: 1 << 20, ..c.extents[0] }; 17],
            "unpacked bytes, and",
        ),
        (|c| c.manifest.windows[0].phase = 1, "names a phase"),
        (|c| c.manifest.origin_seconds = f64::NAN, "not a number"),
        (|c| c.manifest.origin_shared_time = f64::NAN, "not a number"),
        (|c| c.manifest.windows[0].shared_origin_seconds = Some(-1.0), "negative"),
        (|c| c.manifest.phases[0].weight.0 = 2.0, "more than 1"),
    ];
    for (change, cause) in cases {
        let error = Reader::open(&forged(change, &[])[..]).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_block_that_unpacks_to_more_than_it_declares_is_refused() {
    for compression in [Compression::Zstd, Compression::Gzip] {
        let declare =
            |c: &mut Contents| (c.compression, c.extents[0].script_bytes) = (compression, 9000);
        let error = read(&forged(declare, &vec![1; 4 << 20])).unwrap_err().to_string();
        assert!(error.contains("unpacks to more"), "{error}");
    }
}

#[test]
fn the_spool_returns_windows_until_they_are_removed() {
    let windows = evolving_windows(&mut Rng::with_seed(3), 30);
    let spool = Spool::new().unwrap();
    let ids: Vec<_> = windows.iter().map(|window| spool.put(window).unwrap()).collect();
    spool.remove(ids[1]);
    assert!(spool.get(ids[1]).is_err());
    assert!(spool.get(ids[4]).unwrap() == windows[4]);
    assert!(spool.get(ids[4]).unwrap() == windows[4]);
}

#[test]
fn another_architecture_and_impossible_code_are_refused() {
    let refusal =
        |keys| Reader::open(&forged_with(&keys, |_| {}, &[])[..]).err().unwrap().to_string();
    let said = refusal(CodeKeys { architecture: Some("aarch64".into()), ..CodeKeys::default() });
    assert!(said.starts_with("it holds aarch64 code"), "{said}");
    let libraries = vec![Library { share: f32::NAN, ..Library::default() }];
    for code in
        [vec![WindowCode { libraries, ..WindowCode::default() }], vec![WindowCode::default(); 2]]
    {
        assert!(refusal(CodeKeys { code, ..CodeKeys::default() }).starts_with("it is corrupt"));
    }
}
