//! A cgroup with a CPU quota, in either version of the hierarchy.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::sys;

/// Half of the default period of 100 ms.
const QUOTA_MICROSECONDS: &str = "50000";
const HIERARCHY: &str = "/sys/fs/cgroup";

pub struct Quota {
    folder: PathBuf,
}

impl Quota {
    pub fn around(command: &mut Command) -> Result<Self> {
        let (parent, limit) = parent_and_limit_file()?;
        let folder = parent.join(format!("probe-bench-{}", std::process::id()));
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create a cgroup in {}", parent.display()))?;
        let quota = Self { folder };
        fs::write(quota.folder.join(limit), QUOTA_MICROSECONDS)
            .context("the cgroup has no CPU controller")?;
        let members = OpenOptions::new().write(true).open(quota.folder.join("cgroup.procs"))?;
        sys::join_cgroup(command, members);
        Ok(quota)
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
