//! Finds the processes that have newly started a program: by eBPF tracepoints, or else by scanning `/proc`.

use std::collections::HashSet;
use std::error::Error;
use std::time::{Duration, Instant};

use aya::maps::{HashMap, MapData};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use crate::sys::credentials;

const OBJECT: &[u8] = include_bytes_aligned!("arrivals.bpf.o");
/// Each has a program of the same name.
const TRACEPOINTS: [&str; 2] = ["sched_process_exit", "sched_process_exec"];
/// A key that vanishes during a walk of the table starts the walk again.
const LONGEST_WALK: usize = 8192;

const TRACEPOINT_PERIOD: Duration = Duration::from_secs(1);
const SCAN_PERIOD: Duration = Duration::from_secs(2);
/// This often every process counts as new, which catches a fork without an exec, and a change of user or cgroup.
const REVIEW_PERIOD: Duration = Duration::from_secs(60);

/// A process, and a time since boot before which it did not run its program.
type Arrival = (i32, Duration);

pub struct Arrivals {
    tracepoints: Option<Tracepoints>,
    /// What the last scan saw.
    known: HashSet<i32>,
    next_review: Instant,
}

impl Arrivals {
    pub fn open(try_ebpf: bool) -> Self {
        let explain = |cause: &_| tracing::info!(%cause, "no eBPF tracepoints; scanning /proc");
        let tracepoints =
            try_ebpf.then(Tracepoints::attach).and_then(|tried| tried.inspect_err(explain).ok());
        Self { tracepoints, known: HashSet::new(), next_review: Instant::now() }
    }

    pub fn source(&self) -> &'static str {
        if self.tracepoints.is_some() { "ebpf" } else { "proc" }
    }

    /// How often to [`take`](Self::take).
    pub fn period(&self) -> Duration {
        if self.tracepoints.is_some() { TRACEPOINT_PERIOD } else { SCAN_PERIOD }
    }

    pub fn take(&mut self) -> Vec<Arrival> {
        if Instant::now() >= self.next_review {
            self.next_review = Instant::now() + REVIEW_PERIOD;
            self.known.clear();
        } else if let Some(tracepoints) = &mut self.tracepoints {
            return tracepoints.take();
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let known = std::mem::replace(&mut self.known, all);
        self.known.difference(&known).map(|&pid| (pid, Duration::ZERO)).collect()
    }
}

struct Tracepoints {
    table: HashMap<MapData, i32, u64>,
    /// Dropping it detaches the programs.
    _programs: Ebpf,
}

impl Tracepoints {
    fn attach() -> Result<Self, Box<dyn Error>> {
        credentials::check_ebpf_rights()?;
        if !credentials::in_first_pid_namespace()? {
            return Err("they report PIDs that mean nothing in this container".into());
        }
        let mut object = EbpfLoader::new().btf(None).load(OBJECT)?;
        for name in TRACEPOINTS {
            let program = object.program_mut(name).ok_or("the object lacks a program")?;
            let program: &mut RawTracePoint = program.try_into()?;
            program.load()?;
            program.attach(name)?;
        }
        let table = object.take_map("ARRIVALS").ok_or("the object has no table")?.try_into()?;
        Ok(Self { table, _programs: object })
    }

    fn take(&mut self) -> Vec<Arrival> {
        let entries: Vec<_> = self.table.iter().take(LONGEST_WALK).flatten().collect();
        let living = entries.into_iter().filter(|(pid, _)| self.table.remove(pid).is_ok());
        living.map(|(pid, nanoseconds)| (pid, Duration::from_nanos(nanoseconds))).collect()
    }
}
