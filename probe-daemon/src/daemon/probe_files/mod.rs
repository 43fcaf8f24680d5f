//! The probes that the daemon keeps, in a folder that only it can enter, and the quotas on them.

mod name;
mod recovery;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

pub use recovery::{reconcile, scan};

use super::lock;
use super::protocol::{self, Job, StoredProbe};
use super::refusal::Refusal;
use super::store::Store;
use crate::image::Size;

/// What a file costs besides its bytes, so that a quota also bounds the number of files.
const FILE_OVERHEAD: u64 = 4096;

/// Whose quota a probe counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Account {
    User(u32),
    Rules,
}

impl Account {
    fn of(probe: &StoredProbe) -> Self {
        if probe.rule.is_some() { Self::Rules } else { Self::User(probe.owner) }
    }
}

pub struct ProbeFiles {
    folder: PathBuf,
    /// Includes files that are still being written.
    used: Mutex<HashMap<Account, u64>>,
}

impl ProbeFiles {
    pub fn new(folder: &Path, kept: &[StoredProbe]) -> Self {
        let mut used = HashMap::new();
        for probe in kept {
            *used.entry(Account::of(probe)).or_default() += probe.bytes + FILE_OVERHEAD;
        }
        Self { folder: folder.into(), used: used.into() }
    }

    /// The size of the largest probe that would still fit in `account`.
    pub fn room(&self, account: Account, quota: u64) -> u64 {
        quota.saturating_sub(lock(&self.used).get(&account).unwrap_or(&0) + FILE_OVERHEAD)
    }

    pub fn total_used(&self) -> u64 {
        lock(&self.used).values().sum()
    }

    pub fn read(&self, probe: &StoredProbe) -> io::Result<File> {
        File::open(self.folder.join(&probe.file))
    }

    /// Starts a probe for `owner`: an upload, or the output of `job`.
    pub fn receive(
        &self,
        owner: u32,
        job: Option<&Job>,
        quota: u64,
    ) -> Result<PendingProbe<'_>, Refusal> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(name::UNFINISHED).rand_bytes(name::KEY_LETTERS);
        let (file, path) = builder.tempfile_in(&self.folder)?.into_parts();
        let probe = StoredProbe {
            id: 0,
            owner,
            job: job.map(|job| job.id),
            rule: job.and_then(|job| job.rule.clone()),
            bytes: 0,
            created: protocol::now(),
            file: path.file_name().unwrap_or_default().to_string_lossy().into(),
        };
        let mut reservation =
            Reservation { files: self, account: Account::of(&probe), quota, bytes: 0 };
        reservation.add(FILE_OVERHEAD)?;
        Ok(PendingProbe { probe, file: file.into(), path, reservation })
    }

    pub fn remove(&self, probe: &StoredProbe, store: &Store) -> Result<(), Refusal> {
        // The file goes first: on a full disk, that makes the room to delete its row.
        match fs::remove_file(self.folder.join(&probe.file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => store.delete_probe(probe.id)?,
        }
        self.release(Account::of(probe), probe.bytes + FILE_OVERHEAD);
        Ok(())
    }

    fn release(&self, account: Account, bytes: u64) {
        lock(&self.used).entry(account).and_modify(|used| *used = used.saturating_sub(bytes));
    }
}

/// Part of a quota, given back when dropped.
struct Reservation<'a> {
    files: &'a ProbeFiles,
    account: Account,
    quota: u64,
    bytes: u64,
}

impl Reservation<'_> {
    fn add(&mut self, bytes: u64) -> Result<(), Refusal> {
        let mut accounts = lock(&self.files.used);
        let used = accounts.entry(self.account).or_default();
        if *used + bytes > self.quota {
            return Err(Refusal::NoSpace(format!(
                "the probe does not fit in the quota of {}; delete some with `probe jobs discard`",
                Size(self.quota)
            )));
        }
        *used += bytes;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.files.release(self.account, self.bytes);
    }
}

/// A probe that is still being written. Dropped without [`keep`](Self::keep), it leaves nothing behind.
pub struct PendingProbe<'a> {
    probe: StoredProbe,
    file: tokio::fs::File,
    path: TempPath,
    reservation: Reservation<'a>,
}

impl PendingProbe<'_> {
    pub fn is_empty(&self) -> bool {
        self.probe.bytes == 0
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.reservation.add(bytes.len() as u64)?;
        self.probe.bytes += bytes.len() as u64;
        Ok(self.file.write_all(bytes).await?)
    }

    /// Puts the file on the disk under a name that tells its owner, and only then lists it.
    pub async fn keep(mut self, store: &Store) -> Result<StoredProbe, Refusal> {
        self.file.flush().await?;
        self.file.sync_all().await?;
        let folder = &self.reservation.files.folder;
        self.probe.id = store.new_probe_id();
        self.probe.file = name::of(&self.probe);
        let path = folder.join(&self.probe.file);
        self.path.persist_noclobber(&path).map_err(io::Error::from)?;
        let mut unlisted = TempPath::try_from_path(path)?;
        tokio::fs::File::open(folder).await?.sync_all().await?;
        store.save_probe(&self.probe)?;
        unlisted.disable_cleanup(true);
        self.reservation.bytes = 0;
        Ok(self.probe)
    }
}
