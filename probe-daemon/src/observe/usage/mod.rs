//! Follows the program's threads and child processes, and accounts for their time and memory.

mod ledger;
mod orphans;
mod peak;
mod readings;
mod tree;

pub use ledger::Times;
pub use orphans::adopt_orphans;
pub use readings::{is_running, is_snapshot, run_seconds, stat_of, threads_in_tree, threads_of};
pub use tree::{Process, Tree};
