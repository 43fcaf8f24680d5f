//! Clusters intervals into phases, by SimPoint's method. Pure: no I/O, no kernel.
//!
//! Vectors are projected at random to a few dimensions (`points`), clustered for several k (`kmeans`),
//! and the Bayesian information criterion picks one k (`search`). Sampled vectors need more: clusters
//! that sampling noise could explain are joined again (`mix`, `sampled`). [`simpoint`] does the
//! same for the files of other tools.

mod hot_functions;
mod hot_spots;
mod kmeans;
mod mix;
mod points;
mod run;
mod sampled;
mod search;
pub mod simpoint;
#[cfg(test)]
mod synthetic;
mod threads;
mod tracker;

pub(crate) use hot_functions::hot_functions;
pub use hot_spots::HotSpots;
pub use kmeans::Seeding;
pub use points::Projection;
pub use run::{RunPhases, of_run};
pub use search::{Candidates, Search, Trial};
pub use tracker::{Change, Tracker};

/// The most phases that a run is divided into, unless the user asks for more.
pub const MAX_PHASES: usize = 30;
