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
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::store::Store;
use crate::arch::level::Level;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::{Reader, Ready, RestartOptions, Restarted, proc, restart};

/// Holds the lengths that stdout and stderr had when the command was first started.
const OUTPUT_LENGTHS: &str = "output-lengths";

/// The longest that a signal, or the job's end, goes unnoticed.
pub const TICK: Duration = Duration::from_millis(100);

/// A command, and how `cr_run` is to start it.
#[derive(Debug, Default)]
pub(crate) struct Launch {
    pub command: Vec<OsString>,
    /// The command ignores SIGTERM, and so is still there to be checkpointed when it is ended unannounced.
    pub ignore_term: bool,
    pub level: Option<Level>,
}

impl Launch {
    fn arguments(&self) -> impl Iterator<Item = OsString> {
        let level = self.level.map(|level| format!("--level={level}"));
        let flags = level.into_iter().chain(self.ignore_term.then(|| "--ignore-term".into()));
        flags.chain(["--".into()]).map(OsString::from).chain(self.command.iter().cloned())
    }
}

enum Origin {
    Started(Child),
    Restarted(Restarted),
}

pub struct Running {
    origin: Origin,
    root: Pid,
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

/// What `open` makes of the newest image that is sound, or `None` if there is none. One that may be sound but cannot
/// be read or restarted here is an error, since starting over would throw its work away.
pub fn newest_sound<T>(store: &Store, open: impl Fn(u8) -> Result<T>) -> Result<Option<T>> {
    let mut outcome = Ok(None);
    for number in store.newest_first().into_iter().filter(|&number| store.image(number).exists()) {
        match open(number) {
            Err(error @ JobError::BadImage { .. }) => store.log(error),
            Err(error @ JobError::Unreadable { .. }) => outcome = store.logged(Err(error)),
            opened => return opened.map(Some),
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

/// The same, where the files hold nothing but the command's output.
pub fn empty_outputs() -> Result<()> {
    let empty = |output: &File| match output.metadata()?.is_file() {
        true => output.set_len(0),
        false => Ok(()),
    };
    outputs()
        .and_then(|outputs| outputs.iter().try_for_each(empty))
        .doing("rewind the job's output")
}

impl Running {
    /// For a job whose files stay where they are from one run to the next.
    pub fn start(store: &Store, is_rerun: bool, launch: &Launch) -> Result<Self> {
        if !is_rerun {
            // Job ids come round again.
            store.clear();
        }
        let ready = newest_sound(store, |number| {
            let image = Reader::open(&store.image(number))?;
            let ready = restart(image, &RestartOptions::default(), store)?;
            store.note_restart(number).map(|()| ready)
        })?;
        if let Some(ready) = ready {
            return Ok(Self::resume(store, ready));
        }
        store.write(OUTPUT_LENGTHS, rewind_outputs(store).doing("rewind the job's output")?)?;
        Self::launch(store, launch)
    }

    pub fn launch(store: &Store, launch: &Launch) -> Result<Self> {
        store.log("started from the beginning");
        let mut command = Command::new("/proc/self/exe");
        command.args(["blcr", "cr_run", "--"]).args(launch.arguments());
        let child = command.spawn().doing("start the job")?;
        Ok(Self::new(store, Pid::from_raw(child.id() as i32), Origin::Started(child)))
    }

    pub fn resume(store: &Store, ready: Ready) -> Self {
        Self::new(store, ready.root(), Origin::Restarted(ready.run()))
    }

    fn new(store: &Store, root: Pid, origin: Origin) -> Self {
        let running = Self { origin, root };
        // It fails if the job has already ended.
        let _ = store.set_running(running.pid());
        running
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

    /// Also signals its descendants, since a shell that dies would leave its command running.
    pub fn signal_all(&self, signal: Signal) {
        let mut waiting = vec![self.root];
        while let Some(pid) = waiting.pop() {
            waiting.extend(proc::children(pid).unwrap_or_default());
            let _ = kill(pid, signal);
        }
    }

    /// It may wait for all of `limit`, since it asks for no pidfd, which kernels before Linux 5.3 do not have.
    pub fn has_ended_within(&self, limit: Duration) -> bool {
        match &self.origin {
            Origin::Restarted(job) => job.has_ended_within(limit),
            Origin::Started(_) => {
                std::thread::sleep(limit);
                // The child stays a zombie, so that its id is not reused.
                let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
                waitid(Id::Pid(self.root), flags) != Ok(WaitStatus::StillAlive)
            }
        }
    }

    pub fn wait(self) -> Result<ExitStatus> {
        match self.origin {
            Origin::Started(mut child) => child.wait().doing("wait for the job"),
            Origin::Restarted(job) => job.wait(),
        }
    }
}
