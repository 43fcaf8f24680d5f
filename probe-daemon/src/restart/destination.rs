//! Where an image goes, and what becomes of a file that is already there.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::error::{Doing, JobError, Result};
use crate::events::Subscriber;
use crate::files::{PathLock, PendingFile};
use crate::sys::relay;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Existing {
    #[default]
    Replace,
    Refuse,
    /// Keep it under this name.
    KeepAs(PathBuf),
    /// Keep it under its name with `.~N~` added.
    KeepNumbered,
}

/// Nothing that was at the destination changes until the image is complete and on disk.
pub enum Destination {
    File { path: PathBuf, pending: PendingFile, existing: Existing },
    Stream(File),
}

impl Destination {
    pub fn file(path: &Path, existing: Existing) -> Result<Self> {
        if existing == Existing::Refuse && path.exists() {
            return Err(nix::Error::EEXIST).doing(format_args!("write {}", path.display()));
        }
        let pending = PendingFile::create(path).map_err(JobError::Output)?;
        Ok(Self::File { path: path.into(), pending, existing })
    }

    /// Takes away even its owner's right to write the image.
    pub fn make_read_only(&self) -> Result<()> {
        match self {
            Self::File { pending, .. } if pending.file().metadata().is_ok_and(|m| m.is_file()) => {
                pending
                    .file()
                    .set_permissions(Permissions::from_mode(0o400))
                    .doing("protect the image")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Stream(_) => None,
        }
    }

    pub(super) fn handle(&self) -> &File {
        match self {
            Self::File { pending, .. } => pending.file(),
            Self::Stream(file) => file,
        }
    }

    /// The name that the file now at the destination will be kept under, if that is known.
    pub(super) fn kept_as(&self) -> Option<&Path> {
        match self {
            Self::File { existing: Existing::KeepAs(name), .. } => Some(name),
            _ => None,
        }
    }

    pub(super) fn commit(self) -> Result<()> {
        match self {
            Self::File { path, pending, existing } => {
                keep(&path, &existing).doing(format_args!("keep the old {}", path.display()))?;
                pending.commit().map_err(JobError::Output)
            }
            Self::Stream(file) if file.metadata().is_ok_and(|metadata| metadata.is_file()) => {
                file.sync_all().doing("put the image on disk")
            }
            Self::Stream(_) => Ok(()),
        }
    }
}

/// Waits until no other checkpoint is writing an image at `path`, and keeps others waiting until the result is dropped.
/// `None` where there are no locks, or the path is no place for a file.
pub(crate) fn lock_image(path: &Path, events: &dyn Subscriber) -> Result<Option<PathLock>> {
    for attempt in (0..).take_while(|_| path.metadata().ok().is_none_or(|it| it.is_file())) {
        match PathLock::try_beside(path) {
            Ok(None) if events.cancelled() || relay::asked_to_stop() => {
                return Err(JobError::Cancelled);
            }
            Ok(None) if attempt == 0 => {
                events.notice(format!("waiting for another checkpoint to {}", path.display()))
            }
            Ok(None) => std::thread::sleep(std::time::Duration::from_millis(20)),
            lock => return Ok(lock.ok().flatten()),
        }
    }
    Ok(None)
}

/// Gives the old file a second name, so that there is no moment at which the first names nothing.
fn keep(path: &Path, existing: &Existing) -> io::Result<()> {
    let numbered = |number: u32| path.with_added_extension(format!("~{number}~"));
    let name = match existing {
        _ if !path.is_file() => return Ok(()),
        Existing::Replace => return Ok(()),
        Existing::Refuse => return Err(io::ErrorKind::AlreadyExists.into()),
        Existing::KeepAs(name) => name.clone(),
        Existing::KeepNumbered => {
            (1..).map(numbered).find(|name| !name.exists()).unwrap_or_default()
        }
    };
    let identity = |file: Metadata| (file.dev(), file.ino());
    if name.symlink_metadata().ok().map(identity) == Some(identity(path.metadata()?)) {
        return Ok(());
    }
    // An older backup makes way.
    let _ = fs::remove_file(&name);
    fs::hard_link(path, &name).or_else(|_| fs::rename(path, &name))
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File { pending, .. } => pending.write(bytes),
            Self::Stream(file) => file.write(bytes).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot write the image: {error}"))
            }),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_old_image_keeps_its_name_when_it_replaces_a_backup() {
    let folder = tempfile::tempdir().unwrap();
    let [image, backup] = ["image", "backup"].map(|name| folder.path().join(name));
    fs::write(&image, "old").unwrap();
    fs::write(&backup, "older").unwrap();
    for name in [&backup, &image] {
        keep(&image, &Existing::KeepAs(name.clone())).unwrap();
        assert_eq!([&image, &backup].map(|path| fs::read_to_string(path).unwrap()), ["old"; 2]);
    }
}
