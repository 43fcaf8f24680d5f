//! Slurm has no checkpointing interface, so the wrapper does it all: on a warning signal it checkpoints
//! the job and has it requeued.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::store::Store;
use super::wrapper::{Noted, Running};
use super::{ask, is_rerun, variable};
use crate::restart::error::{JobError, Result};

/// The longest that a signal which comes just before a wait goes unnoticed.
const TICK: Duration = Duration::from_millis(500);
/// How long Slurm may take to end a job that has been requeued.
const REQUEUE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Options {
    /// By default, the folder that the job was submitted from.
    pub folder: Option<PathBuf>,
    /// Also checkpoint this often.
    pub every: Option<Duration>,
    /// The command ignores SIGTERM, and so is still there to be checkpointed when Slurm ends the job unannounced.
    pub ignore_term: bool,
}

/// What Slurm means to do with the job.
#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Running,
    Cancelled,
    /// Requeued, out of time, or not known: the images may be needed.
    Other,
}

struct Wrapper {
    id: String,
    store: Store,
    warning: Noted,
    termination: Noted,
}

impl Wrapper {
    fn fate(&self) -> Fate {
        let record = ask("scontrol", &["show", "job", &self.id]).unwrap_or_default();
        let field =
            |key: &str| record.split_whitespace().rev().find_map(|word| word.strip_prefix(key));
        let this_run = variable("SLURM_RESTART_COUNT").unwrap_or("0".into());
        let unprovoked = ["Reason=", "PreemptTime="]
            .iter()
            .all(|key| field(key).is_none_or(|value| value == "None"));
        match field("JobState=") {
            _ if field("Restarts=") != Some(&this_run) => Fate::Other,
            Some("RUNNING") => Fate::Running,
            Some("CANCELLED" | "COMPLETING") if unprovoked => Fate::Cancelled,
            _ => Fate::Other,
        }
    }

    /// If either step fails, the job runs on.
    fn checkpoint_and_requeue(&self, job: &Running) -> Result<()> {
        let taken = self.store.checkpoint(job.pid(), true)?;
        self.store.logged(ask("scontrol", &["requeue", &self.id]))?;
        self.store.log("requeued");
        taken.signal(libc::SIGKILL);
        // Were the wrapper to end first, a script would take that for the command's end, and go on.
        let asked = Instant::now();
        while !self.termination.take() && asked.elapsed() < REQUEUE_PATIENCE {
            std::thread::sleep(TICK / 10);
        }
        Ok(())
    }

    fn terminate(&self, job: &Running, options: &Options) {
        if !options.ignore_term {
            return job.signal(Signal::SIGTERM);
        }
        let wanted = self.fate() != Fate::Cancelled;
        match wanted.then(|| self.store.checkpoint(job.pid(), true)) {
            Some(Ok(taken)) => taken.signal(libc::SIGKILL),
            _ => job.signal(Signal::SIGKILL),
        }
    }

    /// Returns whether the job ended by itself, as far as the wrapper has been told.
    fn watch(&self, job: &Running, options: &Options) -> bool {
        let (mut last, mut terminated) = (Instant::now(), false);
        while !job.has_ended_within(TICK) {
            if self.termination.take() {
                self.terminate(job, options);
                terminated = true;
            } else if terminated {
                // A job that is shutting down must not replace a good image.
                continue;
            } else if self.warning.take() {
                terminated = self.checkpoint_and_requeue(job).is_ok();
            } else if options.every.is_some_and(|period| last.elapsed() >= period) {
                // A failure is in the log, and the job runs on.
                let _ = self.store.checkpoint(job.pid(), false);
                last = Instant::now();
            }
        }
        !terminated && !self.termination.take()
    }
}

/// Runs `command` as the job that the environment describes, and returns how it ended.
pub fn run(command: &[OsString], options: &Options) -> Result<ExitStatus> {
    let id = variable("SLURM_JOB_ID").ok_or(JobError::Outside("a Slurm batch job"))?;
    let folder = options.folder.clone().or_else(|| variable("SLURM_SUBMIT_DIR").map(PathBuf::from));
    let store = Store::open(&folder.unwrap_or_default(), &id)?;
    let (warning, termination) = (Noted::new(Signal::SIGUSR1)?, Noted::new(Signal::SIGTERM)?);
    let wrapper = Wrapper { id, store, warning, termination };
    let store = &wrapper.store;

    let flags = options.ignore_term.then_some("--ignore-term").into_iter().chain(["--"]);
    let launch: Vec<OsString> = flags.map(OsString::from).chain(command.iter().cloned()).collect();
    let job = store.logged(Running::start(store, is_rerun("SLURM_RESTART_COUNT"), &launch))?;
    let by_itself = wrapper.watch(&job, options);
    let status = job.wait()?;
    store.log(format_args!("ended with {status}"));
    // Slurm's SIGTERM may reach the command before the wrapper, so only Slurm knows why it ended.
    match wrapper.fate() {
        Fate::Running if by_itself => store.clear(),
        Fate::Cancelled => store.clear(),
        _ => store.log("its checkpoints are kept"),
    }
    Ok(status)
}
