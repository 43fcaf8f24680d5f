//! Samples the program on the best tier that the machine allows. Every tier gives the same records.

mod events;
mod tier;

use nix::unistd::Pid;
pub use tier::Tier;

use super::code::CodeMap;
use super::usage::Tree;
use super::{Error, Target};
use crate::model::{Block, BlockId};
use crate::sys::perf::{Events, Record, Source};

/// A thread was seen in a block. A branch stack shares one sample among many blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hit {
    pub thread: Pid,
    pub block: BlockId,
    pub samples: f64,
}

pub struct Sampler {
    events: Events,
    source: Source,
    records: Vec<Record>,
    code: CodeMap,
}

impl Sampler {
    pub fn attach(target: &Target, instructions_per_sample: Option<u64>) -> Result<Self, Error> {
        let source = Source::best();
        let failed =
            |cause: std::io::Error| Error::Sampling { tier: Tier::Ring, cause: cause.to_string() };
        let mut events = Events::open(source, instructions_per_sample.unwrap_or(source.period()))
            .map_err(failed)?;
        let mut records = Vec::new();
        events::follow_tree(&mut events, target, None, &mut records).map_err(failed)?;
        Ok(Self { events, source, records, code: CodeMap::new(true) })
    }

    pub fn tier(&self) -> Tier {
        Tier::Ring
    }

    pub fn source(&self) -> Source {
        self.source
    }

    pub fn blocks(&self) -> &[Block] {
        self.code.blocks()
    }

    pub fn poll(&mut self, _: &Tree, _: bool) -> Vec<Hit> {
        self.events.drain(&mut self.records);
        self.records.sort_by_key(|record| record.time);
        self.code.resolve(self.records.drain(..))
    }
}
