//! The shape of an address space: its mappings, and what the kernel knows of its heap, stack and arguments.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::maps::Area;
use super::saved_files::{FileSaver, RestoredFiles};
use super::vdso::Vdso;
use crate::model::Span;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{Inside, NO_FILE, attempt, call};
use crate::restart::paths::{Relocation, Stamp, is_deleted, relocated};
use crate::restart::proc::{self, Stat};
use crate::restart::rebuild::Blank;

/// A mapping of data larger than this stays in its file, which a restart then needs.
pub const LARGEST_EMBEDDED_BYTES: u64 = 256 << 20;

/// The flags that `madvise` sets, by their names in `smaps`.
const ADVICE: [(&str, i32); 6] = [
    ("hg", libc::MADV_HUGEPAGE),
    ("nh", libc::MADV_NOHUGEPAGE),
    ("dc", libc::MADV_DONTFORK),
    ("wf", libc::MADV_WIPEONFORK),
    ("dd", libc::MADV_DONTDUMP),
    ("mg", libc::MADV_MERGEABLE),
];
const MAP_FLAGS: [(&str, i32); 2] = [("gd", libc::MAP_GROWSDOWN), ("nr", libc::MAP_NORESERVE)];

/// The fields of `stat` in the order of `prctl_mm_map`; the break, which `stat` lacks, is sixth.
const BOUNDS: [usize; 11] = [26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51];
const BREAK: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    /// In address order.
    pub mappings: Vec<Mapping>,
    pub vdso: Option<Vdso>,
    bounds: [u64; 11],
    auxiliary_vector: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mapping {
    pub span: Span,
    protection: i32,
    flags: i32,
    advice: Vec<i32>,
    pub backing: Backing,
    /// It had pages in memory or in swap. Only the checkpoint needs to know.
    #[serde(skip)]
    pub populated: bool,
    /// Some pages may not be there to read: guard pages, or those past the end of a file.
    #[serde(skip)]
    pub has_gaps: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// The image holds the pages that are not zero.
    Anonymous,
    /// The image holds every page. The file is mapped again only if it is unchanged.
    Embedded { path: OsString, offset: u64, stamp: Option<Stamp> },
    /// The image holds the pages that the process has changed, and the file the rest.
    Referenced { path: OsString, offset: u64, stamp: Option<Stamp> },
    /// A view of a file that the process cannot write, but that changes.
    View { path: OsString, offset: u64 },
    /// A shared mapping of one of the image's saved files.
    Saved { file: usize, offset: u64 },
}

fn check_restorable(pid: Pid, area: &Area) -> Result<()> {
    let kind = Path::new(&area.path).metadata().ok().map(|metadata| metadata.file_type());
    let device = kind.is_some_and(|kind| kind.is_char_device() || kind.is_block_device());
    let what = if area.has("io") || area.has("pf") || (device && area.path != "/dev/zero") {
        "a device"
    } else if area.path_starts_with("/SYSV") {
        "System V shared memory"
    } else if ["anon_inode:", "/[aio]", "socket:"].iter().any(|name| area.path_starts_with(name)) {
        "a kernel object"
    } else if area.has("um") || area.has("ss") {
        "memory that userfaultfd or a shadow stack manages"
    } else {
        return Ok(());
    };
    let (path, start) = (area.path.display(), area.span.start);
    Err(JobError::unsupported(
        pid,
        format_args!("it maps {what} ({path} at {start}), which cannot be restored"),
    ))
}

impl Backing {
    fn save(
        area: &Area,
        saver: &mut FileSaver,
        thread: &mut impl Inside,
        pid: Pid,
    ) -> Result<Self> {
        let (path, offset) = (area.path.clone(), area.offset);
        let nameless = is_deleted(&path) || area.path_starts_with("[");
        if area.shared && (area.has("sh") || (nameless && saver.is_written(&path))) {
            return Ok(Self::Saved { file: saver.mapped(pid, area, thread)?, offset });
        }
        if area.inode == 0 || path == "/dev/zero" {
            return Ok(Self::Anonymous);
        }
        if area.shared && saver.is_written(&path) {
            return Ok(Self::View { path, offset });
        }
        let stamp = Stamp::at(&path);
        let large =
            area.span.len() > saver.largest_embedded && area.protection & libc::PROT_EXEC == 0;
        Ok(match stamp {
            Some(_) if large => Self::Referenced { path, offset, stamp },
            _ => Self::Embedded { path, offset, stamp },
        })
    }
}

