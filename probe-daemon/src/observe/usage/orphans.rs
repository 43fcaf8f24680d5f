//! Tells the launched program's orphans, which become our children, from the children that we start ourselves.
//!
//! Ours inherit a mark: an odd value of `RLIMIT_RSS`, which Linux does not enforce, and shows even for a zombie.

use crate::sys::task_stat::stat_of;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, getpid};

use super::readings::children_of;

/// The children that this process had beforehand, such as those of a shell that it replaced.
static EARLIER: OnceLock<Vec<Pid>> = OnceLock::new();

/// Call this after the program has been forked, so that it inherits nothing of it.
pub fn adopt_orphans() -> nix::Result<()> {
    EARLIER.get_or_init(|| children_of(getpid(), getpid()));
    let (_, hard) = getrlimit(Resource::RLIMIT_RSS)?;
    setrlimit(Resource::RLIMIT_RSS, mark(hard), hard)?;
    nix::sys::prctl::set_child_subreaper(true)
}

fn mark(hard_limit: u64) -> u64 {
    hard_limit.min(1 << 62).saturating_sub(getpid().as_raw() as u64)
}

/// Our children that came from the program, apart from those that are `known`.
pub fn newly_adopted(known: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let Ok((mark, _)) = getrlimit(Resource::RLIMIT_RSS) else { return Vec::new() };
    // The kernel hands orphans to the first thread.
    let mut children = children_of(getpid(), getpid());
    children.retain(|child| !EARLIER.get().is_some_and(|earlier| earlier.contains(child)));
    children.retain(|&child| !known(child) && stat_of(child).is_some_and(|s| s.rsslim != mark));
    children
}
