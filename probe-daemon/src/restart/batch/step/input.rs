//! A step's standard input, if that is a pipe or a socket. A later attempt would be fed from its beginning, so
//! nothing may come that way. But `srun` gives every command a pipe, and Snakemake leaves it open and silent.

use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use nix::unistd::dup2_stdin;

use super::streams::is_readable;
use crate::restart::error::{Doing, Result};

const ACTION: &str = "give the step its standard input";

/// Where the wrapper's own input came from, and the end of the pipe that the step gets instead.
/// So a step that reads waits, until the input proves empty or is refused.
pub(super) struct InputGuard(Option<(File, PipeWriter)>);

impl InputGuard {
    pub fn new() -> Result<Self> {
        let interpose = || {
            let outer = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            let kind = outer.metadata()?.file_type();
            if !kind.is_fifo() && !kind.is_socket() {
                return Ok(None);
            }
            let (reader, writer) = io::pipe()?;
            dup2_stdin(&reader)?;
            io::Result::Ok(Some((outer, writer)))
        };
        let mut guard = Self(interpose().doing(ACTION)?);
        guard.check().map(|()| guard)
    }

    /// Passes the input's end on, and fails if anything else has come.
    pub fn check(&mut self) -> Result<()> {
        let Some((outer, _)) = &mut self.0 else { return Ok(()) };
        if !is_readable([outer.as_fd()].into_iter(), Duration::ZERO) {
            return Ok(());
        }
        if outer.read(&mut [0]).doing(ACTION)? == 0 {
            self.0 = None;
            return Ok(());
        }
        let why = "it is a pipe, which a later attempt could not take up where this one left off; \
                   put the whole pipeline under probe-job, as in `probe-job … sh -c 'a | b'`, \
                   or add </dev/null";
        Err(io::Error::other(why)).doing(ACTION)
    }
}
