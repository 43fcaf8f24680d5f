//! Thin, safe layers over kernel interfaces. With [`crate::arch`], the only home of `unsafe`.

pub(crate) mod accounts;
pub mod affinity;
pub mod buffer;
pub mod cgroups;
pub(crate) mod core_times;
pub mod cpu_clock;
pub mod credentials;
pub mod descriptor;
mod end_watcher;
pub mod fault;
pub mod features;
pub(crate) mod fields;
pub mod headroom;
pub mod heap;
pub mod launch;
pub mod maps;
pub(crate) mod message_queue;
pub(crate) mod mounts;
pub mod namespace_init;
pub mod open_files;
pub mod pagemap;
pub mod perf;
pub(crate) mod policy;
pub mod process_handle;
pub mod ptrace;
pub mod relay;
pub(crate) mod shortage;
pub(crate) mod socket_diagnostics;
pub(crate) mod sockets;
pub(crate) mod task_stat;
pub mod task_status;
pub(crate) mod terminal;
pub mod threads;
pub(crate) mod topology;
pub mod unprotect;
pub(crate) mod vdso;
mod witness;

/// The name under which it was released.
#[doc(hidden)]
pub use namespace_init as keeper;
