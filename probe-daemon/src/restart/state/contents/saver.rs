//! Decides which parts of which files go into the image, and where each is to be read from. Nothing is copied here.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;
use rangemap::RangeSet;

use super::scratch::Scratch;
use super::{Entry, FileIndex, Kind, Located, SavedFile, extents, pieces};
use crate::model::{Address, PAGE_BYTES, PAGE_SIZE, Span};
use crate::restart::error::{Doing, Result};
use crate::restart::paths::{FileId, Stamp};
use crate::restart::proc;
use crate::restart::remote::{Remote, call};
use crate::restart::state::maps::{Area, is_memory};
use crate::sys::open_files::borrow;
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::RemoteMemory;

/// So many programs and libraries are held open, to be read once the job runs again.
const MOST_HELD_OPEN: usize = 400;
/// A program up to this size is saved with the parts that it does not map, since it may read them.
const WHOLE_PROGRAM_BYTES: u64 = 64 << 20;
/// How many pages one `mincore` asks about: its answer, a byte each, must fit the scratch memory.
const RESIDENCY_PAGES: u64 = 1024;

#[derive(Debug, Clone)]
enum Source {
    /// The file that [`Sources::held`] has open.
    Held,
    Path(PathBuf),
    /// The job's own description, for a file that this process must not or cannot open.
    Descriptor(Pid, RawFd),
    /// A mapping, and the address that the file's start would have in it.
    Memory(Pid, Address),
}

/// Where the contents of one saved file are.
#[derive(Default)]
pub struct Sources {
    parts: Vec<(Range<u64>, Source)>,
    covered: RangeSet<u64>,
    /// A file that the job cannot write, as it was found.
    held: Option<(File, Stamp)>,
}

/// At most a chunk of a saved file.
pub struct Extent<'a> {
    pub range: Range<u64>,
    source: &'a Source,
    held: Option<&'a File>,
}

impl Extent<'_> {
    pub fn read(&self, into: &mut [u8]) -> io::Result<()> {
        let start = self.range.start;
        match (self.source, self.held) {
            (Source::Held, held) => held.ok_or(io::ErrorKind::NotFound)?.read_exact_at(into, start),
            (Source::Path(path), _) => File::open(path)?.read_exact_at(into, start),
            (&Source::Descriptor(pid, fd), _) => borrow(pid, fd)?.read_exact_at(into, start),
            (&Source::Memory(pid, zero), _) => {
                // A page past the end of the file cannot be read, and gives zeros.
                let span = Span::at(zero + start, into.len() as u64);
                RemoteMemory::open(pid).map_err(io::Error::other)?.read_shared_runs(&[span], into);
                Ok(())
            }
        }
    }
}

impl Sources {
    /// Whether the contents must be read before the job runs again.
    pub fn is_volatile(&self) -> bool {
        self.parts.iter().any(|(_, source)| !matches!(source, Source::Held))
    }

    pub fn extents(&self) -> io::Result<Vec<Extent<'_>>> {
        let (held, mut all) = (self.held.as_ref().map(|(file, _)| file), Vec::new());
        for (range, source) in &self.parts {
            let ranges = match (source, held) {
                (Source::Held, Some(file)) => extents(file, range.clone())?,
                (Source::Path(path), _) => extents(&File::open(path)?, range.clone())?,
                _ => pieces(range.clone()).collect(),
            };
            all.extend(ranges.into_iter().map(|range| Extent { range, source, held }));
        }
        Ok(all)
    }

    /// Whether a file that was read after the pause is still as it was during it.
    pub fn is_unchanged(&self) -> bool {
        let same = |(file, then): &(File, Stamp)| {
            file.metadata().is_ok_and(|now| Stamp::of(&now) == *then)
        };
        self.held.as_ref().is_none_or(same)
    }

    fn add(&mut self, range: Range<u64>, source: &Source) {
        if !range.is_empty() {
            self.parts.extend(self.covered.gaps(&range).map(|gap| (gap, source.clone())));
            self.covered.insert(range);
        }
    }

    fn covers(&self, range: &Range<u64>) -> bool {
        self.covered.gaps(range).next().is_none()
    }
}

pub struct FileSaver {
    pub index: FileIndex,
    pub largest_embedded: u64,
    scratch: Scratch,
    files: Vec<SavedFile>,
    sources: Vec<Sources>,
    /// For each file, its index, and the way to read it if it can be opened.
    known: HashMap<FileId, (usize, Option<Source>)>,
    held_open: usize,
}

impl FileSaver {
    /// `job` is its living processes, the first one first.
    pub fn new(job: &[Pid], largest_embedded: u64) -> Self {
        let (mut index, scratch) = (FileIndex::new(job[0]), Scratch::of(job));
        scratch.working_directories().for_each(|folder| index.note_folder(folder));
        let (files, sources, known) = Default::default();
        Self { index, largest_embedded, scratch, files, sources, known, held_open: 0 }
    }

