//! Regular files, directories and the harmless devices.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::survey::Held;
use super::{Description, is_writable};
use crate::events::Subscriber;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::attempt;
use crate::restart::paths::{Relocation, Stamp, is_deleted, relocated};
use crate::restart::proc::Fields;
use crate::restart::rebuild::Blank;
use crate::restart::state::saved_files::{FileSaver, RestoredFiles};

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
}

/// A file under `/proc` that describes a process of the job, and so exists only once that process does.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProcFile {
    path: OsString,
    flags: i32,
    position: u64,
}

pub(super) fn save(held: &Held, job: &[Pid], saver: &mut FileSaver) -> Result<Description> {
    let (flags, position) = (held.flags, held.info.number("pos", 10));
    let kind = held.metadata.file_type();
    let stateless = kind.is_char_device() && STATELESS_DEVICES.contains(&held.metadata.rdev());
    if (kind.is_char_device() || kind.is_block_device()) && !stateless {
        return Err(held.refusal("a device"));
    }
    if let Some(path) = own_proc_path(held.path.as_ref(), job) {
        return Ok(Description::Proc(ProcFile { path: path.into(), flags, position }));
    }
    if is_deleted(&held.path) {
        if !kind.is_file() {
            return Err(held.refusal("a directory that has been removed"));
        }
        return Ok(Description::Saved {
            file: saver.whole(&held.path, &held.file)?,
            flags,
            position,
        });
    }
    let of_kernel = ["/proc", "/sys"].iter().any(|root| Path::new(&held.path).starts_with(root));
    let stamp = (kind.is_file() && !of_kernel).then(|| Stamp::of(&held.metadata));
    let small_input = stamp.is_some_and(|stamp| stamp.bytes <= SPARE_COPY_BYTES)
        && flags & libc::O_PATH == 0
        && !saver.is_written(&held.path);
    // The job may have been handed a file that it could not open itself.
    let spare = small_input.then(|| saver.whole(&held.path, &held.file).ok()).flatten();
    Ok(Description::Named(Named { path: held.path.clone(), flags, position, stamp, spare }))
}

/// A path under `/proc/PID` for a process of the job, with the ids that the job itself sees.
fn own_proc_path(path: &Path, job: &[Pid]) -> Option<PathBuf> {
    let mut parts = path.strip_prefix("/proc").ok()?.components();
    let id = |part: Component| part.as_os_str().to_str()?.parse::<i32>().ok();
    let named = id(parts.next()?)?;
    // The path has our ids or the job's, depending on which `/proc` the job opened it in.
    let own_id = |pid: &Pid| Fields::status(*pid).ok().map(|status| status.own_id("NSpid"));
    let (_, own) = job
        .iter()
        .filter_map(|pid| Some((pid.as_raw(), own_id(pid)?)))
        .find(|ids| named == ids.0 || named == ids.1)?;
    Some(Path::new("/proc").join(own.to_string()).join(parts))
}

/// The flags that say what to do when opening, rather than how the file is open.
fn lasting(flags: i32) -> i32 {
    let creation =
        libc::O_CREAT | libc::O_EXCL | libc::O_TRUNC | libc::O_TMPFILE & !libc::O_DIRECTORY;
    flags & !creation
}

pub(super) fn open(path: &Path, flags: i32) -> io::Result<File> {
    let flags = OFlag::from_bits_retain(lasting(flags)) | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
    Ok(nix::fcntl::open(path, flags, Mode::empty())?.into())
}

fn open_at(path: &Path, flags: i32, position: u64) -> io::Result<File> {
    let mut file = open(path, flags)?;
    if position != 0 {
        file.seek(SeekFrom::Start(position))?;
    }
    Ok(file)
}

pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Something to keep a descriptor's number taken, which can be neither read nor written.
pub(super) fn unusable() -> Result<File> {
    open("/dev/null".as_ref(), libc::O_PATH).doing("open /dev/null")
}

pub(super) fn reopen_saved(file: &File, flags: i32, position: u64) -> Result<File> {
    let flags = flags & !(libc::O_DIRECTORY | libc::O_NOFOLLOW | libc::O_DIRECT);
    open_at(&path_of(file), flags, position).doing("open a file restored from the image")
}

impl Named {
    pub(super) fn reopen(
        &self,
        saved: &RestoredFiles,
        relocations: &[Relocation],
        events: &dyn Subscriber,
    ) -> Result<File> {
        let path = relocated(&self.path, relocations);
        let (now, name) = (Stamp::at(&path), path.display());
        if let Some(spare) = self.spare.filter(|_| now != self.stamp) {
            if now.is_some() {
                events.notice(format!("{name} has changed; the job goes on reading the old one"));
            }
            return reopen_saved(saved.get(spare)?, self.flags, self.position);
        }
        let file = open_at(&path, self.flags, self.position)
            .doing(format_args!("open the job's file {name} (if it has moved, use --relocate)"))?;
        let Some((then, now)) = self.stamp.zip(now) else { return Ok(file) };
        let shrunk =
            format!("{name} had {} bytes at the checkpoint, and has {} now", then.bytes, now.bytes);
        if now.bytes < then.bytes && self.flags & libc::O_APPEND != 0 {
            events.notice(shrunk);
        } else if now.bytes < then.bytes {
            return Err(JobError::Unfit(format!(
                "{shrunk}; put it back, and redirect with >> rather than >"
            )));
        } else if now != then && self.flags & libc::O_ACCMODE != libc::O_WRONLY {
            events.notice(format!("{name}, which the job reads, has changed since the checkpoint"));
        }
        Ok(file)
    }

    pub(super) fn cut_back(&self, file: &File) -> Result<()> {
        let Some(then) = self.stamp.filter(|_| is_writable(self.flags)) else { return Ok(()) };
        let cut =
            || if file.metadata()?.len() > then.bytes { file.set_len(then.bytes) } else { Ok(()) };
        cut().doing(format_args!("cut {} back", self.path.display()))
    }
}

impl ProcFile {
    pub fn open_in(&self, blank: &mut Blank) -> Result<RawFd> {
        let fd = attempt!(blank, SYS_open, blank.put_text(&self.path)?, lasting(self.flags))
            .doing(format_args!("open the job's file {}", self.path.display()))?;
        let _ = attempt!(blank, SYS_lseek, fd, self.position, libc::SEEK_SET);
        Ok(fd as RawFd)
    }
}
