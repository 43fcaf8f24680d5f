//! The live processes under the watched one, found and read by scanning `/proc`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};
use procfs::process::{Stat, StatFlags};

use super::ledger::{Findings, Ledger, Times};
use super::orphans;
use super::peak::{Peak, Resident};
use super::readings::{children_of, is_snapshot, threads_of};
use crate::model::PAGE_BYTES;
use crate::sys::cpu_clock::CpuClock;
use crate::sys::task_stat::{Schedule, schedule_of, stat_of};

/// Longer than the longest rest between scans, unless a small budget has made polls rare.
const LATELY: Duration = Duration::from_millis(250);
/// A process did noticeable work if it used this share of the tree's CPU time.
const NOTICEABLE_SHARE: f64 = 0.02;
/// The CPU times of only so many ended processes are kept; no more than this can be noticeable.
const LARGEST_KEPT: usize = (1.0 / NOTICEABLE_SHARE) as usize;

/// A live process of the tree.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub name: String,
    /// User CPU time since it was first watched.
    pub user_seconds: f64,
    /// User CPU time since the start of the last interval that closed.
    pub recent_user_seconds: f64,
    pub resident_bytes: u64,
}

#[derive(Default)]
struct Member {
    stat: Option<Stat>,
    /// The exact CPU clock, and the two that count ticks.
    clocks: [f64; 3],
    kernel_share: f64,
    /// Its own time, and its credit for reaped children, over its whole life.
    own: Times,
    credit: Times,
    /// `own` when watching began, and at the last two interval ends.
    baseline: Times,
    user_marks: [f64; 2],
    threads: HashMap<Pid, Thread>,
}

struct Thread {
    schedule: Schedule,
    ran_at: Instant,
}

impl Member {
    /// Shares new CPU time between user and kernel as the ticks fell.
    fn read_clocks(&mut self, pid: Pid, exact: f64, found: &mut Findings) {
        let [was_exact, was_ticks, was_user] = self.clocks;
        let user_ticks = CpuClock::UserTicks.read(pid).unwrap_or(was_user);
        let ticks = CpuClock::Ticks.read(pid).unwrap_or(was_ticks);
        if ticks > was_ticks {
            self.kernel_share =
                (1.0 - (user_ticks - was_user) / (ticks - was_ticks)).clamp(0.0, 1.0);
        }
        let cpu = (exact - was_exact).max(0.0);
        let kernel = cpu * self.kernel_share;
        let new = Times { user: cpu - kernel, kernel, delay: 0.0 };
        self.clocks = [exact, ticks, user_ticks];
        self.own += new;
        found.own += new;
    }

    fn read_credit(&mut self, stat: &Stat, found: &mut Findings) {
        let seconds = |ticks: i64| ticks as f64 / procfs::ticks_per_second() as f64;
        let credit = Times { user: seconds(stat.cutime), kernel: seconds(stat.cstime), delay: 0.0 };
        found.credited += credit - self.credit;
        self.credit = credit;
    }

    /// Returns the children of the threads that may have new ones.
    fn read_threads(&mut self, pid: Pid, stat: &Stat, found: &mut Findings) -> Vec<Pid> {
        let threads = if stat.num_threads == 1 { vec![pid] } else { threads_of(pid) };
        let before = std::mem::take(&mut self.threads);
        let mut children = Vec::new();
        for thread in threads {
            let known = before.get(&thread);
            let (was, now) = (known.map(|known| known.schedule), schedule_of(pid, thread));
            let ran = now.is_none() || now != was;
            // The first thread inherits the children of those that end.
            if ran || thread == pid {
                children.extend(children_of(pid, thread));
            }
            let (was, now) = (was.unwrap_or_default(), now.or(was).unwrap_or_default());
            found.thread_spent((now.run - was.run).max(0.0), (now.delay - was.delay).max(0.0));
            let ran_at = known.filter(|_| !ran).map_or_else(Instant::now, |known| known.ran_at);
            self.threads.insert(thread, Thread { schedule: now, ran_at });
        }
        children
    }

