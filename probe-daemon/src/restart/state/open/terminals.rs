//! Pseudo-terminals whose master is in the job, with their settings and what is queued in each direction.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use nix::poll::PollFlags;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::pipes::readiness;
use super::save::Within;
use super::survey::{Held, Survey};
use super::{Description, OpenFiles, files, with_flags};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::ids::Ids;
use crate::restart::paths::FileId;
use crate::restart::proc::{self, Stat};
use crate::restart::remote::{EmptyTask, Tasks, attempt, call};
use crate::restart::state::Context;
use crate::sys::open_files::unread_bytes;
use crate::sys::terminal::{self, Settings};

const MASTER: u64 = libc::makedev(5, 2);
/// `/dev/tty`, which stands for the controlling terminal.
const CONTROLLING: u64 = libc::makedev(5, 0);
/// Consoles, serial lines and pseudo-terminals.
const MAJORS: [u32; 7] = [3, 4, 5, 136, 188, 204, 229];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Terminal {
    number: u32,
    settings: Settings,
    /// The session that it controls, and that session's foreground group.
    control: Option<[i32; 2]>,
    /// The slave is open, or has been.
    opened: bool,
    /// What the master has yet to read.
    output: ByteBuf,
    /// What the slave has yet to read, as it would be typed.
    input: ByteBuf,
}

pub(super) fn is_terminal(held: &Held) -> bool {
    held.metadata.file_type().is_char_device()
        && !held.is_path_only()
        && MAJORS.contains(&libc::major(held.metadata.rdev()))
}

struct Found {
    master: usize,
    slave: FileId,
    /// The slave's device number, as `stat` under `/proc` gives it.
    device: i64,
    control: Option<[i32; 2]>,
    session: Option<i64>,
}

pub(super) struct Saver {
    found: Vec<Found>,
    /// Each master's place among them, by its first descriptor.
    masters: HashMap<(Pid, i32), usize>,
}

impl Saver {
    pub fn new(survey: &Survey, job: &[Pid], ids: &Ids) -> Result<Self> {
        let mut saver = Self { found: Vec::new(), masters: HashMap::new() };
        let masters = survey
            .held
            .iter()
            .enumerate()
            .filter(|(_, it)| is_terminal(it) && it.metadata.rdev() == MASTER);
        for (master, held) in masters {
            let slave = terminal::open_slave(held.borrow()?, libc::O_PATH)
                .and_then(|slave| slave.metadata());
            let slave = slave.doing("examine a terminal")?;
            let device = slave.rdev() as i64;
            let leads = |stat: &(Pid, Stat)| {
                Pid::from_raw(stat.1.session) == stat.0 && i64::from(stat.1.tty_nr) == device
            };
            let leader =
                job.iter().filter_map(|&pid| Some((pid, proc::stat(pid).ok()?))).find(leads);
            let control = leader.as_ref().and_then(|(pid, stat)| {
                let session = ids.of_task(*pid)?;
                Some([session, ids.of_group(Pid::from_raw(stat.tpgid)).unwrap_or(session)])
            });
            saver.masters.insert((held.pid, held.fd), saver.found.len());
            let session = leader.map(|(pid, _)| pid.as_raw().into());
            saver.found.push(Found { master, slave: FileId::of(&slave), device, control, session });
        }
        Ok(saver)
    }

    fn of_slave(&self, held: &Held) -> Option<usize> {
        let stat = proc::stat(held.pid).ok().filter(|_| held.metadata.rdev() == CONTROLLING);
        let controlling = stat.map(|stat| (stat.tty_nr.into(), Some(stat.session.into())));
        self.found
            .iter()
            .position(|it| it.slave == held.id() || controlling == Some((it.device, it.session)))
    }

    pub fn describe(&self, held: &Held) -> Within {
        let master = self.masters.get(&(held.pid, held.fd)).copied();
        let terminal = master.or_else(|| self.of_slave(held)).ok_or("a terminal")?;
        Ok(Description::Terminal { terminal, master: master.is_some(), flags: held.flags })
    }

