//! The recorder's loop while the program runs: poll the observer, follow its phases, and take snapshots.

use std::io::ErrorKind;
use std::time::Instant;

use nix::unistd::Pid;

use super::attempt::{Miss, Moment};
use super::cutters::{CUTTING_SECONDS, Cutters, Job};
use super::facts::Meter;
use super::load::{Load, LoadMeter, RunningLoad, own_seconds};
use super::overhead::{Loss, Lost, MOST_HELD_UP};
use super::partial::{Copied, Partial, PartialCopier};
use super::room::{FREE_SHARE, Room};
use super::schedule::{Now, Schedule, WATCHING_SHARE};
use super::whole::{Whole, WholePlanner};
use super::{Error, Options};
use crate::capture::{self, CaptureError, Estimate, Obstacle, Snapshot};
use crate::events::{Event, Subscriber};
use crate::model::Interval;
use crate::observe::{self, Exit, Observation, Observer, Target};
use crate::phases::Tracker;
use crate::replay::cut::Clocks;
use crate::sys::affinity::{Affinity, running_on};
use crate::sys::cpu_clock::thread_seconds;

/// Calls are logged for this much longer than a window lasts, since its end is found only later.
const LOG_MARGIN: f64 = 1.4;
/// The part of an overhead budget that sampling is planned to take.
const SAMPLING_SHARE: f64 = 0.2;
/// What sampling and polling do take is judged over this many intervals.
const INTERVALS_JUDGED: usize = 4;
/// How many polls a chosen process gets to be caught running.
const CHANCES: u32 = 6;
/// After a snapshot that the budget has no room for, its cost is not estimated again for this many polls.
const POOR_POLLS: f64 = 2.5;
/// On a machine with more cores than this, sampling may not be able to slow down later, so it starts slowly.
const MANY_CORES: u32 = 16;
/// A snapshot that turns out too dear, once it is planned, is not planned again until the run has grown by this factor.
const REPLANNING: f64 = 1.1;
/// A partial copy can fail, and gives one window at most, so a whole one may cost this much more.
const WHOLE_PREFERENCE: f64 = 2.0;

pub struct Watched {
    pub observation: Observation,
    /// `None` if the program is still running.
    pub exit: Option<Exit>,
    pub load: Load,
    pub lost: Lost,
    /// Whether a snapshot was ever given up for its cost.
    pub refused: bool,
}

/// How far the run had come, and the most that it had lost.
#[derive(Clone, Copy)]
struct Tally {
    intervals: usize,
    elapsed: f64,
    lost: f64,
}

struct Taken {
    snapshot: Snapshot,
    estimate: Estimate,
    extent: Extent,
    /// This thread's CPU time that lies within the pause, and so costs the program nothing more.
    work_in_pause: f64,
}

/// How much of the memory a snapshot holds.
enum Extent {
    Whole,
    Partial(Partial),
    /// Not enough for a window.
    TooLittle,
}

struct Watcher<'a> {
    observer: Observer<'a>,
    tracker: Tracker,
    schedule: Schedule,
    cutters: &'a Cutters<'a>,
    facts: &'a mut Meter,
    events: &'a dyn Subscriber,
    capture: capture::Options,
    copier: PartialCopier,
    planner: WholePlanner,
    random: fastrand::Rng,
    room: Room,
    /// The recorder's CPU time that has been charged to the program.
    charged: f64,
    /// The user's limit on the overhead.
    budget: Option<f64>,
    only_watching_since: Option<Tally>,
    intervals: usize,
    windows: usize,
    /// The process to snapshot next, and how many more polls it has to be running in.
    chosen: Option<(Pid, u32)>,
    /// No snapshot is considered before this elapsed time.
    not_before: f64,
    refused: bool,
    /// Where the program lately ran, if it left other cores free.
    busy_cores: Vec<usize>,
}

