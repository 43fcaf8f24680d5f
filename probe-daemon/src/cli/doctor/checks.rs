//! What `probe doctor` finds out: the tier that each job gets here, and the settings that matter.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::Serialize;

use super::trials::Trials;
use crate::observe::{self, Tier, Trigger};
use crate::replay::{self, TouchedTier};
use crate::sys::credentials::{self, CAP_SYS_ADMIN};
use crate::sys::features;
use crate::sys::perf::self_test::{self, Feature};
use crate::sys::perf::{self, CountedEvent, Source};
use crate::sys::policy::Policy;

const NO_COUNTER: &str =
    "use a machine with hardware counters, or a virtual machine with a virtual PMU";

#[derive(Serialize)]
pub struct Row {
    /// The row's key in JSON, and its name for people.
    pub key: &'static str,
    pub name: &'static str,
    /// The tier of a job, or the value of a setting.
    pub here: String,
    pub best: bool,
    /// How to get better, or what is lost.
    pub advice: Option<String>,
}

impl Row {
    pub fn new(
        key: &'static str,
        name: &'static str,
        here: impl ToString,
        advice: Option<String>,
    ) -> Self {
        Self { key, name, here: here.to_string(), best: advice.is_none(), advice }
    }
}

pub struct Findings {
    pub trials: Vec<Row>,
    pub jobs: Vec<Row>,
    pub settings: Vec<Row>,
    /// Why this machine cannot do something at all.
    pub problems: Vec<String>,
}

pub fn examine() -> anyhow::Result<Findings> {
    let candidates = Tier::candidates()?;
    let Trials { rows: trials, mut problems } = Trials::run();
    let [ebpf, ring, ptrace] =
        [Tier::Ebpf, Tier::Ring, Tier::Ptrace].map(|tier| (tier, observe::try_tier(tier)));
    let usable =
        |(tier, trial): &&(Tier, Result<(), String>)| candidates.contains(tier) && trial.is_ok();
    let tier = [&ebpf, &ring, &ptrace].into_iter().find(usable).map(|(tier, _)| *tier);
    let why_not =
        |trial: &Result<(), String>| trial.clone().err().unwrap_or("unset PROBE_TIER".into());
    if tier.is_none() {
        problems.push("no program can be sampled here".into());
    }
    let touched = replay::touched_tier();
    problems.extend(touched.as_ref().err().map(ToString::to_string));
    let jobs = vec![
        samples(tier, why_not(&ring.1)),
        aggregation(tier, why_not(&ebpf.1)),
        window_end(),
        touched_set(touched.ok()),
        dirty_pages(),
    ];
    Ok(Findings {
        trials,
        jobs,
        settings: vec![paranoia(ring.1.is_ok()), yama(), user_namespaces(), locked_memory()],
        problems,
    })
}

/// Other hardware is no remedy where this hardware has failed a check.
fn or_self_test(advice: &str) -> String {
    match self_test::failures().is_empty() {
        true => advice.into(),
        false => "a counter failed its check; see `probe doctor --self-test`".into(),
    }
}

fn samples(tier: Option<Tier>, why_no_events: String) -> Row {
    let best = Trigger::best();
    let (here, advice) = match (tier, tier.map_or(best, |tier| best.fitted_to(tier)).source) {
        (None, _) => ("none".into(), Some(why_no_events)),
        (Some(Tier::Ptrace), _) => ("ptrace interrupts".into(), Some(why_no_events)),
        (_, source) if source != best.source => (
            source.to_string(),
            Some("branch stacks need 528 KiB of `ulimit -l` for each core; raise it".into()),
        ),
        (_, source @ Source::TaskClock) => (source.to_string(), Some(or_self_test(NO_COUNTER))),
        (_, source @ Source::Instructions) => (
            source.to_string(),
            Some(or_self_test("use a CPU with a branch stack: Intel LBR, AMD BRS or LbrExtV2")),
        ),
        (_, source) => (source.to_string(), None),
    };
    Row::new("samples", "BBV samples", here, advice)
}

fn aggregation(tier: Option<Tier>, why_no_ebpf: String) -> Row {
    let here = tier.map_or("none".into(), |tier| tier.to_string());
    Row::new("aggregation", "aggregation", here, (tier != Some(Tier::Ebpf)).then_some(why_no_ebpf))
}

fn window_end() -> Row {
    let (here, advice) = match CountedEvent::here() {
        Some(CountedEvent::Instructions) => ("instruction overflow", None),
        Some(CountedEvent::TaskClock) => ("task-clock overflow", Some("unset PROBE_COUNTED_EVENT")),
        None if perf::instructions_count_here() && Feature::OverflowSignal.works() => (
            "marker",
            Some(
                "unset PROBE_COUNTED_EVENT, or on a hybrid CPU, keep to one kind of core with `taskset`",
            ),
        ),
        None => ("marker", Some(&*or_self_test(NO_COUNTER))),
    };
    Row::new("window_end", "end of a timed window", here, advice.map(String::from))
}

fn touched_set(tier: Option<TouchedTier>) -> Row {
    let (here, advice) = match tier {
        Some(TouchedTier::Userfaultfd) => ("userfaultfd", None),
        Some(TouchedTier::Faults) => (
            "faults",
            Some(
                "unset PROBE_TOUCHED, use Linux 5.11 or later, and allow userfaultfd in a container's seccomp profile",
            ),
        ),
        None => ("none", Some("allow a confined process to start")),
    };
    Row::new("touched_set", "touched set", here, advice.map(String::from))
}

fn dirty_pages() -> Row {
    let advice = (!features::has_soft_dirty())
        .then(|| "use a kernel built with CONFIG_MEM_SOFT_DIRTY".into());
    Row::new(
        "dirty_pages",
        "dirty pages",
        if advice.is_none() { "soft-dirty" } else { "hashes" },
        advice,
    )
}

fn paranoia(events_open: bool) -> Row {
    let level = perf::paranoia();
    // Other kernels take a higher level for 2, but root's success says nothing of that.
    let users_may = events_open && credentials::own_capabilities() & CAP_SYS_ADMIN == 0;
    let advice =
        level.filter(|&level| level > perf::MOST_PARANOIA && !users_may).map(perf::paranoia_remedy);
    let here = level.map_or("absent".into(), |level| level.to_string());
    Row::new("perf_event_paranoid", "perf_event_paranoid", here, advice)
}

fn yama() -> Row {
    let scope =
        std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("absent".into());
    let advice = match scope.trim() {
        "1" => Some("only root can record with --pid; run `sysctl kernel.yama.ptrace_scope=0`"),
        "2" => Some("only root can record; run `sysctl kernel.yama.ptrace_scope=0`"),
        "3" => Some("nobody can record until the machine boots with a lower value"),
        _ => None,
    };
    Row::new("yama_ptrace_scope", "Yama ptrace_scope", scope.trim(), advice.map(String::from))
}

fn user_namespaces() -> Row {
    let advice = (!features::has_user_namespaces()).then(|| Policy::here().namespace_remedy());
    Row::new(
        "user_namespaces",
        "user namespaces",
        if advice.is_none() { "allowed" } else { "denied" },
        advice,
    )
}

fn locked_memory() -> Row {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
    let here =
        if limit == RLIM_INFINITY { "unlimited".into() } else { format!("{} KiB", limit / 1024) };
    let advice = (limit == 0).then(|| {
        "perf rings have kernel.perf_event_mlock_kb alone, and past it sampling uses ptrace; raise `ulimit -l`".into()
    });
    Row::new("locked_memory", "locked memory", here, advice)
}
