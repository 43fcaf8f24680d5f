//! Ways to run a command as on a machine with other cores, another kernel or another disk.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{major, minor};

use crate::bench::machine;
use crate::sys;

const SLOW_DISK_BYTES_PER_SECOND: u64 = 20_000_000;
const HIERARCHY: &str = "/sys/fs/cgroup";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Cores(usize),
    /// So many copies of the job on as many cores.
    Copies(usize),
    NoHugePages,
    SlowCalls,
    SlowDisk,
}

/// A cgroup that is removed when this is dropped.
pub struct Throttle(PathBuf);

impl Drop for Throttle {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The numbers of the whole disk under the folder in which jobs run.
fn scratch_disk() -> Result<String> {
    let device = fs::metadata(std::env::temp_dir())?.dev();
    let folder = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    let file = if folder.join("partition").exists() { "../dev" } else { "dev" };
    let numbers = fs::read_to_string(folder.join(file));
    Ok(numbers.context("the temporary folder is on no disk; set TMPDIR")?.trim().into())
}

impl Throttle {
    fn around(command: &mut Command) -> Result<Self> {
        let (disk, speed) = (scratch_disk()?, SLOW_DISK_BYTES_PER_SECOND);
        let version_1 = Path::new(HIERARCHY).join("blkio");
        let (parent, limits) = if version_1.exists() {
            let files = ["blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device"];
            (version_1, files.map(|file| (file, format!("{disk} {speed}"))))
        } else {
            (
                HIERARCHY.into(),
                ["rbps", "wbps"].map(|key| ("io.max", format!("{disk} {key}={speed}"))),
            )
        };
        let group = Self(parent.join(format!("probe-bench-disk-{}", std::process::id())));
        fs::create_dir_all(&group.0).context("cannot create a cgroup")?;
        for (file, limit) in limits {
            fs::write(group.0.join(file), limit).context("the cgroup cannot limit the disk")?;
        }
        sys::join_cgroup(
            command,
            OpenOptions::new().write(true).open(group.0.join("cgroup.procs"))?,
        );
        Ok(group)
    }
}

impl Setting {
    pub fn copies(self) -> usize {
        if let Self::Copies(copies) = self { copies } else { 1 }
    }

    /// The flags with which `probe run` is asked about it.
    pub fn flags(self) -> Vec<String> {
        match self {
            Self::Copies(copies) => vec![format!("--copies={copies}")],
            Self::SlowDisk => vec![format!("--scratch={}", std::env::temp_dir().display())],
            _ => Vec::new(),
        }
    }

    /// Makes `command` run so, for as long as the result lives.
    pub fn apply(self, command: &mut Command) -> Result<Option<Throttle>> {
        match self {
            Self::Cores(count) | Self::Copies(count) => {
                let cores = machine::cores()?;
                ensure!(cores.len() >= count, "it needs {count} cores");
                sys::keep_to_cores(command, &cores[..count])?;
            }
            Self::NoHugePages => sys::disable_huge_pages(command),
            Self::SlowCalls => sys::slow_system_calls(command),
            Self::SlowDisk => return Throttle::around(command).map(Some),
        }
        Ok(None)
    }
}
