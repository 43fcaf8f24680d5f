//! The pause: stops every thread, reads its registers, and copies or forks the memory.

use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::process::Stat;

use super::backing::Backing;
use super::copied::CopiedPages;
use super::cost::FaultMeter;
use super::injection::Hazard;
use super::log::{LoggedThread, Logger};
use super::maps::{self, Mapping};
use super::memory::SnapshotMemory;
use super::partial::{Loan, PartialCopy};
use super::plan::{self, Plan, SEARCHABLE, SHARED_BYTES};
use super::sleepers::{self, Sleeper};
use super::warden::{HeldFork, is_forked};
use super::{CaptureError, Method, Obstacle, Options, v8};
use crate::arch::VectorState;
use crate::arch::interrupted::{self, SYSCALL_BYTES};
use crate::arch::pointers::{InCall, Pointers};
use crate::arch::registers::Registers;
use crate::arch::signal_frame::USER_CODE_64;
use crate::model::{Address, Process, RegionKind, Span, Thread};
use crate::sys::affinity::{Affinity, last_core};
use crate::sys::pagemap::Pagemap;
use crate::sys::ptrace::{FrozenCopy, RemoteMemory, Stopped, StoppedProcess};
use crate::sys::task_status::TaskStatus;

/// How far below the main stack a snapshot offers blank pages.
const STACK_GROWTH: u64 = 1 << 30;

/// What the pause has gathered.
pub struct Paused {
    pub process: Process,
    pub memory: SnapshotMemory,
    pub method: Method,
    pub resident_bytes: u64,
    pub taken: Instant,
    pub pause: Duration,
    /// Where the program went on running, if it was forked.
    pub busy_cores: Vec<usize>,
    pub faults: Option<FaultMeter>,
}

/// Pauses the program. It runs again on return, traced by the logger.
pub fn pause(
    mut plan: Plan,
    options: &Options,
) -> Result<(Paused, Logger, Option<FrozenCopy>), CaptureError> {
    let sleepers = sleepers::find(plan.pid)?;
    let spared: Vec<Pid> = sleepers.iter().map(|sleeper| sleeper.tid).collect();
    let start = Instant::now();
    let mut stopped =
        StoppedProcess::seize_except(plan.pid, &spared).map_err(
            |error| match CaptureError::from(error) {
                CaptureError::Gone if !spared.is_empty() => Obstacle::Asleep.into(),
                error => error,
            },
        )?;
    if stopped.is_suspended() {
        return Err(Obstacle::Suspended.into());
    }
    plan.tid = stopped.threads[0].tid();
    let (mut mappings, stat) = (maps::current(plan.tid, &plan.mappings)?, read_stat(plan.tid)?);
    let threads = read_threads(&plan, &stopped, &sleepers)?;
    let mut copy = fork(&mut plan, &mut stopped, &mut mappings)?;
    let memory = copy_memory(&mut plan, &mappings)?;
    let regions = mappings.iter().map(|mapping| mapping.region.clone()).collect();
    let process = Process { regions, threads, environment: environment(&stat) };
    let (process, mut memory) = match plan.loan.take().and_then(|it| it.into_inner().ok()) {
        Some(Loan { send, receive }) => {
            let returned = send.send((process, memory)).ok().and_then(|()| receive.recv().ok());
            returned.ok_or(Obstacle::Busy)?
        }
        None => (process, memory),
    };
    // Had the program been killed meanwhile, the copy would have holes.
    stopped.threads[0].registers()?;

    let busy = process.threads.iter().filter(|thread| thread.running).count();
    let spare_cores = if options.crowded { 0 } else { plan.cores.saturating_sub(busy) };
    let faults = copy.is_some().then(|| FaultMeter::start(&plan, busy, spare_cores == 0));
    let first = process.threads.len() - stopped.threads.len();
    let running = stopped.threads.iter().zip(&process.threads[first..]).filter(|(_, t)| t.running);
    let running: Vec<_> = running.map(|(thread, _)| thread.tid()).collect();
    let logged = (first..).zip(stopped.threads.drain(..));
    let logged =
        logged.map(|(index, thread)| LoggedThread::new(index, &process.threads[index], thread));
    let logger = Logger::start(
        plan.tid,
        logged.collect(),
        &process,
        Address(stat.start_brk.unwrap_or(0)),
        options,
    )?;
    let pause = logger.resumed_at().duration_since(start);

    let mut busy_cores = Vec::new();
    if let Some(copy) = &mut copy {
        busy_cores.extend(running.into_iter().filter_map(last_core));
        // The copy and its warden inherit this.
        let _elsewhere = Affinity::away_from(&busy_cores);
        copy.settle().map_err(|_| Obstacle::CopyKilled)?;
        memory.fork = Some(HeldFork::new(copy.pid(), &plan, &mappings, spare_cores)?);
    }
    let (method, resident_bytes) = (plan.method, plan.resident_bytes);
    let paused =
        Paused { process, memory, method, resident_bytes, taken: start, pause, busy_cores, faults };
    Ok((paused, logger, copy))
}

