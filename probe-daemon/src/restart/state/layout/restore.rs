//! Gives a task the mappings of a process.

use std::path::Path;

use nix::errno::Errno;
use rangemap::RangeSet;

use super::{Backing, Layout, Mapping};
use crate::files::path_of;
use crate::model::Span;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::Stamp;
use crate::restart::remote::{EmptyTask, NO_FILE, PRIVATE_ANONYMOUS, WorkArea, attempt, call};
use crate::restart::state::Context;
use crate::restart::state::contents::{Mappable, RestoredFiles};

const MAP_DROPPABLE: i32 = 0x08;
const MADV_GUARD_INSTALL: i32 = 102;
/// This advice decides which pages a mapping is filled with. The rest waits until no process is left to fork.
const EARLY_ADVICE: [i32; 2] = [libc::MADV_HUGEPAGE, libc::MADV_NOHUGEPAGE];

impl Layout {
    /// Makes the mappings, in a task that is empty or a fork of the process's `template`.
    /// Returns those whose pages are all in the image, and that show a file which has most of them right.
    pub fn restore(
        &self,
        task: &mut EmptyTask,
        template: Option<&Self>,
        (files, area): (&RestoredFiles, WorkArea),
        context: &Context,
    ) -> Result<Vec<Span>> {
        let range = |span: Span| span.start.0..span.end.0;
        let inherited = template.iter().flat_map(|template| &template.mappings);
        let mut unwanted: RangeSet<u64> = inherited.map(|mapping| range(mapping.span)).collect();
        for mapping in self.mappings.iter().filter(|mapping| mapping.template_bytes > 0) {
            unwanted.remove(range(mapping.template_span()));
        }
        for range in unwanted {
            call!(task, SYS_munmap, range.start, range.end - range.start);
        }
        let mut of_files = Vec::new();
        for mapping in &self.mappings {
            match template.and_then(|template| template.mapping_at(mapping.span.start)) {
                Some(original) if mapping.template_bytes > 0 => mapping.adapt(task, original)?,
                _ => {
                    of_files.extend(
                        mapping.make(task, (files, area), context)?.then_some(mapping.span),
                    );
                    mapping.advise(task, mapping.early_advice())?;
                }
            }
        }
        // A kernel refuses an auxiliary vector that is longer than its own.
        self.set_bounds(task, &self.auxiliary_vector, NO_FILE)
            .or_else(|_| self.set_bounds(task, &[], NO_FILE))?;
        Ok(of_files)
    }

    /// Also makes the file `program` the process's `/proc/self/exe`, which takes a capability.
    pub fn set_bounds(&self, task: &mut EmptyTask, vector: &[u8], program: i32) -> Result<()> {
        let size_and_program = vector.len() as u64 | u64::from(program as u32) << 32;
        let map = [&self.bounds[..], &[task.put(vector)?, size_and_program]].concat();
        let (bytes, map) = (size_of_val(&map[..]), task.put(&map)?);
        attempt!(task, SYS_prctl, libc::PR_SET_MM, libc::PR_SET_MM_MAP, map, bytes)
            .map(drop)
            .doing("restore the heap's break (the kernel needs CONFIG_CHECKPOINT_RESTORE)")
    }

    /// Restores what a fork would lose or must not inherit, once memory is filled.
    pub fn finish(&self, task: &mut EmptyTask, guards: &[Span], context: &Context) -> Result<()> {
        for guard in guards {
            // Before Linux 6.13, a page that may not be accessed does the same.
            if attempt!(task, SYS_madvise, guard.start.0, guard.len(), MADV_GUARD_INSTALL).is_err()
            {
                call!(task, SYS_mprotect, guard.start.0, guard.len(), libc::PROT_NONE);
            }
        }
        self.mappings.iter().try_for_each(|mapping| mapping.finish(task, context))?;
        if self.future_locking != 0 {
            attempt!(task, SYS_mlockall, self.future_locking).doing(LOCKING)?;
        }
        Ok(())
    }
}

const LOCKING: &str = "lock the job's memory (is `ulimit -l` too low?)";

impl Mapping {
    pub(super) fn early_advice(&self) -> impl Iterator<Item = i32> {
        self.advice.iter().copied().filter(|advice| EARLY_ADVICE.contains(advice))
    }

    fn advise(&self, task: &mut EmptyTask, advice: impl Iterator<Item = i32>) -> Result<()> {
        for advice in advice {
            // This kernel may have been built without the feature.
            let _ = attempt!(task, SYS_madvise, self.span.start.0, self.span.len(), advice);
        }
        Ok(())
    }

    fn finish(&self, task: &mut EmptyTask, context: &Context) -> Result<()> {
        let (start, bytes) = (self.span.start.0, self.span.len());
        self.advise(
            task,
            self.advice.iter().copied().filter(|advice| !EARLY_ADVICE.contains(advice)),
        )?;
        if let Some(name) = &self.name {
            let name = task.put_text(name)?;
            let _ = attempt!(
                task,
                SYS_prctl,
                libc::PR_SET_VMA,
                libc::PR_SET_VMA_ANON_NAME,
                start,
                bytes,
                name
            );
        }
        if let Some(flags) = self.locked {
            // That alone is checked against the limit. The second call fails where a page may not be accessed.
            attempt!(task, SYS_mlock2, start, bytes, libc::MLOCK_ONFAULT)
                .or_else(
                    |errno| {
                        if self.protection == libc::PROT_NONE { Ok(0) } else { Err(errno) }
                    },
                )
                .doing(LOCKING)?;
            if flags == 0 && !context.trial {
                let _ = attempt!(task, SYS_mlock, start, bytes);
            }
        }
        if self.sealed && attempt!(task, SYS_mseal, start, bytes, 0).is_err() {
            context
                .events
                .notice(format!("this kernel cannot seal the job's memory at {}", self.span.start));
        }
        Ok(())
    }

