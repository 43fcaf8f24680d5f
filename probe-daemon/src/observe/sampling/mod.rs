//! Samples the program on the best tier that the machine allows. Every tier gives the same records.

mod ebpf;
mod events;
mod ptrace;
mod tier;

use nix::unistd::Pid;
pub use tier::Tier;

use super::Error;
use super::code::CodeMap;
use super::usage::Tree;
use crate::model::{Block, BlockId};
use crate::sys::launch;
use crate::sys::perf::{Events, Record, Source, What};

/// A thread was seen in a block. A branch stack shares one sample among many blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hit {
    pub thread: Pid,
    pub block: BlockId,
    pub samples: f64,
}

/// What triggers a sample, and how many of those events lie between two samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trigger {
    pub source: Source,
    pub period: u64,
}

impl Trigger {
    pub fn best() -> Self {
        let source = Source::best();
        Self { source, period: source.period() }
    }

    /// Gives up branch stacks where they would overflow the rings. The eBPF tier keeps them out of the rings.
    pub(crate) fn fitted_to(self, tier: Tier) -> Self {
        if tier != Tier::Ring || !self.source.overflows_rings(self.period) {
            return self;
        }
        let source = Source::best_without_branches();
        Self { source, period: self.period * source.period() / self.source.period() }
    }
}

/// The process at the root of what is sampled.
#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: Pid,
    /// True while it waits to `exec` the program.
    pub held: bool,
}

enum Method {
    Ebpf(Events, Box<ebpf::Counting>),
    Ring(Events),
    Ptrace,
}

pub struct Sampler {
    method: Method,
    trigger: Trigger,
    records: Vec<Record>,
    code: CodeMap,
    has_gaps: bool,
    quiet: bool,
}

impl Sampler {
    /// Takes the first of `tiers` that works. The error is the last one's.
    pub fn attach(subject: Subject, tiers: &[Tier], trigger: Trigger) -> Result<Self, Error> {
        let mut failure = Error::NoCounter;
        for &tier in tiers {
            let (trigger, mut records) = (trigger.fitted_to(tier), Vec::new());
            match Method::start(tier, subject, trigger, &mut records) {
                Ok(method) => {
                    let code = CodeMap::new(tier != Tier::Ptrace);
                    return Ok(Self {
                        method,
                        trigger,
                        records,
                        code,
                        has_gaps: false,
                        quiet: false,
                    });
                }
                Err(cause) => {
                    tracing::debug!(%tier, cause, "cannot sample");
                    failure = Error::Sampling { tier, cause };
                }
            }
        }
        Err(failure)
    }

    pub fn tier(&self) -> Tier {
        match self.method {
            Method::Ebpf(..) => Tier::Ebpf,
            Method::Ring(_) => Tier::Ring,
            Method::Ptrace => Tier::Ptrace,
        }
    }

    /// `None` on the ptrace tier, where each poll takes a sample.
    pub fn trigger(&self) -> Option<Trigger> {
        (self.tier() != Tier::Ptrace).then_some(self.trigger)
    }

    pub fn blocks(&self) -> &[Block] {
        self.code.blocks()
    }

    /// With the symbols that take long to find, and if asked with some name for `every_block`.
    pub fn named_blocks(&self, every_block: bool) -> Vec<Block> {
        self.code.named_blocks(every_block)
    }

    /// True if the kernel has dropped samples, because a ring was full or they came too fast.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// True if the last poll found no new code mapped. Records of that can fill a ring far sooner than samples do.
    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// Samples `factor` times more rarely from now on. False if the rate has to stay.
    pub fn slow_down(&mut self, tree: &Tree, factor: u32) -> bool {
        let (events, filter) = match &mut self.method {
            Method::Ebpf(events, counting) => (events, Some(counting.program())),
            Method::Ring(events) => (events, None),
            Method::Ptrace => return true,
        };
        let trigger = Trigger { period: self.trigger.period * u64::from(factor), ..self.trigger };
        let processes: Vec<_> = tree.processes().iter().map(|it| Pid::from_raw(it.pid)).collect();
        let Some((fresh, records)) = events::follow_afresh(&processes, trigger, filter) else {
            return false;
        };
        std::mem::replace(events, fresh).drain(&mut self.records);
        self.records.extend(records);
        self.trigger = trigger;
        true
    }

    /// Returns new hits, oldest first. Unless polled `thoroughly`, the eBPF tier lets its tallies grow.
    pub fn poll(&mut self, tree: &Tree, thoroughly: bool) -> Vec<Hit> {
        let records = &mut self.records;
        match &mut self.method {
            Method::Ebpf(events, counting) => {
                events.drain(records);
                // Tallies must be placed among the mappings of their own time.
                if thoroughly || remapped(records) {
                    counting.drain(records);
                    events.drain(records);
                }
            }
            Method::Ring(events) => events.drain(records),
            Method::Ptrace => ptrace::sample(tree, records),
        }
        self.has_gaps |= records.iter().any(|record| record.what == What::Lost);
        self.quiet = !remapped(records);
        records.sort_by_key(|record| record.time);
        self.code.resolve(records.drain(..))
    }
}

fn remapped(records: &[Record]) -> bool {
    records.iter().any(|record| matches!(record.what, What::Mapped(_) | What::Executed))
}

impl Method {
    fn start(
        tier: Tier,
        subject: Subject,
        trigger: Trigger,
        records: &mut Vec<Record>,
    ) -> Result<Self, String> {
        match tier {
            Tier::Ebpf => {
                let counting = ebpf::Counting::load().map_err(|error| error.to_string())?;
                let events =
                    events::follow_tree(subject, trigger, Some(counting.program()), records)?;
                Ok(Self::Ebpf(events, counting.into()))
            }
            Tier::Ring => events::follow_tree(subject, trigger, None, records).map(Self::Ring),
            Tier::Ptrace => {
                ptrace::check(subject.pid).map_err(|error| error.to_string())?;
                Ok(Self::Ptrace)
            }
        }
    }
}

/// Tries a tier on a child of our own, and says why it does not work.
pub fn try_tier(tier: Tier) -> Result<(), String> {
    // A folder cannot be executed, so the child ends as soon as its gate opens.
    let (pid, gate) = launch::fork_held(&[c"/".into()], &[]).map_err(|error| error.to_string())?;
    let trial = Method::start(tier, Subject { pid, held: true }, Trigger::best(), &mut Vec::new());
    // Neither its failure to run nor its status says anything.
    let _ = gate.open();
    let _ = nix::sys::wait::waitpid(pid, None);
    trial.map(drop)
}
