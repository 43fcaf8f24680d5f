//! Keeps this thread on fewer cores for a while.

use std::marker::PhantomData;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Gives this thread its cores back when dropped.
pub struct Affinity {
    pub allowed: CpuSet,
    _this_thread: PhantomData<*const ()>,
}

impl Affinity {
    pub fn save() -> nix::Result<Self> {
        Ok(Self { allowed: sched_getaffinity(THIS_THREAD)?, _this_thread: PhantomData })
    }

    pub fn keep_to(&self, cores: &CpuSet) -> nix::Result<()> {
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
