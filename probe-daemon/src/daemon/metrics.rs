//! Counts what the daemon does, and shows it in Prometheus's text format. No figure names a user.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::protocol::Job;
use super::{Daemon, lock};

/// Counts by label set.
#[derive(Default)]
struct Counter(Mutex<BTreeMap<String, u64>>);

impl Counter {
    fn add(&self, labels: String) {
        *lock(&self.0).entry(labels).or_default() += 1;
    }

    fn samples(&self) -> Vec<(String, f64)> {
        lock(&self.0)
            .iter()
            .map(|(labels, count)| (format!("{{{labels}}}"), *count as f64))
            .collect()
    }
}

#[derive(Default)]
pub struct Metrics {
    requests: Counter,
    jobs: Counter,
    rule_matches: Counter,
}

impl Metrics {
    pub fn count_request(&self, status: u16) {
        self.requests.add(format!("status=\"{status}\""));
    }

    pub fn count_ended(&self, job: &Job) {
        self.jobs.add(format!("kind=\"{}\",state=\"{}\"", job.kind.name(), job.state.name()));
    }

    pub fn count_rule_match(&self, outcome: &'static str) {
        self.rule_matches.add(format!("outcome=\"{outcome}\""));
    }
}

pub fn render(daemon: &Daemon) -> String {
    let Daemon { metrics, journal, jobs, probe_files, .. } = daemon;
    let one = |value: f64| vec![(String::new(), value)];
    let version = format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
    let mut families = vec![
        ("probe_build_info", "The daemon's version.", vec![(version, 1.0)]),
        ("probe_requests_total", "Requests answered.", metrics.requests.samples()),
        ("probe_jobs_total", "Jobs that have ended.", metrics.jobs.samples()),
        ("probe_jobs_running", "Jobs running now.", one(jobs.running() as f64)),
        (
            "probe_rule_matches_total",
            "Processes that a rule matched.",
            metrics.rule_matches.samples(),
        ),
        ("probe_events_total", "Events published.", one(journal.last_seq() as f64)),
        ("probe_subscribers", "Open event streams.", one(journal.subscribers() as f64)),
        ("probe_kept_bytes", "Disk space charged to quotas.", one(probe_files.total_used() as f64)),
    ];
    if let Ok(process) = procfs::process::Process::myself()
        && let (Ok(stat), Ok(descriptors)) = (process.stat(), process.fd_count())
    {
        let cpu = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
        let resident = (stat.rss * procfs::page_size()) as f64;
        families.extend([
            ("process_cpu_seconds_total", "CPU time, without workers.", one(cpu)),
            ("process_resident_memory_bytes", "Resident memory, without workers.", one(resident)),
            ("process_open_fds", "Open descriptors.", one(descriptors as f64)),
        ]);
    }
    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
    }
    text
}
