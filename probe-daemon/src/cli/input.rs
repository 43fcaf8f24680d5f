//! Opens the probe or the descriptor that a command names.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, RawFd};
use std::path::Path;

use anyhow::Context;

use crate::image::Reader;
use crate::sys::descriptor;

/// The context for an error in reading the probe at `path`.
pub fn cannot_read(path: &Path) -> String {
    if path == "-" { "cannot read stdin".into() } else { format!("cannot read {}", path.display()) }
}

/// Opens the probe at `path`, or on stdin for `-`.
pub fn open_probe(path: &Path) -> anyhow::Result<Reader<Box<dyn Read + Send>>> {
    let open = || {
        let input: Box<dyn Read + Send> = if path == "-" {
            anyhow::ensure!(!io::stdin().is_terminal(), "it is a terminal; pipe a probe into it");
            Box::new(io::stdin())
        } else {
            anyhow::ensure!(!path.is_dir(), "it is a folder, not a probe file");
            Box::new(File::open(path)?)
        };
        Ok(Reader::open(input)?)
    };
    open().with_context(|| cannot_read(path))
}

pub fn digest_of_file(path: &Path) -> anyhow::Result<String> {
    let digest = File::open(path).and_then(crate::fleet::digest);
    digest.with_context(|| format!("cannot read {}", path.display()))
}

/// A descriptor that this process was started with.
pub fn inherited(fd: RawFd) -> io::Result<File> {
    match fd {
        0 => io::stdin().as_fd().try_clone_to_owned(),
        1 => io::stdout().as_fd().try_clone_to_owned(),
        2 => io::stderr().as_fd().try_clone_to_owned(),
        _ => descriptor::adopt(fd),
    }
    .map(File::from)
}