    fn push(&mut self, path: &OsStr, kind: Kind, metadata: Option<&Metadata>) -> usize {
        self.files.push(SavedFile {
            path: path.into(),
            bytes: metadata.map_or(0, Metadata::len),
            mode: metadata.map_or(0o600, Metadata::mode),
            kind,
            stamp: metadata.map(Stamp::of),
            links: Vec::new(),
            whole: false,
            local: false,
            code: false,
        });
        self.sources.push(Sources::default());
        self.files.len() - 1
    }

    /// The file's entry, and how to read it. `shown` is its path in `/proc`, and `ways` are links that may open it.
    fn entry(
        &mut self,
        file: &Located,
        shown: &OsStr,
        ways: &[PathBuf],
    ) -> (usize, Option<Source>) {
        if let Some(known) = self.known.get(&file.id) {
            return known.clone();
        }
        let (named, holder) = (file.name.as_ref(), self.index.descriptor(file.id));
        let by_descriptor = holder.map(|(pid, fd)| proc::descriptor(pid, fd));
        let by_name = named.map(|name| self.index.reach(name));
        let mut ways = ways.iter().chain(&by_name).chain(&by_descriptor);
        let metadata = ways.clone().find_map(|way| way.metadata().ok());
        let may_open = !self.index.is_watched(file.id);
        let opened = ways.find_map(|way| Some((may_open.then(|| File::open(way))?.ok()?, way)));
        let written = self.index.is_written(file.id);
        let local = named.is_some_and(|name| self.scratch.holds(name));
        let kind = match named {
            Some(_) if self.index.is_mapped_writable(file.id) || (written && local) => {
                Kind::Mapped(Vec::new())
            }
            Some(_) => Kind::Spare,
            None if is_memory(shown) => {
                let seals =
                    opened.as_ref().and_then(|(file, _)| fcntl(file, FcntlArg::F_GET_SEALS).ok());
                Kind::Memory { seals: seals.unwrap_or(0) }
            }
            None => Kind::Nameless,
        };
        let index =
            self.push(named.map_or(shown, |name| name.as_os_str()), kind, metadata.as_ref());
        let links = self.index.names(file.id).iter().filter(|&link| Some(link) != named);
        self.files[index].links = links.map(|link| link.into()).collect();
        self.files[index].local = local;
        let source = match (opened, self.files[index].stamp) {
            (Some((opened, _)), Some(stamp))
                if !written && holder.is_none() && self.held_open < MOST_HELD_OPEN =>
            {
                self.held_open += 1;
                self.sources[index].held = Some((opened, stamp));
                Some(Source::Held)
            }
            (Some((_, way)), _) => Some(Source::Path(way.clone())),
            (None, _) => holder
                .filter(|&(pid, fd)| {
                    borrow(pid, fd).is_ok_and(|own| own.read_at(&mut [0], 0).is_ok())
                })
                .map(|(pid, fd)| Source::Descriptor(pid, fd)),
        };
        self.known.insert(file.id, (index, source.clone()));
        (index, source)
    }

    fn add_whole(&mut self, index: usize, source: &Source) {
        self.sources[index].add(0..self.files[index].bytes, source);
    }

    /// Saves all of a file that the job holds open. `None` if it cannot be read.
    pub fn whole(&mut self, file: &Located, shown: &OsStr) -> Option<usize> {
        let (index, source) = self.entry(file, shown, &[]);
        self.add_whole(index, &source?);
        Some(index)
    }

    /// Saves a file that the job writes, if a restart on another node would lack it.
    pub fn output(&mut self, id: FileId, name: &Path, bytes: u64) {
        if self.note_place(name) && bytes <= self.largest_embedded {
            self.whole(&Located { id, name: Some(name.into()) }, name.as_os_str());
        }
    }

    /// Notes that the job has made or uses something at `path`, and says whether that is on the node's own storage.
    pub fn note_place(&mut self, path: &Path) -> bool {
        self.scratch.note(path, &self.index);
        self.scratch.holds(path)
    }

    /// Saves the program that a process runs.
    pub fn program(&mut self, pid: Pid, shown: &OsStr) -> Result<usize> {
        let link = PathBuf::from(format!("/proc/{pid}/exe"));
        let metadata = link.metadata().doing(format_args!("examine the program of PID {pid}"))?;
        let file = self.index.locate_listed(shown, FileId::of(&metadata));
        let (index, source) = self.entry(&file, shown, &[link]);
        self.files[index].code = true;
        let is_saved_whole = metadata.len() <= WHOLE_PROGRAM_BYTES || file.name.is_none();
        source.filter(|_| is_saved_whole).iter().for_each(|source| self.add_whole(index, source));
        Ok(index)
    }

