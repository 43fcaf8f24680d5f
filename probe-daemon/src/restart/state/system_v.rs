//! System V shared memory, semaphores and message queues.
//!
//! They belong to no process, so the job's are told by who made, attached or last used them. A restart makes them
//! again, with their old ids and keys, in an IPC namespace of the job's own.

use std::collections::{HashMap, HashSet};
use std::io;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::contents::FileSaver;
use super::maps::{self, Area};
use crate::model::{Address, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc;
use crate::restart::remote::{Agent, EmptyTask, Remote, WorkArea, attempt, call};
use crate::sys::ptrace::RemoteMemory;

/// In a segment's mode: it goes once the last process has detached it.
const SHM_DEST: u64 = 0o1000;
const PERMISSIONS: u64 = 0o777;
const MSG_COPY: i32 = 0o40000;
const LONGEST_MESSAGE: usize = 64 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Objects(Vec<Object>);

#[derive(Debug, Serialize, Deserialize)]
struct Object {
    id: i32,
    key: i32,
    mode: u64,
    contents: Contents,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Contents {
    /// Its pages are among the image's saved files.
    Segment {
        bytes: u64,
    },
    Semaphores(Vec<u16>),
    /// Each message's type, in eight bytes, and its text.
    Messages(Vec<ByteBuf>),
}

/// A row of a table under `/proc/sysvipc`, by the names of its columns.
struct Row(HashMap<String, String>);

impl Row {
    fn get(&self, column: &str) -> i64 {
        let radix = if column == "perms" { 8 } else { 10 };
        self.0.get(column).and_then(|text| i64::from_str_radix(text, radix).ok()).unwrap_or(0)
    }
}

fn parse(table: &str) -> Vec<Row> {
    let mut lines = table.lines().map(|line| line.split_whitespace().map(String::from));
    let Some(columns) = lines.next() else { return Vec::new() };
    lines.map(|values| Row(columns.clone().zip(values).collect())).collect()
}

/// Finds the objects of a stopped job.
pub struct Saver<'a> {
    job: &'a [Pid],
    /// Started when it is first needed. The job's segments are read from its memory.
    pub agent: Option<Agent>,
    /// The ids of the segments that the job has attached, with the number of mappings of each.
    attached: HashMap<i64, i64>,
    owner: i64,
    /// When the job started, in seconds since 1970.
    started: i64,
    own_namespace: bool,
}

impl<'a> Saver<'a> {
    pub fn new(job: &'a [Pid], areas: &[Vec<Area>], started: i64) -> Result<Self> {
        let mut attached = HashMap::new();
        for attachment in areas.iter().flatten().filter_map(Attachment::of) {
            *attached.entry(attachment.id.into()).or_default() += 1;
        }
        let owner = proc::status(job[0])?.ids("Uid").get(1).map_or(0, |&uid| uid.into());
        let own_namespace = !proc::shares_namespace(job[0], Pid::this(), "ipc");
        Ok(Self { job, agent: None, attached, owner, started, own_namespace })
    }

    fn task(&mut self) -> Result<&mut EmptyTask> {
        let agent = self.agent.take().map_or_else(|| Agent::start(self.job[0], "ipc"), Ok)?;
        Ok(&mut self.agent.insert(agent).task)
    }

    /// The rows of the job's user.
    fn rows(&mut self, table: &str) -> Result<Vec<Row>> {
        let path = format!("/proc/sysvipc/{table}");
        let text = if self.own_namespace {
            let task = self.task()?;
            let fd = call!(task, SYS_open, task.put_text(&path)?, libc::O_RDONLY);
            io::read_to_string(task.take_file(fd)?).doing(format_args!("read {path}"))?
        } else {
            std::fs::read_to_string(path).unwrap_or_default()
        };
        let is_attached =
            |row: &Row| table == "shm" && self.attached.contains_key(&row.get("shmid"));
        Ok(parse(&text)
            .into_iter()
            .filter(|row| row.get("uid") == self.owner || is_attached(row))
            .collect())
    }

    /// Whether an object is the job's: one of its `users` is in the job, or none lives and it is no older than the job.
    fn is_of_job(&self, row: &Row, users: &[i64]) -> bool {
        let users = users.iter().filter(|&&pid| pid > 0).map(|&pid| Pid::from_raw(pid as i32));
        let living: Vec<Pid> = users.filter(|&pid| proc::stat(pid).is_ok()).collect();
        living.iter().any(|pid| self.job.contains(pid))
            || (living.is_empty() && (self.own_namespace || row.get("ctime") >= self.started))
    }

    pub fn save(&mut self, files: &mut FileSaver) -> Result<Objects> {
        let mut objects = Vec::new();
        let object = |row: &Row, id, contents| Object {
            id: row.get(id) as i32,
            key: row.get("key") as i32,
            mode: row.get("perms") as u64,
            contents,
        };
        let mut unlisted: HashSet<i64> = self.attached.keys().copied().collect();
        for row in self.rows("shm")? {
            let (id, attached) = (row.get("shmid"), row.get("nattch"));
            let ours = self.attached.get(&id).copied().unwrap_or(0);
            if ours > 0 && attached > ours {
                break;
            } else if ours > 0
                || (attached == 0 && self.is_of_job(&row, &[row.get("cpid"), row.get("lpid")]))
            {
                self.save_segment(id, files)?;
                unlisted.remove(&id);
                objects.push(object(
                    &row,
                    "shmid",
                    Contents::Segment { bytes: row.get("size") as u64 },
                ));
            }
        }
        if let Some(id) = unlisted.into_iter().next() {
            let why = format_args!(
                "it shares System V segment {id} with a process outside the job, which cannot be restored"
            );
            return Err(JobError::unsupported(self.job[0], why));
        }
        for row in self.rows("sem")? {
            let (id, count, task) = (row.get("semid"), row.get("nsems") as usize, self.task()?);
            let Ok(user) = attempt!(task, SYS_semctl, id, 0, libc::GETPID) else { continue };
            let place = task.put(&vec![0u16; count])?;
            if attempt!(task, SYS_semctl, id, 0, libc::GETALL, place).is_ok() {
                let values = Contents::Semaphores(task.read(place, count)?);
                objects.extend(
                    self.is_of_job(&row, &[user as i64]).then(|| object(&row, "semid", values)),
                );
            }
        }
        for row in self.rows("msg")? {
            if self.is_of_job(&row, &[row.get("lspid"), row.get("lrpid")]) {
                let messages = copy_messages(self.task()?, row.get("msqid"), row.get("qnum"))?;
                objects.push(object(&row, "msqid", Contents::Messages(messages)));
            }
        }
        Ok(Objects(objects))
    }

    fn save_segment(&mut self, id: i64, files: &mut FileSaver) -> Result<()> {
        let task = self.task()?;
        let start = attempt!(task, SYS_shmat, id, 0, libc::SHM_RDONLY)
            .doing(format_args!("read System V segment {id}"))?;
        let area = maps::detailed(task.tid())?.into_iter().find(|area| area.span.start.0 == start);
        files.segment(id as i32, task.tid(), &area.unwrap_or_default(), task)
    }
}

fn copy_messages(task: &mut EmptyTask, id: i64, count: i64) -> Result<Vec<ByteBuf>> {
    let place = task.put(&[0u8; LONGEST_MESSAGE + 8])?;
    let longest = std::fs::read_to_string("/proc/sys/kernel/msgmax")
        .ok()
        .and_then(|it| it.trim().parse().ok());
    let longest = longest.unwrap_or(LONGEST_MESSAGE).min(LONGEST_MESSAGE);
    let copy = |position| {
        let bytes =
            attempt!(task, SYS_msgrcv, id, place, longest, position, libc::IPC_NOWAIT | MSG_COPY)
                .doing(format_args!("read System V queue {id}"))?;
        task.read(place, bytes as usize + 8).map(ByteBuf::from)
    };
    (0..count).map(copy).collect()
}

/// A segment that a helper has attached, to be filled.
pub struct Attached(RemoteMemory, Address);

impl Attached {
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(self.1 + offset, bytes)
    }
}

