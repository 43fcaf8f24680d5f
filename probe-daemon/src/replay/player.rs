//! Runs a window's code in a sandbox from one event to the next, and keeps its CPU time apart from the replay's own.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::calls::Kernel;
use super::memory::{Access, Memory};
use super::sandbox::Stop;
use super::threads::Threads;
use super::{ReplayError, Result};
use crate::arch::counter::{self, Displaced};
use crate::arch::pointers::Pointers;
use crate::arch::registers::Registers;
use crate::arch::{abi, cpu, decode};
use crate::model::{Address, Marker, PAGE_SIZE, PageNumber, Pass, Span, WindowMetadata};

/// A timer shorter than this would fire before the code has resumed.
const SHORTEST_TIMER: f64 = 40e-6;
/// A window makes far fewer traps than this, and a damaged one must not keep Probe busy for ever.
const MAX_STOPS: u32 = 1 << 20;
/// What each reading adds to the virtual time-stamp counter.
const TIME_STAMP_STEP: u64 = 256;
/// A thread that makes way sooner than this was only looking whether it could go on.
const SHORTEST_TURN_SECONDS: f64 = 20e-6;

/// Something that the replayed code cannot do for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    SystemCall,
    Yield,
    TimeStamp { with_cpu: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// The time is up.
    Timer,
    Touched(PageNumber),
    /// Answered when the player goes on.
    Trapped(Trap),
    /// One of those planted; it is gone now.
    Breakpoint(Address),
    /// The planted counter stopped the code at its site.
    Counted,
    Stepped,
    /// A performance counter has overflowed.
    Overflow,
}

/// A counter in place, and the code that it displaced.
struct Planted {
    pad: Address,
    displaced: Span,
    original: Vec<u8>,
    after_trap: Address,
}

pub struct Player<'a> {
    pub memory: Memory<'a>,
    pub threads: Threads<'a>,
    script: &'a WindowMetadata,
    /// What one stop adds to the CPU clock.
    stop_seconds: f64,
    run: Run,
}

/// Everything that starts afresh with each run.
#[derive(Default)]
struct Run {
    seconds: f64,
    stops: u32,
    traps: u32,
    unanswered: Option<Trap>,
    /// The CPU time for which the sandbox's timer is running.
    timer: Option<f64>,
    faithful: bool,
    time_stamp: u64,
    breakpoints: BTreeMap<Address, u8>,
    counter: Option<Planted>,
    /// How often a thread has made way for another after real work, and when one last made way at all.
    turns: u32,
    turn_began: f64,
    /// When each logged call was made, by its place in the log.
    call_times: Vec<(usize, f64)>,
}

impl<'a> Player<'a> {
    /// A player at the snapshot.
    pub fn new(mut memory: Memory<'a>, script: &'a WindowMetadata) -> Result<Self> {
        let threads = Threads::start(script, &mut memory.sandbox)?;
        let mut player = Self { memory, threads, script, stop_seconds: 0.0, run: Run::default() };
        player.stop_seconds = player.measure_stop()?;
        player.rewind()?;
        player.trap_time_stamps(script.course.time_stamp.is_some())?;
        Ok(player)
    }

    /// Times a system call with nothing before it.
    fn measure_stop(&mut self) -> Result<f64> {
        let scratch = self.script.course.clock;
        self.memory.write(scratch, &decode::SYSCALL)?;
        let mut costs = [0.0; 9];
        for cost in &mut costs {
            *cost = self
                .memory
                .sandbox
                .resume(&mut Registers::default().entering(scratch, Address(0)), None)?
                .seconds;
        }
        costs.sort_by(f64::total_cmp);
        // A disturbed measurement, taken off hundreds of stops, would leave a window almost no time.
        static LEAST: Mutex<f64> = Mutex::new(f64::INFINITY);
        let mut least = LEAST.lock().unwrap_or_else(PoisonError::into_inner);
        *least = least.min(costs[costs.len() / 2]);
        Ok(*least)
    }

    /// Goes back to the snapshot.
    pub fn rewind(&mut self) -> Result<()> {
        self.memory.reset()?;
        self.threads = Threads::start(self.script, &mut self.memory.sandbox)?;
        self.run = Run {
            faithful: true,
            time_stamp: self.script.course.time_stamp.unwrap_or(0),
            ..Run::default()
        };
        Ok(())
    }

