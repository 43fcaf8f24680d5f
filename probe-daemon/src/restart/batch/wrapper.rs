//! Starts a batch job's command, or restarts it from the newest sound image.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::store::Store;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::{Reader, Ready, RestartOptions, Restarted, restart};
use crate::sys::process_handle::ProcessHandle;

/// Holds the lengths that stdout and stderr had when the command was first started.
const OUTPUT_LENGTHS: &str = "output-lengths";

enum Origin {
    Started(Child),
    Restarted(Restarted),
}

pub struct Running {
    origin: Origin,
    root: Pid,
    /// `None` if the job ended at once.
    handle: Option<ProcessHandle>,
}

/// A signal that this process notes rather than dies of.
pub struct Noted(Arc<AtomicBool>);

impl Noted {
    pub fn new(signal: Signal) -> Result<Self> {
        let flag = Arc::default();
        signal_hook::flag::register(signal as i32, Arc::clone(&flag)).doing("catch a signal")?;
        Ok(Self(flag))
    }

    /// Whether it has come since the last call.
    pub fn take(&self) -> bool {
        self.0.swap(false, SeqCst)
    }
}

/// `None` if there is no sound image. One that may be sound but cannot be read or restarted here is an error,
/// since starting over would throw its work away.
fn from_image(store: &Store) -> Result<Option<Ready>> {
    let mut outcome = Ok(None);
    for number in store.newest_first().into_iter().filter(|&number| store.image(number).exists()) {
        match Reader::open(&store.image(number))
            .and_then(|image| restart(image, &RestartOptions::default(), store))
        {
            Err(error @ JobError::BadImage { .. }) => store.log(error),
            Err(error @ JobError::Unreadable { .. }) => outcome = store.logged(Err(error)),
            ready => {
                let ready = ready?;
                store.set_current(number)?;
                store.log(format_args!("restarted from checkpoint {number}"));
                return Ok(Some(ready));
            }
        }
    }
    outcome
}

fn outputs() -> io::Result<[File; 2]> {
    Ok([
        io::stdout().as_fd().try_clone_to_owned()?.into(),
        io::stderr().as_fd().try_clone_to_owned()?.into(),
    ])
}

/// Has a command that starts over write over what it wrote in an earlier run.
fn rewind_outputs(store: &Store) -> io::Result<String> {
    let earlier = store.read(OUTPUT_LENGTHS);
    let mut earlier = earlier.split_whitespace().map(|length| length.parse::<u64>().ok());
    let mut lengths = Vec::new();
    for mut output in outputs()? {
        let now = output.metadata()?.len();
        let length = earlier.next().flatten().map_or(now, |then| then.min(now));
        if length < now {
            output.set_len(length)?;
            output.seek(SeekFrom::Start(length))?;
        }
        lengths.push(length.to_string());
    }
    Ok(lengths.join(" "))
}

impl Running {
    /// `launch` is the arguments of `cr_run`: the command, after any options.
    pub fn start(store: &Store, is_rerun: bool, launch: &[OsString]) -> Result<Self> {
        if !is_rerun {
            // Job ids come round again.
            store.clear();
        }
        let running = match from_image(store)? {
            Some(ready) => Self::new(ready.root(), Origin::Restarted(ready.run())),
            None => Self::launch(store, launch)?,
        };
        // It fails if the job has already ended.
        let _ = store.set_running(running.pid());
        Ok(running)
    }

    fn launch(store: &Store, launch: &[OsString]) -> Result<Self> {
        store.write(OUTPUT_LENGTHS, rewind_outputs(store).doing("rewind the job's output")?)?;
        store.log("started from the beginning");
        let child =
            Command::new("/proc/self/exe").args(["blcr", "cr_run", "--"]).args(launch).spawn();
        let child = child.doing("start the job")?;
        Ok(Self::new(Pid::from_raw(child.id() as i32), Origin::Started(child)))
    }

    fn new(root: Pid, origin: Origin) -> Self {
        Self { origin, root, handle: ProcessHandle::open(root).ok() }
    }

    /// The process to checkpoint.
    pub fn pid(&self) -> Pid {
        match &self.origin {
            Origin::Started(_) => self.root,
            Origin::Restarted(job) => job.keeper(),
        }
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill(self.root, signal);
    }

    /// A signal ends the wait early.
    pub fn has_ended_within(&self, limit: Duration) -> bool {
        self.handle.as_ref().is_none_or(|handle| handle.has_ended_within(Some(limit)))
    }

    pub fn wait(self) -> Result<ExitStatus> {
        match self.origin {
            Origin::Started(mut child) => child.wait().doing("wait for the job"),
            Origin::Restarted(job) => job.wait(),
        }
    }
}
