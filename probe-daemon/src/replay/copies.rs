//! Replays several copies of a window at once, which shows what threads lose to each other: through hyperthreads,
//! caches, memory and the clock rate, and by taking turns on one core.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Builder};

use nix::sched::sched_getcpu;
use nix::unistd::Pid;

use super::ReplayError;
use super::core::{OneCore, reading};
use super::samples::Samples;
use super::timing::{replay_between, time_alone};
use crate::model::{PAGE_BYTES, Repeat, Window};
use crate::sys::affinity::{self, Affinity};
use crate::sys::headroom::Headroom;
use crate::sys::topology;

/// The copies together take at most this share of the free memory.
const MEMORY_SHARE: u64 = 2;
/// One other thread empties a core's caches in its turn, and more add little to that.
const MOST_PER_CORE: f64 = 2.0;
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

/// A core for each of up to `wanted` copies of `window`, this one first. With too few cores, they share.
fn place(window: &Window, wanted: u32) -> Vec<usize> {
    let mut cores = affinity::allowed();
    let here = sched_getcpu().ok().and_then(|here| cores.iter().position(|&core| core == here));
    cores.rotate_left(here.unwrap_or(0));
    let each = window.pages.len() as u64 * PAGE_BYTES + SANDBOX_BYTES;
    let headroom = Headroom::of(Pid::this());
    // A copy is a thread and a process.
    let most = (headroom.free() / MEMORY_SHARE / each).min(headroom.free_tasks() / 2);
    let in_turn = topology::spread(&cores).into_iter().cycle();
    Vec::from_iter(in_turn.take(most.min(wanted.into()) as usize))
}

/// Keeps to as many of the allowed cores as are `wanted`, if there are so many, spread as the scheduler would.
pub(crate) fn keep_to_cores(wanted: u32) -> Result<Affinity, ReplayError> {
    let mut cores = topology::spread(&affinity::allowed());
    cores.truncate(wanted as usize);
    Affinity::only(&cores).map_err(|error| ReplayError::Sandbox(error.into()))
}

/// How many copies stand for so many `threads` on so many `cores`.
pub(crate) fn copies_for(threads: f64, cores: f64) -> u32 {
    threads.min(MOST_PER_CORE * cores.ceil()).round() as u32
}

/// Times a window `alone` so many times, and then among as many of `wanted` copies as there is memory for.
///
/// Each core has its own neighbours. So both timings are of the same core, and each `turn` takes another.
pub(crate) fn time_round(
    window: &Window,
    (alone, wanted): (usize, u32),
    turn: usize,
    samples: &mut Samples,
) -> Result<(), ReplayError> {
    let mut cores = if wanted > 1 { place(window, wanted) } else { Vec::new() };
    let home = (cores.len() > 1).then(|| cores[turn % cores.len()]);
    let there = home.and_then(OneCore::move_to);
    (0..alone).try_for_each(|_| time_alone(window, samples))?;
    drop(there);
    // Threads that keep waiting for each other already take turns within one replay.
    if samples.turn_seconds.is_some() {
        cores.truncate(affinity::allowed().len());
    }
    if let Some(home) = home.filter(|_| cores.len() > 1) {
        time_copies(window, &cores, home, samples);
    }
    Ok(())
}

/// Notes the time of the copies on the core `home`. If any fails, the timing is left out.
fn time_copies(window: &Window, cores: &[usize], home: usize, samples: &mut Samples) {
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
    let at_home = outcomes.iter().zip(cores).filter(|&(_, &core)| core == home);
    let outcomes = Vec::from_iter(at_home.map(|(outcome, _)| outcome));
    let seconds = outcomes.iter().map(|(seconds, _)| seconds).sum::<f64>() / outcomes.len() as f64;
    if seconds > 0.0 && seconds.is_finite() {
        let (seconds, readings, copies) = (seconds as f32, outcomes[0].1, cores.len() as u32);
        samples.add(Repeat { seconds, counted_seconds: None, at: 0.0, readings, copies });
    }
}
