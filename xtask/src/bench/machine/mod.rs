//! Other machines, made on this one. On the origin itself any prediction is right, so it proves nothing.

mod load;
mod quota;

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::job::Job;
use super::workloads::{CACHE_CANARY, STORE_CANARY};
use super::{stats, timing};
use crate::sys;
use load::Load;
pub use load::cores;
pub use quota::PERIOD;
use quota::Quota;

/// A machine must slow the code that is most sensitive to it by this factor to count as different.
const LEAST_SLOWDOWN: f64 = 1.05;
const CANARY_PAIRS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Machine {
    #[value(hide = true)]
    Origin,
    /// Another core design: speculative store bypass is off
    StoreBypass,
    /// A competing thread runs on every core
    Busy,
    /// A cgroup allows half a core
    Quota,
    /// A thread on another core sweeps the shared cache
    CrowdedCache,
}

/// Keeps a machine in being until it is dropped.
#[must_use]
#[derive(Default)]
pub struct Running {
    load: Option<Load>,
    quota: Option<Quota>,
}

impl Running {
    /// Stops its load, or lets it go on. Under a quota, going on waits for a new period.
    pub fn pause(&self, paused: bool) {
        self.quota.iter().filter(|_| !paused).for_each(Quota::wait_for_new_period);
        self.load.iter().for_each(|load| load.pause(paused));
    }

    /// A run overdraws a quota by up to a tick, and one that was paused has repaid that for nothing.
    pub fn charge(&self, timing: timing::Timing) -> timing::Timing {
        let least = self.quota.as_ref().map_or(0.0, |q| q.least_seconds(timing.cpu_seconds));
        timing::Timing { seconds: timing.seconds.max(least), ..timing }
    }
}

impl Machine {
    pub const OTHERS: [Self; 4] = [Self::StoreBypass, Self::Busy, Self::Quota, Self::CrowdedCache];

    /// Makes `command` run on this machine, for as long as the result lives.
    pub fn wrap(self, command: &mut Command) -> Result<Running> {
        let mut running = Running::default();
        match self {
            Self::Origin => {}
            Self::StoreBypass => sys::disable_store_bypass(command),
            Self::Busy => running.load = Some(Load::on_every_core()?),
            Self::CrowdedCache => running.load = Some(Load::on_the_cache()?),
            Self::Quota => running.quota = Some(Quota::around(command)?),
        }
        Ok(running)
    }

    /// Whether it takes cores away from a program, rather than slowing them.
    pub fn rations_cores(self) -> bool {
        matches!(self, Self::Busy | Self::Quota)
    }

    /// Runs a command to its end on this machine.
    pub fn time(self, mut command: Command) -> Result<timing::Timing> {
        let _running = self.wrap(&mut command)?;
        timing::time(&mut command)
    }

    /// Fails, with the reason, if this host cannot make the machine or it makes no difference here.
    pub fn check(self) -> Result<()> {
        let canary = if self == Self::CrowdedCache { &CACHE_CANARY } else { &STORE_CANARY };
        let job = Job::prepare(canary, 1.0)?;
        let seconds = |machine: Self| -> Result<f64> {
            let timing = machine.time(job.command()?).context("this host cannot make it")?;
            // Elapsed time would pass the host's own load off as a slower core.
            Ok(if self.rations_cores() { timing.seconds } else { timing.cpu_seconds })
        };
        let pairs = (0..CANARY_PAIRS).map(|_| Ok(seconds(self)? / seconds(Self::Origin)?));
        let slowdown = stats::median(&pairs.collect::<Result<Vec<_>>>()?);
        eprintln!("{self} slows its canary by {slowdown:.2}");
        ensure!(
            slowdown >= LEAST_SLOWDOWN,
            "it makes no difference here: code chosen to feel it takes {slowdown:.2} times as long"
        );
        Ok(())
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