    /// Turns what is left of the template's mapping into this one.
    fn adapt(&self, task: &mut EmptyTask, original: &Self) -> Result<()> {
        let (start, bytes) = (self.span.start.0, self.span.len());
        if self.protection != original.protection {
            call!(task, SYS_mprotect, start, self.template_bytes, self.protection);
        }
        // A second mapping beside it would stay apart, and the program could then not resize the two as one.
        if self.template_bytes < bytes {
            call!(task, SYS_mremap, start, self.template_bytes, bytes, 0);
        }
        Ok(())
    }

    fn try_map(
        &self,
        task: &mut EmptyTask,
        flags: i32,
        fd: i32,
        offset: u64,
    ) -> Result<nix::Result<u64>> {
        let (start, bytes) = (self.span.start.0, self.span.len());
        let flags = flags | self.flags | libc::MAP_FIXED_NOREPLACE;
        Ok(attempt!(task, SYS_mmap, start, bytes, self.protection, flags, fd, offset))
    }

    fn map(&self, task: &mut EmptyTask, flags: i32, fd: i32, offset: u64) -> Result<()> {
        let action = format_args!(
            "map {} bytes of the job's memory at {}",
            self.span.len(),
            self.span.start
        );
        self.try_map(task, flags, fd, offset)?.map(drop).doing(action)
    }

    fn map_path(
        &self,
        task: &mut EmptyTask,
        path: &Path,
        (access, flags): (i32, i32),
        offset: u64,
    ) -> Result<()> {
        let fd = attempt!(task, SYS_open, task.put_text(path)?, access).doing(format_args!(
            "open {}, which the job maps (if it has moved, use --relocate)",
            path.display()
        ))?;
        let mapped = self.map(task, flags, fd as i32, offset);
        call!(task, SYS_close, fd);
        mapped
    }

    /// Returns true for an [`Embedded`](Backing::Embedded) mapping that shows its file.
    fn make(
        &self,
        task: &mut EmptyTask,
        (files, area): (&RestoredFiles, WorkArea),
        context: &Context,
    ) -> Result<bool> {
        const PRIVATE: (i32, i32) = (libc::O_RDONLY, libc::MAP_PRIVATE);
        match self.backing {
            Backing::Anonymous | Backing::Ring => self.map(task, PRIVATE_ANONYMOUS, NO_FILE, 0)?,
            Backing::Droppable => {
                if self.try_map(task, MAP_DROPPABLE | libc::MAP_ANONYMOUS, NO_FILE, 0)?
                    == Err(Errno::EINVAL)
                {
                    self.map(task, PRIVATE_ANONYMOUS, NO_FILE, 0)?;
                }
            }
            Backing::Embedded { ref path, offset, stamp } => {
                let path = context.place(path);
                let unchanged = stamp.is_some() && Stamp::at(&path) == stamp;
                if unchanged && self.map_path(task, &path, PRIVATE, offset).is_ok() {
                    return Ok(true);
                }
                self.map(task, PRIVATE_ANONYMOUS, NO_FILE, 0)?;
            }
            Backing::Referenced { ref path, offset, stamp } => {
                let path = context.place(path);
                if Stamp::at(&path).is_some_and(|now| Some(now) != stamp) {
                    let path = path.display();
                    return Err(JobError::Unfit(format!(
                        "{path}, which it maps, has changed; put it back"
                    )));
                }
                self.map_path(task, &path, PRIVATE, offset)?;
            }
            Backing::View { ref path, offset } => match context.place(path) {
                path if context.would_make(&path) => {
                    self.map(task, PRIVATE_ANONYMOUS, NO_FILE, 0)?
                }
                path => self.map_path(task, &path, (libc::O_RDONLY, libc::MAP_SHARED), offset)?,
            },
            Backing::Saved { file, offset, private, read_only } => {
                let access = if read_only { libc::O_RDONLY } else { libc::O_RDWR };
                let flags = if private { libc::MAP_PRIVATE } else { libc::MAP_SHARED };
                match files.get(file)? {
                    Mappable::Path(path) => self.map_path(task, path, (access, flags), offset)?,
                    Mappable::File(file) => {
                        // A shared mapping that could be made writable would keep the file from being sealed.
                        let file = std::fs::File::options()
                            .read(true)
                            .write(!read_only)
                            .open(path_of(file));
                        let file = file.doing("open a file restored from the image")?;
                        task.with_file(file, |task, fd| self.map(task, flags, fd, offset))?;
                    }
                }
            }
            Backing::Segment(ref attachment) => {
                attachment.restore(task, self.span, self.protection, area)?
            }
            Backing::Aio(ref aio) => aio.restore(task, self.span)?,
        }
        Ok(false)
    }
}
