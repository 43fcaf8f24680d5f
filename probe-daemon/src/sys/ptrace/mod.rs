//! A typed layer over ptrace. Only a [`Stopped`] thread has registers, a thread's death is an ordinary
//! error, and dropping either kind of tracee lets it go with any signal that it was about to take.
//!
//! The kernel binds a tracee to the thread that seized it, so these types are not `Send`. It also reports
//! a tracee's stops to every `waitpid` in the tracer's process: while one thread traces a child, the others
//! must learn of its end from a pidfd or with `WNOWAIT`. Nothing here reaps a child of this process.

mod error;
mod frozen;
mod inject;
mod memory;
mod process;
mod request;
mod tracee;
mod wait;

pub use error::PtraceError;
pub use frozen::FrozenCopy;
pub use inject::{Injector, Parent};
pub use memory::RemoteMemory;
pub use process::{StoppedProcess, threads_of};
pub use request::{Queue, SignalInfo};
pub use tracee::{Rseq, Running, Stop, Stopped};
pub(crate) use wait::interrupt_after;
pub use wait::{ALARM_SIGNAL, next_event};

pub type Result<T> = std::result::Result<T, PtraceError>;
