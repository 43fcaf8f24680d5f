//! Checkpoints whole jobs, and restarts them: on any node, without privileges or a kernel module.
//!
//! [`checkpoint()`] stops a tree of processes, asks each module of `state` for its part of the `job`, and
//! writes an image in the `format` of its own. [`restart`] hands the same parts back to the same modules.
//! [`batch`] does both on behalf of Grid Engine and Slurm.

pub mod batch;
mod checkpoint;
mod destination;
mod error;
mod format;
mod ids;
mod job;
mod marker;
mod paths;
mod proc;
mod rebuild;
mod rebuilding;
mod remote;
mod state;

pub use checkpoint::{
    Base, CheckpointOptions, Comparison, OMIT_VARIABLE, Scope, Summary, Taken, checkpoint,
};
pub(crate) use checkpoint::{Policy, become_owner, checkpoint_with};
pub(crate) use destination::lock_image;
pub use destination::{Destination, Existing};
pub use error::{JobError, Result};
pub use format::Reader;
pub(crate) use marker::{Marker, VARIABLE as MARKER_VARIABLE};
pub use paths::Relocation;
pub(crate) use rebuild::{Extent, check};
pub use rebuild::{Ready, RestartOptions, Restarted, restart};
pub(crate) use state::cpu::LEVEL_VARIABLE;
pub use state::identity::Leadership;
