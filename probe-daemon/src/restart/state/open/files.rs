//! Regular files, directories and the harmless devices.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use super::survey::Held;
use super::{Description, is_writable, streams, with_flags};
use crate::files::path_of;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::{FileId, Stamp, check_access, is_deleted, is_nfs_placeholder};
use crate::restart::state::Context;
use crate::restart::state::contents::{FileSaver, Located, Mappable, RestoredFiles};
use crate::restart::state::maps::is_memory;

/// Input files up to this size travel in the image, above all the script that a shell is still reading.
const SPARE_COPY_BYTES: u64 = 1 << 20;
/// null, zero, full, random and urandom.
const STATELESS_DEVICES: [u64; 5] = [0x103, 0x105, 0x107, 0x108, 0x109];

#[derive(Debug, Serialize, Deserialize)]
pub struct Named {
    path: OsString,
    flags: i32,
    position: u64,
    /// For a regular file.
    stamp: Option<Stamp>,
    /// A saved file that stands in for it if it has changed or gone.
    spare: Option<usize>,
    /// The standard stream that it is. The job's launcher may have opened it with rights that the job lacks.
    #[serde(default)]
    standard: Option<usize>,
}

pub(super) fn save(held: &Held, saver: &mut FileSaver) -> Result<Description> {
    let (flags, position, id) = (held.flags, held.info.number("pos", 10), held.id());
    let (kind, shown) = (held.metadata.file_type(), Path::new(&held.path));
    let is_device = (kind.is_char_device() || kind.is_block_device()) && !held.is_path_only();
    if is_device && !(kind.is_char_device() && STATELESS_DEVICES.contains(&held.metadata.rdev())) {
        return Err(held.refusal("a device"));
    }
    let has_other_name =
        held.metadata.nlink() > u64::from(is_nfs_placeholder(shown)) && !is_memory(&held.path);
    let name = match is_deleted(shown) {
        false => Some(shown.into()),
        true if kind.is_dir() => {
            return Ok(Description::RemovedFolder { path: shown.into(), flags });
        }
        true if !kind.is_file() => return Err(held.refusal("a special file that has been removed")),
        true if has_other_name => saver.index.search(id),
        true => None,
    };
    let Some(name) = name else {
        if has_other_name && saver.index.is_written(id) {
            return Err(
                held.refusal("a file that is now known only by a name that Probe cannot find")
            );
        }
        let file = saver.whole(&Located { id, name: None }, &held.path);
        let file =
            file.ok_or_else(|| held.refusal("a deleted file that this user may not read"))?;
        return Ok(Description::Saved { file, flags, position });
    };
    let of_kernel = ["/proc", "/sys"].iter().any(|root| name.starts_with(root));
    let stamp = (kind.is_file() && !of_kernel).then(|| Stamp::of(&held.metadata));
    let mut spare = None;
    match stamp.map(|stamp| stamp.bytes).filter(|_| !held.is_path_only()) {
        Some(bytes) if saver.index.is_written(id) => saver.output(id, &name, bytes),
        Some(..=SPARE_COPY_BYTES) => {
            spare = saver.whole(&Located { id, name: Some(name.clone()) }, &held.path)
        }
        _ if kind.is_dir() => _ = saver.note_place(&name.join("name")),
        _ => {}
    }
    Ok(Description::Named(Named {
        path: name.into(),
        flags,
        position,
        stamp,
        spare,
        standard: held.standard,
    }))
}

/// Opens a file with those of its `flags` that say how it is open, rather than what to do when opening it.
pub(super) fn open(path: &Path, flags: i32) -> io::Result<File> {
    let creation =
        libc::O_CREAT | libc::O_EXCL | libc::O_TRUNC | libc::O_TMPFILE & !libc::O_DIRECTORY;
    let flags = OFlag::from_bits_retain(flags & !creation & !libc::O_ASYNC)
        | OFlag::O_CLOEXEC
        | OFlag::O_NOCTTY;
    Ok(nix::fcntl::open(path, flags, Mode::empty())?.into())
}

fn open_at(path: &Path, flags: i32, position: u64) -> io::Result<File> {
    let mut file = open(path, flags)?;
    if position != 0 {
        file.seek(SeekFrom::Start(position))?;
    }
    Ok(file)
}

/// Something to keep a descriptor's number taken, which can be neither read nor written.
pub(super) fn unusable() -> Result<File> {
    open("/dev/null".as_ref(), libc::O_PATH).doing("open /dev/null")
}

