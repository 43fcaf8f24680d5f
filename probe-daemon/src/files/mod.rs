//! Writes a file so that its name only ever shows the old contents or all of the new.

mod lock;
mod temporary;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

pub(crate) use self::lock::PathLock;
use self::temporary::Temporary;
use crate::sys::descriptor::start_writeback;

/// The disk works while a large file is still being written, so that little is left for the commit.
const WRITEBACK_BYTES: usize = 32 << 20;

/// A file being written, readable by its owner alone. Dropped without [`commit`](Self::commit), it leaves nothing behind.
///
/// A path that names a device or a pipe is written directly, since renaming would replace it.
pub struct PendingFile {
    path: PathBuf,
    sink: Sink,
    /// The bytes written since the disk was last set to work.
    waiting: usize,
}

enum Sink {
    Temporary(Temporary),
    Direct(File),
}

/// A path that opens the same file as `file` again, even if that has no name.
pub(crate) fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where Probe keeps this user's own state.
pub fn state_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(given.or_else(|| Some(crate::sys::accounts::home()?.join(".local/state")))?.join("probe"))
}

fn naming(path: &Path, error: io::Error) -> io::Error {
    let cause = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "the disk is full; free some space or choose another path".into()
        }
        io::ErrorKind::NotFound => {
            "its folder does not exist; create it or choose another path".into()
        }
        io::ErrorKind::PermissionDenied => {
            "permission denied; choose a path that you may write".into()
        }
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot write {}: {cause}", path.display()))
}

impl PendingFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = path.metadata();
        // Renaming onto a link, such as `/dev/stdout`, would replace the link.
        let linked = (existing.as_ref().is_ok_and(|it| it.is_file()) && path.is_symlink())
            .then(|| path.canonicalize().map_err(|error| naming(path, error)))
            .transpose()?;
        let path = linked.as_deref().unwrap_or(path);
        let sink = match existing {
            Ok(existing) if !existing.is_file() => {
                File::options().write(true).open(path).map(Sink::Direct)
            }
            _ => Temporary::create_in(folder_of(path)).map(Sink::Temporary),
        };
        Ok(Self { path: path.into(), sink: sink.map_err(|error| naming(path, error))?, waiting: 0 })
    }

    pub fn file(&self) -> &File {
        match &self.sink {
            Sink::Temporary(temporary) => temporary.file(),
            Sink::Direct(file) => file,
        }
    }

    /// Puts the contents on disk, then gives them the name.
    pub fn commit(self) -> io::Result<()> {
        let Sink::Temporary(temporary) = self.sink else { return Ok(()) };
        let commit = || {
            temporary.file().sync_all()?;
            temporary.rename_to(&self.path)?;
            File::open(folder_of(&self.path))?.sync_all()
        };
        commit().map_err(|error| naming(&self.path, error))
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file().write(bytes).map_err(|error| naming(&self.path, error))?;
        self.waiting += written;
        if self.waiting >= WRITEBACK_BYTES {
            self.waiting = 0;
            start_writeback(self.file());
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_followed_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        std::fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink("file", &link).unwrap();
        let mut pending = PendingFile::create(&link).unwrap();
        pending.write_all(b"new").unwrap();
        pending.commit().unwrap();
        assert!(link.is_symlink());
        assert_eq!(std::fs::read(file).unwrap(), b"new");
    }
}
