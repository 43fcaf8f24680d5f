//! Thin, safe layers over kernel interfaces. With [`crate::arch`], the only home of `unsafe`.

pub mod cpu_clock;
pub mod descriptor;
pub mod features;
pub mod launch;
pub mod perf;
pub mod process_handle;
pub mod ptrace;
pub mod relay;
