//! Runs windows in a confined process, verifies them and times them.
//!
//! From the bottom up: a [`sandbox`] is the confined process, [`memory`] gives it a window's pages, and a [`player`]
//! runs the window's [`threads`] and answers their [`calls`]. On these, [`cut`] makes a window out of a snapshot,
//! [`timing`] times one (by [`overflow`] where instructions can be counted) and gathers its [`samples`],
//! also of several `copies` at once, and [`measure`] times a whole probe. What no window holds has its `trials`.

mod calls;
mod contention;
mod copies;
pub(crate) mod core;
pub mod cut;
mod measure;
mod memory;
mod overflow;
mod player;
mod samples;
mod sandbox;
mod threads;
mod timing;
pub(crate) mod trials;

use std::io;

pub(crate) use copies::{copies_for, keep_to_cores, time_round};
pub use measure::{MeasureError, Options, measure};
pub(crate) use measure::{Request, default_budget, measure_target};
pub use memory::{TouchedTier, touched_tier};
pub use samples::{Samples, shared_time};
pub(crate) use samples::{time_of_day, timings};
pub use sandbox::sandbox_seconds;
pub use timing::{counted_event, time_window};

use crate::model::Address;

/// Why a replay went no further. All but `Sandbox` read as the end of a sentence that starts "the window".
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// No window can be replayed on this machine.
    #[error(
        "cannot start a confined process to replay in ({0}); it needs /proc, memfd_create and seccomp filters"
    )]
    Sandbox(io::Error),
    #[error("ended its confined process ({0})")]
    Lost(String),
    #[error("touched memory that it does not hold, at {0}")]
    Stray(Address),
    #[error("touched memory that it does not hold")]
    StrayUnseen,
    #[error("made system call {0}, which its log does not answer")]
    Unanswered(u64),
    #[error("waits for something outside its process")]
    Blocked,
    #[error("raised {signal} at {at}")]
    Crashed { signal: &'static str, at: Address },
    #[error("needs {0}, which this CPU lacks")]
    MissingFeatures(String),
    #[error("did not reach its marker")]
    MarkerMissed,
    #[error("could not be counted: {0}")]
    Counter(io::Error),
    #[error("is malformed: {0}")]
    Malformed(&'static str),
}

type Result<T, E = ReplayError> = std::result::Result<T, E>;

/// One thread that starts at `entry`, with no calls in its log.
#[cfg(test)]
fn script_from(entry: crate::model::Address) -> crate::model::WindowMetadata {
    use crate::arch::pointers::Pointers;
    use crate::arch::{VectorState, registers::Registers};
    use crate::model::{Address, Process, ReplayPlan, Thread, WindowMetadata};

    let registers = Registers::default().entering(entry, Address(0x60_0000));
    let thread = Thread { tid: 1, registers, vector: VectorState::default(), running: true };
    WindowMetadata {
        process: Process { threads: vec![thread], ..Process::default() },
        course: ReplayPlan { clock: Address(0x50_0000), ..ReplayPlan::default() },
        ..WindowMetadata::default()
    }
}
