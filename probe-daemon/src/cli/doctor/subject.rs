//! The tiny programs that `probe doctor` records and checkpoints. They are part of `probe`, so every machine has them.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::arch::known_loop;
use crate::sys::descriptor;

/// Files in the working folder: the job makes the first, and ends once it sees the second.
pub const READY: &str = "ready";
pub const GO: &str = "go";
/// `record` takes no shorter one.
const SHORTEST_RUN: Duration = Duration::from_millis(1200);
const PAUSE: Duration = Duration::from_millis(10);
/// A job ends by itself after so many, should the doctor have been killed.
const MOST_PAUSES: u32 = 12_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Subject {
    Compute,
    OneThread,
    TwoThreads,
}

impl Subject {
    pub fn run(self) -> anyhow::Result<()> {
        // What the user's shell has left open is no part of the trial.
        descriptor::close_inherited()?;
        match self {
            Self::Compute => compute(),
            Self::OneThread => wait_for_restart()?,
            Self::TwoThreads => {
                std::thread::Builder::new().spawn(wait_for_go)?;
                wait_for_restart()?;
            }
        }
        Ok(())
    }
}

fn compute() {
    let started = Instant::now();
    let mut until = PAUSE * MOST_PAUSES;
    while started.elapsed() < until {
        known_loop::run(10_000_000);
        if Path::new(GO).exists() {
            until = SHORTEST_RUN;
        }
    }
}

fn wait_for_go() -> bool {
    (0..MOST_PAUSES).any(|_| {
        std::thread::sleep(PAUSE);
        Path::new(GO).exists()
    })
}

fn wait_for_restart() -> anyhow::Result<()> {
    let pattern = || (0..1u64 << 14).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let memory: Vec<u64> = pattern().collect();
    fs::write(READY, "")?;
    ensure!(wait_for_go(), "the job was never told to go on");
    ensure!(std::hint::black_box(memory).into_iter().eq(pattern()), "the job's memory has changed");
    Ok(())
}
