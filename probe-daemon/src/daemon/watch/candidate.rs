//! What a rule needs to know about a process.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getegid, geteuid, getpid};
use procfs::process::Process;

use crate::daemon::config::{RecordAs, Rule};
use crate::daemon::confinement;
use crate::daemon::jobs::Registry;
use crate::daemon::refusal::Refusal;
use crate::daemon::worker::Identity;
use crate::sys::process_handle::ProcessHandle;
use crate::sys::task_status::TaskStatus;

/// The time since boot, on the clock of a process's start time.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

fn duration_of(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64)
}

/// Holds the process's folder in `/proc` open, so it never describes a later one with the same PID.
pub struct Candidate {
    process: Process,
    executable: PathBuf,
}

impl Candidate {
    /// Finds no kernel thread, no zombie, and no process that the daemon may not inspect.
    pub fn find(pid: i32) -> Option<Self> {
        let process = Process::new(pid).ok()?;
        Some(Self { executable: process.exe().ok()?, process })
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    fn status(&self) -> Option<TaskStatus> {
        TaskStatus::of(Pid::from_raw(self.pid())).filter(|_| self.process.exe().is_ok())
    }

    /// If its UID is 0 though it is not the machine's root, as in a container: what confines it.
    fn confinement_as_root(&self, status: &TaskStatus) -> Option<&'static str> {
        (status.number("Uid") == 0).then(|| confinement::of(self.pid(), status)).flatten()
    }

    pub fn matches(&self, rule: &Rule) -> bool {
        let is_of = |uid: u32| {
            self.status().is_some_and(|status| {
                status.number("Uid") == u64::from(uid)
                    && self.confinement_as_root(&status).is_none()
            })
        };
        rule.executable.as_deref().is_none_or(|wanted| self.executes(wanted))
            && rule.user.is_none_or(is_of)
            && rule.cgroup.as_deref().is_none_or(|wanted| self.is_within(wanted))
    }

    fn executes(&self, wanted: &Path) -> bool {
        if wanted.is_relative() {
            return self.executable.file_name() == Some(wanted.as_os_str());
        }
        // The kernel names the file behind any links, as with /usr/bin/python3.
        self.executable == wanted || wanted.canonicalize().is_ok_and(|real| real == self.executable)
    }

    fn is_within(&self, wanted: &Path) -> bool {
        let cgroups = self.process.cgroups().map(|all| all.0).unwrap_or_default();
        cgroups.iter().any(|cgroup| Path::new(&cgroup.pathname).starts_with(wanted))
    }

    /// Its start time in ticks, which tells it from others with the same PID, and how long it has run.
    pub fn start_and_age(&self) -> Option<(u64, Duration)> {
        let ticks = self.process.stat().ok()?.starttime;
        Some((ticks, uptime().saturating_sub(duration_of(ticks))))
    }

    /// Whether it has used at least `cpu_time` itself.
    pub fn has_worked(&self, cpu_time: Duration) -> bool {
        self.process.stat().is_ok_and(|stat| duration_of(stat.utime + stat.stime) >= cpu_time)
    }

    /// Leaves out init, traced processes such as snapshots, Probe itself, and whatever Probe already watches.
    pub fn is_eligible(&self, jobs: &Registry) -> bool {
        let Some(status) = self.status() else { return false };
        let user = status.number("Uid") as u32;
        let file = |pid: i32| {
            std::fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| (file.dev(), file.ino()))
        };
        let probe = file(getpid().as_raw());
        let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid);
        let mut lineage = std::iter::successors(Some(self.pid()), parent);
        self.pid() != 1
            && status.number("TracerPid") == 0
            && !lineage.any(|pid| jobs.watches(pid, user) || file(pid) == probe)
    }

    /// A handle on the process, and the identity under which `rule` records it.
    pub fn open_process(self, rule: &Rule) -> Result<(ProcessHandle, Identity), Refusal> {
        let gone = || Refusal::no_such_process(self.pid());
        let handle = ProcessHandle::open(Pid::from_raw(self.pid())).map_err(|_| gone())?;
        // The folder can still be read, so the handle is of the same process.
        let status = self.status().ok_or_else(gone)?;
        if rule.record_as == RecordAs::Daemon || !geteuid().is_root() {
            let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
            return Ok((handle, Identity { uid, gid, groups: Vec::new() }));
        }
        if let Some(what) = self.confinement_as_root(&status) {
            return Err(Refusal::Forbidden(format!(
                "its UID is 0, but the daemon cannot copy its {what}, and would record it as the machine's root; \
                 set record_as = \"daemon\" to allow that"
            )));
        }
        let ids = |field| status.numbers(field).map(|id| id as u32);
        let (uid, gid) = ids("Uid").zip(ids("Gid")).next().ok_or_else(gone)?;
        Ok((handle, Identity { uid, gid, groups: ids("Groups").collect() }))
    }
}
