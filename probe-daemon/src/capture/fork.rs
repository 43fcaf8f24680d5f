//! Decides whether a process can be forked without its noticing, and forks it.

use std::fs;

use nix::unistd::Pid;
use procfs::process::{LimitValue, Process};
use procfs::{Current, LoadAverage};

use super::injection::{self, Hazard, Injection};
use super::maps::{self, Mapping};
use super::seccomp;
use crate::arch::interrupted;
use crate::arch::signal_frame::Errand;
use crate::model::Span;
use crate::sys::headroom::Headroom;
use crate::sys::ptrace::{FrozenCopy, Injector, Parent, PtraceError, Stopped, StoppedProcess};
use crate::sys::task_status::TaskStatus;
use crate::sys::{fault, namespace_init};

/// The fork must not take a place that the program is about to need for a thread or a child.
const SPARE_TASKS: u64 = 64;

/// Makes frozen copies of one process. They share its `MAP_SHARED` memory, and lack its `MADV_DONTFORK`
/// and `MADV_WIPEONFORK` ranges: read those while it is stopped.
#[derive(Debug)]
pub struct Forker {
    injection: Injection,
    parent: Parent,
}

impl Forker {
    /// Does the slow checks, before the process is stopped. `tid` is any live thread of it.
    pub fn prepare(tid: Pid) -> Result<Self, Hazard> {
        let mappings = maps::detailed(tid).map_err(|_| PtraceError::refusal(tid))?;
        Self::among(tid, &mappings, &Headroom::of(tid))
    }

    pub(super) fn among(
        tid: Pid,
        mappings: &[Mapping],
        headroom: &Headroom,
    ) -> Result<Self, Hazard> {
        let status = TaskStatus::of(tid).ok_or(PtraceError::Gone(tid))?;
        let own_child = status.pid("PPid") == Pid::this() && !fault::without("clone-parent");
        let strict = fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode == b"2\n");
        let hazards = [
            (status.numbers("NStgid").last() == Some(1), "it is the init of a PID namespace"),
            (
                status.numbers("NStgid").count() > 1 && !own_child && !namespace_init::keeps(tid),
                "the init of its PID namespace would inherit the copy",
            ),
            (status.bytes("VmPin") > 0, "a device writes straight into its memory"),
            (
                mappings.iter().any(|mapping| mapping.details.notices_fork),
                "it handles its own page faults, or uses reserved huge pages",
            ),
            (
                mappings.iter().any(|mapping| mapping.path.to_string_lossy().starts_with("/[aio]")),
                "it may have direct I/O in flight",
            ),
            (strict, "this machine does not overcommit memory"),
            (
                headroom.free_tasks() < SPARE_TASKS || near_process_limit(tid, &status),
                "it is near its limit of processes",
            ),
        ];
        if let Some((_, why)) = hazards.into_iter().find(|(holds, _)| *holds) {
            return Err(Hazard::Fork(why));
        }
        let parent = if own_child { Parent::Same } else { Parent::Reaper };
        let injection = Injection::among(tid, mappings, seccomp::harmless_filters(tid))?;
        Ok(Self { injection, parent })
    }

    /// Forks a process that does not matter, whatever its filters may do to it.
    pub(super) fn rehearse(pid: Pid, parent: Parent, filters: u64) -> Result<(), Hazard> {
        let injection = Injection::among(pid, &injection::mappings(pid)?, filters)?;
        let (mut process, nothing) = (StoppedProcess::seize(pid)?, Span::default());
        let forker = Self { injection, parent };
        let mut copy = forker.fork_among(&mut process, &injection::mappings(pid)?, &[nothing])?;
        drop(process);
        Ok(copy.settle()?)
    }

    /// Forks the process. Let it go, then [`settle`](FrozenCopy::settle) the copy.
    pub fn fork(&self, process: &mut StoppedProcess) -> Result<FrozenCopy, Hazard> {
        let tid = self.choose(&mut process.threads)?.tid();
        self.fork_among(process, &injection::mappings(tid)?, &[])
    }

    /// The copy also gets the memory in `hidden`, all of which must be marked `MADV_DONTFORK`.
    pub(super) fn fork_among(
        &self,
        process: &mut StoppedProcess,
        mappings: &[Mapping],
        hidden: &[Span],
    ) -> Result<FrozenCopy, Hazard> {
        let thread = self.choose(&mut process.threads)?;
        if enters_new_namespace(thread.tid()) {
            return Err(Hazard::Fork("its next child starts a new namespace"));
        }
        let hide_again = hidden.iter().map(|&span| advice(span, libc::MADV_DONTFORK)).collect();
        let mut injector = self.injection.enter_among(thread, mappings, hide_again)?;
        let copy = self.fork_parked(&mut injector, hidden);
        injector.finish()?;
        copy
    }

    fn fork_parked(&self, injector: &mut Injector, hidden: &[Span]) -> Result<FrozenCopy, Hazard> {
        if self.parent == Parent::Reaper {
            let answer = injector.scratch();
            let result =
                injector.call(libc::SYS_prctl, &[libc::PR_GET_CHILD_SUBREAPER as u64, answer.0])?;
            if result != 0 || injector.memory().read_u64(answer).ok() != Some(0) {
                return Err(Hazard::Fork("it would adopt the copy"));
            }
        }
        for (number, arguments) in hidden.iter().map(|&span| advice(span, libc::MADV_DOFORK)) {
            // Gaps in the range are reported, once the rest has taken the advice.
            if ![0, -i64::from(libc::ENOMEM)].contains(&injector.call(number, &arguments)?) {
                return Err(Hazard::Fork("a fork would lack its heap"));
            }
        }
        injector.fork(self.parent).map_err(|error| match error {
            PtraceError::Request { request: "clone", .. } => Hazard::Fork("the kernel refuses one"),
            error => error.into(),
        })
    }

    /// Prefers a running thread: should the recorder die, a sleeping one starts its sleep again.
    fn choose<'a>(&self, threads: &'a mut [Stopped]) -> Result<&'a mut Stopped, Hazard> {
        let mut sleeper = None;
        for thread in threads {
            if !self.injection.is_at_ease(thread)? {
                continue;
            } else if !interrupted::will_restart(&thread.registers()?) {
                return Ok(thread);
            }
            sleeper.get_or_insert(thread);
        }
        sleeper.ok_or(Hazard::CriticalSection)
    }
}

fn advice(span: Span, advice: i32) -> Errand {
    (libc::SYS_madvise, [span.start.0, span.len(), advice as u64])
}

/// RLIMIT_NPROC counts one user's threads, of which the machine's total is a cheap upper bound.
fn near_process_limit(tid: Pid, status: &TaskStatus) -> bool {
    let limits = Process::new(tid.as_raw()).and_then(|process| process.limits());
    match limits.map(|limits| limits.max_processes.soft_limit) {
        Ok(LimitValue::Value(limit)) if status.number("Uid") != 0 => {
            LoadAverage::current().is_ok_and(|load| u64::from(load.max) + SPARE_TASKS > limit)
        }
        _ => false,
    }
}

/// After `unshare`, the copy would be the new namespace's init, and its death would close the namespace.
pub(crate) fn enters_new_namespace(tid: Pid) -> bool {
    let namespace = |name: &str| fs::read_link(format!("/proc/{tid}/ns/{name}")).ok();
    ["pid", "time"].iter().any(|kind| namespace(kind) != namespace(&format!("{kind}_for_children")))
}
