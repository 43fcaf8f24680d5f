//! Which function each block of a `.bb` file lies in.

use std::collections::HashMap;
use std::io::Read;

use super::Error;
use super::chunks::{Chunks, lines};
use crate::model::Address;
use crate::phases::mix::{self, Mix};

/// Empty when there is no map.
#[derive(Debug, Default)]
pub struct Names {
    /// Blocks with their functions, sorted.
    blocks: Vec<(u64, usize)>,
    functions: Vec<String>,
}

impl Names {
    /// Reads the map of `probe profile`, or the pc file of exp-bbv.
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let (mut names, mut numbers) = (Self::default(), HashMap::new());
        let (mut chunks, mut chunk, mut line) = (Chunks::new(input), Vec::new(), 0);
        loop {
            chunks.next_into(&mut chunk)?;
            if chunk.is_empty() {
                break;
            }
            for text in lines(&chunk).map(String::from_utf8_lossy) {
                line += 1;
                let text = text.trim_start_matches('\u{feff}').trim();
                if text.is_empty() || text.starts_with('#') {
                    continue;
                }
                let (block, name) = profile_row(text)
                    .or_else(|| exp_bbv_row(text))
                    .ok_or(Error::MalformedMap { line })?;
                let function = numbers.entry(name).or_insert_with_key(|name| {
                    names.functions.push(name.clone());
                    names.functions.len() - 1
                });
                names.blocks.push((block, *function));
            }
        }
        names.blocks.sort_unstable();
        Ok(names)
    }

    pub(super) fn functions(&self) -> usize {
        self.functions.len()
    }

    pub(super) fn function_of(&self, block: u64) -> Option<usize> {
        // Blocks are usually numbered without gaps, which makes the search needless.
        let guess = block.wrapping_sub(self.blocks.first()?.0) as usize;
        let index = match self.blocks.get(guess) {
            Some(found) if found.0 == block => guess,
            _ => self.blocks.binary_search_by_key(&block, |entry| entry.0).ok()?,
        };
        Some(self.blocks[index].1)
    }

    /// The hottest functions of some intervals, hottest first.
    pub(super) fn hottest<'a>(&self, mixes: impl Iterator<Item = &'a Mix> + Clone) -> Vec<String> {
        let pooled = Mix::pooled(mixes);
        let named =
            |(function, share)| Some((self.functions.get(function as usize).cloned()?, share));
        mix::hottest(pooled.shares().filter_map(named))
    }
}

/// The block, its file, its offset, its function's offset and the symbol if any, between tabs.
fn profile_row(text: &str) -> Option<(u64, String)> {
    let mut fields = text.split('\t');
    let (block, file) = (fields.next()?.parse().ok()?, fields.next()?);
    let function_offset = u64::from_str_radix(fields.nth(1)?.strip_prefix("0x")?, 16).ok()?;
    Some((block, mix::function_name(file, function_offset, fields.next())))
}

/// `F:BLOCK:ADDRESS:FUNCTION`. Code without a symbol is named by its page.
fn exp_bbv_row(text: &str) -> Option<(u64, String)> {
    let mut fields = text.strip_prefix("F:")?.splitn(3, ':');
    let block = fields.next()?.parse().ok()?;
    let address = Address(u64::from_str_radix(fields.next()?, 16).ok()?);
    let name = fields.next().filter(|name| !name.is_empty());
    Some((block, name.map_or_else(|| address.page().address().to_string(), String::from)))
}
