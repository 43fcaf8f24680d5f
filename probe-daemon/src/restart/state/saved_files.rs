//! Files whose contents are in the image: deleted ones, shared memory, files that the job changes
//! through a mapping, and spare copies of small inputs.
//!
//! A fork copies none of these, so they are copied, holes and all, while the job is stopped.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Pid, Whence, lseek};
use serde::{Deserialize, Serialize};

use super::maps::Area;
use crate::image::is_zero;
use crate::model::{PAGE_BYTES, PAGE_SIZE};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{Inside, call};
use crate::restart::paths::{DELETED, Relocation, is_deleted, relocated};

const BUFFER_BYTES: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedFile {
    path: OsString,
    pub bytes: u64,
    mode: u32,
    kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// It comes back without a name, in its old folder if that exists.
    Nameless,
    Memory {
        seals: i32,
    },
    /// It has a name, and these parts of it are put back as they were.
    Mapped(Vec<Range<u64>>),
}

/// The parts of a file within `range` that are not holes, each small enough for one read.
pub fn extents(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut at) = (Vec::new(), range.start);
    while at < range.end {
        let start = match lseek(file, at as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start? as u64,
        };
        at = (lseek(file, start as i64, Whence::SeekHole)? as u64).min(range.end);
        extents.extend(pieces(start / PAGE_BYTES * PAGE_BYTES..at));
        at = at.max(start).next_multiple_of(PAGE_BYTES);
    }
    Ok(extents)
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(BUFFER_BYTES as usize).map(move |at| at..range.end.min(at + BUFFER_BYTES))
}

