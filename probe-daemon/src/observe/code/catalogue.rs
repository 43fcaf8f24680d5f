//! Numbers basic blocks by file and offset, so that neither address randomisation nor the process matters.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::Pid;

use super::image::Image;
use super::names::{self, perf_map::PerfMap};
use crate::arch::blocks::leading_block;
use crate::model::{Address, Block, BlockId, GENERATED_CODE, Place};
use crate::sys::perf::Mapping;

/// Past this many, new code counts as one block for each file. A JIT can make blocks without end.
const MAX_BLOCKS: usize = 100_000;
/// Past either limit, the file that has gone longest without a sample is closed.
const MAX_OPEN_IMAGES: usize = 128;
const MAX_IMAGE_BYTES: usize = 12 << 20;
/// The generated code of further processes gets no names.
const MAX_PERF_MAPS: usize = 64;
/// Where functions are unknown, code in the same stretch of this length counts as alike.
const NEIGHBOURHOOD_BYTES: u64 = 1024;
/// Where functions are unknown, a block also ends at each multiple of this.
const LONGEST_LOOSE_BLOCK: u64 = 256;
/// Stands for the end of the one block that takes a file's samples when the catalogue is full.
const OVERFLOW: u64 = u64::MAX;

/// A block that holds a given address.
pub struct Found {
    pub id: BlockId,
    /// From that address to the block's end; at least 1.
    pub bytes_left: u64,
    pub instructions: u32,
}

/// A mapped file, or a kind of memory such as `[anonymous]`.
struct Origin {
    name: Arc<str>,
    /// Where it was first sampled.
    mapped: (Pid, Mapping),
    /// `None` until it is needed, and `Some(None)` if it cannot be opened.
    image: Option<Option<Image>>,
    last_used: u64,
    /// Blocks by their ends, which are known even where their starts are not.
    blocks: HashMap<u64, BlockId>,
}

#[derive(Default)]
pub struct Catalogue {
    origins: Vec<Origin>,
    by_file: HashMap<u64, Vec<(PathBuf, usize)>>,
    blocks: Vec<Block>,
    /// Each process that runs generated code, with the blocks of that which it was the first to run.
    generators: HashMap<Pid, (Option<PerfMap>, Vec<BlockId>)>,
    clock: u64,
}

impl Catalogue {
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn find(&mut self, process: Pid, mapping: &Mapping, address: Address) -> Found {
        let index = self.open(process, mapping);
        let origin = &mut self.origins[index];
        let offset = offset_of(mapping, address);
        let image = origin.image.as_mut().and_then(Option::as_mut);
        let mut extent = Extent::of(image, offset, process, address);
        let (bytes_left, instructions) = (extent.end - offset, extent.instructions);
        if self.blocks.len() >= MAX_BLOCKS && !origin.blocks.contains_key(&extent.end) {
            extent = Extent { end: OVERFLOW, ..Extent::default() };
        }
        let known = self.blocks.len();
        let id = *origin.blocks.entry(extent.end).or_insert_with(|| {
            self.blocks.push(Block {
                file: Arc::clone(&origin.name),
                offset: extent.start,
                function_offset: extent.function,
                symbol: extent.symbol,
            });
            BlockId(self.blocks.len() as u32 - 1)
        });
        let has_room =
            self.generators.len() < MAX_PERF_MAPS || self.generators.contains_key(&process);
        if self.blocks.len() > known && &*origin.name == Place::ANONYMOUS && has_room {
            self.generators
                .entry(process)
                .or_insert_with(|| (PerfMap::of(process), Vec::new()))
                .1
                .push(id);
        }
        Found { id, bytes_left, instructions }
    }

