//! The recorder's loop while the program runs: poll the observer, follow its phases, and take snapshots.

use std::time::Duration;

use nix::unistd::Pid;

use super::attempt::{Miss, Moment};
use super::cutters::{Cutters, Job};
use super::load::{Load, LoadMeter};
use super::schedule::{Lost, Now, Schedule};
use super::{Error, Options};
use crate::capture::{self, CaptureError, Obstacle, Snapshot};
use crate::events::{Event, Subscriber};
use crate::model::Interval;
use crate::observe::{self, Exit, Observation, Observer, Target};
use crate::phases::Tracker;
use crate::replay::cut::Clocks;
use crate::sys::affinity::{Affinity, running_on};
use crate::sys::cpu_clock::thread_seconds;

/// Calls are logged for this much longer than a window lasts, since its end is found only later.
const LOG_MARGIN: f64 = 1.4;
/// The part of an overhead budget that sampling may take.
const SAMPLING_SHARE: f64 = 0.5;
/// How many polls a chosen process gets to be caught running.
const CHANCES: u32 = 6;
/// After a snapshot that the budget has no room for, its cost is not estimated again for this long.
const POOR_SECONDS: f64 = 0.04;
/// A core counts as free when the program leaves this much of it.
const FREE_SHARE: f64 = 0.7;
/// What a program loses of the recorder's time on its cores: all if its threads wait for each other, and less if not.
const CROWDING_SHARE: f64 = 0.75;
/// Idle time advances in ticks, so it is read over at least this long.
const LOAD_PERIOD: Duration = Duration::from_millis(140);

pub struct Watched {
    pub observation: Observation,
    /// `None` if the program is still running.
    pub exit: Option<Exit>,
    pub load: Load,
    pub lost: Lost,
}

struct Watcher<'a> {
    observer: Observer<'a>,
    tracker: Tracker,
    schedule: Schedule,
    cutters: &'a Cutters<'a>,
    events: &'a dyn Subscriber,
    capture: capture::Options,
    random: fastrand::Rng,
    cores: u32,
    meter: LoadMeter,
    /// The cores that were lately idle, or cutting.
    not_busy: f64,
    /// How much of the last core the program lately wanted, from 0 to 1.
    crowded: f64,
    intervals: usize,
    windows: usize,
    /// The process to snapshot next, and how many more polls it has to be running in.
    chosen: Option<(Pid, u32)>,
    /// No snapshot is considered before this elapsed time.
    not_before: f64,
    /// Where the program lately ran, if it left other cores free.
    busy_cores: Vec<usize>,
}

