//! Competition for cores or for the cache. It runs as threads, so it cannot outlive the bench.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// Larger than any last-level cache that one core can fill.
const SWEPT_BYTES: usize = 512 << 20;
/// Small enough that `memcpy` goes through the cache instead of streaming past it.
const CHUNK_BYTES: usize = 1024;

#[derive(Default)]
pub struct Load {
    stop: Arc<AtomicBool>,
    paused: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn on_every_core() -> Result<Self> {
        let mut load = Self::default();
        for core in cores()? {
            load.repeat_on(core, || {})?;
        }
        Ok(load)
    }

    pub fn on_the_cache() -> Result<Self> {
        let cores = cores()?;
        ensure!(cores.len() > 1, "it needs a second core");
        let mut memory = vec![1u8; SWEPT_BYTES];
        let mut from = 0;
        let mut load = Self::default();
        load.repeat_on(cores[cores.len() - 1], move || {
            memory.copy_within(from..from + CHUNK_BYTES, from + SWEPT_BYTES / 2);
            from = (from + CHUNK_BYTES) % (SWEPT_BYTES / 2);
        })?;
        Ok(load)
    }

    pub fn pause(&self, paused: bool) {
        self.paused.store(paused, Ordering::Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
    }

    fn repeat_on(&mut self, core: usize, mut step: impl FnMut() + Send + 'static) -> Result<()> {
        let mut only = CpuSet::new();
        only.set(core)?;
        let (stop, paused) = (Arc::clone(&self.stop), Arc::clone(&self.paused));
        let (report, pinned) = std::sync::mpsc::channel();
        self.threads.push(thread::spawn(move || {
            let _ = report.send(sched_setaffinity(THIS_THREAD, &only));
            while !stop.load(Ordering::Relaxed) {
                if paused.load(Ordering::Relaxed) { thread::park() } else { step() }
            }
        }));
        Ok(pinned.recv()??)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.pause(false);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

pub fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}