fn read_stat(tid: Pid) -> Result<Stat, CaptureError> {
    let process = procfs::process::Process::new(tid.as_raw());
    process.and_then(|process| process.stat()).map_err(|_| CaptureError::Gone)
}

fn environment(stat: &Stat) -> Span {
    let address = |field: Option<u64>| Address(field.unwrap_or(0));
    Span { start: address(stat.env_start), end: address(stat.env_end) }
}

fn read_threads(
    plan: &Plan,
    stopped: &StoppedProcess,
    sleepers: &[Sleeper],
) -> Result<Vec<Thread>, CaptureError> {
    let main = sleepers.iter().find(|sleeper| sleeper.tid == plan.pid);
    let main = main.map(|sleeper| Ok(asleep_for_good(sleeper)));
    let mut threads: Vec<Thread> = main
        .into_iter()
        .chain(stopped.threads.iter().map(read_thread))
        .collect::<Result<_, _>>()?;
    for thread in threads.iter_mut().filter(|_| plan.in_pid_namespace) {
        let status = TaskStatus::of(Pid::from_raw(thread.tid)).ok_or(CaptureError::Gone)?;
        thread.tid = status.numbers("NSpid").last().map_or(thread.tid, |tid| tid as i32);
    }
    Ok(threads)
}

fn read_thread(thread: &Stopped) -> Result<Thread, CaptureError> {
    let mut registers = thread.registers()?;
    if registers.cs != USER_CODE_64 {
        return Err(CaptureError::Not64Bit);
    }
    registers.set_call_number(interrupted::original_call(&registers));
    Ok(Thread {
        tid: thread.tid().as_raw(),
        registers: Registers::from(&interrupted::rewound(&registers)),
        vector: VectorState::from_area(&thread.vector_area()?),
        running: !interrupted::will_restart(&registers),
    })
}

/// Stands in for a main thread that was spared. Its registers are unknown, so it calls `pause`.
fn asleep_for_good(sleeper: &Sleeper) -> Thread {
    let call = Address(sleeper.next_instruction - SYSCALL_BYTES);
    let registers = Registers::for_call(libc::SYS_pause).entering(call, Address(sleeper.stack));
    let vector = VectorState::cleared();
    Thread { tid: sleeper.tid.as_raw(), registers, vector, running: false }
}

