//! Lets the writers of one path take turns.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::folder_of;

/// An empty, hidden file beside the path. One that a killed holder left is removed by the next.
pub(crate) struct PathLock {
    name: PathBuf,
    _file: File,
}

impl PathLock {
    /// `None` while another process holds the lock.
    pub fn try_beside(path: &Path) -> io::Result<Option<Self>> {
        let path = path.canonicalize().unwrap_or(path.into());
        let mut name = OsString::from(".");
        name.extend([path.file_name().unwrap_or_default(), ".lock".as_ref()]);
        let name = folder_of(&path).join(name);
        let mut options = File::options();
        options.create(true).write(true).mode(0o600);
        let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&name)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return fs::remove_file(name).and(Err(error)),
        }
        // The last holder may have removed the file since it was opened here.
        let inode = file.metadata()?.ino();
        let is_current = name.metadata().is_ok_and(|named| named.ino() == inode);
        Ok(is_current.then(|| Self { name, _file: file }))
    }
}

impl Drop for PathLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holds_it_at_a_time_and_nothing_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let lock = |name| PathLock::try_beside(&folder.path().join(name)).unwrap();
        let first = lock("a");
        assert_eq!(
            [first.is_some(), lock("a").is_some(), lock("b").is_some()],
            [true, false, true]
        );
        drop(first);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
