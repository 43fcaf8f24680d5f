//! Feeds damaged probes to all that reads one: the reader, `inspect`, `reduce` and `extract`.
//!
//! Checksums and compression would stop nearly every plain mutation, so most are made inside a block, which is then sealed again.
#![no_main]

use std::fs::File;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use probe_daemon::events::Silent;
use probe_daemon::image::{Contents, Inspection, Reader, Spool, core_file};
use probe_daemon::reduce::{Options, Recording};

const PREAMBLE_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;
const BLOCK_BYTES: usize = 4 << 20;
const STORED: u8 = 0;
const ZSTD: u8 = 2;
/// Larger windows are within the format's limits, but not within the fuzzer's memory.
const MOST_PAGES: u64 = 1 << 14;

fuzz_target!(|file: &[u8]| {
    let open = || Reader::open(file).expect("it opened before");
    let Ok(mut reader) = Reader::open(file) else { return };
    if reader.contents().extents.iter().any(|extent| extent.pages > MOST_PAGES) {
        return;
    }
    let Ok(inspection) = Inspection::of(&mut reader) else { return };
    if let Ok(Some((_, window))) = open().next_window() {
        let nowhere = File::create("/dev/null").expect("/dev/null takes writes");
        core_file::write(&window, &inspection.command, None, &nowhere).expect("a core is written");
    }
    // Packing is slow, and would take the time from everything else.
    if crc32fast::hash(file).is_multiple_of(32) {
        let mut smaller = Vec::new();
        let (spool, options) = (Spool::default(), Options::within(file.len() as u64));
        let recording = Recording::read(&mut open(), &spool, &Silent);
        if recording.and_then(|read| read.write(&options, &Silent, &mut smaller)).is_ok() {
            assert!(smaller.len() <= file.len());
            let read = Reader::open(&smaller[..]).and_then(|mut again| Inspection::of(&mut again));
            assert!(!read.expect("a reduced probe is sound").partial);
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let inside = (!seed.is_multiple_of(8)).then(|| mutate_block(&data[..size], seed as usize / 8));
    match inside.flatten().filter(|file| file.len() <= max_size) {
        Some(file) => {
            data[..file.len()].copy_from_slice(&file);
            file.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

struct Block {
    /// Where it starts in the original file.
    offset: u64,
    method: u8,
    payload: Vec<u8>,
}

fn blocks(file: &[u8]) -> Option<Vec<Block>> {
    let (mut blocks, mut rest) = (Vec::new(), file.get(PREAMBLE_BYTES + CHECKSUM_BYTES..)?);
    while let Some((&[method, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let length = u32::from_le_bytes(length) as usize;
        let payload = after.get(CHECKSUM_BYTES..)?.get(..length)?.to_vec();
        blocks.push(Block { offset: (file.len() - rest.len()) as u64, method, payload });
        rest = after.get(length + 2 * CHECKSUM_BYTES..)?;
    }
    Some(blocks)
}

fn sealed(start: &[u8], head_bytes: usize, blocks: &[Block]) -> Vec<u8> {
    let (mut file, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
    let mut write = |part: &[u8]| {
        checksum.update(part);
        file.extend([part, &checksum.clone().finalize().to_le_bytes()].concat());
    };
    write(&[start, &(head_bytes as u32).to_le_bytes()].concat());
    for Block { method, payload, .. } in blocks {
        write(&[&[*method][..], &(payload.len() as u32).to_le_bytes()].concat());
        write(payload);
    }
    file
}

impl Block {
    fn fill(&mut self, bytes: Vec<u8>) {
        let packed = zstd::bulk::compress(&bytes, 1).ok().filter(|p| p.len() < bytes.len());
        (self.method, self.payload) = packed.map_or((STORED, bytes), |packed| (ZSTD, packed));
    }
}

/// Mutates what one block unpacks to, keeping its length, and mends the sizes that the head declares.
fn mutate_block(file: &[u8], choice: usize) -> Option<Vec<u8>> {
    let reader = Reader::open(file).ok()?;
    let mut contents: Contents = reader.contents().clone();
    let mut blocks = blocks(file)?;
    // A third of the mutations go to the head.
    let index = if choice.is_multiple_of(3) { 0 } else { choice / 3 % blocks.len() };
    let block = &mut blocks[index];
    let mut bytes = match block.method {
        STORED if !block.payload.is_empty() => block.payload.clone(),
        ZSTD => zstd::bulk::decompress(&block.payload, BLOCK_BYTES).ok()?,
        _ => return None,
    };
    let (length, before) = (bytes.len(), block.payload.len() as u64);
    fuzzer_mutate(&mut bytes, length, length);
    if index > 0 {
        block.fill(std::mem::take(&mut bytes));
        let window = reader.curve().iter().position(|point| block.offset < point.bytes)?;
        let declared = &mut contents.extents[window].bytes;
        *declared = (*declared + block.payload.len() as u64).saturating_sub(before);
        ciborium::into_writer(&contents, &mut bytes).ok()?;
    }
    let head_bytes = bytes.len();
    blocks[0].fill(bytes);
    Some(sealed(&file[..PREAMBLE_BYTES - 4], head_bytes, &blocks))
}
