//! Writes an image's bytes in such a way that neither a stalled reader nor the page cache can harm the job.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::unistd::Pid;

use crate::events::Subscriber;
use crate::restart::destination::Destination;
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::interrupt_after;
use crate::sys::relay;

/// A write that waits for a reader looks up this often.
const TICK: Duration = Duration::from_millis(50);
/// What this process needs in order to write an image at all.
pub const LEAST_BYTES: u64 = 8 << 20;
/// The free memory is checked at least once in so many bytes.
const MOST_UNCHECKED_BYTES: u64 = 32 << 20;

/// Says whether a checkpoint is to end early.
pub struct Cancellation<'a> {
    pub events: &'a dyn Subscriber,
    /// It has failed for a reason of its own.
    pub failed: AtomicBool,
}

impl Cancellation<'_> {
    pub fn is_asked_for(&self) -> bool {
        self.events.cancelled() || relay::asked_to_stop()
    }
}

pub struct Output<'a> {
    destination: &'a mut Destination,
    cancellation: &'a Cancellation<'a>,
    is_file: bool,
    headroom: Headroom,
    /// The bytes that may not be on disk yet, and how many of them there will be at the next check.
    dirty: u64,
    next_check: u64,
}

impl<'a> Output<'a> {
    pub fn new(destination: &'a mut Destination, cancellation: &'a Cancellation<'a>) -> Self {
        let is_file = destination.handle().metadata().is_ok_and(|it| it.is_file());
        Self {
            destination,
            cancellation,
            is_file,
            headroom: Headroom::of(Pid::this()),
            dirty: 0,
            next_check: 0,
        }
    }

    /// Dirty pages count against a cgroup's limit, and an image on tmpfs does for good.
    fn make_room(&mut self) -> io::Result<()> {
        let mut free = self.headroom.free();
        if free < self.dirty + super::RESERVE_BYTES {
            self.destination.handle().sync_data()?;
            (free, self.dirty) = (self.headroom.free(), 0);
        }
        if free < LEAST_BYTES {
            let why = "cannot write the image: memory is about to run out; if it goes to a file system in memory, choose a disk";
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, why));
        }
        self.next_check = self.dirty + (free / 8).min(MOST_UNCHECKED_BYTES);
        Ok(())
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.cancellation.failed.load(Relaxed) || self.cancellation.is_asked_for() {
            return Err(io::Error::other("the checkpoint was cancelled"));
        } else if !self.is_file {
            return interrupt_after(TICK, || self.destination.write(bytes))?;
        } else if self.dirty >= self.next_check {
            self.make_room()?;
        }
        self.destination.write(bytes).inspect(|&written| self.dirty += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
