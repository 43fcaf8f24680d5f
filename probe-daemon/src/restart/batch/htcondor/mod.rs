//! HTCondor's protocol for jobs that checkpoint themselves. The job exits with an agreed code; HTCondor copies its
//! checkpoint to the submitting machine, and starts it again in the same sandbox. After an eviction it starts in
//! a new sandbox, with its inputs and that copy.

mod job_ad;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use self::job_ad::JobAd;
use super::setup::WRAPPER;
use super::store::Store;
use super::variable;
use super::workspace::{Declared, Sandbox, Saved, Workspace};
use super::wrapper::{Launch, Noted, Running, TICK, empty_outputs};
use crate::restart::error::{Doing, JobError, Result};

/// The image, the archive of the job's files, and the log. They are files at the top of the sandbox, since those
/// are all that HTCondor looks for after an eviction.
pub(super) const TRANSFERRED: [&str; 3] = ["probe-job.image", "probe-job.files", "probe-job.log"];
pub(super) const CHECKPOINT_CODE: i32 = 85;
/// The job's checkpoint cannot be used here, so the job is to be put on hold, and keep it.
pub(crate) const HOLD_CODE: i32 = 86;
const USUAL_PERIOD: Duration = Duration::from_secs(60 * 60);
const CHECKPOINT_CODE_NAME: &str = "SuccessCheckpointExitCode";

/// Whether this is a job that HTCondor has started.
pub(crate) fn is_job() -> bool {
    JobAd::current().is_some()
}

/// Whether it was also submitted as one that checkpoints itself.
pub(crate) fn is_checkpointing_job() -> bool {
    JobAd::current().is_some_and(|ad| ad.get(CHECKPOINT_CODE_NAME).is_some())
}

pub(crate) enum Ending {
    Ended(ExitStatus),
    Held(JobError),
}

/// What the submit file says.
struct Submission {
    id: String,
    checkpoint_code: i32,
    transfers_on_eviction: bool,
}

impl Submission {
    fn of(ad: &JobAd) -> Result<Self> {
        let refuse = |why: &str| {
            let cause =
                io::Error::other(format!("{why}; `probe integrate htcondor` prints the lines"));
            JobError::Io { action: "checkpoint this job".into(), cause }
        };
        let checkpoint_code = ad.get(CHECKPOINT_CODE_NAME).and_then(|code| code.parse().ok());
        let checkpoint_code = checkpoint_code
            .filter(|code| (2..=255).contains(code) && *code != HOLD_CODE)
            .ok_or_else(|| refuse("its submit file must set checkpoint_exit_code to 85"))?;
        if let Some(name) = TRANSFERRED.iter().find(|name| !ad.lists("TransferCheckpoint", name)) {
            return Err(refuse(&format!("its transfer_checkpoint_files lacks {name}")));
        }
        let real = |path: &str| Path::new(path).canonicalize().ok();
        if variable("_CONDOR_SCRATCH_DIR").and_then(|it| real(&it)) != real(".") {
            return Err(refuse(
                "it does not run in its sandbox: set should_transfer_files to YES, and start \
                 probe-job before any cd",
            ));
        }
        let transfers_on_eviction = ad.get("WhenToTransferOutput") == Some("ON_EXIT_OR_EVICT");
        if transfers_on_eviction && ad.get("TransferOutput").is_some() {
            return Err(refuse(
                "with transfer_output_files, an eviction would bring back those files and not the \
                 checkpoint: remove that line, or set when_to_transfer_output to ON_EXIT",
            ));
        }
        let [cluster, process] = ["ClusterId", "ProcId"].map(|name| ad.get(name).unwrap_or("0"));
        Ok(Self { id: format!("{cluster}.{process}"), checkpoint_code, transfers_on_eviction })
    }
}

/// HTCondor's own files, and the wrapper's. A later run may get other versions of them.
fn reserved_names() -> Box<dyn Fn(&OsStr) -> bool> {
    const STARTS: [&str; 3] = ["_condor_", ".condor_", ".docker_"];
    const NAMES: [&str; 6] =
        [".job.ad", ".machine.ad", ".update.ad", ".execution_overlay.ad", ".chirp.config", WRAPPER];
    let here = std::env::current_dir().unwrap_or_default();
    let paths = [std::env::current_exe().ok(), variable("X509_USER_PROXY").map(PathBuf::from)];
    let own = paths.iter().flatten().filter_map(|path| path.strip_prefix(&here).ok());
    let names: Vec<OsString> =
        own.map(OsString::from).chain(NAMES.iter().chain(&TRANSFERRED).map(Into::into)).collect();
    Box::new(move |name| {
        names.iter().any(|it| it == name)
            || STARTS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    })
}

/// One run of the wrapper, up to the next checkpoint.
struct Run<'a> {
    submission: &'a Submission,
    store: &'a Store,
    workspace: Workspace,
    warning: Noted,
    termination: Noted,
}

/// Why the wrapper has stopped watching.
enum Cause {
    Ended,
    Checkpointed,
    Evicted { is_checkpointed: bool },
}

