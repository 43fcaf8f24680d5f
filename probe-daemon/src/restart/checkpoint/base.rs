//! The earlier image that an incremental one builds on.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use xxhash_rust::xxh3::xxh3_128;

use crate::model::{PAGE_SIZE, PageNumber};
use crate::restart::destination::Destination;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{self, Reader, Space};

pub struct Base {
    pub(super) id: u64,
    /// The base, then the images that it builds on in turn.
    chain: Vec<PathBuf>,
    hashes: HashMap<(Space, PageNumber), u128>,
}

impl Base {
    /// Reads all of the image, so that nothing is ever built on a damaged one.
    pub fn read(path: &Path) -> Result<Self> {
        let (image, hashes) = (Reader::open(path)?, Mutex::new(HashMap::new()));
        let id = image.lineage.id;
        let chain = format::load(image, |space, first, bytes| {
            let run: Vec<u128> = bytes.chunks(PAGE_SIZE).map(xxh3_128).collect();
            let pages = (first.0..).map(|page| (space, PageNumber(page)));
            hashes.lock().unwrap_or_else(PoisonError::into_inner).extend(pages.zip(run));
            Ok(())
        })?;
        Ok(Self { id, chain, hashes: hashes.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }

    /// A name to keep the base under when the new image is to take its own.
    pub fn spare_name(&self) -> PathBuf {
        self.chain[0].with_added_extension(format!("{:016x}", self.id))
    }

    pub(super) fn has(&self, space: Space, page: PageNumber) -> bool {
        self.hashes.contains_key(&(space, page))
    }

    pub(super) fn has_same(&self, space: Space, page: PageNumber, bytes: &[u8]) -> bool {
        self.hashes.get(&(space, page)).is_some_and(|&hash| hash == xxh3_128(bytes))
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
