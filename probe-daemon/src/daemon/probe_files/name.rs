//! The names of probe files. A name tells whose probe it is, so that the folder makes sense without the database.

use crate::daemon::protocol::{ProbeId, StoredProbe};

/// Starts the name of a file that is still being written.
pub const UNFINISHED: &str = "unfinished-";
const KEPT: &str = "kept-";
/// So many that no two probes ever have the same [`key`].
pub const KEY_LETTERS: usize = 16;

/// The random letters that end a name. They stay the same whenever the file is renamed.
pub fn key(name: &str) -> &str {
    name.rsplit('-').next().unwrap_or(name)
}

pub fn is_kept(name: &str) -> bool {
    name.starts_with(KEPT)
}

/// `kept-ID-OWNER-QUOTA-KEY`, with the key of the probe's present name.
pub fn of(probe: &StoredProbe) -> String {
    let quota = if probe.rule.is_some() { "rules" } else { "user" };
    format!("{KEPT}{}-{}-{quota}-{}", probe.id, probe.owner, key(&probe.file))
}

#[derive(Debug, PartialEq)]
pub struct Label {
    pub id: ProbeId,
    pub owner: u32,
    pub by_rule: bool,
}

/// What a name tells. Version 0.1.0 wrote `kept-KEY`, which tells nothing.
pub fn label(name: &str) -> Option<Label> {
    let [id, owner, quota @ ("rules" | "user"), _key] =
        name.strip_prefix(KEPT)?.split('-').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // No daemon counts further, and the ids that follow must not overflow.
    let id = id.parse::<u32>().ok()?.into();
    Some(Label { id, owner: owner.parse().ok()?, by_rule: quota == "rules" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_id_the_owner_and_the_quota() {
        let (rule, file) = (Some("a-b".into()), "unfinished-x1Y2z3".into());
        let probe =
            StoredProbe { id: 7, owner: 1000, job: None, rule, bytes: 1, created: 0.0, file };
        assert_eq!(of(&probe), "kept-7-1000-rules-x1Y2z3");
        assert_eq!(label(&of(&probe)), Some(Label { id: 7, owner: 1000, by_rule: true }));
        for silent in ["kept-x1Y2z3", "kept-7-me-user-x", "kept-9223372036854775807-1-user-x"] {
            assert_eq!(label(silent), None);
        }
    }
}
