//! Thin, safe layers over kernel interfaces. With [`crate::arch`], the only home of `unsafe`.

pub(crate) mod accounts;
pub mod affinity;
pub mod buffer;
pub mod cgroups;
pub mod cpu_clock;
pub mod credentials;
pub mod descriptor;
pub mod fault;
pub mod features;
pub mod headroom;
pub mod heap;
pub mod keeper;
pub mod launch;
pub mod maps;
pub mod open_files;
pub mod pagemap;
pub mod perf;
pub mod process_handle;
pub mod ptrace;
pub mod relay;
pub(crate) mod shortage;
pub mod task_status;
pub mod threads;
pub mod unprotect;
pub(crate) mod vdso;
mod witness;