pub fn watch(
    target: &Target,
    options: &Options,
    cutters: &Cutters,
    events: &dyn Subscriber,
) -> Result<Watched, Error> {
    let meter = LoadMeter::for_cores_of(target.pid());
    let log_for = (options.cut.warmup.at_most() + options.cut.timed.at_most()).mul_f64(LOG_MARGIN);
    let max_overhead = options.max_overhead.map(|budget| budget * SAMPLING_SHARE);
    let observing = observe::Options { max_overhead, ..observe::Options::default() };
    let mut random = fastrand::Rng::new();
    let mut watcher = Watcher {
        observer: Observer::attach(target, &observing)?,
        tracker: Tracker::default(),
        schedule: Schedule::new(options.max_overhead, random.fork()),
        cutters,
        events,
        capture: capture::Options { log_for, ..capture::Options::default() },
        random,
        cores: meter.read().cores,
        meter,
        not_busy: 0.0,
        crowded: 0.0,
        intervals: 0,
        windows: 0,
        chosen: None,
        not_before: 0.0,
        busy_cores: Vec::new(),
    };
    let exit = loop {
        let elsewhere = Affinity::away_from(&watcher.busy_cores);
        let exit = target.wait(watcher.observer.poll_period());
        let elapsed = Duration::from_secs_f64(watcher.observer.elapsed_seconds());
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
        drop(elsewhere);
        watcher.snapshot_if_due();
    };
    Ok(Watched {
        load: meter.read(),
        observation: watcher.observer.finish(),
        exit,
        lost: watcher.schedule.lost,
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
        self.schedule
            .note_interval(user + kernel, elapsed.min(user + kernel) * self.observer.overhead());
        self.schedule.note_idle((elapsed - user - kernel - delay).max(0.0));
        let wanted = (user + kernel + delay) / elapsed;
        let last_core = (wanted + 1.0 - f64::from(self.cores)).clamp(0.0, 1.0);
        self.crowded = if self.meter.shares_cores { last_core } else { 0.0 };
        self.capture.crowded = self.crowded > FREE_SHARE;
        if self.meter.age() >= LOAD_PERIOD {
            self.not_busy = self.meter.lap().idle + self.cutters.working() as f64;
        }
        let free = self.not_busy.min(f64::from(self.cores) - wanted);
        let free_cores = (free + 1.0 - FREE_SHARE) as usize;
        self.cutters.allow(free_cores);
        self.busy_cores.clear();
        if free_cores > 0 {
            let processes = self.observer.processes().into_iter();
            let busy = processes.filter(|process| process.recent_user_seconds > 0.0);
            self.busy_cores.extend(busy.flat_map(|busy| running_on(Pid::from_raw(busy.pid))));
        }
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
        let estimate = capture::estimate_cost(pid).as_secs_f64();
        // A cutter shares one of the program's cores with it.
        let (intrusion, share) = (self.cutters.intrusion(), 1.0 / f64::from(self.cores + 1));
        self.schedule.lost.cutting = share * intrusion.total;
        if self.schedule.can_afford(estimate + share * intrusion.latest, now) {
            self.snapshot(pid, estimate, now);
        } else {
            self.not_before = now.elapsed + POOR_SECONDS.max(now.elapsed / 200.0);
        }
    }

    fn snapshot(&mut self, pid: Pid, estimate: f64, now: Now) {
        let Now { elapsed, cpu_seconds } = now;
        let moment = Moment { elapsed, cpu_seconds, phase: self.schedule.phase, pid: pid.as_raw() };
        let before = thread_seconds();
        let snapshot = match capture::snapshot(pid, &self.capture) {
            Ok(snapshot) => snapshot,
            Err(error) => return self.missed(moment, now, &error),
        };
        // Getting ready for a snapshot can outlast a phase.
        let traced = snapshot.taken.elapsed().as_secs_f64();
        let elapsed = (self.observer.elapsed_seconds() - traced).max(elapsed);
        let moment = Moment { elapsed, ..moment };
        self.schedule.lost.traced += traced;
        let Snapshot { pause, cost, method, resident_bytes, .. } = snapshot;
        let crowding = CROWDING_SHARE * self.crowded * (thread_seconds() - before);
        tracing::debug!(at = elapsed, ?method, ?pause, ?cost, crowding, cutting = self.cutters.working(), end = ?snapshot.log_end, "snapshot");
        self.schedule.note_cost(estimate, pause.as_secs_f64(), cost.as_secs_f64(), crowding);
        if snapshot.process.threads.iter().any(|thread| thread.running) {
            self.schedule.taken(now);
            let (window, pause_seconds) = (self.windows, pause.as_secs_f64());
            self.windows += 1;
            self.events.emit(Event::WindowCaptured {
                window,
                pid: moment.pid,
                start: elapsed,
                pause_seconds,
                resident_bytes,
            });
            // Read afterwards, so that no reading that the snapshot holds is later.
            self.cutters.submit(Job { moment, snapshot, clocks: Clocks::of(pid) });
        } else {
            self.schedule.retry(now);
        }
    }

    fn missed(&mut self, moment: Moment, now: Now, error: &CaptureError) {
        tracing::debug!(at = moment.elapsed, %error, "no snapshot");
        if !matches!(error, CaptureError::TryLater(_) | CaptureError::Gone) {
            self.schedule.taken(now);
        } else if self.schedule.retry(now) {
            return;
        }
        let hides_work =
            !matches!(error, CaptureError::Gone | CaptureError::TryLater(Obstacle::Asleep));
        self.cutters.note_miss(moment, Miss { reason: error.to_string(), hides_work });
    }
}