    pub fn finish(self, survey: &Survey) -> Result<Vec<Terminal>> {
        let save = |(index, found): (usize, &Found)| {
            let held = &survey.held[found.master];
            let is_open =
                survey.held.iter().any(|it| is_terminal(it) && self.of_slave(it) == Some(index));
            let master = held.borrow()?;
            let slave = is_open
                .then(|| terminal::open_slave(&master, libc::O_RDWR | libc::O_NONBLOCK).ok())
                .flatten();
            if slave.iter().chain([&master]).any(is_nearly_full) {
                return Err(held.busy("a terminal with more in it than can be copied"));
            }
            Terminal::save(&master, is_open, found.control)
                .doing(format_args!("examine descriptor {}, a terminal", held.fd))
        };
        self.found.iter().enumerate().map(save).collect()
    }
}

/// Beyond the buffer that can be asked, there is more that might not fit in again.
fn is_nearly_full(end: &File) -> bool {
    const BUFFER_BYTES: usize = 4000;
    readiness(end, PollFlags::POLLIN);
    unread_bytes(end).is_ok_and(|bytes| bytes > BUFFER_BYTES)
}

/// What each read gives, for as long as one would not wait.
fn drain(mut file: &File) -> Vec<Vec<u8>> {
    let mut buffer = vec![0; 8192];
    let read = || {
        let ready = readiness(file, PollFlags::POLLIN).contains(PollFlags::POLLIN);
        ready.then(|| file.read(&mut buffer).ok()).flatten().map(|bytes| buffer[..bytes].to_vec())
    };
    std::iter::from_fn(read).take(4096).collect()
}

impl Terminal {
    /// The kernel cannot show what is queued without giving it up, so it is read and at once put back.
    fn save(master: &File, is_open: bool, control: Option<[i32; 2]>) -> io::Result<Self> {
        let (settings, state) = (Settings::of(master)?, readiness(master, PollFlags::POLLIN));
        let opened = is_open || !state.is_empty();
        let (output, input) = Default::default();
        let mut saved =
            Self { number: terminal::number(master)?, settings, control, opened, output, input };
        // To open and close a slave that never was open would hang the master up.
        if !opened {
            return Ok(saved);
        }
        let slave = terminal::open_slave(master, libc::O_RDWR | libc::O_NONBLOCK)?;
        let status = usize::from(settings.packets != 0);
        saved.output = drain(master)
            .iter()
            .flat_map(|read| read.iter().skip(status))
            .copied()
            .collect::<Vec<_>>()
            .into();
        if settings.termios[Settings::LINE] & libc::ICANON != 0 {
            for line in drain(&slave) {
                let end = (line.last() != Some(&b'\n')).then(|| settings.character(libc::VEOF));
                saved.input.extend(line.into_iter().chain(end));
            }
            // A line that has been begun shows only now.
            let mut raw = settings;
            raw.termios[Settings::LINE] &= !libc::ICANON;
            raw.apply(master)?;
        }
        saved.input.extend(drain(&slave).concat());
        saved.fill(master, &slave).map(|()| saved)
    }

    /// Queues its output and input without their being processed a second time, and applies its settings.
    fn fill(&self, mut master: &File, mut slave: &File) -> io::Result<()> {
        if !self.output.is_empty() || !self.input.is_empty() {
            let mut verbatim = self.settings;
            verbatim.termios[Settings::INPUT] = 0;
            verbatim.termios[Settings::OUTPUT] = 0;
            verbatim.termios[Settings::LINE] &= libc::ICANON;
            verbatim.apply(master)?;
            slave.write_all(&self.output)?;
            master.write_all(&self.input)?;
            // Asking makes the kernel finish with what was typed.
            readiness(slave, PollFlags::POLLIN);
        }
        self.settings.apply(master)
    }
}

/// Each terminal's master, and its slave if that is to have been open. They are made before the processes,
/// which get a controlling terminal only by inheriting it.
#[derive(Default)]
pub struct RestoredTerminals {
    pairs: Vec<(File, Option<File>)>,
    by_session: HashMap<i32, usize>,
}

