//! Checks each use of the hardware counters against a loop of known length. A virtual counter may open and miscount.

use std::io;
use std::sync::OnceLock;

use nix::sched::sched_getcpu;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::gettid;
use probe_common::sample::SAMPLE_WEIGHT;
use serde::Serialize;

use super::{CountedEvent, Overflow, Record, Source, What, cores, sampling};
use crate::arch::known_loop::{self, INSTRUCTIONS_PER_ROUND, Runs, TAKEN_BRANCHES_PER_ROUND};
use crate::model::PAGE_SIZE;
use crate::sys::affinity::{self, Affinity};

/// The length of a check: so many samples, or so many times [`STEP_INSTRUCTIONS`].
const BRIEF_STEPS: u64 = 8;
const THOROUGH_STEPS: u64 = 200;
const STEP_INSTRUCTIONS: u64 = 700_000;
/// Interrupts add a few instructions to some CPUs' counts.
const COUNT_TOLERANCE: f64 = 0.02;
const SAMPLES_TOLERANCE: f64 = 0.25;
const LEAST_SHARE_IN_LOOP: f64 = 0.85;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Feature {
    InstructionCount,
    InstructionSamples,
    BranchStack,
    OverflowSignal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Passed,
    Failed,
    /// The machine lacks the feature, or denies it to this user.
    Absent,
}

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub key: Feature,
    pub core: usize,
    pub verdict: Verdict,
    /// What was measured, beside what was expected.
    pub detail: String,
}

/// Whether the measurement was right, and the detail of a [`Check`].
type Finding = (bool, String);

impl Feature {
    const ALL: [Self; 4] =
        [Self::InstructionCount, Self::InstructionSamples, Self::BranchStack, Self::OverflowSignal];

    pub fn name(self) -> &'static str {
        match self {
            Self::InstructionCount => "instruction count",
            Self::InstructionSamples => "instruction samples",
            Self::BranchStack => "branch stack",
            Self::OverflowSignal => "overflow signal",
        }
    }

    /// Whether it passes a check of a few milliseconds, which each process makes once.
    pub fn works(self) -> bool {
        self.brief_check().verdict == Verdict::Passed
    }

    fn brief_check(self) -> &'static Check {
        static CHECKS: [OnceLock<Check>; 4] = [const { OnceLock::new() }; 4];
        CHECKS[self as usize].get_or_init(|| self.check(sched_getcpu().unwrap_or(0), BRIEF_STEPS))
    }

    fn check(self, core: usize, steps: u64) -> Check {
        let measure = || {
            let affinity = Affinity::save()?;
            affinity.move_to(core)?;
            match self {
                Self::InstructionCount => count(core, steps),
                Self::InstructionSamples => sample(Source::Instructions, core, steps),
                Self::BranchStack => sample(Source::of_branches(), core, steps),
                Self::OverflowSignal => overflow(steps),
            }
        };
        // Most machines have no counter, and are spared the thread. A signal that is left pending ends with it.
        let finding = cores::instructions(core).build().and_then(|counter| {
            drop(counter);
            std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().spawn_scoped(scope, measure)?;
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        });
        let (verdict, detail) = match finding {
            Ok((true, detail)) => (Verdict::Passed, detail),
            Ok((false, detail)) => (Verdict::Failed, detail),
            Err(error) => (Verdict::Absent, why_absent(&error)),
        };
        Check { key: self, core, verdict, detail }
    }
}

fn why_absent(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EOPNOTSUPP) => "this CPU, or its hypervisor, offers none".into(),
        _ => super::why_denied(error),
    }
}

/// Every feature at length, on one core of each kind.
pub(crate) fn check_thoroughly() -> Vec<Check> {
    let mut cores = affinity::allowed();
    cores.sort_by_cached_key(|&core| cores::hybrid_unit(core));
    cores.dedup_by_key(|core| cores::hybrid_unit(*core));
    let on_core = |core| Feature::ALL.map(|feature| feature.check(core, THOROUGH_STEPS));
    cores.into_iter().flat_map(on_core).collect()
}

/// A sentence on each feature that this machine offers, but that has failed its brief check.
pub(crate) fn failures() -> Vec<String> {
    let used = if Feature::InstructionCount.works() { &Feature::ALL } else { &Feature::ALL[..1] };
    let checks = used.iter().map(|feature| feature.brief_check());
    let note = |Check { key, detail, .. }: &Check| {
        format!(
            "this machine's {} failed a check ({detail}), so Probe does without it; \
             `probe doctor --self-test` prints a report",
            key.name()
        )
    };
    checks.filter(|check| check.verdict == Verdict::Failed).map(note).collect()
}

fn is_near(measured: f64, expected: u64, tolerance: f64) -> bool {
    (measured / expected as f64 - 1.0).abs() <= tolerance
}