pub fn watch(
    target: &Target,
    options: &Options,
    cutters: &Cutters,
    facts: &mut Meter,
    events: &dyn Subscriber,
) -> Result<Watched, Error> {
    let meter = LoadMeter::for_cores_of(target.pid());
    let log_for = (options.cut.warmup.at_most() + options.cut.timed.at_most()).mul_f64(LOG_MARGIN);
    let held_up = if meter.read().cores > MANY_CORES { MOST_HELD_UP } else { 1.0 };
    let max_overhead = options.max_overhead.map(|budget| budget * SAMPLING_SHARE / held_up);
    let observing = observe::Options { max_overhead, ..observe::Options::default() };
    let mut random = fastrand::Rng::new();
    let mut watcher = Watcher {
        observer: Observer::attach(target, &observing)?,
        tracker: Tracker::default(),
        schedule: Schedule::new(options.max_overhead, random.fork()),
        cutters,
        facts,
        events,
        capture: capture::Options { log_for, ..capture::Options::default() },
        copier: PartialCopier::new(options.cut),
        planner: WholePlanner::default(),
        random,
        room: Room::new(&meter, target.is_launched()),
        charged: own_seconds(),
        budget: options.max_overhead,
        only_watching_since: None,
        intervals: 0,
        windows: 0,
        chosen: None,
        not_before: 0.0,
        refused: false,
        busy_cores: Vec::new(),
    };
    let (started, mut load) = (Instant::now(), RunningLoad::new(meter));
    let exit = loop {
        let elsewhere = Affinity::away_from(&watcher.busy_cores);
        let left = options.duration.map(|duration| duration.saturating_sub(started.elapsed()));
        let (exit, elapsed) = (watcher.observer.wait(left), started.elapsed());
        load.look(watcher.observer.suspended(), || watcher.observer.cpu_seconds());
        if exit.is_some()
            || target.interrupted()
            || options.duration.is_some_and(|duration| elapsed >= duration)
        {
            break exit;
        } else if events.cancelled() {
            return Err(Error::Cancelled);
        }
        // A launched program owns the terminal.
        if !target.is_launched() {
            events.progress(
                "watching",
                elapsed.as_millis() as u64,
                options.duration.map(|d| d.as_millis() as u64),
            );
        }
        cutters.check()?;
        watcher.observer.poll()?.iter().for_each(|interval| watcher.follow(interval));
        watcher.facts.look(watcher.observer.elapsed_seconds(), || watcher.observer.processes());
        drop(elsewhere);
        watcher.snapshot_if_due();
        watcher.charge_work();
    };
    tracing::debug!(lost = ?watcher.schedule.lost, "the watch has ended");
    Ok(Watched {
        load: load.read(watcher.observer.cpu_seconds(), watcher.observer.elapsed_seconds()),
        observation: watcher.observer.finish(),
        exit,
        lost: watcher.schedule.lost,
        refused: watcher.refused,
    })
}

