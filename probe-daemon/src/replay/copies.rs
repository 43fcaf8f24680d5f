//! Replays several copies of a window at once, which shows what cores lose to each other: through hyperthreads,
//! caches, memory and the clock rate.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Builder};

use nix::sched::sched_getcpu;
use nix::unistd::Pid;

use super::core::{OneCore, reading};
use super::samples::Samples;
use super::timing::replay_between;
use crate::model::{PAGE_BYTES, Repeat, Window};
use crate::sys::headroom::Headroom;
use crate::sys::{affinity, topology};

/// The copies together take at most this share of the free memory.
const MEMORY_SHARE: u64 = 2;
/// What a copy needs beside its pages.
const SANDBOX_BYTES: u64 = 8 << 20;

/// Counts the copies that are still loading. One that fails counts as ready, so that none waits for ever.
struct Loading<'a>(Option<&'a AtomicUsize>);

impl Loading<'_> {
    fn finish(&mut self) {
        if let Some(left) = self.0.take() {
            left.fetch_sub(1, SeqCst);
            // A core that slept would wake late.
            while left.load(SeqCst) > 0 {
                thread::yield_now();
            }
        }
    }
}

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.0.map(|left| left.fetch_sub(1, SeqCst));
    }
}

/// The cores for up to `wanted` copies of `window`, this one first.
fn place(window: &Window, wanted: u32) -> Vec<usize> {
    let mut cores = affinity::allowed();
    let here = sched_getcpu().ok().and_then(|here| cores.iter().position(|&core| core == here));
    cores.rotate_left(here.unwrap_or(0));
    let each = window.pages.len() as u64 * PAGE_BYTES + SANDBOX_BYTES;
    let headroom = Headroom::of(Pid::this());
    // A copy is a thread and a process.
    let most = (headroom.free() / MEMORY_SHARE / each).min(headroom.free_tasks() / 2);
    Vec::from_iter(topology::spread(&cores).into_iter().take(most.min(wanted.into()) as usize))
}

/// Times as many of `wanted` copies as there are cores and memory for. If any fails, the timing is left out.
pub(crate) fn time_copies(window: &Window, wanted: u32, samples: &mut Samples) {
    let cores = if wanted > 1 { place(window, wanted) } else { Vec::new() };
    if cores.len() < 2 {
        return;
    }
    let left = AtomicUsize::new(cores.len());
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |&core: &usize| {
            let mut loading = Loading(Some(&left));
            let copy = move || {
                let (_core, mut readings) = (OneCore::move_to(core)?, Vec::new());
                let look = || {
                    readings.push(reading());
                    loading.finish();
                };
                let seconds = replay_between(window, look).ok()?.seconds;
                Some((seconds, <[f32; 2]>::try_from(readings).ok()?))
            };
            Builder::new().spawn_scoped(scope, copy).ok()
        };
        let copies = Vec::from_iter(cores.iter().map(start));
        copies.into_iter().map(|copy| copy?.join().ok()?).collect()
    });
    let Some(outcomes) = outcomes.into_iter().collect::<Option<Vec<_>>>() else { return };
    let seconds = outcomes.iter().map(|(seconds, _)| seconds).sum::<f64>() / cores.len() as f64;
    if seconds > 0.0 && seconds.is_finite() {
        let (seconds, readings, copies) = (seconds as f32, outcomes[0].1, cores.len() as u32);
        samples.add(Repeat { seconds, counted_seconds: None, at: 0.0, readings, copies });
    }
}
