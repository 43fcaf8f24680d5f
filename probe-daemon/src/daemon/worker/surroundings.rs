//! Where a process runs: its cgroups, cores, priority and limits.
//!
//! A worker takes on its client's. So the daemon is no way around a limit, and its predictions are
//! for the same machine as the client's own would be.

use std::io;
use std::path::{Component, Path};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use procfs::process::{Limit, LimitValue, Limits, MountInfo, Process};
use procfs::{ProcError, ProcResult};
use serde::{Deserialize, Serialize};

use crate::daemon::protocol::Job;
use crate::sys::credentials;

type ReadLimit = fn(&Limits) -> Limit;

const LIMITS: [(Resource, ReadLimit); 14] = [
    (Resource::RLIMIT_CPU, |limits| limits.max_cpu_time),
    (Resource::RLIMIT_FSIZE, |limits| limits.max_file_size),
    (Resource::RLIMIT_DATA, |limits| limits.max_data_size),
    (Resource::RLIMIT_STACK, |limits| limits.max_stack_size),
    (Resource::RLIMIT_CORE, |limits| limits.max_core_file_size),
    (Resource::RLIMIT_NPROC, |limits| limits.max_processes),
    (Resource::RLIMIT_NOFILE, |limits| limits.max_open_files),
    (Resource::RLIMIT_MEMLOCK, |limits| limits.max_locked_memory),
    (Resource::RLIMIT_AS, |limits| limits.max_address_space),
    (Resource::RLIMIT_SIGPENDING, |limits| limits.max_pending_signals),
    (Resource::RLIMIT_MSGQUEUE, |limits| limits.max_msgqueue_size),
    (Resource::RLIMIT_NICE, |limits| limits.max_nice_priority),
    (Resource::RLIMIT_RTPRIO, |limits| limits.max_realtime_priority),
    (Resource::RLIMIT_RTTIME, |limits| limits.max_realtime_timeout),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Surroundings {
    cgroups: Vec<Cgroup>,
    cores: Vec<usize>,
    nice: i64,
    umask: u32,
    store_bypass_disabled: bool,
    /// Soft and hard, in the order of `LIMITS`.
    limits: Vec<[u64; 2]>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Cgroup {
    /// Empty for the unified hierarchy.
    controllers: Vec<String>,
    path: String,
}

impl Surroundings {
    pub fn of(pid: i32) -> ProcResult<Self> {
        let process = Process::new(pid)?;
        let (status, limits) = (process.status()?, process.limits()?);
        let affinity = sched_getaffinity(Pid::from_raw(pid)).map_err(io::Error::from)?;
        let number = |value| if let LimitValue::Value(n) = value { n } else { RLIM_INFINITY };
        let both = |limit: Limit| [limit.soft_limit, limit.hard_limit].map(number);
        let cgroups = match process.cgroups() {
            // A kernel without cgroups. After any other failure, a worker would stay in the daemon's.
            Err(ProcError::NotFound(_)) => Vec::new(),
            all => all?.0,
        };
        Ok(Self {
            cgroups: cgroups
                .into_iter()
                .map(|it| Cgroup { controllers: it.controllers, path: it.pathname })
                .collect(),
            cores: crate::sys::affinity::members(&affinity).collect(),
            nice: process.stat()?.nice,
            umask: status.umask.unwrap_or(0o077),
            store_bypass_disabled: status
                .speculation_store_bypass
                .is_some_and(|mode| mode.starts_with("thread") && mode.ends_with("mitigated")),
            limits: LIMITS.iter().map(|(_, read)| both(read(&limits))).collect(),
        })
    }

    /// Notes in `job` the cores, and the cgroup that rations them.
    pub fn describe(&self, job: &mut Job) {
        let cpu =
            self.cgroups.iter().find(|cgroup| cgroup.controllers.iter().any(|name| name == "cpu"));
        job.cgroup = cpu.or(self.cgroups.last()).map(|cgroup| cgroup.path.clone());
        job.cores.clone_from(&self.cores);
    }

    /// Moves this process into these surroundings, as far as that raises none of its limits. Returns what it could not do.
    pub fn enter(&self) -> Vec<String> {
        let own = match Self::of(Pid::this().as_raw()) {
            Ok(own) => own,
            Err(error) => return vec![format!("surroundings ({error})")],
        };
        let mut steps = Vec::new();
        for cgroup in self.cgroups.iter().filter(|cgroup| !own.cgroups.contains(cgroup)) {
            steps.push((format!("cgroup {}", cgroup.path), cgroup.join()));
        }
        steps.push(("cores".into(), self.take_cores()));
        steps.push(("resource limits".into(), self.take_limits()));
        steps.push(("priority".into(), credentials::set_niceness(self.nice.max(own.nice) as i32)));
        // Where the kernel shares cores among sessions, only the session's own niceness counts, and a worker has a new one.
        if self.nice > 0 {
            let _ = std::fs::write("/proc/self/autogroup", self.nice.to_string());
        }
        if self.store_bypass_disabled && !own.store_bypass_disabled {
            steps.push(("speculation mode".into(), credentials::disable_store_bypass()));
        }
        umask(Mode::from_bits_truncate(self.umask));
        steps
            .into_iter()
            .filter_map(|(what, done)| Some(format!("{what} ({})", done.err()?)))
            .collect()
    }

    fn take_cores(&self) -> io::Result<()> {
        let mut cores = CpuSet::new();
        self.cores.iter().try_for_each(|&core| cores.set(core))?;
        Ok(sched_setaffinity(Pid::this(), &cores)?)
    }

    fn take_limits(&self) -> io::Result<()> {
        for (&(resource, _), &[soft, hard]) in LIMITS.iter().zip(&self.limits) {
            let (_, ceiling) = getrlimit(resource)?;
            setrlimit(resource, soft.min(ceiling), hard.min(ceiling))?;
        }
        Ok(())
    }
}

impl Cgroup {
    fn join(&self) -> io::Result<()> {
        let mounts = Process::myself().and_then(|own| own.mountinfo()).map_err(io::Error::other)?;
        let folder = mounts.iter().filter(|mount| self.is_of(mount)).find_map(|mount| {
            let below = Path::new(&self.path).strip_prefix(&mount.root).ok()?;
            let stays_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
            stays_inside.then(|| mount.mount_point.join(below))
        });
        std::fs::write(folder.ok_or(io::ErrorKind::NotFound)?.join("cgroup.procs"), "0")
    }

    fn is_of(&self, mount: &MountInfo) -> bool {
        match self.controllers.first().map(|name| name.split_once('=').ok_or(name)) {
            None => mount.fs_type == "cgroup2",
            Some(_) if mount.fs_type != "cgroup" => false,
            Some(Ok((key, name))) => mount.super_options.get(key) == Some(&Some(name.into())),
            Some(Err(controller)) => mount.super_options.contains_key(controller),
        }
    }
}
