//! Ranks predictions, with ties.

pub use crate::predict::comparison::Estimate;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rank {
    /// From 1. Ties share the place of their fastest, and the places after it are skipped.
    pub place: usize,
    pub tied: bool,
}

/// Ranks `sorted`, which is fastest first. A tie is measured from its fastest member, so ties do not chain.
pub fn rank(sorted: &[Estimate]) -> Vec<Rank> {
    let mut ranks = Vec::with_capacity(sorted.len());
    while let [leader, rest @ ..] = &sorted[ranks.len()..] {
        let others = rest.iter().take_while(|other| !other.surely_slower_than(*leader)).count();
        let rank = Rank { place: ranks.len() + 1, tied: others > 0 };
        ranks.extend(std::iter::repeat_n(rank, others + 1));
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_share_a_place_and_do_not_chain() {
        let estimate = |seconds| Estimate { seconds, interval: [seconds - 3.0, seconds + 4.0] };
        let ranks = rank(&[100.0, 104.9, 105.1, 120.0, 120.0].map(estimate));
        let shown: Vec<_> = ranks.iter().map(|rank| (rank.place, rank.tied)).collect();
        assert_eq!(shown, [(1, true), (1, true), (3, false), (4, true), (4, true)]);
    }
}
