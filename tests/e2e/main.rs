//! End-to-end tests: the built commands, on real processes. One binary, so that the suite links once.
#![allow(clippy::unwrap_used)]

#[macro_use]
pub mod support;

mod advice;
mod capture;
mod cgroup;
mod daemon;
mod files;
mod fleet;
mod hosts;
mod manual;
mod observe;
mod phases;
mod release;
mod replay;
mod restart;
