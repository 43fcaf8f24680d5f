//! A cgroup with a CPU quota, in either version of the hierarchy.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::sys;

/// The kernel's default.
pub const PERIOD: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_micros(100);
const CORES: f64 = 0.5;
const HIERARCHY: &str = "/sys/fs/cgroup";

pub struct Quota {
    folder: PathBuf,
    /// When some period began. The others follow at even steps, whether anything runs or not.
    epoch: Instant,
}

impl Quota {
    pub fn around(command: &mut Command) -> Result<Self> {
        let (parent, limit) = parent_and_limit_file()?;
        let folder = parent.join(format!("probe-bench-{}", std::process::id()));
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create a cgroup in {}", parent.display()))?;
        let mut quota = Self { folder, epoch: Instant::now() };
        fs::write(quota.folder.join(limit), PERIOD.mul_f64(CORES).as_micros().to_string())
            .context("the cgroup has no CPU controller")?;
        quota.epoch = quota.end_of_first_period()?;
        let members = OpenOptions::new().write(true).open(quota.folder.join("cgroup.procs"))?;
        sys::join_cgroup(command, members);
        Ok(quota)
    }

    /// Setting a quota starts the kernel's timer, at a random point of a period.
    fn end_of_first_period(&self) -> Result<Instant> {
        let periods = || {
            let statistics = fs::read_to_string(self.folder.join("cpu.stat"))?;
            let line = statistics.lines().find(|line| line.starts_with("nr_periods"));
            line.map(String::from).context("the cgroup does not count its periods")
        };
        let before = periods()?;
        while periods()? == before {
            ensure!(self.epoch.elapsed() < 10 * PERIOD, "the cgroup's periods do not pass");
            sleep(POLL);
        }
        Ok(Instant::now())
    }

    /// The least time in which the quota grants `cpu_seconds`.
    pub fn least_seconds(&self, cpu_seconds: f64) -> f64 {
        cpu_seconds / CORES - PERIOD.as_secs_f64() * (1.0 - CORES)
    }

    pub fn wait_for_new_period(&self) {
        sleep(PERIOD.mul_f64(1.0 - self.epoch.elapsed().div_duration_f64(PERIOD).fract()));
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        // While a straggler is inside, this fails, and the next run uses the group again.
        let _ = fs::remove_dir(&self.folder);
    }
}

fn parent_and_limit_file() -> Result<(PathBuf, &'static str)> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let version_1 = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|controller| controller == "cpu").then_some(path)
    });
    Ok(match version_1 {
        Some(own) => (Path::new(HIERARCHY).join("cpu").join(own), "cpu.cfs_quota_us"),
        // In version 2 a group that holds processes, as ours does, cannot hand controllers down.
        None => (HIERARCHY.into(), "cpu.max"),
    })
}