impl Layout {
    pub fn save(
        pid: Pid,
        areas: &[Area],
        saver: &mut FileSaver,
        thread: &mut impl Inside,
    ) -> Result<Self> {
        let mut mappings = Vec::new();
        for area in areas.iter().filter(|area| !area.is_vdso_part()) {
            check_restorable(pid, area)?;
            let present = |&(name, value): &(&str, i32)| area.has(name).then_some(value);
            mappings.push(Mapping {
                span: area.span,
                protection: area.protection,
                flags: MAP_FLAGS.iter().filter_map(present).sum(),
                advice: ADVICE.iter().filter_map(present).collect(),
                backing: Backing::save(area, saver, thread, pid)?,
                populated: area.populated,
                has_gaps: area.inode != 0 || area.has("gu"),
            });
        }
        let stat = Stat::of(pid)?;
        let mut bounds = BOUNDS.map(|field| stat.get(field) as u64);
        bounds[BREAK] = call!(thread, SYS_brk, 0);
        let (vdso, auxiliary_vector) =
            (Vdso::save(areas, thread.memory())?, proc::read(pid, "auxv")?.into());
        Ok(Self { mappings, vdso, bounds, auxiliary_vector })
    }

    /// Every address in use.
    pub fn spans(&self) -> Vec<Span> {
        let vdso = self.vdso.iter().flat_map(|vdso| vdso.parts.iter().copied());
        self.mappings.iter().map(|mapping| mapping.span).chain(vdso).collect()
    }

    /// Makes the mappings in an empty blank. Returns those that show a file, and so are not all zeros.
    pub fn restore(
        &self,
        blank: &mut Blank,
        saved: &RestoredFiles,
        relocations: &[Relocation],
    ) -> Result<Vec<Span>> {
        let mut of_files = Vec::new();
        for mapping in &self.mappings {
            if mapping.map_file(blank, saved, relocations)? {
                of_files.push(mapping.span);
            } else {
                mapping.map(blank, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, NO_FILE, 0)?;
            }
            for advice in &mapping.advice {
                // This kernel may have been built without the feature.
                let _ =
                    attempt!(blank, SYS_madvise, mapping.span.start.0, mapping.span.len(), *advice);
            }
        }
        // A kernel refuses an auxiliary vector that is longer than its own.
        self.set_bounds(blank, &self.auxiliary_vector).or_else(|_| self.set_bounds(blank, &[]))?;
        Ok(of_files)
    }

    fn set_bounds(&self, blank: &mut Blank, vector: &[u8]) -> Result<()> {
        let size_and_no_program = vector.len() as u64 | u64::from(u32::MAX) << 32;
        let map = [&self.bounds[..], &[blank.put(vector)?, size_and_no_program]].concat();
        let (bytes, map) = (size_of_val(&map[..]), blank.put(&map)?);
        attempt!(blank, SYS_prctl, libc::PR_SET_MM, libc::PR_SET_MM_MAP, map, bytes)
            .map(drop)
            .doing("restore the heap's break (the kernel needs CONFIG_CHECKPOINT_RESTORE)")
    }
}

impl Mapping {
    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    /// A child's copy of it is missing or empty.
    pub fn is_lost_in_fork(&self) -> bool {
        self.advice
            .iter()
            .any(|advice| [libc::MADV_DONTFORK, libc::MADV_WIPEONFORK].contains(advice))
    }

    fn map(&self, blank: &mut Blank, flags: i32, fd: i32, offset: u64) -> Result<()> {
        let (start, bytes) = (self.span.start, self.span.len());
        let flags = flags | self.flags | libc::MAP_FIXED_NOREPLACE;
        attempt!(blank, SYS_mmap, start.0, bytes, self.protection, flags, fd, offset)
            .map(drop)
            .doing(format_args!("map {bytes} bytes of the job's memory at {start}"))
    }

    fn map_path(&self, blank: &mut Blank, path: &Path, flags: i32, offset: u64) -> Result<()> {
        let fd = attempt!(blank, SYS_open, blank.put_text(path)?, libc::O_RDONLY).doing(
            format_args!(
                "open {}, which the job maps (if it has moved, use --relocate)",
                path.display()
            ),
        )?;
        let mapped = self.map(blank, flags, fd as i32, offset);
        call!(blank, SYS_close, fd);
        mapped
    }

    /// Returns false where anonymous memory serves.
    fn map_file(
        &self,
        blank: &mut Blank,
        saved: &RestoredFiles,
        relocations: &[Relocation],
    ) -> Result<bool> {
        match self.backing {
            Backing::Anonymous => return Ok(false),
            Backing::Embedded { ref path, offset, stamp } => {
                let path = relocated(path, relocations);
                let unchanged = stamp.is_some() && Stamp::at(&path) == stamp;
                return Ok(
                    unchanged && self.map_path(blank, &path, libc::MAP_PRIVATE, offset).is_ok()
                );
            }
            Backing::Referenced { ref path, offset, stamp } => {
                let path = relocated(path, relocations);
                if Stamp::at(&path).is_some_and(|now| Some(now) != stamp) {
                    let path = path.display();
                    return Err(JobError::Unfit(format!(
                        "{path}, which it maps, has changed; put it back"
                    )));
                }
                self.map_path(blank, &path, libc::MAP_PRIVATE, offset)?;
            }
            Backing::View { ref path, offset } => {
                self.map_path(blank, &relocated(path, relocations), libc::MAP_SHARED, offset)?;
            }
            Backing::Saved { file, offset } => {
                self.map(blank, libc::MAP_SHARED, saved.to_map(file)?, offset)?
            }
        }
        Ok(true)
    }
}
