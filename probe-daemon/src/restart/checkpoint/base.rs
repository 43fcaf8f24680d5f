//! The earlier image that an incremental one builds on.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use xxhash_rust::xxh3::xxh3_128;

use crate::model::{PAGE_SIZE, PageNumber};
use crate::restart::destination::Destination;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{Loader, Reader, Run, Space, kept_name};
use crate::sys::headroom::Headroom;

/// Hashes are kept for so many consecutive pages together, which makes them 0.4 % of the job's size.
const GROUP_PAGES: u64 = 64;
/// The free memory is checked each time that so many groups have been added.
const GROUPS_PER_CHECK: usize = 4096;

/// 0 stands for a page that the base lacks.
type Hashes = HashMap<(Space, u64), Box<[u128; GROUP_PAGES as usize]>>;

pub struct Base {
    pub(super) id: u64,
    /// The base, then the images that it builds on in turn.
    chain: Vec<PathBuf>,
    hashes: Hashes,
}

impl Base {
    /// Reads all of the image, so that nothing is ever built on a damaged one.
    pub fn read(path: &Path) -> Result<Self> {
        let (image, hashes) = (Reader::open(path)?, Mutex::new(Hashes::new()));
        let (id, headroom) = (image.lineage.id, Headroom::of(nix::unistd::Pid::this()));
        let chain = Loader::new(image).rest(|space, first, run| {
            let Run::Stored(bytes) = run else { return Ok(()) };
            let run: Vec<u128> = bytes.chunks(PAGE_SIZE).map(xxh3_128).collect();
            let mut hashes = hashes.lock().unwrap_or_else(PoisonError::into_inner);
            let checks = hashes.len() / GROUPS_PER_CHECK;
            for (page, hash) in (first.0..).zip(run) {
                let group =
                    hashes.entry((space, page / GROUP_PAGES)).or_insert_with(|| Box::new([0; _]));
                group[(page % GROUP_PAGES) as usize] = hash;
            }
            if hashes.len() / GROUPS_PER_CHECK > checks && headroom.free() < super::RESERVE_BYTES {
                let action =
                    format_args!("build on {} (a full checkpoint needs less)", path.display());
                return Err(nix::Error::ENOMEM).doing(action);
            }
            Ok(())
        })?;
        Ok(Self { id, chain, hashes: hashes.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }

    /// A name to keep the base under when the new image is to take its own.
    pub fn spare_name(&self) -> PathBuf {
        kept_name(&self.chain[0], self.id)
    }

    fn hash(&self, space: Space, page: PageNumber) -> Option<u128> {
        let group = self.hashes.get(&(space, page.0 / GROUP_PAGES))?;
        Some(group[(page.0 % GROUP_PAGES) as usize]).filter(|&hash| hash != 0)
    }

    pub(super) fn has(&self, space: Space, page: PageNumber) -> bool {
        self.hash(space, page).is_some()
    }

    pub(super) fn has_same(&self, space: Space, page: PageNumber, bytes: &[u8]) -> bool {
        self.hash(space, page).is_some_and(|hash| hash == xxh3_128(bytes))
    }

    /// Fails if another checkpoint has replaced the base since it was read.
    pub(super) fn confirm(&self) -> Result<()> {
        if Reader::open(&self.chain[0])?.lineage.id == self.id {
            return Ok(());
        }
        let (image, why) = (
            self.chain[0].display().to_string(),
            "another checkpoint has replaced it meanwhile; try again",
        );
        Err(JobError::Unreadable { image, why: why.into() })
    }

    /// What an image at `destination` is to call its base: a bare name if they are in one folder,
    /// so that the folder can move.
    pub(super) fn name_from(&self, destination: &Destination) -> Result<OsString> {
        let real = |path: &Path| path.canonicalize().ok();
        let replaced = destination.path().and_then(real);
        let base = match self
            .chain
            .iter()
            .position(|image| replaced.is_some() && real(image) == replaced)
        {
            None => real(&self.chain[0]),
            Some(0) if destination.kept_as().is_some() => destination.kept_as().map(Path::to_owned),
            Some(index) => {
                let (image, why) = (
                    self.chain[index].display().to_string(),
                    "the new image would replace it, yet need it; choose another name",
                );
                return Err(JobError::BadImage { image, why: why.into() });
            }
        };
        let base = std::path::absolute(base.unwrap_or_default()).doing("find the base image")?;
        let folder = |path: &Path| real(std::path::absolute(path).ok()?.parent()?);
        let beside = destination.path().and_then(folder) == folder(&base);
        Ok(base.file_name().filter(|_| beside).unwrap_or(base.as_os_str()).into())
    }
}
