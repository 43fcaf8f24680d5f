//! Two runs of a job that take turns, so that both meet the same drift and disturbances of the host.
//!
//! Runs made one after the other differ by 10 % on a shared host, and runs that take turns by about 1 %.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::early::Start;
use super::job::Job;
use super::machine::{self, Machine, Running};
use super::recording;
use super::timing::{self, Timing};
use super::workloads::{Group, Shape};
use crate::{shell, sys};

/// Short beside a disturbance, and long beside refilling the caches.
const TURN: Duration = Duration::from_millis(40);
/// Longer, where refilling the caches would hide what a recorder, or another number of cores, does to them.
const LONG_TURN: Duration = Duration::from_millis(150);
/// Where cores are rationed: whole periods of a quota, and many of the scheduler's slices.
const RATIONED_TURN: Duration = machine::PERIOD.saturating_mul(2);
/// The plain run's turn is then a little short, so as to end before a period does.
const SHORTFALL: f64 = 0.95;

const LOOK_FOR_PROGRAM: Duration = Duration::from_micros(200);

/// Stops would miss processes that leave the job's group.
pub fn can_stop(job: &Job) -> bool {
    job.workload.shape != Shape::Processes && job.workload.group != Group::Given
}

/// The job on one core, if that is enough: each core has its own disturbances.
fn command(job: &Job, mut wrapper: Command) -> Result<Command> {
    if job.workload.one_core {
        wrapper.args(["taskset", "-c", &machine::cores()?[0].to_string()]);
    }
    job.command_under(wrapper)
}

/// Waits until `watcher` has started its program, which is its first child.
fn program_of(watcher: &mut Child) -> Result<u32> {
    let executable = |pid: u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    loop {
        ensure!(watcher.try_wait()?.is_none(), "the watcher ended before its program was seen");
        let first = recording::children(watcher.id()).first().copied();
        if let Some(child) = first.filter(|&child| executable(child) != executable(watcher.id())) {
            return Ok(child);
        }
        std::thread::sleep(LOOK_FOR_PROGRAM);
    }
}

struct Run {
    /// `None` once it has ended.
    child: Option<Child>,
    group: Pid,
    ended: OwnedFd,
    machine: Running,
    turn: Duration,
    seconds: f64,
    start: Start,
    timing: Option<Timing>,
}

impl Run {
    fn stopped(
        job: &Job,
        watcher: Option<Command>,
        machine: Machine,
        turn: Duration,
    ) -> Result<Self> {
        let is_watched = watcher.is_some();
        let command = command(job, watcher.unwrap_or_else(|| Command::new("env")))?;
        Self::of(job, command, is_watched, machine, turn)
    }

    fn of(
        job: &Job,
        mut command: Command,
        is_watched: bool,
        machine: Machine,
        turn: Duration,
    ) -> Result<Self> {
        let machine = machine.wrap(&mut command)?;
        machine.pause(true);
        timing::reset_peak()?;
        let mut child =
            command.process_group(0).spawn().with_context(|| shell::cannot_start(&command))?;
        let program = if is_watched { program_of(&mut child)? } else { child.id() };
        let (group, ended) = (Pid::from_raw(child.id().cast_signed()), sys::pidfd_open(program)?);
        killpg(group, Signal::SIGSTOP)?;
        let (child, start) = (Some(child), Start::of(job));
        Ok(Self { child, group, ended, machine, turn, seconds: 0.0, start, timing: None })
    }

    fn take_turn(&mut self) -> Result<()> {
        let Some(pid) = self.child.as_ref().map(Child::id) else { return Ok(()) };
        self.machine.pause(false);
        let (began, mut over) = (Instant::now(), false);
        killpg(self.group, Signal::SIGCONT)?;
        while !over && let Some(left) = self.turn.checked_sub(began.elapsed()) {
            let look_again = self.start.look(pid, self.seconds + began.elapsed().as_secs_f64());
            let pause = look_again.map_or(left, |pause| pause.min(left));
            let mut ended = [PollFd::new(self.ended.as_fd(), PollFlags::POLLIN)];
            over = ppoll(&mut ended, Some(pause.into()), None)? == 1;
        }
        self.seconds += began.elapsed().as_secs_f64();
        self.machine.pause(true);
        match self.child.take_if(|_| over) {
            Some(child) => {
                let timing = Timing::of(sys::wait_with_usage(child)?, self.seconds);
                self.timing = Some(self.machine.charge(timing));
            }
            None => killpg(self.group, Signal::SIGSTOP)?,
        }
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = killpg(self.group, Signal::SIGKILL);
            let _ = child.wait();
        }
    }
}

/// Times `plain` at the origin and `twin` on `machine`. With `expected` near their ratio, they end together.
pub fn time(
    plain: &Job,
    twin: &Job,
    machine: Machine,
    expected: f64,
) -> Result<[(Timing, Start); 2]> {
    let turns = if machine.rations_cores() {
        [RATIONED_TURN.mul_f64(SHORTFALL / expected), RATIONED_TURN]
    } else {
        [TURN, TURN.mul_f64(expected)]
    };
    alternate([
        Run::stopped(plain, None, Machine::Origin, turns[0])?,
        Run::stopped(twin, None, machine, turns[1])?,
    ])
}

/// Times `plain`, and `twin` as the last arguments of `watcher`, which is stopped with it.
pub fn time_under(plain: &Job, twin: &Job, watcher: Command) -> Result<[Timing; 2]> {
    let runs = [
        Run::stopped(plain, None, Machine::Origin, LONG_TURN)?,
        Run::stopped(twin, Some(watcher), Machine::Origin, LONG_TURN)?,
    ];
    Ok(alternate(runs)?.map(|(timing, _)| timing))
}

/// Times two commands that run `job`, and whose processes stay in their group. The second takes about `expected` times as long.
pub fn time_commands(
    job: &Job,
    [first, second]: [Command; 2],
    expected: f64,
) -> Result<[Timing; 2]> {
    let runs = [
        Run::of(job, first, false, Machine::Origin, LONG_TURN)?,
        Run::of(job, second, false, Machine::Origin, LONG_TURN.mul_f64(expected))?,
    ];
    Ok(alternate(runs)?.map(|(timing, _)| timing))
}

fn alternate(mut runs: [Run; 2]) -> Result<[(Timing, Start); 2]> {
    loop {
        runs.iter_mut().try_for_each(Run::take_turn)?;
        if let [Some(plain), Some(twin)] = runs.each_ref().map(|run| run.timing) {
            return Ok([(plain, runs[0].start.clone()), (twin, runs[1].start.clone())]);
        }
    }
}
