//! Follows the renaming of types that have no public path. Users reach their members, but never name them.

use std::collections::HashMap;

use super::listing::SEPARATOR;
use super::names::{PRIVATE, pieces};

/// A private type that `released` has where `current` has another, if the two facts differ in nothing else.
fn renamed_between<'a>(released: &'a str, current: &'a str) -> Option<(&'a str, &'a str)> {
    let differing: Vec<_> = pieces(released).zip(pieces(current)).filter(|(a, b)| a != b).collect();
    let are_private = differing.iter().all(|(old, _)| old.starts_with(PRIVATE));
    let is_alike = are_private && pieces(released).count() == pieces(current).count();
    differing.first().copied().filter(|_| is_alike)
}

/// Gives the private types in a released listing the names that they have in the current one.
pub fn follow_renamings(mut released: String, current: &str) -> String {
    let current: HashMap<_, _> =
        current.lines().filter_map(|it| it.split_once(SEPARATOR)).collect();
    loop {
        let mut lines = released.lines().filter_map(|line| line.split_once(SEPARATOR));
        let renamed = lines.find_map(|(name, facts)| {
            let now = current.get(name)?.split(SEPARATOR);
            let facts = facts.split(SEPARATOR).filter(|fact| fact.contains(PRIVATE));
            facts
                .flat_map(|old| now.clone().filter_map(move |new| renamed_between(old, new)))
                .find(|(old, new)| !current.contains_key(old) && current.contains_key(new))
        });
        let Some((old, new)) = renamed else { return released };
        let rename = |piece: &str| match piece.strip_prefix(old) {
            Some(member) if member.is_empty() || member.starts_with("::") => [new, member].concat(),
            _ => piece.to_owned(),
        };
        released = pieces(&released).map(rename).collect();
    }
}
