//! Turns sampled addresses into basic blocks.

mod catalogue;
mod functions;
mod image;
mod names;
mod spaces;
#[cfg(test)]
mod stepped_tests;

use catalogue::Catalogue;
use probe_common::sample::SAMPLE_WEIGHT;
use spaces::Spaces;

use super::sampling::Hit;
use crate::model::{Address, Block};
use crate::sys::cpu_clock::monotonic_nanoseconds;
use crate::sys::perf::{Mapping, Record, What};

pub struct CodeMap {
    spaces: Spaces,
    catalogue: Catalogue,
}

impl CodeMap {
    /// `told` is true if the records will report each mapping and `exec`.
    pub fn new(told: bool) -> Self {
        Self { spaces: Spaces::new(told), catalogue: Catalogue::default() }
    }

    pub fn blocks(&self) -> &[Block] {
        self.catalogue.blocks()
    }

    pub fn named_blocks(&self, every_block: bool) -> Vec<Block> {
        self.catalogue.named_blocks(every_block)
    }

    /// Takes records in the order in which they happened.
    pub fn resolve(&mut self, records: impl Iterator<Item = Record>) -> Vec<Hit> {
        let (now, mut hits) = (monotonic_nanoseconds(), Vec::new());
        for record in records {
            let process = record.process;
            match record.what {
                What::Ran { first, last, weight } => {
                    // A counter's interrupt can come late, when the thread has entered the kernel.
                    if (first.0 as i64) > 0
                        && !self.spaces.is_snapshot(process)
                        && let Some(mapping) = self.spaces.find(process, first, now)
                    {
                        let samples = weight as f64 / SAMPLE_WEIGHT as f64;
                        self.share(&record, &mapping, (first, last), samples, &mut hits);
                    }
                }
                What::Mapped(mapping) => self.spaces.mapped(process, mapping),
                What::Started { parent } if parent != process => {
                    self.spaces.forked(parent, process)
                }
                What::Started { .. } => {}
                What::Executed => self.spaces.executed(process),
                What::Lost => self.spaces.forget(),
            }
        }
        self.spaces.sweep(now);
        hits
    }

    /// Shares `samples` among the blocks of a straight run, by their numbers of instructions.
    fn share(
        &mut self,
        record: &Record,
        mapping: &Mapping,
        (mut address, last): (Address, Address),
        samples: f64,
        hits: &mut Vec<Hit>,
    ) {
        let (earlier_hits, mut instructions) = (hits.len(), 0.0);
        while address <= last && mapping.span.contains(address) {
            let found = self.catalogue.find(record.process, mapping, address);
            hits.push(Hit {
                thread: record.thread,
                block: found.id,
                samples: found.instructions.into(),
            });
            instructions += f64::from(found.instructions);
            address = address + found.bytes_left;
        }
        for hit in &mut hits[earlier_hits..] {
            hit.samples *= samples / instructions;
        }
    }
}
