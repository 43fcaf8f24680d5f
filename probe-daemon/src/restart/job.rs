//! Everything that a checkpoint says about a job, apart from the contents of its memory and files.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::format::Reader;
use super::state::attributes::Attributes;
use super::state::clocks::Clocks;
use super::state::contents::{Entry, SavedFile};
use super::state::descriptors::Descriptor;
use super::state::identity::{Cloning, Identity};
use super::state::layout::Layout;
use super::state::open::OpenFiles;
use super::state::signals::Signals;
use super::state::system_v;
use super::state::thread::Thread;
use super::state::timers::Timers;
use crate::arch::level::Level;

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// The instruction-set extensions that its programs may have chosen to use.
    pub cpu_features: Vec<String>,
    /// The level that they were held to, which spares it the features above.
    #[serde(default)]
    pub cpu_level: Option<Level>,
    /// The room that the processor's vector registers take when they are saved.
    #[serde(default)]
    pub register_bytes: Option<u64>,
    pub clocks: Clocks,
    /// Parents come before their children.
    pub members: Vec<Member>,
    pub open: OpenFiles,
    pub files: Vec<SavedFile>,
    /// The folders that it made on the node's own storage, and all in them but regular files. Parents come first.
    #[serde(default)]
    pub scratch: Vec<Entry>,
    #[serde(default)]
    pub system_v: system_v::Objects,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    pub life: Life,
    #[serde(default)]
    pub cloning: Cloning,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    Alive(Box<Process>),
    /// It has ended with this wait status, and its parent has yet to ask.
    Ended(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Process {
    pub attributes: Attributes,
    pub layout: Layout,
    pub descriptors: Vec<Descriptor>,
    pub signals: Signals,
    pub timers: Timers,
    /// The main thread comes first.
    pub threads: Vec<Thread>,
    /// Job control had stopped it while the rest of the job ran.
    pub suspended: bool,
    #[serde(default)]
    pub cpu_time: Duration,
}

impl Member {
    pub fn process(&self) -> Option<&Process> {
        match &self.life {
            Life::Alive(process) => Some(process),
            Life::Ended(_) => None,
        }
    }

    pub fn process_mut(&mut self) -> Option<&mut Process> {
        match &mut self.life {
            Life::Alive(process) => Some(process),
            Life::Ended(_) => None,
        }
    }
}

impl Job {
    /// Reads an image of any version.
    pub fn of(image: &Reader) -> Result<Self> {
        let mut job: Self = image.job()?;
        job.open.upgrade();
        Ok(job)
    }

    pub fn processes(&self) -> impl Iterator<Item = (&Member, &Process)> {
        self.members.iter().filter_map(|member| Some((member, member.process()?)))
    }
}
