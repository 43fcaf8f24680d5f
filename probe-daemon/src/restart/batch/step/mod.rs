//! A step of a workflow. Its manager runs it again as a new job, so its checkpoints go by a key, not by a job's id.

mod input;
mod streams;
mod time_limit;

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use self::input::InputGuard;
use self::streams::Streams;
use self::time_limit::TimeLimit;
use super::slurm;
use super::store::Store;
use super::workspace::{Declared, Sandbox, Saved, Workspace};
use super::wrapper::{Launch, Noted, Running, TICK, newest_sound};
use crate::files::PathLock;
use crate::restart::error::{Doing, JobError, Result};

/// Marks an attempt that is about to end. A manager may start the next while it still writes its checkpoint.
const ENDING: &str = "ending";
const ENDING_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// The signals by which a step is ended from outside, as for a lack of time or memory.
const EVICTING: [i32; 6] =
    [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXCPU, libc::SIGPIPE];

#[derive(Debug)]
pub(crate) struct Step {
    pub key: String,
    /// By default, the working directory.
    pub folder: Option<PathBuf>,
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    /// The working directory is the step's own, and is new in each attempt.
    pub has_sandbox: bool,
    pub every: Option<Duration>,
    /// How long before Slurm's time limit to checkpoint and stop.
    pub margin: Option<Duration>,
}

pub(crate) enum Ending {
    Ended(ExitStatus),
    /// It was checkpointed and stopped, and goes on when it is run again.
    Checkpointed,
}

/// Nextflow's own files in a task's folder.
fn is_managers(name: &OsStr) -> bool {
    name == ".exitcode" || name.as_encoded_bytes().starts_with(b".command.")
}

/// Keeps two attempts from sharing a folder of checkpoints, and the outputs that go with it.
fn lock(store: &Store, key: &str) -> Result<PathLock> {
    let since = Instant::now();
    let wait = || loop {
        let lock = PathLock::try_beside(store.folder()).map_err(|error| {
            io::Error::other(format!("{error}; choose a --dir whose file system has locks"))
        })?;
        let is_ending = || store.read(ENDING).trim() == "yes" && since.elapsed() < ENDING_TIMEOUT;
        match (lock, store.running()) {
            (Some(lock), None) => return Ok(lock),
            (None, _) if is_ending() => std::thread::sleep(TICK),
            (_, running) => {
                let who = running.map_or("another job".into(), |pid| format!("PID {pid}"));
                return Err(io::Error::other(format!(
                    "{who} is running it; wait for that to end, or give each step a key of its own"
                )));
            }
        }
    };
    let lock = wait().doing(format_args!("run the step {key:?}"))?;
    store.write(ENDING, "no").map(|()| lock)
}

struct Attempt<'a> {
    store: &'a Store,
    workspace: Workspace,
    input: InputGuard,
    streams: Streams,
    warning: Noted,
    termination: Noted,
}

/// Why the wrapper has stopped watching.
#[derive(PartialEq, Eq)]
enum Cause {
    Ended,
    Terminated,
    Checkpointed,
}

