//! What the daemon remembers of a job, and of a probe that it keeps.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{JobKind, JobRequest};

/// A job's record holds this many bytes of its command, so that the database stays small.
const LONGEST_COMMAND: usize = 4096;

pub type JobId = i64;
pub type ProbeId = i64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Finished,
    Failed,
    Cancelled,
    /// The daemon stopped before the job did.
    Interrupted,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        }
    }
}

/// Whose process does a job's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    Daemon,
    Client,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub kind: JobKind,
    pub state: JobState,
    pub owner: u32,
    pub runner: Runner,
    /// The watch rule that started it.
    pub rule: Option<String>,
    pub pid: Option<i32>,
    pub command: Vec<String>,
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
    /// The cgroup and the cores that the work ran in, and so those that a prediction is for.
    pub cgroup: Option<String>,
    pub cores: Vec<usize>,
    pub started: f64,
    pub ended: Option<f64>,
    /// No event of this job has a lower `seq`.
    pub first_seq: i64,
    /// The probe that it left with the daemon.
    pub probe: Option<ProbeId>,
    pub exit_status: Option<i32>,
    pub error: Option<String>,
    /// What `run --json` printed, or else the job's `prediction` or `probe_written` event.
    pub result: Option<serde_json::Value>,
}

impl Job {
    /// A job that starts now. It takes no copy of the request's environment, which may hold secrets.
    pub fn new(request: &JobRequest, owner: u32, runner: Runner) -> Self {
        Self {
            id: 0,
            kind: request.kind,
            state: JobState::Running,
            owner,
            runner,
            rule: None,
            pid: request.pid,
            command: abridge(&request.command),
            input: request.input.as_deref().map(|path| request.resolve(path)),
            output: request.output.as_deref().map(|path| request.resolve(path)),
            cgroup: None,
            cores: Vec::new(),
            started: super::now(),
            ended: None,
            first_seq: 0,
            probe: None,
            exit_status: None,
            error: None,
            result: None,
        }
    }

    pub fn launches(&self) -> bool {
        self.kind.launches(&self.command)
    }

    /// The probe that the job left with the daemon, or why there is none.
    pub fn kept_probe(&self) -> Result<ProbeId, String> {
        self.probe.ok_or_else(|| {
            let why = match (&self.output, self.state) {
                (Some(path), _) => format!("its output is {}", path.display()),
                (None, JobState::Finished) => format!("it is a {} job", self.kind.name()),
                (None, state) => format!("its state is {}", state.name()),
            };
            format!("the daemon keeps no probe of job {}: {why}", self.id)
        })
    }
}

/// A job as the API shows it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LabelledJob {
    #[serde(flatten)]
    pub job: Job,
    #[serde(default)]
    pub label: Option<String>,
}

fn abridge(command: &[String]) -> Vec<String> {
    let mut length = 0;
    let fits = |word: &&String| {
        length += word.len() + 1;
        length <= LONGEST_COMMAND
    };
    let mut kept: Vec<String> = command.iter().take_while(fits).cloned().collect();
    if kept.len() < command.len() {
        kept.push("…".into());
    }
    kept
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredProbe {
    pub id: ProbeId,
    pub owner: u32,
    /// The job that wrote it; none for an upload, or if the database was lost.
    pub job: Option<JobId>,
    /// The watch rule that it was recorded for. It then counts against the rules' quota, not its owner's.
    pub rule: Option<String>,
    pub bytes: u64,
    pub created: f64,
    /// Its name in the daemon's folder, which is none of a client's business.
    #[serde(skip)]
    pub file: String,
}
