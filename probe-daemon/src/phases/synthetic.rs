//! Sampled runs with known phases, for tests.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{Block, BlockId, Interval};

const FUNCTIONS: u32 = 1000;
const BLOCKS_PER_FUNCTION: u32 = 4;

/// Functions, each repeated in proportion to its time.
pub struct Behaviour(Vec<u32>);

pub fn hot(parts: &[(u32, usize)]) -> Behaviour {
    Behaviour(parts.iter().flat_map(|&(function, parts)| vec![function; parts]).collect())
}

pub fn flat(functions: Range<u32>) -> Behaviour {
    Behaviour(functions.collect())
}

pub struct Run {
    pub intervals: Vec<Interval>,
    pub blocks: Vec<Block>,
    random: fastrand::Rng,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let block = |number: u32| Block {
            file: "/bin/program".into(),
            offset: number.into(),
            function_offset: (number - number % BLOCKS_PER_FUNCTION).into(),
            symbol: Some(format!("f{}", number / BLOCKS_PER_FUNCTION).into()),
        };
        let blocks = (0..FUNCTIONS * BLOCKS_PER_FUNCTION).map(block).collect();
        Self { intervals: Vec::new(), blocks, random: fastrand::Rng::with_seed(seed) }
    }

    /// Each interval keeps to one block of each function, so only folding blocks makes intervals alike.
    pub fn then(mut self, behaviour: &Behaviour, intervals: usize, samples: u32) -> Self {
        for _ in 0..intervals {
            let block = self.random.u32(..BLOCKS_PER_FUNCTION);
            let mut counts = BTreeMap::new();
            for _ in 0..samples {
                let function = behaviour.0[self.random.usize(..behaviour.0.len())];
                *counts.entry(BlockId(function * BLOCKS_PER_FUNCTION + block)).or_default() += 1;
            }
            let (user, counts) = (f64::from(samples) / 1000.0, counts.into_iter().collect());
            self.intervals.push(Interval { elapsed: user, user, counts, ..Interval::default() });
        }
        self
    }
}