fn count(core: usize, steps: u64) -> io::Result<Finding> {
    let expected = steps * STEP_INSTRUCTIONS;
    let mut counter = cores::instructions(core).enabled(true).build()?;
    known_loop::run(expected / INSTRUCTIONS_PER_ROUND);
    let counted = counter.read()?;
    Ok((
        is_near(counted as f64, expected, COUNT_TOLERANCE),
        format!("counted {counted} in a loop of {expected} instructions"),
    ))
}

/// At the period of real use, since the kernel throttles a faster one.
fn sample(source: Source, core: usize, samples: u64) -> io::Result<Finding> {
    let per_round = match source {
        Source::BranchSampling => TAKEN_BRANCHES_PER_ROUND,
        _ => INSTRUCTIONS_PER_ROUND,
    };
    let rounds = source.period() / per_round;
    let mut builder = source.builder(core, source.period());
    let mut ring = builder.enabled(true).build()?.sampled(PAGE_SIZE)?;
    // Samples then fall in the middle of each stretch of the loop, and not between two.
    let runs = known_loop::run(rounds / 2);
    let mut records = Vec::new();
    for _ in 0..samples {
        known_loop::run(rounds);
        sampling::drain(&mut ring, &mut records);
    }
    Ok(judge_samples(&records, samples, &runs, source.has_branches()))
}

fn judge_samples(records: &[Record], expected: u64, runs: &Runs, has_branches: bool) -> Finding {
    let (mut all, mut in_loop) = (0, 0);
    for record in records {
        let What::Ran { first, last, weight } = record.what else { continue };
        // Where a CPU fuses a branch with the instruction before it, it may report either.
        let is_right = runs.iter().any(|run| {
            run.contains(&last.0) && (!has_branches || (first.0 == *run.start() && first != last))
        });
        all += weight;
        in_loop += if is_right { weight } else { 0 };
    }
    let (samples, share) = (all as f64 / SAMPLE_WEIGHT as f64, in_loop as f64 / all.max(1) as f64);
    let throttled = records.iter().any(|record| record.what == What::Lost);
    let enough =
        is_near(samples, expected, SAMPLES_TOLERANCE) || (throttled && samples < expected as f64);
    let detail = format!(
        "{samples:.0} samples of {expected}{}, {:.0} % of them {}",
        if throttled { " (throttled)" } else { "" },
        100.0 * share,
        if has_branches { "with the loop's branches" } else { "in the loop" },
    );
    (enough && share >= LEAST_SHARE_IN_LOOP, detail)
}

fn overflow(steps: u64) -> io::Result<Finding> {
    /// Nothing else sends it.
    const SIGNAL: Signal = Signal::SIGSTKFLT;
    const LOOKS: u64 = 50;
    let (amount, mask) = (steps * STEP_INSTRUCTIONS, SigSet::from(SIGNAL));
    mask.thread_block()?;
    let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let mut counter = Overflow::arm(CountedEvent::Instructions, gettid(), amount, SIGNAL)?;
    let mut arrivals = Vec::new();
    for _ in 0..LOOKS * 5 / 2 {
        known_loop::run(amount / LOOKS / INSTRUCTIONS_PER_ROUND);
        if signals.read_signal()?.is_some() {
            arrivals.push(counter.count()?);
        }
    }
    Ok(match arrivals[..] {
        [at] => (
            (amount - amount / LOOKS..amount + amount / 10).contains(&at),
            format!("asked for after {amount} instructions, and seen after {at}"),
        ),
        _ => (false, format!("{} signals came, in place of one", arrivals.len())),
    })
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::super::sample_records;
    use super::*;

    const RUNS: Runs = [0x1000..=0x1009, 0x1020..=0x1026];
    const ROUND: [(u64, u64); 2] = [(0x1026, 0x1000), (0x1009, 0x1020)];

    fn judge(samples: usize, address: u64, round: &[(u64, u64)], has_branches: bool) -> Finding {
        let sample = sample_records(Pid::from_raw(1), address, &round.repeat(8));
        judge_samples(&vec![sample; samples].concat(), 8, &RUNS, has_branches)
    }

    #[test]
    fn samples_must_come_at_their_rate_and_lie_in_the_loop() {
        let right = (true, "8 samples of 8, 100 % of them in the loop".into());
        assert_eq!(judge(8, 0x1003, &[], false), right);
        for (samples, address) in [(0, 0x1003), (4, 0x1003), (16, 0x1003), (8, 0x1010)] {
            assert!(!judge(samples, address, &[], false).0, "{samples} at {address:x}");
        }
    }

    #[test]
    fn branch_stacks_must_hold_the_loops_own_branches() {
        assert!(judge(8, 0x1003, &ROUND, true).0);
        assert!(judge(8, 0x1003, &[(0x1023, 0x1000), ROUND[1]], true).0, "a fused branch");
        assert!(!judge(8, 0x1000, &[], true).0, "empty stacks");
        assert!(!judge(8, 0x1003, &ROUND[..1], true).0, "a branch is missing");
        assert!(!judge(8, 0x1003, &[(0x5026, 0x5000)], true).0, "another program's branches");
    }
}
