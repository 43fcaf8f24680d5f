//! The shape of an address space: its mappings, and what the kernel knows of its heap, stack and arguments.

mod restore;
mod template;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::contents::{FileSaver, Located};
use super::kinds::{self, ProcMarker};
use super::maps::Area;
use super::vdso::Vdso;
use super::{aio, cpu_time, system_v};
use crate::model::{Address, PAGE_BYTES, Span};
use crate::restart::error::{JobError, Result};
use crate::restart::paths::Stamp;
use crate::restart::proc;
use crate::restart::remote::{NO_FILE, PRIVATE_ANONYMOUS, Remote, attempt, call};

/// A mapping of data larger than this stays in its file, which a restart then needs.
pub const LARGEST_EMBEDDED_BYTES: u64 = 256 << 20;

/// The flags that `madvise` sets, by their names in `smaps`.
const ADVICE: [(&str, i32); 8] = [
    ("hg", libc::MADV_HUGEPAGE),
    ("nh", libc::MADV_NOHUGEPAGE),
    ("dc", libc::MADV_DONTFORK),
    ("wf", libc::MADV_WIPEONFORK),
    ("dd", libc::MADV_DONTDUMP),
    ("mg", libc::MADV_MERGEABLE),
    ("sr", libc::MADV_SEQUENTIAL),
    ("rr", libc::MADV_RANDOM),
];
const MAP_FLAGS: [(&str, i32); 2] = [("gd", libc::MAP_GROWSDOWN), ("nr", libc::MAP_NORESERVE)];

/// Places among the bounds, which are in the order of `prctl_mm_map`.
const START_OF_CODE: usize = 0;
const START_OF_STACK: usize = 6;

#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    /// In address order.
    pub mappings: Vec<Mapping>,
    pub vdso: Option<Vdso>,
    bounds: [u64; 11],
    auxiliary_vector: ByteBuf,
    /// The flags with which `mlockall` has new mappings locked.
    #[serde(default)]
    future_locking: i32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mapping {
    pub span: Span,
    protection: i32,
    flags: i32,
    advice: Vec<i32>,
    pub backing: Backing,
    /// So many bytes from its start come from the process's template, and the image has only what differs there.
    #[serde(default)]
    pub template_bytes: u64,
    /// The flags of `mlock2`, if it is locked.
    #[serde(default)]
    locked: Option<u32>,
    #[serde(default)]
    sealed: bool,
    /// What `PR_SET_VMA` has called it.
    #[serde(default)]
    name: Option<OsString>,
    /// It had pages in memory or in swap. Only the checkpoint needs to know.
    #[serde(skip)]
    pub populated: bool,
    #[serde(skip)]
    pub anonymous_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// The image holds the pages that are not zero.
    Anonymous,
    /// The kernel may empty it at any time, so the image holds nothing. The vDSO keeps its random state in one.
    Droppable,
    /// Only in version 1, where the image holds every page. The file is mapped again only if it is unchanged.
    Embedded {
        path: OsString,
        offset: u64,
        stamp: Option<Stamp>,
    },
    /// The image holds the pages that the process has changed, and the file the rest.
    Referenced {
        path: OsString,
        offset: u64,
        stamp: Option<Stamp>,
    },
    /// A view of a file that the process cannot write, but that changes.
    View {
        path: OsString,
        offset: u64,
    },
    /// One of the image's saved files. If the mapping is private, the image also holds the pages that it has changed.
    Saved {
        file: usize,
        offset: u64,
        #[serde(default)]
        private: bool,
        #[serde(default)]
        read_only: bool,
    },
    Segment(system_v::Attachment),
    Aio(aio::Context),
    /// A part of an io_uring, which is mapped when its descriptor is restored.
    Ring,
}

