//! The three ways to get samples.

use std::fmt;
use std::time::Duration;

use crate::observe::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// Performance events, counted in the kernel.
    Ebpf,
    /// Performance events, read one by one.
    Ring,
    /// Brief stops, where performance events are denied.
    Ptrace,
}

impl Tier {
    /// The tiers to try, best first: all of them, or the one that `PROBE_TIER` names.
    pub fn candidates() -> Result<Vec<Self>, Error> {
        const VARIABLE: &str = "PROBE_TIER";
        let value = std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        let mut tiers = vec![Self::Ebpf, Self::Ring, Self::Ptrace];
        tiers.retain(|tier| value.is_empty() || tier.to_string() == value);
        if tiers.is_empty() {
            return Err(Error::Setting {
                variable: VARIABLE,
                value,
                choices: "ebpf, ring or ptrace",
            });
        }
        Ok(tiers)
    }

    pub fn poll_period(self) -> Duration {
        Duration::from_millis(if self == Self::Ptrace { 4 } else { 20 })
    }

    /// The share of its time that a program loses to samples in a virtual machine; less on bare metal.
    pub fn overhead(self) -> f64 {
        if self == Self::Ptrace { 0.015 } else { 0.012 }
    }

    /// A shorter interval would hold too few samples to tell phases apart.
    pub fn shortest_interval(self) -> Duration {
        Duration::from_millis(if self == Self::Ptrace { 100 } else { 10 })
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ebpf => "ebpf",
            Self::Ring => "ring",
            Self::Ptrace => "ptrace",
        })
    }
}
