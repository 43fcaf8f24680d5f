//! The file that goes with an image, and holds the job's own files as they were at that checkpoint.
//!
//! It is one zstd frame with a checksum. In it are a header and the list of entries, both in CBOR, and then the
//! contents of the regular files, in the list's order.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::{PendingFile, folder_of};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::paths::{FileId, Stamp};

const VERSION: u32 = 1;
/// A run of zeros this long comes back as a hole.
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Entry {
    path: OsString,
    mode: u32,
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Folder,
    File(Stamp),
    /// A further name of a file that is earlier in the list.
    HardLink(OsString),
    Link(OsString),
    Fifo,
}

/// Sockets are left out: those that the job listens on are in its image.
fn entries(files: &[(PathBuf, Metadata)]) -> Result<Vec<Entry>> {
    let (mut entries, mut names) = (Vec::new(), HashMap::new());
    for (path, file) in files {
        let kind = match file.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_fifo() => Kind::Fifo,
            kind if kind.is_symlink() => {
                Kind::Link(path.read_link().doing(format_args!("read {}", path.display()))?.into())
            }
            kind if kind.is_file() => match *names.entry(FileId::of(file)).or_insert(path) {
                first if first == path => Kind::File(Stamp::of(file)),
                first => Kind::HardLink(first.into()),
            },
            _ => continue,
        };
        entries.push(Entry { path: path.into(), mode: file.mode() & 0o7777, kind });
    }
    Ok(entries)
}

fn copy(path: &Path, bytes: u64, to: &mut impl Write) -> io::Result<()> {
    let copied = io::copy(&mut File::open(path)?.take(bytes), to)?;
    (copied == bytes).then_some(()).ok_or_else(|| io::Error::other("it shrank meanwhile"))
}

pub(super) fn write(
    path: &Path,
    header: &impl Serialize,
    files: &[(PathBuf, Metadata)],
) -> Result<()> {
    let entries = entries(files)?;
    let start = || {
        let mut packer = zstd::Encoder::new(PendingFile::create(path)?, 1)?;
        packer.include_checksum(true)?;
        ciborium::into_writer(&VERSION, &mut packer).map_err(io::Error::other)?;
        ciborium::into_writer(&(header, &entries), &mut packer).map_err(io::Error::other)?;
        Ok(packer)
    };
    let mut packer = start().map_err(JobError::Output)?;
    for entry in &entries {
        if let Kind::File(stamp) = entry.kind {
            copy(entry.path.as_ref(), stamp.bytes, &mut packer)
                .doing(format_args!("keep {} with the checkpoint", entry.path.display()))?;
        }
    }
    packer.finish().and_then(PendingFile::commit).map_err(JobError::Output)
}

/// An archive whose list has been read.
pub(super) struct Archive {
    entries: Vec<Entry>,
    contents: zstd::Decoder<'static, BufReader<File>>,
}

fn decode<T: DeserializeOwned>(from: impl Read) -> io::Result<T> {
    ciborium::from_reader(from).map_err(|error| match error {
        ciborium::de::Error::Io(error) => error,
        _ => io::Error::other("its header makes no sense"),
    })
}

impl Archive {
    /// Reads it to its end first, so that no file is put back from one that is damaged.
    pub fn open<H: DeserializeOwned>(path: &Path) -> Result<(H, Self)> {
        let open = || {
            io::copy(&mut zstd::Decoder::new(File::open(path)?)?, &mut io::sink())?;
            let mut contents = zstd::Decoder::new(File::open(path)?)?;
            if decode::<u32>(&mut contents)? != VERSION {
                return Err(io::Error::new(io::ErrorKind::Unsupported, "a later Probe wrote it"));
            }
            let (header, entries) = decode(&mut contents)?;
            Ok((header, Self { entries, contents }))
        };
        open().map_err(|error: io::Error| {
            let image = path.display().to_string();
            match (error.kind(), error.raw_os_error()) {
                (io::ErrorKind::NotFound, _) => {
                    JobError::BadImage { image, why: "there is no such file".into() }
                }
                (io::ErrorKind::Unsupported, _) | (_, Some(_)) => {
                    JobError::Unreadable { image, why: error.to_string() }
                }
                _ => JobError::BadImage { image, why: format!("it is damaged: {error}") },
            }
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().map(|entry| entry.path.as_ref())
    }

    /// Puts each entry back, in place of whatever has its name.
    pub fn unpack(mut self) -> Result<()> {
        let restoring = |entry: &Entry| format!("put {} back", entry.path.display());
        for entry in &self.entries {
            entry.restore(&mut self.contents).doing(restoring(entry))?;
        }
        // A folder may be read-only, so it gets its mode after its contents.
        let folders = self.entries.iter().rev().filter(|it| matches!(it.kind, Kind::Folder));
        folders.for_each(|folder| _ = folder.set_mode());
        Ok(())
    }
}

/// Removes a file, or a folder with all in it.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(file) if file.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn fill(mut file: &File, stamp: Stamp, contents: &mut impl Read) -> io::Result<()> {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    let mut buffer = vec![0; BLOCK_BYTES];
    for start in (0..stamp.bytes).step_by(BLOCK_BYTES) {
        let block = &mut buffer[..(stamp.bytes - start).min(BLOCK_BYTES as u64) as usize];
        contents.read_exact(block)?;
        if *block != ZEROS[..block.len()] {
            file.seek(SeekFrom::Start(start))?;
            file.write_all(block)?;
        }
    }
    file.set_len(stamp.bytes)?;
    file.set_modified(stamp.modified())
}

impl Entry {
    fn set_mode(&self) -> io::Result<()> {
        fs::set_permissions(&self.path, Permissions::from_mode(self.mode))
    }