    fn is_zombie(&self) -> bool {
        self.stat.as_ref().is_some_and(|stat| stat.state == 'Z' && stat.num_threads <= 1)
    }

    fn is_forked(&self) -> bool {
        self.stat.as_ref().is_some_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
    }

    fn resident_bytes(&self) -> u64 {
        self.stat.as_ref().map_or(0, |stat| stat.rss * PAGE_BYTES)
    }

    fn watched(&self) -> Times {
        self.own - self.baseline
    }
}

pub struct Tree {
    root: Pid,
    /// True if the root is our child, and so its orphans are.
    adopts: bool,
    members: BTreeMap<Pid, Member>,
    scanned_at: Instant,
    ledger: Ledger,
    largest_departed: Vec<f64>,
    departed: usize,
    peak: Peak,
}

impl Tree {
    /// Counts from now on.
    pub fn new(root: Pid, adopts: bool) -> Self {
        let mut tree = Self {
            root,
            adopts,
            members: BTreeMap::from([(root, Member::default())]),
            scanned_at: Instant::now(),
            ledger: Ledger::default(),
            largest_departed: Vec::new(),
            departed: 0,
            peak: Peak::default(),
        };
        tree.scan();
        tree.ledger = Ledger::default();
        for member in tree.members.values_mut() {
            member.baseline = member.own;
            member.user_marks = [member.own.user; 2];
        }
        tree
    }

    /// Returns the stretches before the last scan in which, as it now turns out, a thread was waiting for a core.
    pub fn scan(&mut self) -> Vec<Range<Instant>> {
        let last_scan = std::mem::replace(&mut self.scanned_at, Instant::now());
        let seconds = (self.scanned_at - last_scan).as_secs_f64();
        let mut found = Findings { seconds, ..Findings::default() };
        // Parents come before their children, as the ledger expects, unless PIDs have wrapped.
        let mut pending: Vec<Pid> = self.members.keys().rev().copied().collect();
        if self.adopts {
            let adopted = orphans::newly_adopted(|pid| self.members.contains_key(&pid));
            self.admit(adopted, &mut pending);
        }
        while let Some(pid) = pending.pop() {
            match self.read(pid, &mut found) {
                Some(children) => self.admit(children, &mut pending),
                None => found.departed += self.remove(pid),
            }
        }
        self.ledger.enter(&found);
        self.reap_orphans();
        let resident = |(&pid, member): (&Pid, &Member)| Resident {
            pid,
            bytes: member.resident_bytes(),
            forked: pid != self.root && member.is_forked(),
        };
        self.peak.note(&Vec::from_iter(self.members.iter().map(resident)));
        let stretch =
            |seconds| Some(last_scan.checked_sub(Duration::from_secs_f64(seconds))?..last_scan);
        found.late_delays.into_iter().filter_map(stretch).collect()
    }

    fn admit(&mut self, candidates: Vec<Pid>, pending: &mut Vec<Pid>) {
        for pid in candidates {
            if !self.members.contains_key(&pid) && pid != getpid() && !is_snapshot(pid) {
                self.members.insert(pid, Member::default());
                pending.push(pid);
            }
        }
    }

    /// Returns children to look at, or `None` if the process is gone.
    fn read(&mut self, pid: Pid, found: &mut Findings) -> Option<Vec<Pid>> {
        let member = self.members.get_mut(&pid)?;
        let exact = CpuClock::Exact.read(pid)?;
        // A process that has not run has not changed. But a zombie may have a new parent.
        if member.stat.is_some() && exact == member.clocks[0] && !member.is_zombie() {
            return Some(Vec::new());
        }
        let stat = stat_of(pid)?;
        if member.stat.as_ref().is_some_and(|earlier| earlier.starttime != stat.starttime) {
            return None;
        }
        member.read_clocks(pid, exact, found);
        member.read_credit(&stat, found);
        let children = member.read_threads(pid, &stat, found);
        member.stat = Some(stat);
        Some(children)
    }

