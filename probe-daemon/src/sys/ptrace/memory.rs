//! Reads and writes another process's memory.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::{PtraceError, Result};
use crate::model::{Address, PAGE_SIZE, Span};
use crate::sys::fault;

/// The address space of a process that this one may trace. Any thread can use it.
#[derive(Debug)]
pub struct RemoteMemory {
    tid: Pid,
    /// `None` if it is opened for each use.
    file: Option<File>,
}

impl RemoteMemory {
    pub const MAX_RUNS: usize = libc::UIO_MAXIOV as usize;

    /// `tid` is any live thread of the process.
    pub fn open(tid: Pid) -> Result<Self> {
        let file = File::open(format!("/proc/{tid}/mem")).map_err(|_| PtraceError::refusal(tid))?;
        Ok(Self { tid, file: Some(file) })
    }

    /// One that holds no descriptor, of which there might not be enough for every process of a job.
    pub(crate) fn without_descriptor(tid: Pid) -> Self {
        Self { tid, file: None }
    }

    /// Fills `into`, even from pages that the process itself may not read.
    pub fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        // The call copies once where the file copies twice, but it respects page protections.
        let remote = [RemoteIoVec { base: address.0 as usize, len: into.len() }];
        let done = process_vm_readv(self.tid, &mut [IoSliceMut::new(into)], &remote).unwrap_or(0);
        match &mut into[done..] {
            [] => Ok(()),
            rest => self.read_same_program(address + done as u64, rest),
        }
    }

    /// Like [`read`](Self::read), but slower, and never from another program should this one exec or end.
    pub fn read_same_program(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        match &self.file {
            Some(file) => file.read_exact_at(into, address.0),
            None => File::open(format!("/proc/{}/mem", self.tid))?.read_exact_at(into, address.0),
        }
    }

    /// Fills `into` with at most [`MAX_RUNS`](Self::MAX_RUNS) runs of pages, end to end.
    /// A page that cannot be read, such as a guard page, gives zeros.
    pub fn read_runs(&self, runs: &[Span], into: &mut [u8]) {
        let remote: Vec<_> = runs
            .iter()
            .map(|run| RemoteIoVec { base: run.start.0 as usize, len: run.len() as usize })
            .collect();
        let done = process_vm_readv(self.tid, &mut [IoSliceMut::new(into)], &remote).unwrap_or(0);
        if done < into.len() {
            self.read_pagewise(runs, into, done / PAGE_SIZE);
        }
    }

    /// Like [`read_runs`](Self::read_runs), and several times quicker for pages that a fork shares.
    ///
    /// `process_vm_readv` pins its source, for which the kernel first gives the fork its own copy of each.
    pub fn read_shared_runs(&self, runs: &[Span], mut into: &mut [u8]) {
        for run in runs {
            let Some(into) = into.split_off_mut(..run.len() as usize) else { return };
            if self.read_same_program(run.start, into).is_err() {
                self.read_pagewise(&[*run], into, 0);
            }
        }
    }

    fn read_pagewise(&self, runs: &[Span], into: &mut [u8], first: usize) {
        let pages = runs.iter().flat_map(|run| run.pages());
        for (page, into) in pages.zip(into.chunks_mut(PAGE_SIZE)).skip(first) {
            if self.read(page.address(), into).is_err() {
                into.fill(0);
            }
        }
    }

    pub fn read_vec(&self, address: Address, bytes: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; bytes];
        self.read(address, &mut buffer).map(|()| buffer)
    }

    pub fn read_u64(&self, address: Address) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// Stores `bytes` in pages that the process itself may write.
    pub fn write(&self, address: Address, bytes: &[u8]) -> io::Result<()> {
        let remote = [RemoteIoVec { base: address.0 as usize, len: bytes.len() }];
        let done = process_vm_writev(self.tid, &[IoSlice::new(bytes)], &remote)?;
        fault::step();
        if done == bytes.len() { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
    }

    /// Stores `bytes`, even in pages that the process itself may only read.
    pub(crate) fn overwrite(&self, address: Address, bytes: &[u8]) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(format!("/proc/{}/mem", self.tid))?;
        file.write_all_at(bytes, address.0)
    }

    /// Extends the main stack down to `address`, as a touch by the process itself would.
    pub fn grow_stack(&self, address: Address) -> io::Result<()> {
        // The kernel holds the stack to the limit of the process that writes, not of its owner.
        let (soft, hard) = getrlimit(Resource::RLIMIT_STACK)?;
        setrlimit(Resource::RLIMIT_STACK, RLIM_INFINITY, RLIM_INFINITY)
            .or_else(|_| setrlimit(Resource::RLIMIT_STACK, hard, hard))?;
        let grown = self.overwrite(address, &[0]);
        setrlimit(Resource::RLIMIT_STACK, soft, hard)?;
        grown
    }
}