    fn is_in_place(&self, now: &Metadata) -> bool {
        let path = Path::new(&self.path);
        match &self.kind {
            Kind::Folder => now.is_dir(),
            // Where times are coarse, a change just after the checkpoint would leave the time as it was.
            Kind::File(stamp) => now.is_file() && Stamp::of(now) == *stamp && now.mtime_nsec() != 0,
            Kind::HardLink(first) => {
                fs::metadata(first).is_ok_and(|first| FileId::of(&first) == FileId::of(now))
            }
            Kind::Link(target) => path.read_link().is_ok_and(|now| now == *target),
            Kind::Fifo => now.file_type().is_fifo(),
        }
    }

    fn restore(&self, contents: &mut impl Read) -> io::Result<()> {
        let path = Path::new(&self.path);
        if path.symlink_metadata().is_ok_and(|now| self.is_in_place(&now)) {
            let bytes = if let Kind::File(stamp) = self.kind { stamp.bytes } else { 0 };
            return io::copy(&mut contents.take(bytes), &mut io::sink()).map(drop);
        }
        remove(path)?;
        fs::create_dir_all(folder_of(path))?;
        match &self.kind {
            Kind::Folder => return fs::create_dir(path),
            Kind::HardLink(first) => return fs::hard_link(first, path),
            Kind::Link(target) => return symlink(target, path),
            Kind::File(stamp) => {
                let file = File::create_new(path)?;
                self.set_mode()?;
                return fill(&file, *stamp, contents);
            }
            Kind::Fifo => mkfifo(path, Mode::empty())?,
        }
        self.set_mode()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tree::{Links, walk};
    use super::*;

    #[test]
    fn every_kind_of_entry_comes_back_and_damage_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let data = [vec![0; 3 * BLOCK_BYTES], b"middle".into(), vec![0; BLOCK_BYTES]].concat();
        fs::create_dir_all(at("top/empty")).unwrap();
        fs::write(at("top/data"), &data).unwrap();
        fs::set_permissions(at("top/data"), Permissions::from_mode(0o500)).unwrap();
        fs::hard_link(at("top/data"), at("top/same")).unwrap();
        symlink("nowhere", at("top/link")).unwrap();
        mkfifo(&at("top/fifo"), Mode::S_IRWXU).unwrap();
        let stamp = Stamp::at(at("top/data"));
        write(&at("archive"), &7, &walk(&at("top"), Links::Keep, &|_, _| false).unwrap()).unwrap();

        remove(&at("top")).unwrap();
        let (header, archive) = Archive::open::<u8>(&at("archive")).unwrap();
        archive.unpack().unwrap();
        let file = at("top/same").metadata().unwrap();
        assert_eq!((header, file.nlink(), file.mode() & 0o777), (7, 2, 0o500));
        assert_eq!((fs::read(at("top/data")).unwrap(), Stamp::at(at("top/data"))), (data, stamp));
        assert_eq!(at("top/link").read_link().unwrap(), Path::new("nowhere"));
        assert!(
            at("top/empty").is_dir() && at("top/fifo").metadata().unwrap().file_type().is_fifo()
        );

        let whole = fs::read(at("archive")).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped, &whole[..whole.len() - 1], &[]] {
            fs::write(at("archive"), damaged).unwrap();
            assert!(matches!(Archive::open::<u8>(&at("archive")), Err(JobError::BadImage { .. })));
        }
    }
}
