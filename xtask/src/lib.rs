//! Build, packaging and benchmark tasks for Probe.

pub mod bench;
pub mod build_ebpf;
pub mod compat;
pub mod dist;
pub mod shell;
#[allow(unsafe_code)]
mod sys;
pub mod vm;
pub mod workspace;
