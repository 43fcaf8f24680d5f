//! System calls made in another process: in a thread of the job, for state that the kernel shows to no one else,
//! or in a task that is being turned into one.

mod agent;
mod empty_task;
mod tasks;

use nix::errno::Errno;

pub use self::agent::Agent;
pub use self::empty_task::{Channel, EmptyTask, WorkArea};
pub use self::tasks::Tasks;
use super::error::{Doing, Result};
use crate::model::Address;
use crate::sys::ptrace::{Injector, RemoteMemory};

/// The descriptor that `mmap` is given for anonymous memory.
pub const NO_FILE: i32 = -1;
pub const PRIVATE_ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub trait Remote {
    /// Makes a call, and returns what the kernel did: a failure is a negative errno.
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64>;

    /// A kibibyte of the thread's memory for a call to store its answer in.
    fn scratch(&self) -> u64;

    fn memory(&self) -> &RemoteMemory;

    /// Makes a call whose failure the caller handles.
    fn attempt(&mut self, number: i64, arguments: &[u64]) -> Result<nix::Result<u64>> {
        Ok(match self.raw_call(number, arguments)? {
            failed @ -4095..0 => Err(Errno::from_raw(-failed as i32)),
            result => Ok(result as u64),
        })
    }

    fn read<T: bytemuck::Pod>(&self, address: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let read = self.memory().read(Address(address), bytemuck::cast_slice_mut(&mut values));
        read.doing("read the job's memory").map(|()| values)
    }

    /// What the last call stored at [`scratch`](Self::scratch).
    fn answer<const WORDS: usize>(&self) -> Result<[u64; WORDS]> {
        let words = self.read(self.scratch(), WORDS)?;
        Ok(std::array::from_fn(|index| words[index]))
    }

    /// Writes even to pages that the process may only read.
    fn poke<T: bytemuck::Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        let (address, bytes) = (Address(address), bytemuck::cast_slice(values));
        let written = self.memory().write(address, bytes);
        written
            .or_else(|_| self.memory().overwrite(address, bytes))
            .doing("write to the job's memory")
    }
}

impl Remote for Injector<'_> {
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        Ok(self.call(number, arguments)?)
    }

    fn scratch(&self) -> u64 {
        Injector::scratch(self).0
    }

    fn memory(&self) -> &RemoteMemory {
        Injector::memory(self)
    }
}

/// `attempt!(thread, SYS_close, fd)` makes a system call in `thread`, and gives its result or its errno.
macro_rules! attempt {
    ($thread:expr, $number:ident $(, $argument:expr)* $(,)?) => {{
        let arguments = [$($argument as u64),*];
        $crate::restart::remote::Remote::attempt(&mut *$thread, libc::$number, &arguments)?
    }};
}

/// Like [`attempt!`], for a call that must succeed.
macro_rules! call {
    ($thread:expr, $number:ident $($rest:tt)*) => {
        $crate::restart::error::Doing::doing(
            $crate::restart::remote::attempt!($thread, $number $($rest)*),
            format_args!("call {} in the job", &stringify!($number)["SYS_".len()..]),
        )?
    };
}

pub(super) use {attempt, call};
