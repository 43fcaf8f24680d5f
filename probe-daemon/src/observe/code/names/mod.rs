//! Names sampled code that has no symbol in its own file. This takes time, so it is done once the watch has ended.

mod callers;
pub mod perf_map;

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::functions::{self, Functions};
use crate::model::Block;
use callers::Callers;

/// The separate debug file with this file's build id: a package's, or one that a debuginfod client has fetched.
fn debug_file(file: &File) -> Option<File> {
    let id = functions::build_id(file)?;
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let fetched =
        variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(cache?.join("debuginfod_client")));
    let (folder, name) = id.split_at_checked(2)?;
    let packaged = PathBuf::from(format!("/usr/lib/debug/.build-id/{folder}/{name}.debug"));
    let paths =
        [packaged].into_iter().chain(fetched.map(|cache| cache.join(&id).join("debuginfo")));
    let mut files = paths.filter(|path| path.is_file()).filter_map(|path| File::open(path).ok());
    files.find(|debug| functions::build_id(debug).as_ref() == Some(&id))
}

/// Gives those of a file's `blocks` that have no symbol the one in its debug file.
pub fn by_debug_file(file: &File, blocks: &mut [&mut Block]) {
    let is_needed = blocks.iter().any(|block| block.symbol.is_none());
    let Some(debug) = is_needed.then(|| debug_file(file)).flatten() else { return };
    let functions = Functions::in_debug_file(file, &debug);
    for block in blocks.iter_mut().filter(|block| block.symbol.is_none()) {
        block.symbol =
            functions.containing(block.offset).and_then(|f| f.name(&debug)).map(Arc::from);
    }
}

/// Names those that still have none after their nearest caller that has one.
pub fn by_callers(file: &File, functions: &Functions, blocks: &mut [&mut Block]) {
    if blocks.iter().all(|block| block.symbol.is_some()) {
        return;
    }
    let (mut callers, mut sampled) = (Callers::of(file, functions), HashMap::new());
    blocks.iter().for_each(|block| *sampled.entry(block.function_offset).or_default() += 1);
    for block in blocks.iter_mut().filter(|block| block.symbol.is_none()) {
        let caller = functions
            .containing(block.offset)
            .and_then(|function| callers.nearest_named(function, &sampled));
        block.symbol =
            caller.and_then(|caller| caller.name(file)).map(|name| format!("under {name}").into());
    }
}