/// Gives the job a `/dev/pts` of its own, where the old numbers are free. Returns the way to its masters.
fn mount_own(tasks: &mut Tasks) -> Result<Option<PathBuf>> {
    let Some(root) = tasks.root.clone() else { return Ok(None) };
    let helper = tasks.helper()?;
    let (kind, place) = (helper.put_text("devpts")?, helper.put_text("/dev/pts")?);
    let options = helper.put_text("newinstance,ptmxmode=0666,mode=0600")?;
    let mounted =
        attempt!(helper, SYS_mount, kind, place, kind, libc::MS_NOSUID | libc::MS_NOEXEC, options);
    Ok(mounted.ok().map(|_| root.join("dev/pts/ptmx")))
}

impl RestoredTerminals {
    pub fn create(open: &OpenFiles, tasks: &mut Tasks, context: &Context) -> Result<Self> {
        let mut restored = Self::default();
        if open.terminals.is_empty() {
            return Ok(restored);
        }
        let own = mount_own(tasks)?;
        for saved in &open.terminals {
            let create = || {
                let open = || {
                    files::open(
                        own.as_deref().unwrap_or("/dev/ptmx".as_ref()),
                        libc::O_RDWR | libc::O_NONBLOCK,
                    )
                };
                // The kernel gives out the lowest free number.
                let (mut master, mut lower) = (open()?, Vec::new());
                while own.is_some() && terminal::number(&master)? < saved.number {
                    lower.push(std::mem::replace(&mut master, open()?));
                }
                if terminal::number(&master)? != saved.number {
                    context.events.notice(format!(
                        "the job's terminal /dev/pts/{} has another name now",
                        saved.number
                    ));
                }
                saved.settings.unlocked().apply(&master)?;
                let slave = saved
                    .opened
                    .then(|| terminal::open_slave(&master, libc::O_RDWR | libc::O_NONBLOCK))
                    .transpose()?;
                slave.as_ref().map_or_else(
                    || saved.settings.apply(&master),
                    |slave| saved.fill(&master, slave),
                )?;
                Ok::<_, io::Error>((master, slave))
            };
            restored
                .by_session
                .extend(saved.control.map(|[session, _]| (session, restored.pairs.len())));
            restored.pairs.push(create().doing("make a terminal")?);
        }
        Ok(restored)
    }

    fn slave(&self, index: usize, flags: i32) -> Result<File> {
        let (master, _) = self.pairs.get(index).ok_or_else(|| JobError::lacking("a terminal"))?;
        terminal::open_slave(master, flags & libc::O_ACCMODE | libc::O_NONBLOCK)
            .doing("open a terminal")
    }

    /// Gives a `session` that `leader` has just founded the terminal that it had.
    pub fn control(&self, session: i32, leader: &mut EmptyTask) -> Result<()> {
        let Some(&index) = self.by_session.get(&session) else { return Ok(()) };
        leader.with_file(self.slave(index, libc::O_RDWR)?, |task, fd| {
            Ok(_ = call!(task, SYS_ioctl, fd, libc::TIOCSCTTY, 0))
        })
    }

    pub(super) fn open(&self, index: usize, master: bool, flags: i32) -> Result<File> {
        let master = self
            .pairs
            .get(index)
            .filter(|_| master)
            .map(|(master, _)| master.try_clone().doing("open a terminal"));
        with_flags(master.unwrap_or_else(|| self.slave(index, flags))?, flags)
    }

    /// Restores the foreground groups, once the groups exist.
    pub(super) fn finish(self, saved: &[Terminal], tasks: &mut Tasks) -> Result<()> {
        for (index, [session, group]) in
            saved.iter().enumerate().filter_map(|(index, it)| Some((index, it.control?)))
        {
            tasks.get(session)?.with_file(self.slave(index, libc::O_RDWR)?, |task, fd| {
                // It fails if the job's first process was not to lead its session.
                Ok(_ = attempt!(task, SYS_ioctl, fd, libc::TIOCSPGRP, task.put(&[group])?))
            })?;
        }
        Ok(())
    }
}
