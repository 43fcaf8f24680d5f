//! Slurm has no checkpointing interface, so the wrapper does it all: on a warning signal it checkpoints
//! the job and has it requeued.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::Signal;

use super::store::Store;
use super::wrapper::{Launch, Noted, Running, TICK};
use super::{ask, is_rerun, variable};
use crate::restart::error::{JobError, Result};

/// How long Slurm may take to end a job that has been requeued.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(60);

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

/// The job that this process runs in.
pub(super) struct Job {
    id: String,
    /// What to call it, and no other, before Slurm's commands.
    name: String,
}

/// A field of what `scontrol show job` prints.
fn field<'a>(record: &'a str, key: &str) -> Option<&'a str> {
    record.split_whitespace().rev().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

impl Job {
    pub fn current() -> Option<Self> {
        let id = variable("SLURM_JOB_ID")?;
        // One task of an array has the array's own id, which stands for all its tasks. For any other job the id is
        // enough, and the array's variables may only be inherited from the task that submitted it.
        let is_arrays_own = variable("SLURM_ARRAY_JOB_ID").is_some_and(|array| array == id);
        let task = variable("SLURM_ARRAY_TASK_ID").filter(|_| is_arrays_own);
        Some(Self { name: task.map_or(id.clone(), |task| format!("{id}_{task}")), id })
    }

    fn record(&self) -> Result<String> {
        ask("scontrol", &["show", "job", &self.name])
    }

    /// When its time is up. `None` if it has no limit.
    pub fn end_time(&self) -> Result<Option<SystemTime>> {
        let record = self.record()?;
        let seconds = field(&record, "EndTime").and_then(|time| time.parse().ok());
        Ok(seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)))
    }

    /// Whether Slurm says that it runs on, and has not been told to stop.
    pub fn is_undisturbed(&self) -> bool {
        self.record().is_ok_and(|record| field(&record, "JobState") == Some("RUNNING"))
    }

    fn fate(&self) -> Fate {
        let record = self.record().unwrap_or_default();
        let this_run = variable("SLURM_RESTART_COUNT").unwrap_or("0".into());
        let unprovoked = ["Reason", "PreemptTime"]
            .iter()
            .all(|key| field(&record, key).is_none_or(|value| value == "None"));
        match field(&record, "JobState") {
            _ if field(&record, "Restarts") != Some(&this_run) => Fate::Other,
            Some("RUNNING") => Fate::Running,
            Some("CANCELLED" | "COMPLETING") if unprovoked => Fate::Cancelled,
            _ => Fate::Other,
        }
    }
}

struct Wrapper {
    job: Job,
    store: Store,
    warning: Noted,
    termination: Noted,
}

impl Wrapper {
    /// If either step fails, the job runs on.
    fn checkpoint_and_requeue(&self, job: &Running) -> Result<()> {
        let taken = self.store.checkpoint(job.pid(), true)?;
        self.store.logged(ask("scontrol", &["requeue", &self.job.name]))?;
        self.store.log("requeued");
        taken.signal(libc::SIGKILL);
        // Were the wrapper to end first, a script would take that for the command's end, and go on.
        let asked = Instant::now();
        while !self.termination.take() && asked.elapsed() < REQUEUE_TIMEOUT {
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    fn terminate(&self, job: &Running, options: &Options) {
        if !options.ignore_term {
            return job.signal(Signal::SIGTERM);
        }
        let wanted = self.job.fate() != Fate::Cancelled;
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
    run_as(
        &Launch { command: command.into(), ignore_term: options.ignore_term, level: None },
        options,
    )
}

pub(crate) fn run_as(launch: &Launch, options: &Options) -> Result<ExitStatus> {
    let job = Job::current().ok_or(JobError::Outside("a Slurm batch job"))?;
    let folder = options.folder.clone().or_else(|| variable("SLURM_SUBMIT_DIR").map(PathBuf::from));
    let store = Store::open(&folder.unwrap_or_default(), &job.id)?;
    let (warning, termination) = (Noted::new(Signal::SIGUSR1)?, Noted::new(Signal::SIGTERM)?);
    let wrapper = Wrapper { job, store, warning, termination };
    let store = &wrapper.store;

    let job = store.logged(Running::start(store, is_rerun("SLURM_RESTART_COUNT"), launch))?;
    let by_itself = wrapper.watch(&job, options);
    let status = job.wait()?;
    store.log(format_args!("ended with {status}"));
    // Slurm's SIGTERM may reach the command before the wrapper, so only Slurm knows why it ended.
    match wrapper.job.fate() {
        Fate::Running if by_itself => store.clear(),
        Fate::Cancelled => store.clear(),
        _ => store.log("its checkpoints are kept"),
    }
    Ok(status)
}