impl Objects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_semaphores(&self) -> bool {
        self.0.iter().any(|object| matches!(object.contents, Contents::Semaphores(_)))
    }

    /// Makes them in the namespace of `helper`. Returns the segments by their ids.
    pub fn restore(&self, helper: &mut EmptyTask) -> Result<HashMap<i32, Attached>> {
        let mut segments = HashMap::new();
        for Object { id, key, mode, contents } in &self.0 {
            let (id, key, flags) = (*id, *key, libc::IPC_CREAT | libc::IPC_EXCL | 0o600);
            let kind = match contents {
                Contents::Segment { .. } => "shm",
                Contents::Semaphores(_) => "sem",
                Contents::Messages(_) => "msg",
            };
            helper
                .write_setting(format!("/proc/sys/kernel/{kind}_next_id"), &id.to_string())?
                .doing("give a System V object its old id (without root, that needs Linux 5.19)")?;
            match contents {
                Contents::Segment { bytes } => {
                    call!(helper, SYS_shmget, key, *bytes, flags);
                    let start = Address(call!(helper, SYS_shmat, id, 0, 0));
                    segments.insert(
                        id,
                        Attached(RemoteMemory::without_descriptor(helper.tid()), start),
                    );
                }
                Contents::Semaphores(values) => {
                    call!(helper, SYS_semget, key, values.len(), flags);
                    call!(helper, SYS_semctl, id, 0, libc::SETALL, helper.put(values)?);
                }
                Contents::Messages(messages) => {
                    call!(helper, SYS_msgget, key, flags);
                    for message in messages {
                        let text = message.len().saturating_sub(8);
                        call!(helper, SYS_msgsnd, id, helper.put(message)?, text, libc::IPC_NOWAIT);
                    }
                }
            }
            set_mode(helper, id, contents, *mode)?;
        }
        Ok(segments)
    }

    /// Marks for removal the segments that were, now that the job has attached them.
    pub fn finish(&self, helper: &mut EmptyTask) -> Result<()> {
        for object in self.0.iter().filter(|object| object.mode & SHM_DEST != 0) {
            call!(helper, SYS_shmctl, object.id, libc::IPC_RMID, 0);
        }
        Ok(())
    }
}

