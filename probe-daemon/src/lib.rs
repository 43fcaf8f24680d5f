//! Probe predicts how long a program takes on another machine, and checkpoints batch jobs.
//!
//! The modules follow the data, and none depends on a later one:
//! [`observe`] → [`phases`] → [`capture`] → [`image`] → [`reduce`] → [`replay`] → [`predict`].
//! [`record`] drives them over one run. They share the plain data of [`model`].
//!
//! The library never prints and never exits: it reports through [`events`], and [`cli`] is one subscriber.

// These macros panic when the stream's reader has gone.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Probe runs on x86-64 Linux only");

mod advise;
#[allow(unsafe_code)]
pub mod arch;
pub mod capture;
pub mod cli;
pub mod daemon;
pub mod events;
pub mod files;
pub mod fleet;
pub mod image;
mod median;
pub mod model;
pub mod observe;
pub mod phases;
pub mod predict;
pub mod record;
pub mod reduce;
pub mod replay;
pub mod report;
pub mod restart;
mod schema;
#[allow(unsafe_code)]
pub mod sys;
