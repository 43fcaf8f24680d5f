//! POSIX message queues. A restart makes them again in an IPC namespace of the job's own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::{FsType, statfs};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::survey::Held;
use super::{Description, files};
use crate::files::path_of;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::FileId;
use crate::restart::proc;
use crate::restart::remote::{EmptyTask, attempt, call};
use crate::sys::message_queue;

const MQUEUE_MAGIC: FsType = FsType(0x1980_0202);
/// The size that the kernel gives every queue's file.
const FILE_BYTES: u64 = 80;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Queue {
    /// `None` if it has been removed.
    name: Option<OsString>,
    mode: u32,
    /// The most messages that it holds, and the most bytes in one.
    limits: [u64; 2],
    /// In the order of their delivery, each with its priority.
    messages: Vec<(ByteBuf, u32)>,
}

pub(super) fn is_queue(held: &Held) -> bool {
    held.metadata.len() == FILE_BYTES
        && statfs(&proc::descriptor(held.pid, held.fd))
            .is_ok_and(|it| it.filesystem_type() == MQUEUE_MAGIC)
}

/// The kernel cannot show a message without taking it out, so all are taken and at once put back.
fn copy_messages(queue: &File, longest: u64, count: u64) -> io::Result<Vec<(ByteBuf, u32)>> {
    let taken: Vec<_> =
        (0..count).map_while(|_| message_queue::receive(queue, longest as usize).ok()).collect();
    taken
        .iter()
        .try_for_each(|(message, priority)| message_queue::send(queue, message, *priority))?;
    Ok(taken.into_iter().map(|(message, priority)| (message.into(), priority)).collect())
}

pub(super) fn save(
    held: &Held,
    known: &mut HashMap<FileId, usize>,
    queues: &mut Vec<Queue>,
) -> Result<Description> {
    let queue = *known.entry(held.id()).or_insert(queues.len());
    if queue == queues.len() {
        let action = format_args!("examine the message queue {}", held.path.display());
        let file =
            files::open(&proc::descriptor(held.pid, held.fd), libc::O_RDWR | libc::O_NONBLOCK)
                .doing(action)?;
        if !io::read_to_string(&file)
            .doing(action)?
            .split_whitespace()
            .any(|word| word == "NOTIFY_PID:0")
        {
            return Err(held.refusal("a message queue that is to notify a process"));
        }
        let [most, longest, count] = message_queue::sizes(&file).doing(action)?;
        queues.push(Queue {
            name: Path::new(&held.path)
                .file_name()
                .filter(|_| held.metadata.nlink() > 0)
                .map(OsString::from),
            mode: held.metadata.mode() & 0o777,
            limits: [most, longest],
            messages: copy_messages(&file, longest, count).doing(action)?,
        });
    }
    Ok(Description::Queue { queue, flags: held.flags })
}

/// Makes each queue when it is first opened.
pub(super) struct Maker<'a> {
    queues: &'a [Queue],
    made: HashMap<usize, File>,
}

impl<'a> Maker<'a> {
    pub fn new(queues: &'a [Queue]) -> Self {
        Self { queues, made: HashMap::new() }
    }

    fn make(queue: &Queue, helper: &mut EmptyTask) -> Result<File> {
        let name =
            helper.put_text(queue.name.as_deref().unwrap_or("probe-removed-queue".as_ref()))?;
        let attributes = helper.put(&[0, queue.limits[0], queue.limits[1], 0, 0, 0, 0, 0])?;
        let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
        let fd = attempt!(helper, SYS_mq_open, name, flags, 0o600, attributes)
            .doing("make a message queue")?;
        call!(helper, SYS_fchmod, fd, queue.mode | 0o600);
        if queue.name.is_none() {
            call!(helper, SYS_mq_unlink, name);
        }
        let file = helper.take_file(fd)?;
        let mut messages = queue.messages.iter();
        messages
            .try_for_each(|(message, priority)| message_queue::send(&file, message, *priority))
            .doing("refill a message queue")?;
        Ok(file)
    }

    pub fn open(&mut self, index: usize, flags: i32, helper: &mut EmptyTask) -> Result<File> {
        if !self.made.contains_key(&index) {
            let queue =
                self.queues.get(index).ok_or_else(|| JobError::lacking("a message queue"))?;
            self.made.insert(index, Self::make(queue, helper)?);
        }
        files::open(&path_of(&self.made[&index]), flags).doing("open a message queue")
    }
}
