//! Sets of cores, and keeping this thread on fewer of them for a while.

use std::marker::PhantomData;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};

const THIS_THREAD: Pid = Pid::from_raw(0);

pub fn members(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true))
}

/// The cores that this thread may run on.
pub fn allowed() -> Vec<usize> {
    members(&sched_getaffinity(THIS_THREAD).unwrap_or_default()).collect()
}

fn core_in(stat: Stat) -> Option<usize> {
    usize::try_from(stat.processor?).ok()
}

/// The core on which a thread last ran.
pub fn last_core(tid: Pid) -> Option<usize> {
    core_in(Process::new(tid.as_raw()).and_then(|thread| thread.stat()).ok()?)
}

/// The cores on which a process has threads running.
pub fn running_on(pid: Pid) -> Vec<usize> {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    let stats = threads.into_iter().flatten().filter_map(|thread| thread.ok()?.stat().ok());
    stats.filter(|stat| stat.state == 'R').filter_map(core_in).collect()
}

/// Gives this thread its cores back when dropped.
pub struct Affinity {
    pub allowed: CpuSet,
    _this_thread: PhantomData<*const ()>,
}

impl Affinity {
    pub fn save() -> nix::Result<Self> {
        Ok(Self { allowed: sched_getaffinity(THIS_THREAD)?, _this_thread: PhantomData })
    }

    /// Keeps this thread, and whatever it starts, off `cores`. `None` if there is no other.
    ///
    /// Left to itself, the scheduler wakes a second busy thread on the watched program's core.
    pub fn away_from(cores: &[usize]) -> Option<Self> {
        let affinity = Self::save().ok()?;
        let mut others = affinity.allowed;
        cores.iter().try_for_each(|&core| others.unset(core)).ok()?;
        affinity.keep_to(&others).ok().map(|()| affinity)
    }

    /// Keeps this thread, and whatever it starts, on `cores`.
    pub(crate) fn only(cores: &[usize]) -> nix::Result<Self> {
        let (affinity, mut set) = (Self::save()?, CpuSet::new());
        cores.iter().try_for_each(|&core| set.set(core))?;
        affinity.keep_to(&set).map(|()| affinity)
    }

    fn keep_to(&self, cores: &CpuSet) -> nix::Result<()> {
        sched_setaffinity(THIS_THREAD, cores)
    }

    pub fn move_to(&self, core: usize) -> nix::Result<()> {
        let mut one = CpuSet::new();
        one.set(core)?;
        self.keep_to(&one)
    }
}

impl Drop for Affinity {
    fn drop(&mut self) {
        // This fails only if those cores have all been taken away, and then the kernel has chosen others.
        let _ = self.keep_to(&self.allowed);
    }
}
