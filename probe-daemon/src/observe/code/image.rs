//! The code of one mapped file, decoded a function at a time, as samples fall in it.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::Pid;

use super::functions::{Function, Functions};
use crate::arch::blocks::{BasicBlock, basic_blocks};
use crate::sys::perf::Mapping;

/// A longer function is treated as code without known functions.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

pub struct Decoded {
    pub start: u64,
    pub name: Option<Arc<str>>,
    blocks: Box<[BasicBlock]>,
}

impl Decoded {
    /// The block that holds an offset of the file. Its own bounds count from the function's start.
    pub fn block_at(&self, offset: u64) -> Option<BasicBlock> {
        let index =
            self.blocks.partition_point(|block| self.start + u64::from(block.end) <= offset);
        self.blocks.get(index).copied()
    }
}

pub struct Image {
    pub file: File,
    pub functions: Functions,
    decoded: HashMap<Function, Decoded>,
    decoded_blocks: usize,
}

impl Image {
    /// Opens the file behind a mapping, which may lie in another mount namespace, or have been deleted.
    pub fn open(process: Pid, mapping: &Mapping) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{process}"));
        let as_it_sees = folder.join("root").join(mapping.path.strip_prefix("/").ok()?);
        let range = format!("map_files/{:x}-{:x}", mapping.span.start.0, mapping.span.end.0);
        let ways =
            [as_it_sees.clone(), mapping.path.clone(), folder.join(range), folder.join("exe")];
        let inode = |path: &Path| path.metadata().ok().filter(|m| m.is_file()).map(|m| m.ino());
        // An overlay file system may show one inode number in a mapping, and another for the name.
        let path = (ways.into_iter().find(|way| inode(way) == Some(mapping.inode)))
            .or_else(|| inode(&as_it_sees).map(|_| as_it_sees))?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        let functions = Functions::of(&file);
        Some(Self { file, functions, decoded: HashMap::new(), decoded_blocks: 0 })
    }

    pub fn function_at(&mut self, offset: u64) -> Option<&Decoded> {
        let function = self.functions.containing(offset)?;
        if !self.decoded.contains_key(&function) {
            let extent = function.extent();
            let bytes =
                Some(extent.end - extent.start).filter(|&bytes| bytes <= MAX_FUNCTION_BYTES)?;
            let mut code = vec![0; bytes as usize];
            self.file.read_exact_at(&mut code, extent.start).ok()?;
            let blocks: Box<[_]> = basic_blocks(&code).into();
            self.decoded_blocks += blocks.len();
            let name = function.name(&self.file).map(Arc::from);
            self.decoded.insert(function, Decoded { start: extent.start, name, blocks });
        }
        self.decoded.get(&function)
    }

    /// Returns how many bytes were read.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> usize {
        self.file.read_at(bytes, offset).unwrap_or(0)
    }

    /// About how much memory this holds.
    pub fn footprint_bytes(&self) -> usize {
        self.functions.len() * size_of::<Function>()
            + self.decoded.capacity() * size_of::<(Function, Decoded)>()
            + self.decoded_blocks * size_of::<BasicBlock>()
    }
}