    /// The blocks, with the symbols of perf maps and debug files too. With `every_block`, those that have none
    /// even so are named after a caller, or else after their file.
    pub fn named_blocks(&self, every_block: bool) -> Vec<Block> {
        let mut blocks = self.blocks.clone();
        let mut left: Vec<_> = blocks.iter_mut().map(Some).collect();
        let mut take = |ids: Vec<BlockId>| {
            Vec::from_iter(ids.iter().filter_map(|id| left[id.0 as usize].take()))
        };
        for (map, ids) in self.generators.values() {
            map.iter().for_each(|map| map.name(&mut take(ids.clone())));
        }
        for origin in &self.origins {
            let (mut own, open) =
                (take(origin.blocks.values().copied().collect()), origin.image.as_ref());
            let closed = open.is_none() && !own.is_empty();
            let reopened = closed.then(|| Image::open(origin.mapped.0, &origin.mapped.1));
            let Some(Some(image)) = open.or(reopened.as_ref()).filter(|_| !own.is_empty()) else {
                continue;
            };
            names::by_debug_file(&image.file, &mut own);
            if every_block {
                names::by_callers(&image.file, &image.functions, &mut own);
            }
        }
        for block in blocks.iter_mut().filter(|block| every_block && block.symbol.is_none()) {
            let file = block.file.rsplit('/').next().filter(|file| *file != Place::ANONYMOUS);
            block.symbol = Some(file.unwrap_or(GENERATED_CODE).into());
        }
        blocks
    }

    fn open(&mut self, process: Pid, mapping: &Mapping) -> usize {
        let known = self.by_file.entry(mapping.inode).or_default();
        let index =
            match known.iter().find(|(path, _)| path.as_os_str() == mapping.path.as_os_str()) {
                Some(&(_, index)) => index,
                None => {
                    known.push((mapping.path.clone(), self.origins.len()));
                    let name = mapping.path.to_string_lossy().into();
                    self.origins.push(Origin {
                        name,
                        mapped: (process, mapping.clone()),
                        image: None,
                        last_used: 0,
                        blocks: HashMap::new(),
                    });
                    self.origins.len() - 1
                }
            };
        self.clock += 1;
        self.origins[index].last_used = self.clock;
        if self.origins[index].image.is_none() {
            self.close_idle_images();
            self.origins[index].image = Some(Image::open(process, mapping));
        }
        index
    }

    fn close_idle_images(&mut self) {
        let footprint = |origin: &Origin| Some(origin.image.as_ref()?.as_ref()?.footprint_bytes());
        let mut open: Vec<_> = self.origins.iter_mut().filter(|o| footprint(o).is_some()).collect();
        open.sort_by_key(|origin| std::cmp::Reverse(origin.last_used));
        let mut bytes = 0;
        for (rank, origin) in open.into_iter().enumerate() {
            let keep = rank < MAX_OPEN_IMAGES && bytes < MAX_IMAGE_BYTES;
            bytes += footprint(origin).unwrap_or(0);
            if !keep {
                origin.image = None;
            }
        }
    }
}

/// Generated code has no file, and its mappings split and merge, so its address serves as its offset.
fn offset_of(mapping: &Mapping, address: Address) -> u64 {
    if mapping.path.as_os_str() == Place::ANONYMOUS {
        address.0
    } else {
        mapping.offset.wrapping_add(address - mapping.span.start) & (u64::MAX >> 1)
    }
}

#[derive(Default)]
struct Extent {
    start: u64,
    end: u64,
    instructions: u32,
    function: u64,
    symbol: Option<Arc<str>>,
}

impl Extent {
    fn of(mut image: Option<&mut Image>, offset: u64, process: Pid, address: Address) -> Self {
        if let Some(function) = image.as_mut().and_then(|image| image.function_at(offset))
            && let Some(block) = function.block_at(offset)
        {
            return Self {
                start: function.start + u64::from(block.start),
                end: function.start + u64::from(block.end),
                instructions: block.instructions,
                function: function.start,
                symbol: function.name.clone(),
            };
        }
        // x86 code cannot be decoded backwards, so such a block starts where it was first sampled.
        let mut buffer = [0; LONGEST_LOOSE_BLOCK as usize];
        let room = LONGEST_LOOSE_BLOCK - offset % LONGEST_LOOSE_BLOCK;
        let code = &mut buffer[..room as usize];
        let length = match image {
            Some(image) => image.read(offset, code),
            None => read_memory(process, address, code),
        };
        let block = leading_block(&code[..length]);
        Self {
            start: offset,
            end: offset + if length == 0 { room } else { block.end.into() },
            instructions: block.instructions.max(1),
            function: offset - offset % NEIGHBOURHOOD_BYTES,
            symbol: None,
        }
    }
}

/// Through the file, since `process_vm_readv` would unshare a page that the process shares with a fork.
fn read_memory(process: Pid, address: Address, bytes: &mut [u8]) -> usize {
    let memory = File::open(format!("/proc/{process}/mem"));
    memory.and_then(|memory| memory.read_at(bytes, address.0)).unwrap_or(0)
}