impl Run<'_> {
    /// Where the files of [`TRANSFERRED`] are while the job runs.
    fn places(&self, number: u8) -> [PathBuf; 3] {
        [self.store.image(number), self.store.archive(number), self.store.log_path()]
    }

    /// By the sandbox's real path. The working directory may be another mount of it, into which nothing can be renamed.
    fn in_sandbox(&self, name: &str) -> PathBuf {
        self.store.folder().with_file_name(name)
    }

    /// A checkpoint that cannot be used is an error: the sandbox may no longer be as the job first found it.
    fn resume(&mut self) -> Result<Running> {
        let store = self.store;
        for (name, place) in TRANSFERRED.iter().zip(self.places(1)).take(2) {
            fs::rename(name, place).doing(format_args!("find the checkpoint's file {name}"))?;
        }
        let saved = Saved::open(store, 1)?;
        if let Some(difference) = self.workspace.difference(&saved)? {
            return Err(JobError::Unfit(format!("{difference}; undo that, or submit it again")));
        }
        Ok(Running::resume(store, self.workspace.resume(store, saved)?))
    }

    fn launch(&mut self, launch: &Launch, is_rerun: bool) -> Result<Running> {
        if is_rerun {
            empty_outputs()?;
        }
        self.workspace.note_inputs()?;
        Running::launch(self.store, launch)
    }

    /// If it fails, the job runs on.
    fn checkpoint_and_kill(&mut self, job: &Running) -> bool {
        let taken = self.workspace.checkpoint(self.store, job.pid(), true, || Ok([0, 0]));
        taken.map(|taken| taken.signal(libc::SIGKILL)).is_ok()
    }

    fn watch(&mut self, job: &Running, launch: &Launch, period: Duration) -> Cause {
        let mut last = Instant::now();
        while !job.has_ended_within(TICK) {
            if self.termination.take() {
                let is_checkpointed =
                    self.submission.transfers_on_eviction && self.checkpoint_and_kill(job);
                let is_gentle = !is_checkpointed && !launch.ignore_term;
                job.signal_all(if is_gentle { Signal::SIGTERM } else { Signal::SIGKILL });
                return Cause::Evicted { is_checkpointed };
            } else if self.warning.take() || last.elapsed() >= period {
                if self.checkpoint_and_kill(job) {
                    return Cause::Checkpointed;
                }
                last = Instant::now();
            }
        }
        if self.termination.take() {
            Cause::Evicted { is_checkpointed: false }
        } else {
            Cause::Ended
        }
    }

    /// Puts the log, and the newest checkpoint if it is wanted, where HTCondor looks for them.
    fn hand_over(&self, with_checkpoint: bool) -> Result<()> {
        let files = self.places(self.store.newest_first()[0]).into_iter().zip(TRANSFERRED);
        files.skip(if with_checkpoint { 0 } else { 2 }).try_for_each(|(place, name)| {
            fs::rename(place, self.in_sandbox(name))
                .doing(format_args!("leave {name} for HTCondor"))
        })
    }

    fn finish(&self, cause: Cause, status: ExitStatus) -> Result<ExitStatus> {
        let (store, code) = (self.store, self.submission.checkpoint_code);
        match cause {
            Cause::Checkpointed => self.hand_over(true)?,
            Cause::Evicted { is_checkpointed } => {
                store.log("evicted");
                // The next run is to get its inputs afresh, and its own files from the archive alone.
                self.workspace.discard();
                self.hand_over(is_checkpointed)?;
                if !is_checkpointed {
                    return Ok(status);
                }
            }
            Cause::Ended => {
                store.log(format_args!("ended with {status}"));
                // Under this name it comes back with the job's output.
                let _ = fs::rename(
                    store.log_path(),
                    self.in_sandbox(&format!("ckpt.{}.log", self.submission.id)),
                );
                let Some(taken) = status.code().filter(|it| [code, HOLD_CODE].contains(it)) else {
                    return Ok(status);
                };
                let why =
                    format!("HTCondor would take the command's exit code, {taken}, for a request");
                return Err(io::Error::other(why)).doing("pass on how the job ended");
            }
        }
        Ok(ExitStatus::from_raw(libc::W_EXITCODE(code, 0)))
    }
}

/// Runs the job that the environment describes, up to its end or its next checkpoint.
pub(crate) fn run(launch: &Launch, every: Option<Duration>) -> Result<Ending> {
    let ad = JobAd::current().ok_or(JobError::Outside("an HTCondor job"))?;
    let submission = Submission::of(&ad)?;
    let (warning, termination) = (Noted::new(Signal::SIGUSR1)?, Noted::new(Signal::SIGTERM)?);
    let [image, files, log] = TRANSFERRED.map(Path::new);
    let (has_checkpoint, is_rerun) = (image.exists() || files.exists(), log.exists());
    let store = Store::open(".".as_ref(), &submission.id)?;
    store.take_in_log(log);

    let sandbox = Some(Sandbox { is_reserved: reserved_names(), is_disposable: true });
    let declared = Declared { sandbox, ..Declared::default() };
    let workspace = Workspace::new(&store, &launch.command, declared)?;
    let mut run = Run { submission: &submission, store: &store, workspace, warning, termination };
    let job = if has_checkpoint { run.resume() } else { run.launch(launch, is_rerun) };
    let outcome = match store.logged(job) {
        Err(error) if has_checkpoint => Ok(Ending::Held(error)),
        job => job.and_then(|job| {
            let cause = run.watch(&job, launch, every.unwrap_or(USUAL_PERIOD));
            run.finish(cause, job.wait()?).map(Ending::Ended)
        }),
    };
    run.workspace.restore_delivery_times();
    let _ = fs::remove_dir_all(store.folder());
    outcome
}
