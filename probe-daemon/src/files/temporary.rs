//! A file that is to get its name later, and leaves nothing behind for good if its writer is killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use tempfile::{Builder, NamedTempFile};

use super::{folder_of, path_of};
use crate::sys::fault;

const PREFIX: &str = ".probe-partial-";

pub(super) enum Temporary {
    /// The kernel frees it when it is closed.
    Unnamed(File),
    /// For a file system without `O_TMPFILE`, such as NFS. It is locked for as long as its writer lives.
    Hidden(NamedTempFile),
}

impl Temporary {
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
        match options.open(folder) {
            Ok(file) if !fault::without("tmpfile") => Ok(Self::Unnamed(file)),
            _ => {
                remove_abandoned(folder);
                loop {
                    let file = Builder::new().prefix(PREFIX).tempfile_in(folder)?;
                    // Where there are no locks, nothing counts as abandoned.
                    let _ = file.as_file().lock();
                    // Until it was locked, another writer may have taken it for abandoned.
                    if file.path().try_exists()? {
                        return Ok(Self::Hidden(file));
                    }
                }
            }
        }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Unnamed(file) => file,
            Self::Hidden(file) => file.as_file(),
        }
    }

    pub fn rename_to(self, path: &Path) -> io::Result<()> {
        match self {
            // A link cannot replace a file, so it gets a passing name first.
            Self::Unnamed(file) => {
                let follow = AtFlags::AT_SYMLINK_FOLLOW;
                let link =
                    |name: &Path| Ok(linkat(AT_FDCWD, &path_of(&file), AT_FDCWD, name, follow)?);
                Ok(Builder::new().prefix(PREFIX).make_in(folder_of(path), link)?.persist(path)?)
            }
            Self::Hidden(file) => Ok(file.persist(path).map(drop)?),
        }
    }
}

/// Removes the hidden files whose writers have died.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|file| file.is_file());
        if is_ours
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hidden_file_that_nobody_is_writing_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [&format!("{PREFIX}dead"), &format!("{PREFIX}live"), "other"]
            .map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "some").unwrap());
        let live = File::open(&paths[1]).unwrap();
        live.lock().unwrap();
        remove_abandoned(folder.path());
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}