/// Forks if that is the plan. If it turns out to be unsafe, the plan becomes to copy.
fn fork(
    plan: &mut Plan,
    stopped: &mut StoppedProcess,
    mappings: &mut [Mapping],
) -> Result<Option<FrozenCopy>, CaptureError> {
    let Some(forker) = &plan.forker else { return Ok(None) };
    let heap = v8::heap(mappings);
    match forker.fork_among(stopped, mappings, &heap) {
        Ok(copy) => {
            let revealed = mappings.iter_mut().filter(|mapping| v8::holds(&heap, mapping));
            revealed.for_each(|mapping| mapping.details.lost_by_fork = false);
            Ok(Some(copy))
        }
        Err(Hazard::Ptrace(error)) => Err(error.into()),
        Err(Hazard::CriticalSection) => Err(Obstacle::CriticalSection.into()),
        Err(hazard) => {
            tracing::debug!(pid = %plan.pid, "not forking: {hazard}");
            plan.method = Method::Copy;
            match plan.buffers[1].take() {
                Some(buffer) => plan.buffers[0] = Some(buffer),
                None => plan.check_memory(Method::Copy)?,
            }
            Ok(None)
        }
    }
}

/// Copies whatever would otherwise change or vanish once the program runs again.
fn copy_memory(plan: &mut Plan, mappings: &[Mapping]) -> Result<SnapshotMemory, CaptureError> {
    let (process, pagemap) = (RemoteMemory::open(plan.tid)?, Pagemap::open(plan.tid)?);
    let partial = match plan.loan {
        Some(_) => Some(PartialCopy::new(
            RemoteMemory::open(plan.tid)?,
            Pagemap::open(plan.tid)?,
            mappings,
            plan.cores,
        )),
        None => None,
    };
    let searched = if partial.is_some() { 0 } else { plan::searched_bytes(mappings) };
    if plan.method == Method::Copy && !pagemap.skips_holes() && searched > SEARCHABLE {
        return Err(CaptureError::TooSparse { gib: searched >> 30 });
    }
    let (mut runs, mut backings) = (Vec::new(), Vec::<(Span, Backing)>::new());
    let mut allowance = SHARED_BYTES;
    for mapping in mappings {
        let (region, mut span) = (&mapping.region, mapping.span());
        let backing = plan.files.backing(plan.tid, mapping);
        let fleeting = matches!(backing, Backing::Process) || region.shared && region.writable;
        let held = plan.method == Method::HeldFork && is_forked(mapping);
        if region.kind == RegionKind::Vdso {
            runs.push(span);
        } else if held
            || partial.as_ref().is_some_and(|copy| copy.within(span).is_some())
            || mapping.details.device
            || !(pagemap.skips_holes() || plan::is_searched(mapping))
        {
            // There is nothing here to copy.
        } else if let Some(touched) =
            within(&mut allowance, fleeting.then(|| pagemap.touched(span)).transpose()?)
        {
            runs.extend(touched);
        } else if !region.shared && (plan.method == Method::Copy || !is_forked(mapping)) {
            runs.extend(pagemap.private(span)?);
        }
        if region.kind == RegionKind::Stack {
            let below = backings.last().map_or(Address(0), |(below, _)| below.end);
            span.start = below.max(Address(span.start.0.saturating_sub(STACK_GROWTH)));
        }
        backings.push((span, backing));
    }
    // The quicker way would give the program its own copy of each page that it shares with a fork.
    let read = |runs: &[Span], into: &mut [u8]| {
        if runs.iter().all(|&run| pagemap.exclusive(run).is_ok_and(|own| own == [run])) {
            process.read_runs(runs, into)
        } else {
            process.read_shared_runs(runs, into)
        }
    };
    let copied = vec![CopiedPages::read(read, &runs, plan.buffers[0].take(), plan.cores)?];
    Ok(SnapshotMemory {
        copied,
        partial,
        backings,
        process,
        fork: None,
        spare: plan.buffers[1].take(),
    })
}

/// Takes `runs` out of `allowance`, if they fit.
fn within(allowance: &mut u64, runs: Option<Vec<Span>>) -> Option<Vec<Span>> {
    *allowance = allowance.checked_sub(super::copied::total_bytes(runs.as_ref()?))?;
    runs
}