fn set_mode(task: &mut EmptyTask, id: i32, contents: &Contents, mode: u64) -> Result<()> {
    /// Where `ipc_perm` has the mode.
    const MODE: u64 = 20;
    let (place, id) = (task.scratch(), id as u64);
    for command in [libc::IPC_STAT, libc::IPC_SET].map(|command| command as u64) {
        match contents {
            Contents::Segment { .. } => call!(task, SYS_shmctl, id, command, place),
            Contents::Semaphores(_) => call!(task, SYS_semctl, id, 0, command, place),
            Contents::Messages(_) => call!(task, SYS_msgctl, id, command, place),
        };
        task.poke(place + MODE, &[(mode & PERMISSIONS) as u32])?;
    }
    Ok(())
}

/// A mapping of a segment, or of a part of one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    id: i32,
    offset: u64,
    read_only: bool,
}

impl Attachment {
    pub fn of(area: &Area) -> Option<Self> {
        let is_segment = area.shared && area.path_starts_with("/SYSV") && area.path.len() == 23;
        is_segment.then(|| Self {
            id: area.file.inode as i32,
            offset: area.offset,
            read_only: !area.has("mw"),
        })
    }

    pub fn restore(
        &self,
        task: &mut EmptyTask,
        span: Span,
        protection: i32,
        area: WorkArea,
    ) -> Result<()> {
        /// Where `shmid_ds` has the size.
        const SIZE: usize = 6;
        call!(task, SYS_shmctl, self.id, libc::IPC_STAT, task.scratch());
        let whole = task.answer::<7>()?[SIZE];
        let flags = if self.read_only { libc::SHM_RDONLY } else { 0 };
        let start = call!(task, SYS_shmat, self.id, area.for_passing().0, flags);
        let (bytes, moving) = (span.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        call!(task, SYS_mremap, start + self.offset, bytes, bytes, moving, span.start.0);
        call!(task, SYS_munmap, start, whole);
        call!(task, SYS_mprotect, span.start.0, bytes, protection);
        Ok(())
    }
}
