//! Watches a running program at native speed, and describes each interval by the code that ran in it.
//!
//! A [`Target`] is the program. `sampling` interrupts it on one of three tiers, `code` turns the
//! sampled addresses into basic blocks, and `usage` accounts for its time. An [`Observer`] joins them
//! for the recorder, and [`profile`] for SimPoint.

mod admission;
mod code;
mod error;
mod history;
mod observer;
pub mod profile;
mod sampling;
mod session;
mod suspension;
mod target;
mod usage;

pub use error::{Error, Refusal};
pub use observer::{Observation, Observer, Options};
pub(crate) use sampling::Trigger;
pub use sampling::{Tier, try_tier};
pub use target::{Exit, Target};
pub use usage::Process;
pub(crate) use usage::{run_seconds, threads_of};

/// Our exit status when watching failed, whatever became of the program.
pub const FAILURE_STATUS: u8 = 125;
