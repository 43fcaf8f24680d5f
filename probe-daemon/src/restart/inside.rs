//! System calls made inside a thread of the job, for state that the kernel shows to no one else.

use nix::errno::Errno;

use super::error::{Doing, Result};
use crate::model::Address;
use crate::sys::ptrace::RemoteMemory;

/// The descriptor that `mmap` is given for anonymous memory.
pub const NO_FILE: i32 = -1;

pub trait Inside {
    /// Makes a call, and returns what the kernel did: a failure is a negative errno.
    fn raw_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64>;

    /// A few words of the thread's memory for a call to store its answer in.
    fn scratch(&self) -> u64;

    fn memory(&self) -> &RemoteMemory;

    /// Makes a call whose failure the caller handles.
    fn attempt(&mut self, number: i64, arguments: &[u64]) -> Result<nix::Result<u64>> {
        Ok(match self.raw_call(number, arguments)? {
            failed @ -4095..0 => Err(Errno::from_raw(-failed as i32)),
            result => Ok(result as u64),
        })
    }

    /// What the last call stored at [`scratch`](Self::scratch).
    fn answer<const WORDS: usize>(&self) -> Result<[u64; WORDS]> {
        let mut words = [0; WORDS];
        self.memory()
            .read(Address(self.scratch()), bytemuck::cast_slice_mut(&mut words))
            .doing("read the job's memory")?;
        Ok(words)
    }
}

/// `attempt!(thread, SYS_close, fd)` makes a system call inside `thread`, and gives its result or its errno.
macro_rules! attempt {
    ($thread:expr, $number:ident $(, $argument:expr)* $(,)?) => {{
        let arguments = [$($argument as u64),*];
        $crate::restart::inside::Inside::attempt(&mut *$thread, libc::$number, &arguments)?
    }};
}

/// Like [`attempt!`], for a call that must succeed.
macro_rules! call {
    ($thread:expr, $number:ident $($rest:tt)*) => {
        $crate::restart::error::Doing::doing(
            $crate::restart::inside::attempt!($thread, $number $($rest)*),
            format_args!("call {} in the job", &stringify!($number)["SYS_".len()..]),
        )?
    };
}

pub(super) use {attempt, call};