    /// Saves what a mapping of `file` shows.
    pub fn mapped(
        &mut self,
        pid: Pid,
        area: &Area,
        file: &Located,
        thread: &mut impl Remote,
    ) -> Result<usize> {
        // Only a privileged process may open what another maps.
        let link = format!("/proc/{pid}/map_files/{:x}-{:x}", area.span.start.0, area.span.end.0);
        let (index, source) = self.entry(file, &area.path, &[link.into()]);
        if let Some(name) = file.name.as_ref().filter(|_| area.has("sh")) {
            self.scratch.note(name, &self.index);
        }
        let saved = &mut self.files[index];
        saved.code |= area.protection & libc::PROT_EXEC != 0;
        let end = area.offset + area.span.len();
        if saved.stamp.is_none() {
            saved.bytes = saved.bytes.max(end);
        }
        let range = area.offset.min(saved.bytes)..end.min(saved.bytes);
        let is_saved_whole = match &mut saved.kind {
            Kind::Mapped(ranges) => {
                ranges.extend((area.has("sh") && !ranges.contains(&range)).then(|| range.clone()));
                saved.local && saved.bytes <= self.largest_embedded
            }
            Kind::Spare => false,
            _ => true,
        };
        match source {
            Some(source) if is_saved_whole => self.add_whole(index, &source),
            Some(source) => self.sources[index].add(range, &source),
            None if self.sources[index].covers(&range) => {}
            None => self.add_from_memory(index, pid, area, thread)?,
        }
        Ok(index)
    }

    /// Saves a System V segment, which `thread` of `pid` has attached as `area`.
    pub fn segment(
        &mut self,
        id: i32,
        pid: Pid,
        area: &Area,
        thread: &mut impl Remote,
    ) -> Result<()> {
        let index = self.push(&area.path, Kind::Segment(id), None);
        self.files[index].bytes = area.span.len();
        self.add_from_memory(index, pid, area, thread)
    }

    /// For a file that can be read only through a mapping.
    fn add_from_memory(
        &mut self,
        index: usize,
        pid: Pid,
        area: &Area,
        thread: &mut impl Remote,
    ) -> Result<()> {
        let zero = Address(area.span.start.0.wrapping_sub(area.offset));
        let mut shown = RangeSet::new();
        shown.insert(area.offset..area.offset + area.span.len());
        if !area.shared {
            let changed = Pagemap::open(pid).and_then(|pages| pages.private(area.span));
            for run in changed.doing("search the job's page tables")? {
                shown.remove(run.start - zero..run.end - zero);
            }
        }
        let (sources, source) = (&mut self.sources[index], Source::Memory(pid, zero));
        // Reading a hole in shared memory would fill it. Without swap, what is not resident is a hole.
        if area.shared && area.is_memory() && area.swapped_bytes == 0 {
            for hole in holes(area.span, thread)? {
                sources.covered.insert(hole.start - zero..hole.end - zero);
            }
        }
        let bytes = self.files[index].bytes;
        shown.into_iter().for_each(|range| sources.add(range.start..range.end.min(bytes), &source));
        Ok(())
    }

    /// Returns the files, where their contents are, and the rest of the folders that the job made on the node.
    pub fn finish(
        mut self,
        warnings: &mut Vec<String>,
    ) -> (Vec<SavedFile>, Vec<Sources>, Vec<Entry>) {
        let (entries, regular) = self.scratch.list(&self.index, warnings);
        for (name, id) in regular {
            let file = Located { id, name: Some(name.clone()) };
            let is_new = !self.known.contains_key(&id);
            let (index, source) = self.entry(&file, name.as_os_str(), &[]);
            // It may change before it is read, so it is read during the pause.
            let source = source.map(|source| match source {
                Source::Held => Source::Path(self.index.reach(&name)),
                other => other,
            });
            if is_new {
                self.sources[index].held = None;
            }
            source.iter().for_each(|source| self.add_whole(index, source));
            let saved = &mut self.files[index];
            if matches!(saved.kind, Kind::Spare) {
                saved.kind = Kind::Mapped(Vec::new());
            }
            if saved.path != name && !saved.links.iter().any(|link| *link == name) {
                saved.links.push(name.into());
            }
        }
        for (file, sources) in self.files.iter_mut().zip(&self.sources) {
            file.whole = sources.covers(&(0..file.bytes));
        }
        (self.files, self.sources, entries)
    }
}

/// The runs of `span` that are not resident.
fn holes(span: Span, thread: &mut impl Remote) -> Result<Vec<Span>> {
    let mut holes: Vec<Span> = Vec::new();
    for start in (span.start.0..span.end.0).step_by(RESIDENCY_PAGES as usize * PAGE_SIZE) {
        let bytes = (span.end.0 - start).min(RESIDENCY_PAGES * PAGE_BYTES);
        call!(thread, SYS_mincore, start, bytes, thread.scratch());
        let resident: Vec<u8> = thread.read(thread.scratch(), (bytes / PAGE_BYTES) as usize)?;
        let mut at = Address(start);
        for run in resident.chunk_by(|a, b| a & 1 == b & 1) {
            let pages = Span::at(at, run.len() as u64 * PAGE_BYTES);
            holes.extend((run[0] & 1 == 0).then_some(pages));
            at = pages.end;
        }
    }
    Ok(holes)
}
