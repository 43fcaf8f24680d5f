//! Checkpoints and restarts of real processes.

mod blcr;
mod cluster;
mod grid_engine;
mod images;
mod moving;
mod refusals;
pub mod sandbox;
mod slurm;
mod state;