impl Attempt<'_> {
    fn start(&mut self, launch: &Launch) -> Result<Running> {
        let store = self.store;
        let saved = newest_sound(store, |number| {
            let saved = Saved::open(store, number)?;
            Streams::check(store, saved.printed()).map(|()| saved)
        })?;
        if let Some(saved) = saved {
            let Some(difference) = self.workspace.difference(&saved)? else {
                let printed = saved.printed();
                let ready = self.workspace.resume(store, saved)?;
                self.streams.replay(printed)?;
                return Ok(Running::resume(store, ready));
            };
            store.log(format_args!("its checkpoints are removed, since {difference}"));
        }
        store.remove_images();
        self.streams.replay([0, 0])?;
        self.workspace.note_inputs()?;
        Running::launch(store, launch)
    }

    /// A failure is in the log, and the job runs on.
    fn checkpoint(&mut self, job: &Running, then_kill: bool) -> bool {
        let printed = || self.streams.printed();
        let taken = self.workspace.checkpoint(self.store, job.pid(), then_kill, printed);
        taken.map(|taken| then_kill.then(|| taken.signal(libc::SIGKILL))).is_ok()
    }

    fn watch(&mut self, job: &Running, step: &Step, launch: &Launch) -> Result<Cause> {
        let mut limit = slurm::Job::current().map(|job| TimeLimit::new(job, step.margin));
        let (mut last, mut cause) = (Instant::now(), Cause::Ended);
        while !job.has_ended_within(Duration::ZERO) {
            self.streams.pass_on(TICK);
            self.input.check().inspect_err(|_| job.signal_all(Signal::SIGKILL))?;
            if cause != Cause::Ended {
                // A job that is shutting down must not replace a good image.
                continue;
            } else if self.termination.take() {
                let _ = self.store.write(ENDING, "yes");
                cause = Cause::Terminated;
                if !launch.ignore_term {
                    job.signal_all(Signal::SIGTERM);
                } else if self.checkpoint(job, true) {
                    cause = Cause::Checkpointed;
                } else {
                    job.signal_all(Signal::SIGKILL);
                }
            } else if self.warning.take() || limit.as_mut().is_some_and(|it| it.is_near(self.store))
            {
                let _ = self.store.write(ENDING, "yes");
                if self.checkpoint(job, true) {
                    cause = Cause::Checkpointed;
                } else {
                    let _ = self.store.write(ENDING, "no");
                }
            } else if step.every.is_some_and(|period| last.elapsed() >= period) {
                self.checkpoint(job, false);
                last = Instant::now();
            }
        }
        Ok(if cause == Cause::Ended && self.termination.take() { Cause::Terminated } else { cause })
    }
}

/// Whether a step that ended so would only end so again, and its checkpoints are of no more use.
fn is_final(status: ExitStatus) -> bool {
    // A shell reports its command's signal as an exit code.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    // Slurm's SIGTERM may reach the command before the wrapper, and the command may make anything of it.
    !signal.is_some_and(|signal| EVICTING.contains(&signal))
        && slurm::Job::current().is_none_or(|job| job.is_undisturbed())
}

impl Step {
    fn declared(&self, store: &Store) -> Result<Declared> {
        let here = Path::new(".").canonicalize().doing("find the working directory")?;
        if self.has_sandbox && store.folder().starts_with(here) {
            let why = "the next attempt has another working directory; name a folder outside it with --dir";
            let action = format!("keep checkpoints in {}", store.folder().display());
            return Err(JobError::Io { action, cause: io::Error::other(why) });
        }
        let sandbox = Sandbox { is_reserved: Box::new(is_managers), is_disposable: false };
        Ok(Declared {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            sandbox: self.has_sandbox.then_some(sandbox),
        })
    }

    pub fn run(&self, launch: &Launch) -> Result<Ending> {
        let store = Store::for_key(self.folder.as_deref().unwrap_or(".".as_ref()), &self.key)?;
        store.logged(self.run_in(&store, launch))
    }

    fn run_in(&self, store: &Store, launch: &Launch) -> Result<Ending> {
        let workspace = Workspace::new(store, &launch.command, self.declared(store)?)?;
        let input = InputGuard::new()?;
        let _lock = lock(store, &self.key)?;
        let (warning, termination) = (Noted::new(Signal::SIGUSR1)?, Noted::new(Signal::SIGTERM)?);
        let streams = Streams::open(store)?;
        let mut attempt = Attempt { store, workspace, input, streams, warning, termination };
        let job = attempt.start(launch)?;
        let cause = attempt.watch(&job, self, launch);
        let status = job.wait()?;
        let cause = cause?;
        attempt.streams.finish()?;
        store.log(format_args!("ended with {status}"));
        if cause == Cause::Ended && is_final(status) {
            store.clear();
        } else {
            store.log("its checkpoints are kept");
        }
        Ok(if cause == Cause::Checkpointed { Ending::Checkpointed } else { Ending::Ended(status) })
    }
}