pub(super) fn reopen_saved(file: Mappable, flags: i32, position: u64) -> Result<File> {
    let path = match file {
        Mappable::Path(path) => path.into(),
        Mappable::File(file) => path_of(file),
    };
    let flags = flags & !(libc::O_DIRECTORY | libc::O_NOFOLLOW | libc::O_DIRECT);
    open_at(&path, flags, position).doing("open a file restored from the image")
}

/// Hands over the description that a saved file was made with. A memfd that has only that one open for writing
/// can still be executed.
pub(super) fn take_over(mut file: &File, flags: i32, position: u64) -> Result<File> {
    let taken = file.seek(SeekFrom::Start(position)).and_then(|_| file.try_clone());
    with_flags(taken.doing("open a file restored from the image")?, flags & !libc::O_DIRECT)
}

impl Named {
    pub(super) fn reopen(&self, saved: &RestoredFiles, context: &Context) -> Result<File> {
        let path = context.place(&self.path);
        let (now, name, access) =
            (Stamp::at(&path), path.display(), check_access(&path, self.flags));
        if let Some(spare) = self.spare.filter(|_| now != self.stamp || access.is_err())
            && let copy @ Mappable::File(_) = saved.get(spare)?
        {
            if now.is_some() && now != self.stamp {
                context
                    .events
                    .notice(format!("{name} has changed; the job goes on reading the old one"));
            }
            return reopen_saved(copy, self.flags, self.position);
        }
        let file = match (access, self.standard) {
            (Err(error), Some(number)) if error.kind() == io::ErrorKind::PermissionDenied => {
                return self.by_stream(&path, number, context);
            }
            _ if context.would_make(&path) => return unusable(),
            // To open it would break a lease, and to close it tell any watcher that it has been written.
            (access, _) if context.trial => {
                access.and_then(|()| open(&path, libc::O_PATH | self.flags & libc::O_NOFOLLOW))
            }
            _ => open_at(&path, self.flags, self.position),
        };
        let file = file
            .doing(format_args!("open the job's file {name} (if it has moved, use --relocate)"))?;
        let Some((then, now)) = self.stamp.zip(now) else { return Ok(file) };
        let shrunk =
            format!("{name} had {} bytes at the checkpoint, and has {} now", then.bytes, now.bytes);
        if now.bytes < then.bytes && self.flags & libc::O_APPEND != 0 {
            context.events.notice(shrunk);
        } else if now.bytes < then.bytes {
            return Err(JobError::Unfit(format!(
                "{shrunk}; put it back, and redirect with >> rather than >"
            )));
        } else if now != then && self.flags & libc::O_ACCMODE != libc::O_WRONLY {
            context
                .events
                .notice(format!("{name}, which the job reads, has changed since the checkpoint"));
        }
        Ok(file)
    }

    /// This process's own stream, if that is the file at `path`.
    fn same_stream(path: &Path, number: usize) -> Result<Option<File>> {
        let stream = streams::own(number)?;
        let [ours, theirs] =
            [stream.metadata(), path.metadata()].map(|it| it.ok().as_ref().map(FileId::of));
        Ok((ours == theirs).then_some(stream))
    }

    /// For a standard stream that only a launcher can open.
    fn by_stream(&self, path: &Path, number: usize, context: &Context) -> Result<File> {
        let name = path.display();
        match Self::same_stream(path, number)? {
            Some(mut stream) if !context.trial => {
                stream
                    .seek(SeekFrom::Start(self.position))
                    .doing(format_args!("seek in {name}"))?;
                Ok(stream)
            }
            Some(stream) => Ok(stream),
            None if is_writable(self.flags) => {
                context.events.notice(format!("this user may not write {name}, so the job writes to the restart's output instead"));
                streams::own(number)
            }
            None => Err(JobError::Unfit(format!(
                "this user may not read {name}; give it to the restart as its input"
            ))),
        }
    }

    pub(super) fn cut_back(&self, context: &Context) -> Result<()> {
        let path = context.place(&self.path);
        let Some(then) = self.stamp.filter(|_| is_writable(self.flags)) else { return Ok(()) };
        if Stamp::at(&path).is_none_or(|now| now.bytes <= then.bytes) {
            return Ok(());
        }
        let file = match (open(&path, libc::O_WRONLY), self.standard) {
            (Err(error), Some(number)) if error.kind() == io::ErrorKind::PermissionDenied => {
                Self::same_stream(&path, number)?.map(Ok)
            }
            (file, _) => Some(file),
        };
        let cut = file.map_or(Ok(()), |file| file?.set_len(then.bytes));
        cut.doing(format_args!("cut {} back", path.display()))
    }
}
