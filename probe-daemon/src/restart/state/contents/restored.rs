//! Makes the saved files again. No file that exists is changed before [`RestoredFiles::commit`].

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rangemap::RangeSet;

use super::{Kind, SavedFile, extents};
use crate::files::{PendingFile, folder_of};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::{Stamp, check_access, former_name};
use crate::restart::state::Context;
use crate::restart::state::system_v::Attached;

/// What a mapping of a saved file is made from.
pub enum Mappable<'a> {
    Path(&'a Path),
    File(&'a File),
}

enum Restored {
    /// The file itself serves.
    Unchanged(PathBuf),
    /// A file without a name.
    Copy(File),
    /// It was missing, and gets its name once it is filled.
    Missing(PathBuf, PendingFile),
    /// Parts of the file itself are to be put back as they were.
    Rewound(PathBuf, Mutex<Changes>),
    Segment(Attached),
}

/// What the image says of a file that exists. Only what differs is kept, since it may be large and in memory.
#[derive(Default)]
struct Changes {
    stored: RangeSet<u64>,
    differing: Vec<Range<u64>>,
    contents: Option<File>,
}

pub struct RestoredFiles<'a> {
    saved: &'a [SavedFile],
    files: Vec<Restored>,
    context: &'a Context<'a>,
}

/// Makes the folders above `path` that are missing, for this user alone.
pub fn make_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))
}