    /// Returns all that has been counted of the process.
    fn remove(&mut self, pid: Pid) -> Times {
        let Some(mut member) = self.members.remove(&pid) else { return Times::default() };
        self.departed += 1;
        self.largest_departed.push(member.watched().cpu());
        self.largest_departed.sort_by(|a, b| b.total_cmp(a));
        self.largest_departed.truncate(LARGEST_KEPT);
        member.own += member.credit;
        member.own
    }

    /// Without us, init would have reaped them, and the program may be waiting for their PIDs to go.
    fn reap_orphans(&mut self) {
        let ours =
            |member: &Member| member.stat.as_ref().is_some_and(|s| s.ppid == getpid().as_raw());
        let ended: Vec<Pid> = (self.members.iter())
            .filter(|&(&pid, member)| pid != self.root && member.is_zombie() && ours(member))
            .map(|(&pid, _)| pid)
            .collect();
        for pid in ended {
            // Whatever it answers, the process is gone.
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
            self.remove(pid);
        }
    }

    /// Notes the end of an interval, for [`Process::recent_user_seconds`].
    pub fn mark(&mut self) {
        for member in self.members.values_mut() {
            member.user_marks = [member.user_marks[1], member.own.user];
        }
    }

    /// Whether signals had stopped every process at the last scan, and the root still is.
    pub fn is_stopped(&self) -> bool {
        let stopped = |stat: &Stat| stat.state == 'T';
        let still =
            |member: &Member| member.is_zombie() || member.stat.as_ref().is_some_and(stopped);
        self.members.values().all(still) && stat_of(self.root).as_ref().is_some_and(stopped)
    }

    /// As of the last scan.
    pub fn times(&self) -> Times {
        self.ledger.total()
    }

    /// User and kernel time so far: as of the last scan, and what known processes have used since.
    pub fn cpu_seconds(&self) -> f64 {
        let since =
            |(&pid, member): (&Pid, &Member)| Some(CpuClock::Exact.read(pid)? - member.clocks[0]);
        self.times().cpu() + self.members.iter().filter_map(since).sum::<f64>().max(0.0)
    }

    pub fn processes(&self) -> Vec<Process> {
        let describe = |(pid, member): (&Pid, &Member)| Process {
            pid: pid.as_raw(),
            name: member.stat.as_ref().map(|stat| stat.comm.clone()).unwrap_or_default(),
            user_seconds: member.watched().user,
            recent_user_seconds: member.own.user - member.user_marks[0],
            resident_bytes: member.resident_bytes(),
        };
        self.members.iter().filter(|(_, member)| !member.is_zombie()).map(describe).collect()
    }

    /// The threads that have run lately, each after its process.
    pub fn busy_threads(&self) -> impl Iterator<Item = (Pid, Pid)> {
        self.members.iter().flat_map(|(&pid, member)| {
            let busy = member.threads.iter().filter(|(_, thread)| thread.ran_at.elapsed() < LATELY);
            busy.map(move |(&thread, _)| (pid, thread))
        })
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.peak.bytes()
    }

    /// How many processes did a noticeable part of the work. Many small ones count as few as could have done theirs.
    pub fn noticeable_processes(&self) -> u32 {
        let total = self.times().cpu();
        let threshold = (total * NOTICEABLE_SHARE).max(f64::MIN_POSITIVE);
        let live = self.members.values().map(|member| member.watched().cpu());
        let large: Vec<f64> = live
            .chain(self.largest_departed.iter().copied())
            .filter(|&cpu| cpu >= threshold)
            .collect();
        let small = (total - large.iter().sum::<f64>()) / threshold;
        (large.len() + small as usize).min(self.members.len() + self.departed).max(1) as u32
    }
}