pub fn read_range(file: &File, range: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

fn in_memory(name: &OsStr) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

fn is_memory(path: &OsStr) -> bool {
    ["/memfd:", "/dev/zero ", "/anon_hugepage ", "["]
        .iter()
        .any(|start| path.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// Collects the files to save, each with a private copy of its contents.
pub struct FileSaver {
    pub files: Vec<SavedFile>,
    pub copies: Vec<File>,
    pub largest_embedded: u64,
    /// By path and inode.
    known: HashMap<(OsString, u64), usize>,
    /// The files whose every byte has been copied.
    whole: HashSet<usize>,
    written: HashSet<OsString>,
}

impl FileSaver {
    pub fn new(largest_embedded: u64) -> Self {
        let (files, copies, known, whole, written) = Default::default();
        Self { files, copies, largest_embedded, known, whole, written }
    }

    /// Notes that the job can write the file at `path`.
    pub fn note_written(&mut self, path: &OsStr) {
        self.written.insert(path.into());
    }

    pub fn is_written(&self, path: &OsStr) -> bool {
        self.written.contains(path)
    }

    fn entry(&mut self, path: &OsStr, inode: u64, bytes: u64, kind: Kind) -> io::Result<usize> {
        if let Some(&index) = self.known.get(&(path.into(), inode)) {
            return Ok(index);
        }
        let small = bytes <= BUFFER_BYTES || is_memory(path);
        self.copies.push(if small { in_memory("copy".as_ref())? } else { tempfile::tempfile()? });
        self.known.insert((path.into(), inode), self.files.len());
        self.files.push(SavedFile { path: path.into(), bytes: 0, mode: 0o600, kind });
        Ok(self.files.len() - 1)
    }

    fn grow(&mut self, index: usize, bytes: u64) -> io::Result<()> {
        self.files[index].bytes = self.files[index].bytes.max(bytes);
        self.copies[index].set_len(self.files[index].bytes)
    }

    fn copy(&self, index: usize, from: &File, range: Range<u64>) -> io::Result<()> {
        let copy = |piece: Range<u64>| {
            self.copies[index].write_all_at(&read_range(from, &piece)?, piece.start)
        };
        extents(from, range)?.into_iter().try_for_each(copy)
    }

    fn copy_whole(&mut self, path: &OsStr, file: &File) -> io::Result<usize> {
        let metadata = file.metadata()?;
        let seals = || fcntl(file, FcntlArg::F_GET_SEALS).unwrap_or(0);
        let kind = if is_memory(path) { Kind::Memory { seals: seals() } } else { Kind::Nameless };
        let index = self.entry(path, metadata.ino(), metadata.len(), kind)?;
        if self.whole.insert(index) {
            self.files[index].mode = metadata.mode();
            self.grow(index, metadata.len())?;
            self.copy(index, file, 0..metadata.len())?;
        }
        Ok(index)
    }

    /// Saves all of a file that the job holds open as `held`.
    pub fn whole(&mut self, path: &OsStr, held: &File) -> Result<usize> {
        // Seeking for holes in the job's own description would move its offset.
        let own = File::open(format!("/proc/self/fd/{}", held.as_raw_fd()));
        own.and_then(|own| self.copy_whole(path, &own)).doing(copying(path))
    }

    /// Saves what a shared mapping shows.
    pub fn mapped(&mut self, pid: Pid, area: &Area, thread: &mut impl Inside) -> Result<usize> {
        let path = &*area.path;
        let range = area.offset..area.offset + area.span.len();
        if !is_deleted(path) && !is_memory(path) {
            return self.mapped_by_name(area, range).doing(copying(path));
        }
        // Only a privileged process may open what another maps.
        let link = format!("/proc/{pid}/map_files/{:x}-{:x}", area.span.start.0, area.span.end.0);
        if let Ok(file) = File::open(link) {
            return self.copy_whole(path, &file).doing(copying(path));
        }
        let kind = if is_memory(path) { Kind::Memory { seals: 0 } } else { Kind::Nameless };
        let index = self.entry(path, area.inode, range.end, kind).doing(copying(path))?;
        if !self.whole.contains(&index) {
            self.grow(index, range.end).doing(copying(path))?;
            self.copy_from_memory(index, area, thread)?;
        }
        Ok(index)
    }

    fn mapped_by_name(&mut self, area: &Area, range: Range<u64>) -> io::Result<usize> {
        let file = File::open(&area.path)?;
        let bytes = file.metadata()?.len();
        let index = self.entry(&area.path, area.inode, bytes, Kind::Mapped(Vec::new()))?;
        let range = range.start.min(bytes)..range.end.min(bytes);
        if let Kind::Mapped(ranges) = &mut self.files[index].kind
            && !ranges.contains(&range)
        {
            ranges.push(range.clone());
            self.grow(index, bytes)?;
            self.copy(index, &file, range)?;
        }
        Ok(index)
    }

    fn copy_from_memory(&self, index: usize, area: &Area, thread: &mut impl Inside) -> Result<()> {
        // Reading a hole in shared memory would fill it. Without swap, what is not resident is a hole.
        let ask = is_memory(&area.path) && !has_swap();
        let mut page = [0; PAGE_SIZE];
        for piece in (0..area.span.len()).step_by(RESIDENCY_PAGES * PAGE_SIZE) {
            let pages = ((area.span.len() - piece) as usize / PAGE_SIZE).min(RESIDENCY_PAGES);
            let mut resident = [u64::MAX; RESIDENCY_PAGES / 8];
            if ask {
                call!(
                    thread,
                    SYS_mincore,
                    (area.span.start + piece).0,
                    pages * PAGE_SIZE,
                    thread.scratch()
                );
                resident = thread.answer()?;
            }
            let resident: &[u8] = bytemuck::cast_slice(&resident);
            for at in
                (0..pages).filter(|&n| resident[n] & 1 == 1).map(|n| piece + (n * PAGE_SIZE) as u64)
            {
                // A page past the end of the file cannot be read.
                if thread.memory().read(area.span.start + at, &mut page).is_ok() && !is_zero(&page)
                {
                    self.copies[index]
                        .write_all_at(&page, area.offset + at)
                        .doing(copying(&area.path))?;
                }
            }
        }
        Ok(())
    }
}

/// How many pages one `mincore` asks about: its answer, a byte each, must fit the scratch memory.
const RESIDENCY_PAGES: usize = 256;

fn has_swap() -> bool {
    std::fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}

fn copying(path: &OsStr) -> String {
    format!("copy {} to {}", path.display(), std::env::temp_dir().display())
}

struct Restored {
    /// Takes the contents from the image.
    contents: File,
    /// The named file that the job maps, which gets them once the whole image has proved sound.
    original: Option<File>,
}

/// The saved files, made again.
pub struct RestoredFiles(Vec<Restored>);

impl SavedFile {
    fn restore(&self, relocations: &[Relocation]) -> io::Result<Restored> {
        let path = relocated(&self.path, relocations);
        let on_disk = || {
            let folder = path.parent().unwrap_or(Path::new("/"));
            tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile())
        };
        let (contents, original) = match self.kind {
            Kind::Nameless => (on_disk()?, None),
            Kind::Memory { .. } => {
                let name =
                    self.path.as_encoded_bytes().strip_prefix(b"/memfd:").unwrap_or(b"shared");
                let name = String::from_utf8_lossy(name.strip_suffix(DELETED).unwrap_or(name));
                (in_memory(name.as_ref().as_ref())?, None)
            }
            Kind::Mapped(_) => match File::options().read(true).write(true).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => (on_disk()?, None),
                original => (on_disk()?, Some(original?)),
            },
        };
        contents.set_len(self.bytes)?;
        Ok(Restored { contents, original })
    }

    fn finish(&self, Restored { contents, original }: &Restored) -> io::Result<()> {
        contents.set_permissions(Permissions::from_mode(self.mode & 0o777))?;
        match (&self.kind, original) {
            (&Kind::Memory { seals }, _) => {
                fcntl(contents, FcntlArg::F_ADD_SEALS(SealFlag::from_bits_retain(seals)))?;
            }
            (Kind::Mapped(ranges), Some(original)) => {
                original.set_len(original.metadata()?.len().max(self.bytes))?;
                for range in ranges {
                    let either =
                        [extents(contents, range.clone())?, extents(original, range.clone())?];
                    for piece in either.concat() {
                        let saved = read_range(contents, &piece)?;
                        if saved != read_range(original, &piece)? {
                            original.write_all_at(&saved, piece.start)?;
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl RestoredFiles {
    /// Makes each file, empty but of its full size.
    pub fn create(files: &[SavedFile], relocations: &[Relocation]) -> Result<Self> {
        let create = |file: &SavedFile| {
            file.restore(relocations).doing(format_args!("restore {}", file.path.display()))
        };
        files.iter().map(create).collect::<Result<_>>().map(Self)
    }

    fn find(&self, index: usize) -> Result<&Restored> {
        self.0
            .get(index)
            .ok_or_else(|| JobError::Unfit("the image names a file that it lacks".into()))
    }

    pub fn get(&self, index: usize) -> Result<&File> {
        Ok(&self.find(index)?.contents)
    }

    /// The descriptor, inherited by the blanks, that shared mappings of the file are made from.
    pub fn to_map(&self, index: usize) -> Result<RawFd> {
        let Restored { contents, original } = self.find(index)?;
        Ok(original.as_ref().unwrap_or(contents).as_raw_fd())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        (0..self.0.len()).filter_map(|index| self.to_map(index).ok())
    }

    /// Seals the files, and puts named ones back as they were.
    pub fn finish(&self, files: &[SavedFile]) -> Result<()> {
        files.iter().zip(&self.0).try_for_each(|(file, restored)| {
            file.finish(restored).doing(format_args!("restore {}", file.path.display()))
        })
    }
}
