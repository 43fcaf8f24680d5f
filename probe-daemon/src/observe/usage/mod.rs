//! Follows the program's threads and child processes, and accounts for their time and memory.

mod ledger;
mod orphans;
mod peak;
mod readings;
mod tree;

pub(crate) use crate::sys::task_stat::stat_of;
pub use ledger::Times;
pub use orphans::adopt_orphans;
pub use readings::{is_running, is_snapshot, run_seconds, threads_in_tree, threads_of};
pub use tree::{Process, Tree};
