//! x86-64: registers, signal frames and instruction decoding.

pub(crate) mod abi;
pub mod blocks;
pub mod clock_stubs;
pub(crate) mod core_notes;
pub mod counter;
pub mod cpu;
pub(crate) mod cpu_time_shim;
pub mod decode;
pub mod interrupted;
pub mod jumps;
pub(crate) mod known_loop;
pub(crate) mod lazy_binding;
pub(crate) mod level;
pub(crate) mod partial_transfer;
pub(crate) mod pointers;
pub mod registers;
pub mod sharing;
pub mod signal_frame;
pub mod timed_wait;
pub mod vector;
pub mod xsave;

/// Compiled by `build.rs` as a program of its own. It is named here so that `cargo fmt` finds it.
#[cfg(any())]
#[path = "runtime/main.rs"]
mod runtime;

pub(crate) use xsave::VectorState;

/// The replay runtime, as an executable file.
pub static REPLAY_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/replay-runtime"));

/// The name under which it was released.
#[doc(hidden)]
pub use sharing as pulse;