fn in_memory(path: &Path) -> io::Result<File> {
    let name = former_name(path).unwrap_or(path).as_os_str().as_encoded_bytes();
    let name = name.strip_prefix(b"/memfd:").unwrap_or(name);
    let name = &name[name.len().saturating_sub(249)..];
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

fn on_disk_beside(path: &Path) -> io::Result<File> {
    tempfile::tempfile_in(folder_of(path)).or_else(|_| tempfile::tempfile())
}

fn read_range(file: &File, range: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

impl SavedFile {
    fn restoring(&self) -> String {
        format!("restore {}", self.path.display())
    }

    fn create(&self, context: &Context) -> io::Result<Restored> {
        let path = context.place(&self.path);
        // A folder for data may forbid running code from it.
        let nameless =
            || if context.trial || self.code { in_memory(&path) } else { on_disk_beside(&path) };
        let copy = match &self.kind {
            Kind::Spare
                if Stamp::at(&path) == self.stamp
                    && check_access(&path, libc::O_RDONLY).is_ok() =>
            {
                return Ok(Restored::Unchanged(path));
            }
            Kind::Memory { .. } => in_memory(&path)?,
            Kind::Mapped(ranges) if path.exists() => {
                if ranges.is_empty() {
                    return Ok(Restored::Unchanged(path));
                }
                check_access(&path, libc::O_RDWR)?;
                if !context.trial {
                    return Ok(Restored::Rewound(path, Mutex::default()));
                }
                nameless()?
            }
            Kind::Mapped(_) if self.can_be_made_at(&path) && !context.trial => {
                make_folders(&path)?;
                let pending = PendingFile::create(&path)?;
                pending.file().set_len(self.bytes)?;
                return Ok(Restored::Missing(path, pending));
            }
            Kind::Mapped(_) if !self.can_be_made_at(&path) => {
                context.events.notice(format!(
                    "{}, which the job maps, is missing, so what it writes there will be lost; \
                     if it has moved, use --relocate",
                    path.display()
                ));
                nameless()?
            }
            _ => nameless()?,
        };
        copy.set_len(self.bytes).map(|()| Restored::Copy(copy))
    }

    fn can_be_made_at(&self, path: &Path) -> bool {
        self.whole && (self.local || folder_of(path).exists())
    }

    /// The names under which a restart would make it again.
    pub fn missing_names(&self, context: &Context) -> Vec<PathBuf> {
        let path = context.place(&self.path);
        let is_made =
            matches!(self.kind, Kind::Mapped(_)) && !path.exists() && self.can_be_made_at(&path);
        let links = self.links.iter().map(|link| context.place(link));
        links.chain([path]).filter(|_| is_made).collect()
    }

    fn publish(&self, path: &Path, pending: PendingFile, context: &Context) -> io::Result<()> {
        pending.file().set_permissions(Permissions::from_mode(self.mode & 0o777))?;
        self.stamp.map_or(Ok(()), |stamp| pending.file().set_modified(stamp.modified()))?;
        pending.commit()?;
        let mut missing =
            self.links.iter().map(|link| context.place(link)).filter(|link| !link.exists());
        missing.try_for_each(|link| make_folders(&link).and_then(|()| fs::hard_link(path, link)))
    }

    fn rewind(&self, path: &Path, ranges: &[Range<u64>], changes: &Changes) -> io::Result<()> {
        let file = File::options().read(true).write(true).open(path)?;
        if file.metadata()?.len() < self.bytes {
            file.set_len(self.bytes)?;
        }
        let mapped: RangeSet<u64> =
            ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
        for (range, contents) in changes.differing.iter().zip(changes.contents.iter().cycle()) {
            for part in mapped.overlapping(range) {
                let part = part.start.max(range.start)..part.end.min(range.end);
                file.write_all_at(&read_range(contents, &part)?, part.start)?;
            }
        }
        // What the image does not store was zeros.
        for gap in mapped.iter().flat_map(|range| changes.stored.gaps(range)) {
            for part in extents(&file, gap)? {
                let now = read_range(&file, &part)?;
                if now.iter().any(|&byte| byte != 0) {
                    file.write_all_at(&vec![0; now.len()], part.start)?;
                }
            }
        }
        Ok(())
    }
}

impl Changes {
    fn note(&mut self, path: &Path, start: u64, bytes: &[u8]) -> io::Result<()> {
        let range = start..start + bytes.len() as u64;
        self.stored.insert(range.clone());
        if read_range(&File::open(path)?, &range).is_ok_and(|now| now == bytes) {
            return Ok(());
        }
        self.differing.push(range);
        let contents = self.contents.take().map_or_else(|| on_disk_beside(path), Ok)?;
        self.contents.insert(contents).write_all_at(bytes, start)
    }
}

impl<'a> RestoredFiles<'a> {
    /// Makes each file that is needed, empty but of its full size.
    pub fn create(
        saved: &'a [SavedFile],
        mut segments: HashMap<i32, Attached>,
        context: &'a Context,
    ) -> Result<Self> {
        let create = |file: &SavedFile| match file.kind {
            Kind::Segment(id) => segments
                .remove(&id)
                .map(Restored::Segment)
                .ok_or_else(|| JobError::lacking("a segment")),
            _ => file.create(context).doing(file.restoring()),
        };
        Ok(Self { saved, files: saved.iter().map(create).collect::<Result<_>>()?, context })
    }

    fn find(&self, index: usize) -> Result<&Restored> {
        self.files.get(index).ok_or_else(|| JobError::lacking("a file"))
    }

    /// Takes pages of a file from the image. Any thread may call it.
    pub fn store(&self, index: usize, start: u64, bytes: &[u8]) -> Result<()> {
        let (restored, saved) = (self.find(index)?, &self.saved[index]);
        let bytes = &bytes[..bytes.len().min(saved.bytes.saturating_sub(start) as usize)];
        match restored {
            _ if bytes.is_empty() || self.context.trial => Ok(()),
            Restored::Unchanged(_) => Ok(()),
            Restored::Copy(file) => file.write_all_at(bytes, start),
            Restored::Missing(_, pending) => pending.file().write_all_at(bytes, start),
            Restored::Rewound(path, changes) => {
                changes.lock().unwrap_or_else(PoisonError::into_inner).note(path, start, bytes)
            }
            Restored::Segment(attached) => attached.write(start, bytes),
        }
        .doing(saved.restoring())
    }

    /// Gives the files that were missing their names, once they are filled.
    pub fn publish(&mut self) -> Result<()> {
        let files = self.saved.iter().zip(std::mem::take(&mut self.files));
        let publish = |(saved, restored): (&SavedFile, Restored)| match restored {
            Restored::Missing(path, pending) => {
                saved.publish(&path, pending, self.context).doing(saved.restoring())?;
                Ok(Restored::Unchanged(path))
            }
            other => Ok(other),
        };
        self.files = files.map(publish).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn get(&self, index: usize) -> Result<Mappable<'_>> {
        match self.find(index)? {
            Restored::Unchanged(path) | Restored::Rewound(path, _) => Ok(Mappable::Path(path)),
            Restored::Copy(file) => Ok(Mappable::File(file)),
            Restored::Missing(_, pending) => Ok(Mappable::File(pending.file())),
            Restored::Segment(_) => Err(JobError::lacking("a file")),
        }
    }

    /// Seals the files, and puts named ones back as they were.
    pub fn commit(&self) -> Result<()> {
        for (saved, restored) in self.saved.iter().zip(&self.files) {
            let commit = || match (&saved.kind, restored) {
                (Kind::Mapped(ranges), Restored::Rewound(path, changes)) => saved.rewind(
                    path,
                    ranges,
                    &changes.lock().unwrap_or_else(PoisonError::into_inner),
                ),
                (kind, Restored::Copy(file)) => {
                    file.set_permissions(Permissions::from_mode(saved.mode & 0o7777))?;
                    saved.stamp.map_or(Ok(()), |stamp| file.set_modified(stamp.modified()))?;
                    if let &Kind::Memory { seals: seals @ 1.. } = kind {
                        fcntl(file, FcntlArg::F_ADD_SEALS(SealFlag::from_bits_retain(seals)))?;
                    }
                    Ok(())
                }
                _ => Ok(()),
            };
            commit().doing(saved.restoring())?;
        }
        Ok(())
    }
}