fn check_restorable(pid: Pid, area: &Area) -> Result<()> {
    let refuse = |what: &str| {
        let (path, start) = (area.path.display(), area.span.start);
        JobError::unsupported(
            pid,
            format_args!("it maps {what} ({path} at {start}), which cannot be restored"),
        )
    };
    let name = area.path.to_string_lossy();
    if let Some(label) = name.strip_prefix('[') {
        kinds::judge(ProcMarker::Area(label.split([':', ']']).next().unwrap_or_default()))
            .map_err(|it| refuse(&it))?;
    } else if let Some(object) = name.strip_prefix("anon_inode:") {
        kinds::judge(ProcMarker::Object(object)).map_err(|it| refuse(&it))?;
    } else if name.starts_with("socket:") {
        return Err(refuse("a socket's buffers"));
    } else if name.starts_with("/dev/") && name != "/dev/zero" {
        let kind = proc::in_root(pid, &area.path).metadata().map(|metadata| metadata.file_type());
        if kind.is_ok_and(|kind| kind.is_char_device() || kind.is_block_device()) {
            return Err(refuse("a device"));
        }
    }
    // The kernel itself gives a key to memory that may only be executed.
    if area.protection_key != 0 && area.protection != libc::PROT_EXEC {
        return Err(refuse("memory under a protection key"));
    }
    area.flags
        .split(' ')
        .try_for_each(|flag| kinds::judge(ProcMarker::Flag(flag)).map_err(|it| refuse(&it)))
}

impl Backing {
    fn save(
        pid: Pid,
        area: &Area,
        saver: &mut FileSaver,
        thread: &mut impl Remote,
    ) -> Result<Self> {
        let offset = area.offset;
        if area.has("dp") {
            return Ok(Self::Droppable);
        } else if let Some(attachment) = system_v::Attachment::of(area) {
            return Ok(Self::Segment(attachment));
        } else if area.path_starts_with("/[aio]") {
            return aio::Context::save(pid, area, thread).map(Self::Aio);
        } else if area.path_starts_with("anon_inode:") {
            return Ok(Self::Ring);
        } else if !area.shared
            && (area.file.inode == 0
                || area.path == "/dev/zero"
                || area.path_starts_with("/anon_hugepage "))
        {
            return Ok(Self::Anonymous);
        }
        let file = saver.index.locate(area);
        let is_large =
            area.span.len() > saver.largest_embedded && area.protection & libc::PROT_EXEC == 0;
        let is_written = saver.index.is_written(file.id);
        Ok(match &file {
            Located { name: Some(name), .. } if area.shared && !area.has("sh") && is_written => {
                Self::View { path: name.into(), offset }
            }
            Located { name: Some(name), .. } if is_large && !area.has("sh") => Self::Referenced {
                path: name.into(),
                offset,
                stamp: Stamp::at(saver.index.reach(name)),
            },
            _ => Self::Saved {
                file: saver.mapped(pid, area, &file, thread)?,
                offset,
                private: !area.shared,
                read_only: !area.has("sh"),
            },
        })
    }

    /// Whether a process can have pages of its own in it.
    pub fn is_private(&self) -> bool {
        matches!(
            self,
            Self::Anonymous | Self::Referenced { .. } | Self::Saved { private: true, .. }
        )
    }
}

impl Mapping {
    fn save(
        pid: Pid,
        area: &Area,
        saver: &mut FileSaver,
        thread: &mut impl Remote,
    ) -> Result<Self> {
        check_restorable(pid, area)?;
        let present = |&(name, value): &(&str, i32)| area.has(name).then_some(value);
        let name =
            area.path.as_bytes().strip_suffix(b"]").filter(|name| name.starts_with(b"[anon"));
        let name = name.and_then(|name| name.splitn(2, |&byte| byte == b':').nth(1));
        Ok(Self {
            span: area.span,
            protection: area.protection,
            flags: MAP_FLAGS.iter().filter_map(present).sum(),
            advice: ADVICE.iter().filter_map(present).collect(),
            backing: Backing::save(pid, area, saver, thread)?,
            template_bytes: 0,
            locked: area.has("lo").then(|| if area.has("lf") { libc::MLOCK_ONFAULT } else { 0 }),
            sealed: area.has("sl"),
            name: name.map(|name| std::ffi::OsStr::from_bytes(name).into()),
            populated: area.populated,
            anonymous_bytes: area.anonymous_bytes,
        })
    }

    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    /// A child's copy of it is missing or empty.
    pub fn is_lost_in_fork(&self) -> bool {
        self.advice
            .iter()
            .any(|advice| [libc::MADV_DONTFORK, libc::MADV_WIPEONFORK].contains(advice))
    }

