//! Probe predicts how long a program takes on another machine, and checkpoints batch jobs.
//!
//! Five functions do what the main commands do. Each reports its progress to an [`events::Subscriber`], and none prints
//! or exits. They start and trace other processes, so call one at a time in a process.
//!
//! # Record a program
//!
//! [`record::record`] watches one run, and writes a *probe*: a small file with a few milliseconds of each of its phases.
//!
//! ```no_run
//! use probe_daemon::{Target, events::Silent, record};
//!
//! let program = Target::launch(&["xz".into(), "-k".into(), "big.tar".into()], &[])?;
//! let recorded = record::record(&program, &record::Options::new("xz.probe"), &Silent)?;
//! println!("quality {:.0} %", recorded.summary.quality);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Predict its time
//!
//! [`run::predict`] replays the probe on this machine.
//!
//! ```no_run
//! use probe_daemon::{events::Silent, run};
//!
//! let prediction = run::predict("xz.probe".as_ref(), &Silent)?;
//! let [low, high] = prediction.interval_seconds;
//! println!("{:.1} s, from {low:.1} to {high:.1}", prediction.predicted_seconds);
//! # Ok::<(), run::Error>(())
//! ```
//!
//! # Ask what to request
//!
//! [`run::advise`] gives the time, memory and cores for a larger input, from probes of smaller ones.
//!
//! ```no_run
//! use probe_daemon::{advise::Question, events::Silent, run};
//!
//! let mut question = Question::default();
//! question.input_size = Some(40e9);
//! let advice = run::advise(&["small.probe", "large.probe"], question, &Silent)?;
//! println!("{} s and {} bytes", advice.request.seconds, advice.request.memory_bytes);
//! # Ok::<(), run::Error>(())
//! ```
//!
//! # Checkpoint a job, and restart it
//!
//! [`restart::checkpoint`] writes an image of a process and its descendants, which run on. [`restart::restart`]
//! rebuilds them, here or on another node.
//!
//! ```no_run
//! use nix::unistd::Pid;
//! use probe_daemon::events::Silent;
//! use probe_daemon::restart::{self, Destination, Existing, Reader, Scope};
//!
//! let image = Destination::file("job.image".as_ref(), Existing::Replace)?;
//! restart::checkpoint(Scope::Tree(Pid::from_raw(4312)), image, &Default::default(), &Silent)?;
//!
//! let job = restart::restart(Reader::open("job.image".as_ref())?, &Default::default(), &Silent)?;
//! println!("the job ended with {}", job.run().wait()?);
//! # Ok::<(), restart::JobError>(())
//! ```
//!
//! The modules that this page does not list are Probe's own workings. What a release offered of them keeps working.
//! `docs/architecture.md` describes them.

// These macros panic when the stream's reader has gone.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Probe runs on x86-64 Linux only");

pub mod advise;
pub mod events;
pub mod predict;
pub mod record;
pub mod restart;
pub mod run;

#[doc(inline)]
pub use observe::Target;

mod address;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod arch;
#[doc(hidden)]
pub mod capture;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod daemon;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod fleet;
#[doc(hidden)]
pub mod image;
mod median;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod observe;
#[doc(hidden)]
pub mod phases;
#[doc(hidden)]
pub mod reduce;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod report;
mod schema;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod sys;
