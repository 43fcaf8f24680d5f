//! Contexts of the kernel's asynchronous I/O. A program knows one by the address of its ring.

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::maps::Area;
use crate::model::{PAGE_BYTES, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::remote::{EmptyTask, Remote, attempt, call};

/// The size of the ring's header, and of each event in it.
const EVENT_BYTES: u64 = 32;

#[derive(Debug, Serialize, Deserialize)]
pub struct Context {
    /// How many events its ring holds.
    events: u32,
}

/// The ring's length in events, its head and its tail.
fn header(ring: u64, thread: &impl Remote) -> Result<[u32; 3]> {
    let words: Vec<u32> = thread.read(ring, 4)?;
    Ok([words[1], words[2], words[3]])
}

impl Context {
    pub fn save(pid: Pid, area: &Area, thread: &impl Remote) -> Result<Self> {
        // The kernel does not say what is in flight. But the job is stopped, so whatever was has soon completed.
        std::thread::sleep(std::time::Duration::from_millis(100));
        match header(area.span.start.0, thread)? {
            [events, head, tail] if head == tail => Ok(Self { events }),
            _ => Err(JobError::busy(pid, "it has asynchronous I/O under way")),
        }
    }

    pub fn restore(&self, task: &mut EmptyTask, span: Span) -> Result<()> {
        task.poke(task.scratch(), &[0u64])?;
        // The kernel doubles what it is asked for, and adds two.
        attempt!(task, SYS_io_setup, self.events.saturating_sub(2) / 2, task.scratch())
            .doing("set up asynchronous I/O (see the sysctl fs.aio-max-nr)")?;
        let [ring] = task.answer()?;
        let bytes =
            ((u64::from(header(ring, task)?[0]) + 1) * EVENT_BYTES).next_multiple_of(PAGE_BYTES);
        if bytes > span.len() {
            let why = "its asynchronous I/O needs more memory with this many processors; restart on a node like the first";
            return Err(JobError::Unfit(why.into()));
        } else if ring != span.start.0 {
            call!(
                task,
                SYS_mremap,
                ring,
                bytes,
                bytes,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                span.start.0
            );
        }
        Ok(())
    }
}