impl Watcher<'_> {
    fn follow(&mut self, interval: &Interval) {
        let &Interval { start, elapsed, user, kernel, delay, .. } = interval;
        let samples = interval.counts.iter().map(|&(_, count)| u64::from(count)).sum();
        self.events.emit(Event::Interval {
            index: self.intervals,
            start,
            elapsed,
            user,
            kernel,
            samples,
        });
        self.intervals += 1;
        if let Some(change) = self.tracker.observe(interval, self.observer.blocks()) {
            self.schedule.phase = change.phase;
            self.events.emit(Event::PhaseChanged { phase: change.phase, new: change.new, start });
        }
        self.schedule.note_interval(user, kernel);
        self.schedule.lost.note_samples(self.observer.overhead(), elapsed, user + kernel);
        self.schedule.note_idle((elapsed - user - kernel - delay).max(0.0));
        self.find_room((user + kernel + delay) / elapsed);
        self.leave_room_for_snapshots(start + elapsed);
    }

    /// Watches less closely if that alone takes too much of the user's budget.
    fn leave_room_for_snapshots(&mut self, elapsed: f64) {
        let Some(budget) = self.budget else { return };
        let now = Tally { intervals: self.intervals, elapsed, lost: self.schedule.lost.most };
        let since = *self.only_watching_since.get_or_insert(now);
        if self.cutters.working() > 0 {
            self.only_watching_since = None;
        } else if now.intervals - since.intervals >= INTERVALS_JUDGED {
            self.only_watching_since = None;
            if now.lost - since.lost > WATCHING_SHARE * budget * (now.elapsed - since.elapsed) {
                self.observer.slow_down(2);
            }
        }
    }

    fn find_room(&mut self, wanted: f64) {
        self.room.judge(wanted, self.cutters.working());
        self.capture.crowded = self.room.crowding.by_program > FREE_SHARE;
        self.observer.poll_rarely(self.capture.crowded);
        self.cutters.allow(self.room.free_cores);
        self.busy_cores.clear();
        if self.room.free_cores > 0 {
            let processes = self.observer.processes().into_iter();
            let busy = processes.filter(|process| process.recent_user_seconds > 0.0);
            self.busy_cores.extend(busy.flat_map(|busy| running_on(Pid::from_raw(busy.pid))));
        }
    }

    fn charge_work(&mut self) {
        let work = (own_seconds() - self.charged).max(0.0);
        self.charged += work;
        self.schedule.lost.note_work(work, self.room.crowding);
    }

    /// A process that is running now. Each is chosen in proportion to its recent work, not to its luck of running.
    fn running_process(&mut self) -> Option<Pid> {
        let (pid, chances) = self.chosen.take().or_else(|| {
            let processes = self.observer.processes();
            let mut left = self.random.f64()
                * processes.iter().map(|process| process.recent_user_seconds).sum::<f64>();
            let chosen = processes.iter().find(|process| {
                left -= process.recent_user_seconds;
                left < 0.0
            })?;
            Some((Pid::from_raw(chosen.pid), CHANCES))
        })?;
        if !running_on(pid).is_empty() {
            return Some(pid);
        }
        self.chosen = (chances > 1).then(|| (pid, chances - 1));
        None
    }

    fn snapshot_if_due(&mut self) {
        let now = Now {
            elapsed: self.observer.elapsed_seconds(),
            cpu_seconds: self.observer.cpu_seconds(),
        };
        if now.elapsed < self.not_before || !self.schedule.is_due(now) || !self.cutters.have_room()
        {
            return;
        }
        let Some(pid) = self.running_process() else { return };
        if self.intervals == 0 {
            self.room.judge(running_on(pid).len() as f64, 0);
        }
        let whole = self.planner.plan(pid, &self.capture);
        let partial = self.partial_instead_of(pid, whole.estimate);
        let wait = if !self.can_afford(partial.unwrap_or(whole.estimate), now) {
            (POOR_POLLS * self.observer.poll_period().as_secs_f64()).max(now.elapsed / 200.0)
        } else if !self.cutters.capture(|| self.snapshot(pid, now, whole, partial)) {
            now.elapsed * (REPLANNING - 1.0)
        } else {
            return;
        };
        (self.not_before, self.refused) = (now.elapsed + wait, true);
    }

    fn loss(&self, estimate: Estimate) -> Loss {
        self.room.crowding.loss(estimate.cost.as_secs_f64(), estimate.work.as_secs_f64())
    }

    /// The same with the cutting, if that cannot wait.
    fn total_loss(&self, estimate: Estimate) -> Loss {
        let urgent = estimate.held || self.cutters.would_hurry(estimate.bytes);
        self.loss(estimate)
            + self.room.crowding.loss(0.0, if urgent { CUTTING_SECONDS } else { 0.0 })
    }

    fn can_afford(&self, estimate: Estimate, now: Now) -> bool {
        self.schedule.can_afford(self.total_loss(estimate), now)
    }

    fn prefers_partial(&self, partial: Estimate, whole: Estimate) -> bool {
        let is_cheaper =
            WHOLE_PREFERENCE * self.total_loss(partial).likely < self.total_loss(whole).likely;
        self.copier.is_forced || is_cheaper && self.capture.method.is_none()
    }

    /// The estimate for a partial copy, if that is the better choice.
    fn partial_instead_of(&self, pid: Pid, whole: Estimate) -> Option<Estimate> {
        let phase = self.schedule.phase;
        let [brief, long] = self.copier.estimates(pid, whole.bytes);
        let partial = if self.copier.needs_overtime(phase) { long } else { brief };
        (self.prefers_partial(partial, whole) && self.copier.works_in(phase)).then_some(partial)
    }

    /// False if the plan shows that it needs a dearer method than was estimated, and too dear a one.
    fn snapshot(
        &mut self,
        pid: Pid,
        now: Now,
        mut whole: Whole,
        partial: Option<Estimate>,
    ) -> bool {
        let Now { elapsed, cpu_seconds } = now;
        let process = self.observer.processes().into_iter().find(|it| it.pid == pid.as_raw());
        let stage = self.facts.threads.stage(&process.unwrap_or_default().name);
        let (phase, raw_pid) = (self.schedule.phase, pid.as_raw());
        let moment = Moment { elapsed, cpu_seconds, phase, pid: raw_pid, stage };
        self.only_watching_since = None;
        let (estimate, mut log_for) = (whole.estimate, whole.options.log_for);
        // A held fork is cut at once, into one window.
        if !estimate.held {
            log_for = self.planner.log_for(log_for, self.loss(estimate).likely);
        }
        whole.options.log_for = log_for;
        let (started, before) = (Instant::now(), thread_seconds());
        let taken = match partial.ok_or_else(|| whole.planned(pid, &self.capture)) {
            Ok(_) => self.take_partial(pid, estimate, now),
            Err(Ok(plan)) => match self.partial_instead_of(pid, plan.estimate()) {
                partial if !self.can_afford(partial.unwrap_or(plan.estimate()), now) => {
                    return false;
                }
                Some(_) => self.take_partial(pid, plan.estimate(), now),
                None => {
                    let estimate = plan.estimate();
                    self.facts.kernel.leaving_out(|| plan.take()).map(|snapshot| {
                        self.planner.note(&snapshot, estimate.bytes, log_for);
                        Taken { snapshot, estimate, extent: Extent::Whole, work_in_pause: 0.0 }
                    })
                }
            },
            Err(Err(error)) => Err(error),
        };
        let work = thread_seconds() - before;
        match taken {
            Ok(taken) => self.keep(taken, moment, now, work),
            Err(error) => {
                let waited = started.elapsed().saturating_sub(self.observer.lately_suspended());
                self.missed(moment, now, &error, (waited.as_secs_f64() - work).max(0.0));
            }
        }
        true
    }

    fn take_partial(&mut self, pid: Pid, whole: Estimate, now: Now) -> Result<Taken, CaptureError> {
        let (phase, turn) = (self.schedule.phase, self.windows);
        let [brief, long] = self.copier.estimates(pid, whole.bytes);
        let with_overtime = self.copier.needs_overtime(phase)
            || self.prefers_partial(long, whole) && self.can_afford(long, now);
        let take = || self.copier.take(pid, &self.capture, phase, turn, with_overtime);
        let Copied { snapshot, partial, work_in_pause } = self.facts.kernel.leaving_out(take)?;
        let estimate =
            if with_overtime && self.copier.needs_overtime(phase) { long } else { brief };
        // Looking ahead is the pause, which is counted already.
        self.charged = own_seconds().min(self.charged + snapshot.pause.as_secs_f64());
        let extent = partial.map_or(Extent::TooLittle, Extent::Partial);
        Ok(Taken { snapshot, estimate, extent, work_in_pause })
    }

    fn keep(&mut self, taken: Taken, moment: Moment, now: Now, work: f64) {
        let Taken { snapshot, estimate, extent, work_in_pause } = taken;
        let work = work - work_in_pause;
        let Snapshot { pause, cost, method, resident_bytes, taken, .. } = snapshot;
        let traced = taken.elapsed();
        self.facts.threads.note_snapshot(&snapshot);
        let suspended = self.observer.lately_suspended();
        // A suspension is known only roughly, and any of these may have held it.
        let [pause, cost, traced] = [pause, cost, traced].map(|time| {
            if 2 * time > suspended { time.saturating_sub(suspended) } else { time }.as_secs_f64()
        });
        // Getting ready for a snapshot can outlast a phase.
        let elapsed = (self.observer.elapsed_seconds() - traced).max(moment.elapsed);
        let moment = Moment { elapsed, ..moment };
        tracing::debug!(at = elapsed, ?method, pause, cost, work, ?self.room.crowding, cutting = self.cutters.working(), end = ?snapshot.log_end, "snapshot");
        self.schedule.lost.traced += traced;
        self.schedule.lost.note_snapshot(pause, cost);
        let partial = match extent {
            Extent::Whole => None,
            Extent::Partial(partial) => Some(partial),
            Extent::TooLittle => return self.schedule.retry_soon(now),
        };
        self.schedule.note_cost(self.loss(estimate), self.room.crowding.loss(cost, work));
        if snapshot.process.threads.iter().any(|thread| thread.running) {
            self.schedule.taken(now);
            let (window, pause_seconds) = (self.windows, pause);
            self.windows += 1;
            self.events.emit(Event::WindowCaptured {
                window,
                pid: moment.pid,
                start: elapsed,
                pause_seconds,
                resident_bytes,
            });
            // Read afterwards, so that no reading that the snapshot holds is later.
            let clocks =
                partial.map_or_else(|| Clocks::of(Pid::from_raw(moment.pid)), |p| p.clocks);
            let (turn, bytes) = (
                partial.map(|partial| partial.turn),
                partial.map_or(resident_bytes, |_| estimate.bytes),
            );
            self.cutters.submit(Job { moment, snapshot, clocks, turn, bytes });
        } else {
            self.schedule.retry(now);
        }
    }

    /// The recorder has `waited` so long for the attempt, and some of the program's threads may have stood still as long.
    fn missed(&mut self, moment: Moment, now: Now, error: &CaptureError, waited: f64) {
        let stuck = matches!(error, CaptureError::TryLater(Obstacle::Unresponsive));
        // One that has ended lost nothing while the recorder was getting ready.
        if !matches!(error, CaptureError::Gone) {
            self.schedule.lost.note_snapshot(if stuck { waited } else { 0.0 }, waited);
        }
        tracing::debug!(at = moment.elapsed, %error, "no snapshot");
        if stuck || !matches!(error, CaptureError::TryLater(_) | CaptureError::Gone) {
            self.schedule.taken(now);
        } else if self.schedule.retry(now) {
            return;
        }
        if matches!(error, CaptureError::Io(error) if error.kind() == ErrorKind::OutOfMemory) {
            return self.cutters.note_miss(moment, Miss::for_lack_of_memory());
        }
        let hides_work =
            !matches!(error, CaptureError::Gone | CaptureError::TryLater(Obstacle::Asleep));
        self.cutters.note_miss(moment, Miss { reason: error.to_string(), hides_work });
    }
}
