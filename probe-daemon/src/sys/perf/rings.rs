//! How large each core's ring may be, and whether branch stacks fit in it.

use nix::sys::resource::{Resource, getrlimit};

use super::{Source, cores};
use crate::model::PAGE_SIZE;

pub(super) const FEWEST_DATA_PAGES: usize = 2;
/// A sample with 32 branches.
const BRANCH_SAMPLE_BYTES: u64 = 808;
/// What a fast core gives, at the usual period, before a poll that comes twice as late as it should.
const SAMPLES_PER_POLL: u64 = 160;

/// The size of each ring: a power of two, to which the kernel adds a page of its own.
pub(super) fn data_pages(source: Source, cores: usize) -> usize {
    within(getrlimit(Resource::RLIMIT_MEMLOCK).map_or(u64::MAX, |(soft, _)| soft), source, cores)
}

fn within(locked_bytes: u64, source: Source, cores: usize) -> usize {
    // Rings count against what the same user's io_uring may lock, so most of that is left to the program.
    let fits = |pages: usize| ((1 + pages) * PAGE_SIZE * cores) as u64 <= locked_bytes / 4;
    let mut pages = if source.has_branches() { 128 } else { 32 };
    while pages > FEWEST_DATA_PAGES && !fits(pages) {
        pages /= 2;
    }
    pages
}

fn holds_a_poll(pages: usize, source: Source, period: u64) -> bool {
    // A longer period than usual comes with rarer polls.
    let samples = SAMPLES_PER_POLL * source.period() / period.clamp(1, source.period());
    samples * BRANCH_SAMPLE_BYTES <= (pages * PAGE_SIZE) as u64
}

impl Source {
    /// Whether its branch stacks would overflow the rings that this process may have.
    pub(crate) fn overflows_rings(self, period: u64) -> bool {
        self.has_branches() && !holds_a_poll(data_pages(self, cores::online().len()), self, period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn rings_take_a_quarter_of_the_locked_memory() {
        let pages = [2, 16, 128, 512].map(|cores| within(8 * MIB, Source::Instructions, cores));
        assert_eq!(pages, [32, 16, 2, FEWEST_DATA_PAGES]);
        assert_eq!(within(u64::MAX, Source::BranchStack, 512), 128);
    }

    #[test]
    fn branch_stacks_need_large_rings_and_rare_samples() {
        let source = Source::BranchStack;
        let fit = |limit, cores, period| holds_a_poll(within(limit, source, cores), source, period);
        assert!(fit(8 * MIB, 8, source.period()) && fit(u64::MAX, 512, source.period()));
        assert!(!fit(8 * MIB, 16, source.period()) && !fit(64 << 10, 1, 100 * source.period()));
        assert!(!fit(u64::MAX, 1, source.period() / 10));
    }
}
