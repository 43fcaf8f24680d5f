//! io_uring instances with nothing in flight.

use std::os::fd::RawFd;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::save::Holder;
use super::survey::{Held, Survey};
use crate::model::{PAGE_BYTES, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::ids::Ids;
use crate::restart::remote::{
    EmptyTask, NO_FILE, PRIVATE_ANONYMOUS, READ_WRITE, Remote, WorkArea, attempt, call,
};
use crate::restart::state::descriptors::Installer;
use crate::restart::state::maps;
use crate::sys::ptrace::RemoteMemory;

// The offsets at which the two rings, and the array of submissions, are mapped.
const RINGS: [u64; 2] = [0, 0x800_0000];
const SUBMISSIONS: u64 = 0x1000_0000;
const SUBMISSION_BYTES: u64 = 64;
const IORING_SETUP_CQSIZE: u32 = 1 << 3;
const IORING_ENTER_GETEVENTS: u32 = 1;
// Places in `io_uring_params`, in words of four bytes.
const PARAMETER_WORDS: usize = 30;
const SQ_TAIL: usize = 11;
const SQ_ARRAY: usize = 16;
const CQ_HEAD: usize = 20;
/// A restart brings the kernel's count up to the program's a ringful at a time, and so many take about a minute.
const MOST_RINGFULS: u32 = 500_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Ring {
    /// How many submissions, and how many completions, it holds.
    entries: [u32; 2],
    /// How many requests have been submitted, completed and seen.
    done: u32,
    mappings: Vec<Mapping>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Mapping {
    pid: i32,
    span: Span,
    offset: u64,
    protection: i32,
    contents: ByteBuf,
}

fn is_ring(area: &maps::Area) -> bool {
    area.path == "anon_inode:[io_uring]"
}

/// A ring that is only mapped, or is known only by a registered number, cannot be asked anything.
pub(super) fn check_mappings(processes: &[Holder], survey: &Survey) -> Result<()> {
    let is_unheld = |area: &maps::Area| is_ring(area) && survey.of_file(area.file).is_empty();
    match processes.iter().find(|process| process.1.iter().any(is_unheld)) {
        Some(process) => Err(JobError::unsupported(
            process.0,
            "it maps an io_uring that it has closed, which cannot be restored",
        )),
        None => Ok(()),
    }
}

impl Ring {
    pub(super) fn save(held: &Held, processes: &[Holder], ids: &Ids) -> Result<Self> {
        let number = |key| held.info.number(key, 10) as u32;
        let entries = ["SqMask", "CqMask"].map(|key| {
            u32::from_str_radix(held.info.get(key).trim_start_matches("0x"), 16)
                .map_or(0, |mask| mask + 1)
        });
        let is_plain = entries[0] > 0
            && held.info.get("SqThread") == "-1"
            && number("UserFiles") + number("UserBufs") == 0;
        if !is_plain || held.info.0.contains("Personalities") {
            return Err(held.refusal(
                "an io_uring with a polling thread, or with registered files or buffers",
            ));
        }
        let done = number("SqHead");
        if ["SqTail", "CqHead", "CqTail"].into_iter().any(|key| number(key) != done) {
            return Err(held.busy("an io_uring with requests under way"));
        }
        let mut mappings = Vec::new();
        for &(pid, areas, _) in processes {
            for area in areas.iter().filter(|area| is_ring(area) && area.file == held.id()) {
                let contents =
                    RemoteMemory::open(pid)?.read_vec(area.span.start, area.span.len() as usize);
                mappings.push(Mapping {
                    pid: ids.of_task(pid).unwrap_or(0),
                    span: area.span,
                    offset: area.offset,
                    protection: area.protection,
                    contents: contents.doing("read an io_uring")?.into(),
                });
            }
        }
        let usual = (u64::from(entries[0]) * SUBMISSION_BYTES).next_multiple_of(PAGE_BYTES);
        let is_usual = |it: &Mapping| {
            RINGS.contains(&it.offset) || (it.offset, it.span.len()) == (SUBMISSIONS, usual)
        };
        if !mappings.iter().all(is_usual)
            || (mappings.is_empty() && done > 0)
            || done / entries[0] > MOST_RINGFULS
        {
            return Err(
                held.refusal("an io_uring of an unusual shape, or one that has been used too much")
            );
        }
        Ok(Self { entries, done, mappings })
    }

    /// Makes the ring in `task`, as it was.
    fn create(&self, task: &mut EmptyTask) -> Result<RawFd> {
        let mut parameters = [0; PARAMETER_WORDS];
        parameters[1..3].copy_from_slice(&[self.entries[1], IORING_SETUP_CQSIZE]);
        let place = task.put(&parameters)?;
        let fd =
            attempt!(task, SYS_io_uring_setup, self.entries[0], place).doing("make an io_uring")?;
        let parameters: Vec<u32> = task.read(place, PARAMETER_WORDS)?;
        let (entries, array) = (self.entries[0], u64::from(parameters[SQ_ARRAY]));
        let sizes = [
            (RINGS[0], array + 4 * u64::from(entries)),
            (SUBMISSIONS, u64::from(entries) * SUBMISSION_BYTES),
        ];
        let mut map = |(offset, bytes)| {
            Ok::<_, JobError>(call!(
                task,
                SYS_mmap,
                0,
                bytes,
                READ_WRITE,
                libc::MAP_SHARED,
                fd,
                offset
            ))
        };
        let (rings, submissions) = (map(sizes[0])?, map(sizes[1])?);

        // A submission of zeros does nothing. A program that asked for no array of indexes gets one that changes none.
        task.poke(rings + array, &(0..entries).collect::<Vec<_>>())?;
        for done in (0..self.done).step_by(entries as usize) {
            let more = entries.min(self.done - done);
            task.poke(rings + u64::from(parameters[SQ_TAIL]), &[done + more])?;
            call!(task, SYS_io_uring_enter, fd, more, more, IORING_ENTER_GETEVENTS);
            task.poke(rings + u64::from(parameters[CQ_HEAD]), &[done + more])?;
        }
        for Mapping { offset, contents, .. } in &self.mappings {
            let indexes = contents.get(array as usize..sizes[0].1 as usize).unwrap_or_default();
            if *offset == SUBMISSIONS {
                task.poke(submissions, contents)?;
            } else if indexes.iter().any(|&byte| byte != 0) {
                task.poke(rings + array, indexes)?;
            }
        }
        call!(task, SYS_munmap, rings, sizes[0].1);
        call!(task, SYS_munmap, submissions, sizes[1].1);
        // The kernel marks a new ring to be closed by exec.
        call!(task, SYS_fcntl, fd, libc::F_SETFD, 0);
        Ok(fd as RawFd)
    }

    /// A ring cannot be sent over a socket, so it is made by its first holder, and the others take it from there.
    pub(super) fn restore(&self, description: usize, installer: &mut Installer) -> Result<()> {
        let holders = installer.holders(description).to_vec();
        let &(maker, first) = holders.first().ok_or_else(|| JobError::lacking("an io_uring"))?;
        let task = installer.tasks.get(maker)?;
        let made = self.create(task)?;
        first.place(task, made)?;
        let take = |task: &mut EmptyTask| -> Result<RawFd> {
            let process = call!(task, SYS_pidfd_open, maker, 0);
            let fd = call!(task, SYS_pidfd_getfd, process, first.fd, 0);
            // That puts it under the lowest free number, which is the only one sure to be free.
            task.renumber(fd as RawFd, process as RawFd).map(|()| process as RawFd)
        };
        for &(pid, descriptor) in &holders[1..] {
            let task = installer.tasks.get(pid)?;
            let taken = take(task)?;
            descriptor.place(task, taken)?;
        }
        for mapping in &self.mappings {
            let task = installer.tasks.get(mapping.pid)?;
            let fd = take(task)?;
            mapping.restore(task, fd)?;
            call!(task, SYS_close, fd);
        }
        Ok(())
    }
}

impl Mapping {
    /// The kernel takes no address for a ring. So every other gap is filled, until the one that is left is the right one.
    fn restore(&self, task: &mut EmptyTask, fd: RawFd) -> Result<()> {
        let lowest = std::fs::read_to_string("/proc/sys/vm/mmap_min_addr")
            .ok()
            .and_then(|it| it.trim().parse().ok());
        let lowest = lowest.unwrap_or(1 << 16).max(PAGE_BYTES).next_multiple_of(PAGE_BYTES);
        let areas = maps::outline(task.tid())?;
        let used: RangeSet<u64> =
            areas.iter().map(|area| area.span.start.0..area.span.end.0).collect();
        let gaps: Vec<_> = used.gaps(&(lowest..WorkArea::ADDRESSES_END)).collect();
        let filling = PRIVATE_ANONYMOUS | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
        for gap in &gaps {
            call!(
                task,
                SYS_mmap,
                gap.start,
                gap.end - gap.start,
                libc::PROT_NONE,
                filling,
                NO_FILE,
                0
            );
        }
        call!(task, SYS_munmap, self.span.start.0, self.span.len());
        let start = call!(
            task,
            SYS_mmap,
            0,
            self.span.len(),
            self.protection,
            libc::MAP_SHARED,
            fd,
            self.offset
        );
        for gap in &gaps {
            call!(task, SYS_munmap, gap.start, gap.end - gap.start);
        }
        if start == self.span.start.0 {
            Ok(())
        } else {
            Err(JobError::Unfit("this kernel will not map its io_uring where it was".into()))
        }
    }
}
