//! Prices each kind of the kernel's work by doing some of it, in memory only.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::MmapAdvise;
use nix::unistd::getppid;

use crate::median::median;
use crate::model::{ByKernelWork, HUGE_PAGE_BYTES, KernelTrials, KernelWork, PAGE_SIZE, Repeat};
use crate::replay::core::{OneCore, reading};
use crate::replay::sandbox::{Sandbox, sandbox_seconds};
use crate::sys::buffer::Buffer;
use crate::sys::cpu_clock::thread_seconds;

const FEWEST_ROUNDS: u32 = 3;
const MOST_ROUNDS: u32 = 8;
const HUGE_PAGE_SIZE: usize = HUGE_PAGE_BYTES as usize;
const HUGE_PAGES: usize = 2;
const PAGES: usize = 256;
const CALLS: usize = 300;
const SWITCHES: usize = 100;
const FILE_BYTES: usize = 512 << 10;

/// Spreads the trials over the time in which windows are timed, since a neighbour's load comes and goes.
pub(crate) struct Pricer {
    trials: KernelTrials,
    rounds: u32,
    started: Instant,
    period: Duration,
}

impl Pricer {
    /// For timings that go on for about `length`.
    pub fn new(kinds: impl IntoIterator<Item = KernelWork>, length: Duration) -> Self {
        let trials = kinds.into_iter().map(|kind| (kind, Vec::new())).collect();
        Self { trials, rounds: 0, started: Instant::now(), period: length / MOST_ROUNDS }
    }

    pub fn try_if_due(&mut self) {
        if self.rounds < MOST_ROUNDS && self.started.elapsed() >= self.period * self.rounds {
            self.try_all();
        }
    }

    fn try_all(&mut self) {
        let (_core, at) = (OneCore::stay(), self.started.elapsed().as_secs_f32());
        self.rounds += 1;
        for (&kind, repeats) in &mut self.trials {
            // The first go meets cold caches, and perhaps pages that a hypervisor has yet to supply.
            let (_, before) = (price_once(kind), reading());
            let Ok(price) = price_once(kind) else { continue };
            let (seconds, readings) = (price as f32, [before, reading()]);
            let repeat = Repeat { seconds, counted_seconds: None, at, readings, copies: 1 };
            repeats.extend(Some(repeat).filter(Repeat::is_sound));
        }
    }

    /// The median CPU seconds for one of each kind, and every timing. A kind that cannot be tried here is left out.
    pub fn finish(mut self) -> (ByKernelWork, KernelTrials) {
        while self.rounds < FEWEST_ROUNDS {
            self.try_all();
        }
        self.trials.retain(|_, repeats| !repeats.is_empty());
        let price = |(&kind, repeats): (&KernelWork, &Vec<Repeat>)| {
            Some((kind, median(repeats.iter().map(|it| it.seconds.into()).collect())?))
        };
        (self.trials.iter().filter_map(price).collect(), self.trials)
    }
}

fn price_once(kind: KernelWork) -> io::Result<f64> {
    let huge = |advice| touch(HUGE_PAGES * HUGE_PAGE_SIZE, advice);
    let started = thread_seconds();
    let (count, elsewhere) = match kind {
        KernelWork::PageFault => (PAGES, touch(PAGES * PAGE_SIZE, MmapAdvise::MADV_NOHUGEPAGE)?),
        KernelWork::AdvisedHugePage => (HUGE_PAGES, huge(MmapAdvise::MADV_HUGEPAGE)?),
        KernelWork::HugePage => (HUGE_PAGES, huge(MmapAdvise::MADV_NORMAL)?),
        KernelWork::SystemCall => (CALLS, call()?),
        KernelWork::Byte => (2 * FILE_BYTES, copy()?),
        KernelWork::ContextSwitch => (SWITCHES, switch()?),
        KernelWork::Process => (1, start_process()?),
        KernelWork::Unknown => return Err(io::ErrorKind::Unsupported.into()),
    };
    Ok((thread_seconds() - started + elsewhere) / count as f64)
}

// Each trial returns what to add to this thread's CPU time.

fn touch(bytes: usize, advice: MmapAdvise) -> io::Result<f64> {
    let mut buffer = Buffer::advised(bytes + HUGE_PAGE_SIZE, &[advice])?;
    let aligned = buffer.as_ptr().align_offset(HUGE_PAGE_SIZE);
    Buffer::touch_all(&mut buffer[aligned..][..bytes]);
    Ok(0.0)
}

/// Reads and writes, which most calls are, and a call that does next to nothing.
fn call() -> io::Result<f64> {
    let (mut reader, mut writer) = io::pipe()?;
    for _ in 0..CALLS / 3 {
        writer.write_all(&[0])?;
        reader.read_exact(&mut [0])?;
        std::hint::black_box(getppid());
    }
    Ok(0.0)
}

fn copy() -> io::Result<f64> {
    const BLOCK_BYTES: usize = 64 << 10;
    let file = File::from(memfd_create(c"probe-trial", MFdFlags::MFD_CLOEXEC)?);
    let (mut block, offsets) = (vec![1; BLOCK_BYTES], (0..FILE_BYTES as u64).step_by(BLOCK_BYTES));
    offsets.clone().try_for_each(|offset| file.write_all_at(&block, offset))?;
    offsets.clone().try_for_each(|offset| file.read_exact_at(&mut block, offset))?;
    Ok(0.0)
}

/// This thread sleeps once for each byte that comes back.
fn switch() -> io::Result<f64> {
    let started = thread_seconds();
    let ((mut asked, mut ask), (mut answered, mut answer)) = (io::pipe()?, io::pipe()?);
    let echo = std::thread::Builder::new().spawn(move || {
        while asked.read_exact(&mut [0]).and_then(|()| answer.write_all(&[0])).is_ok() {}
    })?;
    let preparing = thread_seconds() - started;
    (0..SWITCHES)
        .try_for_each(|_| ask.write_all(&[0]).and_then(|()| answered.read_exact(&mut [0])))?;
    drop(ask);
    let _ = echo.join();
    Ok(-preparing)
}

fn start_process() -> io::Result<f64> {
    let before = sandbox_seconds();
    drop(Sandbox::start(libc::RLIM_INFINITY, false).map_err(io::Error::other)?);
    Ok(sandbox_seconds() - before)
}

#[test]
fn every_known_kind_gets_a_price() {
    use KernelWork::*;
    let kinds = [PageFault, AdvisedHugePage, HugePage, SystemCall, Byte, ContextSwitch, Process];
    let (prices, trials) = Pricer::new(kinds.into_iter().chain([Unknown]), Duration::ZERO).finish();
    assert_eq!(trials[&PageFault].len(), FEWEST_ROUNDS as usize);
    assert_eq!(Vec::from_iter(prices.keys().copied()), kinds);
    assert!(prices.values().all(|&price| price > 0.0), "{prices:?}");
}
