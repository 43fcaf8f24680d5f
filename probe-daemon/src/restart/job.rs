//! Everything that a checkpoint says about a job, apart from the contents of its memory and files.

use serde::{Deserialize, Serialize};

use super::state::attributes::Attributes;
use super::state::clocks::Clocks;
use super::state::descriptors::Descriptor;
use super::state::identity::Identity;
use super::state::layout::Layout;
use super::state::open::OpenFiles;
use super::state::saved_files::SavedFile;
use super::state::signals::Signals;
use super::state::thread::Thread;
use super::state::timers::Timers;

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// The instruction-set extensions that its programs may have chosen to use.
    pub cpu_features: Vec<String>,
    pub clocks: Clocks,
    /// Parents come before their children.
    pub members: Vec<Member>,
    pub open: OpenFiles,
    pub files: Vec<SavedFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    pub life: Life,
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
}

impl Job {
    pub fn processes(&self) -> impl Iterator<Item = (&Identity, &Process)> {
        self.members.iter().filter_map(|member| match &member.life {
            Life::Alive(process) => Some((&member.identity, &**process)),
            Life::Ended(_) => None,
        })
    }
}
