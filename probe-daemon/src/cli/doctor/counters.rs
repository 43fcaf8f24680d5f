//! `probe doctor --self-test`: a report on the hardware counters, with what a bug report needs to say of the machine.

use std::fs;
use std::process::ExitCode;

use procfs::{CpuInfo, Current};
use serde_json::json;

use crate::cli::output;
use crate::model::Machine;
use crate::sys::perf::self_test::{self, Check, Verdict};
use crate::sys::policy::Policy;

/// The kernel's settings and descriptions that bear on counters, where it has them.
const FILES: [&str; 8] = [
    "/proc/sys/kernel/perf_event_paranoid",
    "/proc/sys/kernel/perf_event_max_sample_rate",
    "/proc/sys/kernel/perf_event_mlock_kb",
    "/proc/sys/kernel/nmi_watchdog",
    "/sys/bus/event_source/devices/cpu/caps/pmu_name",
    "/sys/bus/event_source/devices/cpu/caps/branches",
    "/sys/bus/event_source/devices/cpu_core/cpus",
    "/sys/bus/event_source/devices/cpu_atom/cpus",
];

/// It leaves out the names of the host and the user.
fn facts() -> Vec<(String, String)> {
    let (machine, info) = (Machine::here(), CpuInfo::current().ok());
    let field = |name| info.as_ref().and_then(|info| info.get_field(0, name)).map(String::from);
    let is_virtual = field("flags").map(|it| it.split(' ').any(|flag| flag == "hypervisor"));
    let named = [
        ("probe", Some(env!("CARGO_PKG_VERSION").into())),
        ("distribution", Policy::here().distribution()),
        ("kernel", Some(machine.kernel)),
        ("cpu", Some(machine.cpu)),
        ("family", field("cpu family")),
        ("model", field("model")),
        ("stepping", field("stepping")),
        ("microcode", field("microcode")),
        ("hypervisor", is_virtual.map(|it| if it { "yes" } else { "no" }.into())),
        ("PROBE_COUNTED_EVENT", std::env::var("PROBE_COUNTED_EVENT").ok()),
    ];
    let read = FILES.map(|path| {
        let name = path.trim_start_matches("/proc/sys/kernel/");
        (name.trim_start_matches("/sys/bus/event_source/devices/"), fs::read_to_string(path).ok())
    });
    let facts = named.into_iter().chain(read);
    facts.filter_map(|(name, value)| Some((name.into(), value?.trim().into()))).collect()
}

pub fn run(as_json: bool) -> anyhow::Result<ExitCode> {
    let (facts, checks) = (facts(), self_test::check_thoroughly());
    let any = |verdict| checks.iter().any(|check| check.verdict == verdict);
    if as_json {
        let facts: serde_json::Map<_, _> =
            facts.into_iter().map(|(name, value)| (name, value.into())).collect();
        output::print_json(&json!({"facts": facts, "checks": checks}))?;
    } else {
        let facts: String =
            facts.iter().map(|(name, value)| format!("{name:<28}{value}\n")).collect();
        let lines: String = checks.iter().map(describe).collect();
        let summary = if any(Verdict::Failed) {
            "Probe does without what failed. Please attach this report to a bug report."
        } else if any(Verdict::Passed) {
            "The counters that this machine has are right."
        } else {
            "No counter could be checked. Probe works without them."
        };
        output::print(output::printable(&format!("{facts}\n{lines}\n{summary}\n")))?;
    }
    Ok(if any(Verdict::Failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(Check { key, core, verdict, detail }: &Check) -> String {
    let verdict = match verdict {
        Verdict::Passed => "passed",
        Verdict::Failed => "FAILED",
        Verdict::Absent => "absent",
    };
    format!("{:<21}core {core:<5}{verdict}  {detail}\n", key.name())
}
