//! Checkpoints and restarts of real processes.

mod blcr;
mod cluster;
mod connections;
mod grid_engine;
mod htcondor;
mod images;
mod limits;
mod moving;
mod orphans;
mod proof;
mod refusals;
mod runtimes;
pub mod sandbox;
mod slurm;
mod state;
mod steps;
mod storage;
mod streams;
