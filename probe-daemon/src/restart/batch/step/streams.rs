//! The output streams of a step, which are new in each attempt.
//!
//! The step prints to pipes. The wrapper passes that on and keeps a copy, which a later attempt prints first.
//! So whatever reads the last attempt's output gets all of it.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::{Pid, dup2_stderr, dup2_stdout};

use crate::restart::batch::store::Store;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc;

const COPIES: [&str; 2] = ["stdout", "stderr"];
/// How long a process that the step has left behind may be silent before its output is given up.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 64 << 10;

pub(super) fn is_readable<'a>(
    streams: impl Iterator<Item = BorrowedFd<'a>>,
    limit: Duration,
) -> bool {
    let mut streams: Vec<_> = streams.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    ppoll(&mut streams, Some(limit.into()), None).is_ok_and(|ready| ready > 0)
}

struct Stream {
    /// Where the wrapper's own stream led.
    outer: File,
    /// `None` once nothing more can come or be passed on.
    pipe: Option<PipeReader>,
    copy: File,
    copy_failure: Option<io::ErrorKind>,
    outer_failure: Option<io::Error>,
}

impl Stream {
    /// Passes on one pipe's worth, if there is any.
    fn pass_on(&mut self) -> bool {
        let Some(mut pipe) = self.pipe.as_ref() else { return false };
        if !is_readable([pipe.as_fd()].into_iter(), Duration::ZERO) {
            return false;
        }
        let mut buffer = [0; BUFFER_BYTES];
        let count = pipe.read(&mut buffer).unwrap_or(0);
        if let Err(error) = self.copy.write_all(&buffer[..count]) {
            self.copy_failure = Some(error.kind());
        }
        if let Err(error) = self.outer.write_all(&buffer[..count]) {
            self.outer_failure = Some(error);
        }
        if count == 0 || self.outer_failure.is_some() {
            self.pipe = None;
        }
        true
    }
}

/// While it lives, this process's standard output and error are the pipes, and so are those of a job that it starts.
pub(super) struct Streams([Stream; 2]);

impl Streams {
    pub fn open(store: &Store) -> Result<Self> {
        let open = || {
            let stream = |outer: BorrowedFd, name| {
                let (outer, copy) = (outer.try_clone_to_owned()?.into(), store.open_file(name)?);
                io::Result::Ok(Stream {
                    outer,
                    pipe: None,
                    copy,
                    copy_failure: None,
                    outer_failure: None,
                })
            };
            let (output, error) = (io::stdout(), io::stderr());
            let mut streams =
                Self([stream(output.as_fd(), COPIES[0])?, stream(error.as_fd(), COPIES[1])?]);
            let [_, output, error] = proc::streams(Pid::this());
            let (reader, mut writer) = io::pipe()?;
            streams.0[0].pipe = Some(reader);
            dup2_stdout(&writer)?;
            // Two streams that lead to one place keep their order only in one pipe.
            if output != error {
                let reader;
                (reader, writer) = io::pipe()?;
                streams.0[1].pipe = Some(reader);
            }
            dup2_stderr(&writer)?;
            io::Result::Ok(streams)
        };
        open().doing("keep a copy of the step's output")
    }

    /// Fails unless the copies hold all that had been `printed` at a checkpoint.
    pub fn check(store: &Store, printed: [u64; 2]) -> Result<()> {
        let lengths = COPIES.map(|name| store.folder().join(name)).into_iter().zip(printed);
        let mut short =
            lengths.filter(|(copy, then)| copy.metadata().map_or(0, |it| it.len()) < *then);
        short.next().map_or(Ok(()), |(copy, _)| {
            let (image, why) = (copy.display().to_string(), "it is damaged: it ends early".into());
            Err(JobError::BadImage { image, why })
        })
    }

    /// Prints what had been `printed` at a checkpoint, and forgets what came after.
    pub fn replay(&mut self, printed: [u64; 2]) -> Result<()> {
        let replay = |(stream, bytes): (&mut Stream, u64)| {
            stream.copy.set_len(bytes)?;
            stream.copy.seek(SeekFrom::Start(0))?;
            // `io::copy` may splice, and a pipe would then show later changes to the copy.
            io::copy(&mut (&mut stream.copy as &mut dyn Read), &mut stream.outer).map(drop)
        };
        self.0.iter_mut().zip(printed).try_for_each(replay).doing("print the step's earlier output")
    }

    /// Passes on what comes first within `limit`, and says whether anything did.
    pub fn pass_on(&mut self, limit: Duration) -> bool {
        is_readable(self.0.iter().filter_map(|it| Some(it.pipe.as_ref()?.as_fd())), limit)
            && self.0.each_mut().map(Stream::pass_on).contains(&true)
    }

    /// How much a job that is stopped has printed. All of it is on disk.
    pub fn printed(&mut self) -> Result<[u64; 2]> {
        while self.pass_on(Duration::ZERO) {}
        let [output, error] = self.0.each_ref().map(|stream| {
            stream.copy_failure.map_or(Ok(()), |kind| Err(io::Error::from(kind)))?;
            stream.copy.sync_all()?;
            Ok(stream.copy.metadata()?.len())
        });
        let both: io::Result<_> = output.and_then(|output| Ok([output, error?]));
        both.doing("keep a copy of the step's output")
    }

    fn give_back(&self) {
        let _ = dup2_stdout(&self.0[0].outer);
        let _ = dup2_stderr(&self.0[1].outer);
    }

    /// Passes on the rest. It fails if some could not be written, unless that is because its reader had left.
    pub fn finish(mut self) -> Result<()> {
        self.give_back();
        while self.0.iter().any(|it| it.pipe.is_some()) && self.pass_on(STRAGGLER_TIMEOUT) {}
        let mut failures = self.0.iter_mut().filter_map(|stream| stream.outer_failure.take());
        let failure = failures.find(|error| error.kind() != io::ErrorKind::BrokenPipe);
        failure.map_or(Ok(()), Err).doing("write the step's output")
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.give_back();
    }
}