    /// The part of it that comes from the process's template.
    pub fn template_span(&self) -> Span {
        Span::at(self.span.start, self.template_bytes)
    }
}

/// What `mlockall` has asked for new mappings, which only a new mapping shows.
fn future_locking(thread: &mut impl Remote) -> Result<i32> {
    let page = match attempt!(
        thread,
        SYS_mmap,
        0,
        PAGE_BYTES,
        libc::PROT_READ,
        PRIVATE_ANONYMOUS,
        NO_FILE,
        0
    ) {
        Ok(page) => page,
        Err(errno) => return Ok(if errno == nix::Error::EAGAIN { libc::MCL_FUTURE } else { 0 }),
    };
    let mut flags = 0;
    if attempt!(thread, SYS_madvise, page, PAGE_BYTES, libc::MADV_DONTNEED).is_err() {
        call!(thread, SYS_mincore, page, PAGE_BYTES, thread.scratch());
        flags = libc::MCL_FUTURE
            | if thread.answer::<1>()?[0] & 1 == 0 { libc::MCL_ONFAULT } else { 0 };
    }
    call!(thread, SYS_munmap, page, PAGE_BYTES);
    Ok(flags)
}

impl Layout {
    pub fn save(
        pid: Pid,
        areas: &[Area],
        saver: &mut FileSaver,
        thread: &mut impl Remote,
    ) -> Result<Self> {
        let vdso = Vdso::save(areas, thread.memory())?;
        let shim =
            vdso.as_ref().and_then(|vdso| vdso.shim).map(cpu_time::shim_span).unwrap_or_default();
        let own =
            areas.iter().filter(|area| !area.is_vdso_part() && !shim.contains(area.span.start));
        let mappings =
            own.map(|area| Mapping::save(pid, area, saver, thread)).collect::<Result<_>>()?;
        let stat = proc::stat(pid)?;
        let bounds = [
            Some(stat.startcode),
            Some(stat.endcode),
            stat.start_data,
            stat.end_data,
            stat.start_brk,
            Some(call!(thread, SYS_brk, 0)),
            Some(stat.startstack),
            stat.arg_start,
            stat.arg_end,
            stat.env_start,
            stat.env_end,
        ]
        .map(Option::unwrap_or_default);
        let auxiliary_vector = proc::read(pid, "auxv")?.into();
        Ok(Self {
            mappings,
            vdso,
            bounds,
            auxiliary_vector,
            future_locking: future_locking(thread)?,
        })
    }

    /// Every address in use.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let shim = self.vdso.iter().filter_map(|vdso| vdso.shim).map(cpu_time::shim_span);
        let vdso = self.vdso.iter().flat_map(|vdso| vdso.parts.iter().copied());
        self.mappings.iter().map(|mapping| mapping.span).chain(vdso).chain(shim)
    }

    pub fn mapping_at(&self, address: Address) -> Option<&Mapping> {
        let next = self.mappings.partition_point(|mapping| mapping.span.end <= address);
        self.mappings.get(next).filter(|mapping| mapping.span.contains(address))
    }

    /// The code of the dynamic loader, or of a program that needs none.
    pub fn loader_code(&self) -> Option<Span> {
        let vector: Vec<u64> =
            self.auxiliary_vector.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let base =
            vector.as_chunks().0.iter().find(|&&[key, value]| key == libc::AT_BASE && value != 0);
        let start = Address(base.map_or(self.bounds[START_OF_CODE], |&[_, value]| value));
        let mut later = self.mappings.iter().filter(|mapping| mapping.span.end > start);
        later.find(|mapping| mapping.protection & libc::PROT_EXEC != 0).map(|mapping| mapping.span)
    }
}