    pub fn script(&self) -> &'a WindowMetadata {
        self.script
    }

    /// The script of a snapshot that is taken now, with the calls that are yet to be made. A timer must have stopped it.
    pub(super) fn rest_of_script(&mut self) -> Result<WindowMetadata> {
        let mut script = self.script.clone();
        (script.process.threads, script.calls) = self.threads.snapshot(&mut self.memory.sandbox)?;
        script.course.first_thread = self.threads.current() as u32;
        script.course.time_stamp = script.course.time_stamp.map(|_| self.run.time_stamp);
        Ok(script)
    }

    pub fn trap_time_stamps(&mut self, trap: bool) -> Result<()> {
        self.memory.sandbox.trap_time_stamps(trap)
    }

    /// The CPU time that the replayed code has used since the snapshot.
    pub fn seconds(&self) -> f64 {
        self.run.seconds
    }

    /// How long threads work before they wait for each other, if they keep doing so.
    pub fn turn_seconds(&self) -> Option<f64> {
        (self.run.turns > 1).then(|| self.run.seconds / f64::from(self.run.turns))
    }

    pub fn traps(&self) -> u32 {
        self.run.traps
    }

    /// The CPU time that stops have cost, and that has been taken out of [`seconds`](Self::seconds).
    pub fn stop_overhead(&self) -> f64 {
        f64::from(self.run.stops) * self.stop_seconds
    }

    /// Whether every call so far wrote what the original wrote.
    pub fn faithful(&self) -> bool {
        self.run.faithful
    }

    /// Whether the trap that it stands at only makes way for other threads.
    pub fn is_yielding(&mut self) -> bool {
        let (number, _) = self.threads.registers().system_call();
        self.run.unanswered == Some(Trap::Yield)
            || (self.run.unanswered == Some(Trap::SystemCall)
                && number == libc::SYS_sched_yield as u64)
    }

    /// The logged calls so far, each with the time at which it was made.
    pub fn call_times(&self) -> &[(usize, f64)] {
        &self.run.call_times
    }

    pub fn instruction_pointer(&mut self) -> Address {
        self.threads.registers().instruction_pointer()
    }

    /// Runs until something happens, or until `deadline` on the clock of [`seconds`](Self::seconds).
    pub fn advance(&mut self, deadline: f64) -> Result<Halt> {
        self.answer_trap()?;
        loop {
            let left = deadline - self.run.seconds;
            if left < SHORTEST_TIMER / 2.0 {
                return Ok(Halt::Timer);
            }
            // The timer counts elapsed time, so it is never late. Setting it costs more than a stop: leave it running.
            let timer = (self.run.timer.replace(deadline) != Some(deadline))
                .then(|| left.max(SHORTEST_TIMER));
            if let Some(halt) = self.resume(timer.map(Duration::from_secs_f64))? {
                return Ok(halt);
            }
        }
    }

    /// Runs one instruction, unless something else happens first.
    pub fn step(&mut self) -> Result<Halt> {
        self.answer_trap()?;
        self.threads.registers().set_stepping(true);
        let halt = self.resume(None);
        self.threads.registers().set_stepping(false);
        Ok(halt?.unwrap_or(Halt::Timer))
    }

    /// Runs on to `deadline` through whatever happens, unless a planted counter stops it.
    pub fn run_until(&mut self, deadline: f64) -> Result<Halt> {
        loop {
            if let halt @ (Halt::Timer | Halt::Counted) = self.advance(deadline)? {
                return Ok(halt);
            }
        }
    }

    /// `None` when it was the timer that stopped it.
    fn resume(&mut self, timer: Option<Duration>) -> Result<Option<Halt>> {
        let stop = self.memory.sandbox.resume(self.threads.registers(), timer)?;
        self.run.seconds += stop.seconds - self.stop_seconds;
        self.run.stops += 1;
        if self.run.stops > MAX_STOPS {
            return Err(ReplayError::MarkerMissed);
        }
        if stop.signal == libc::SIGALRM {
            self.run.timer = None;
            return Ok(None);
        }
        let halt = self.explain(&stop)?;
        if let Halt::Trapped(trap) = halt {
            self.run.traps += 1;
            self.run.unanswered = Some(trap);
        }
        Ok(Some(halt))
    }

    fn explain(&mut self, stop: &Stop) -> Result<Halt> {
        let ip = self.instruction_pointer();
        let signal = Signal::try_from(stop.signal).map_or("a signal", Signal::as_str);
        let crashed = ReplayError::Crashed { signal, at: ip };
        match (stop.signal, stop.code) {
            (libc::SIGIO, _) => Ok(Halt::Overflow),
            (libc::SIGSYS, _) => Ok(Halt::Trapped(Trap::SystemCall)),
            (libc::SIGTRAP, libc::TRAP_TRACE) => Ok(Halt::Stepped),
            (libc::SIGTRAP, _) => self.explain_breakpoint(ip)?.ok_or(crashed),
            // A protection fault that is not about a page: an instruction that user code may not run.
            (libc::SIGSEGV, libc::SI_KERNEL) => match self.memory.read_code(ip, 3)? {
                code if code.starts_with(&decode::YIELD) => Ok(Halt::Trapped(Trap::Yield)),
                code => decode::time_stamp_with_cpu(&code)
                    .map(|with_cpu| Halt::Trapped(Trap::TimeStamp { with_cpu }))
                    .ok_or(crashed),
            },
            (libc::SIGSEGV | libc::SIGBUS, _) => {
                let access = match stop.error {
                    error if error & abi::FAULT_FETCH != 0 => Access::Execute,
                    error if error & abi::FAULT_WRITE != 0 => Access::Write,
                    _ => Access::Read,
                };
                self.memory.resolve_fault(stop.address.page(), access)?;
                Ok(Halt::Touched(stop.address.page()))
            }
            (libc::SIGILL, _) => {
                let code = self.memory.read_code(ip, decode::MAX_INSTRUCTION_BYTES)?;
                let mut missing = cpu::names(
                    decode::instructions(ip, &code).next().map_or(0, |i| cpu::needs(&i)),
                );
                missing.retain(|feature| !cpu::has(feature));
                Err(if missing.is_empty() {
                    crashed
                } else {
                    ReplayError::MissingFeatures(missing.join(", "))
                })
            }
            _ => Err(crashed),
        }
    }

    fn explain_breakpoint(&mut self, ip: Address) -> Result<Option<Halt>> {
        if let Some(counter) = self.run.counter.as_ref().filter(|counter| counter.after_trap == ip)
        {
            self.threads.registers().jump_to(counter.displaced.start);
            return Ok(Some(Halt::Counted));
        }
        let at = Address(ip.0.wrapping_sub(1));
        if !self.run.breakpoints.contains_key(&at) {
            return Ok(None);
        }
        self.remove_breakpoint(at)?;
        self.threads.registers().jump_to(at);
        Ok(Some(Halt::Breakpoint(at)))
    }

    /// Gives the system call that it stands at this result, in place of the log's.
    pub(super) fn answer_call(&mut self, result: i64) {
        self.run.unanswered = None;
        self.threads.registers().finish_system_call(result);
    }

    fn answer_trap(&mut self) -> Result<()> {
        let before = self.threads.current();
        self.answer()?;
        if self.threads.current() != before {
            let began = std::mem::replace(&mut self.run.turn_began, self.run.seconds);
            self.run.turns += u32::from(self.run.seconds - began >= SHORTEST_TURN_SECONDS);
        }
        Ok(())
    }

    fn answer(&mut self) -> Result<()> {
        let registers = self.threads.registers();
        match self.run.unanswered.take() {
            None => Ok(()),
            Some(Trap::SystemCall) => {
                let used = self.threads.calls_used;
                let (memory, threads) = (&mut self.memory, &mut self.threads);
                Kernel {
                    memory,
                    threads,
                    clock: self.script.course.clock,
                    faithful: &mut self.run.faithful,
                }
                .answer()?;
                if self.threads.calls_used > used {
                    self.run.call_times.push((self.threads.calls_used - 1, self.run.seconds));
                }
                Ok(())
            }
            Some(Trap::Yield) => {
                registers.skip(decode::YIELD.len());
                self.threads.switch(&mut self.memory.sandbox)
            }
            Some(Trap::TimeStamp { with_cpu }) => {
                self.run.time_stamp = self.run.time_stamp.wrapping_add(TIME_STAMP_STEP);
                registers.finish_time_stamp(self.run.time_stamp, with_cpu);
                Ok(())
            }
        }
    }

    /// Plants a breakpoint for one hit, over the byte `original`.
    pub fn plant_breakpoint(&mut self, at: Address, original: u8) -> Result<()> {
        self.run.breakpoints.entry(at).or_insert(original);
        self.memory.write(at, &[decode::BREAKPOINT])
    }

    pub fn remove_breakpoint(&mut self, at: Address) -> Result<()> {
        self.run
            .breakpoints
            .remove(&at)
            .map_or(Ok(()), |original| self.memory.write(at, &[original]))
    }

    /// Reads code as it is without breakpoints.
    pub fn read_code(&mut self, address: Address, bytes: u64) -> Result<Vec<u8>> {
        let mut code = self.memory.read_code(address, bytes)?;
        let span = Span::at(address, code.len() as u64);
        for (&at, &original) in self.run.breakpoints.range(span.start..span.end) {
            code[(at - address) as usize] = original;
        }
        Ok(code)
    }

    /// Plants a counter that stops after `pass.count` passes, or sooner at `pass.registers`.
    pub fn plant_counter(&mut self, pass: &Pass) -> Result<()> {
        let mut original = self.read_code(pass.site, counter::MAX_DISPLACED)?;
        let displaced = Displaced::at(pass.site, &original).ok_or(ReplayError::MarkerMissed)?;
        while displaced.splits(self.instruction_pointer()) {
            self.step()?;
        }
        let patch = counter::patch(&displaced, pass.pad, pass.registers.as_ref())
            .filter(|_| !self.threads.resume_points().any(|ip| displaced.splits(ip)))
            .ok_or(ReplayError::MarkerMissed)?;
        Span::at(pass.pad, counter::PAD_BYTES)
            .pages()
            .try_for_each(|page| self.memory.require_blank(page))?;
        self.memory.write(pass.pad, &patch.code)?;
        self.memory.write(counter::remaining_at(pass.pad), &pass.count.to_le_bytes())?;
        self.memory.write(pass.site, &patch.jump)?;
        original.truncate(patch.jump.len());
        self.run.counter = Some(Planted {
            pad: pass.pad,
            displaced: displaced.span,
            original,
            after_trap: patch.after_trap,
        });
        Ok(())
    }

    /// How many passes the counter of `pass` has seen.
    pub fn passes(&mut self, pass: &Pass) -> Result<u64> {
        Ok(pass.count.wrapping_sub(self.memory.read_word(counter::remaining_at(pass.pad))?))
    }

    /// Makes the counter of `pass` stop at its next pass, and returns the number of that pass.
    pub fn stop_at_next_pass(&mut self, pass: &Pass) -> Result<u64> {
        while Span::at(pass.pad, counter::PAD_BYTES).contains(self.instruction_pointer()) {
            self.step()?;
        }
        let next = self.passes(pass)? + 1;
        self.memory.write(counter::remaining_at(pass.pad), &1u64.to_le_bytes())?;
        Ok(next)
    }

    /// Removes the counter that has just stopped the code, and every trace of it.
    pub fn remove_counter(&mut self) -> Result<()> {
        let Some(counter) = self.run.counter.take() else { return Ok(()) };
        self.memory.write(counter.displaced.start, &counter.original)?;
        self.memory.write(counter.pad, &[0; 2 * PAGE_SIZE])
    }

    /// Runs to `marker`, handing each breakpoint on the way to `on_breakpoint`.
    pub fn run_through(
        &mut self,
        marker: &Marker,
        deadline: f64,
        mut on_breakpoint: impl FnMut(&mut Self, Address) -> Result<()>,
    ) -> Result<()> {
        if *marker == Marker::Snapshot {
            return Ok(());
        }
        self.aim_at(marker)?;
        loop {
            match self.advance(deadline)? {
                Halt::Timer => return Err(ReplayError::MarkerMissed),
                Halt::Breakpoint(at) => on_breakpoint(self, at)?,
                halt if self.is_at(marker, halt) => return self.remove_counter(),
                _ => {}
            }
        }
    }

    /// Makes the code stop at `marker`.
    fn aim_at(&mut self, marker: &Marker) -> Result<()> {
        match marker {
            Marker::Snapshot | Marker::Trap(_) => Ok(()),
            Marker::Touch(page) => self.memory.hide(*page),
            Marker::Pass(pass) => self.plant_counter(&Pass { registers: None, ..pass.clone() }),
        }
    }

    fn is_at(&self, marker: &Marker, halt: Halt) -> bool {
        match (halt, marker) {
            (Halt::Touched(touched), Marker::Touch(page)) => touched == *page,
            (Halt::Trapped(_), Marker::Trap(count)) => self.run.traps == *count,
            (halt, _) => halt == Halt::Counted,
        }
    }

    /// Runs to `marker`, and returns where the code was after each `period` of its time.
    pub fn sample_to(
        &mut self,
        marker: &Marker,
        deadline: f64,
        period: f64,
    ) -> Result<Vec<Address>> {
        let (mut addresses, period) = (Vec::new(), period.max(SHORTEST_TIMER));
        let mut next = self.run.seconds + period / 2.0;
        self.aim_at(marker)?;
        loop {
            match self.advance(next.min(deadline))? {
                Halt::Timer if next >= deadline => return Err(ReplayError::MarkerMissed),
                Halt::Timer => {
                    addresses.push(self.instruction_pointer());
                    next = next.max(self.run.seconds) + period;
                }
                halt if self.is_at(marker, halt) => return Ok(addresses),
                _ => {}
            }
        }
    }

    pub fn run_to(&mut self, marker: &Marker, deadline: f64) -> Result<()> {
        self.run_through(marker, deadline, |_, _| Ok(()))
    }
}
