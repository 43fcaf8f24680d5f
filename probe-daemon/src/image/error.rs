//! Why a probe cannot be read or written.

use std::io;

use super::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty, not a probe; `probe record` makes one")]
    Empty,
    #[error("it is not a probe file; `probe record` makes one")]
    Foreign,
    #[error(
        "it has the newer format version {0}, and this Probe reads up to version {FORMAT_VERSION}; upgrade Probe"
    )]
    Newer(u32),
    #[error("it is truncated: it ends before its manifest does; copy it again")]
    Truncated,
    #[error("it is corrupt: {0}; copy or record it again")]
    Corrupt(String),
    #[error("it has {found} {what}, and the limit is {limit}")]
    Limit { what: &'static str, found: u64, limit: u64 },
    #[error(
        "cannot keep windows in {folder}: {0}; set TMPDIR to a folder with room",
        folder = std::env::temp_dir().display()
    )]
    Scratch(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(super) fn corrupt(what: impl ToString) -> Self {
        Self::Corrupt(what.to_string())
    }
}

/// Fails with [`Error::Corrupt`] unless `holds`.
pub(super) fn ensure(holds: bool, otherwise: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::corrupt(otherwise)) }
}
