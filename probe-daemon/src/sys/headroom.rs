//! How much more memory, and how many more processes, fit under the limits of the program and the recorder.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use procfs::process::{MountInfo, Process};

/// The files in which a cgroup gives a limit and its use, and the statistics of what can be reclaimed.
type Meter = (&'static str, &'static str, &'static [&'static str]);
const MEMORY: [Meter; 3] = [
    ("memory.max", "memory.current", &["inactive_file", "active_file"]),
    ("memory.high", "memory.current", &["inactive_file", "active_file"]),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        &["total_inactive_file", "total_active_file"],
    ),
];
const TASKS: Meter = ("pids.max", "pids.current", &[]);
/// Version 1 writes "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

/// The cgroups that hold the program or this process, with all their ancestors.
#[derive(Debug, Clone)]
pub struct Headroom(Vec<PathBuf>);

impl Headroom {
    pub fn of(pid: Pid) -> Self {
        let mounts = Process::myself().and_then(|own| own.mountinfo()).map_or(Vec::new(), |m| m.0);
        let mut groups = Vec::new();
        for pid in [pid, Pid::this()] {
            let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
            for (mount, line) in mounts.iter().flat_map(|m| text.lines().map(move |line| (m, line)))
            {
                groups.extend(lineage(mount, line).into_iter().flatten());
            }
        }
        groups.sort();
        groups.dedup();
        Self(groups)
    }

    /// Bytes that can be taken without the OOM killer stirring.
    pub fn free(&self) -> u64 {
        let machine =
            statistic(Path::new("/proc/meminfo"), &["MemAvailable:"]).map(|kib| kib << 10);
        let groups = self.0.iter().flat_map(|group| MEMORY.map(|meter| room(group, meter)));
        groups.chain([machine]).flatten().min().unwrap_or(u64::MAX)
    }

    pub fn free_tasks(&self) -> u64 {
        self.0.iter().filter_map(|group| room(group, TASKS)).min().unwrap_or(u64::MAX)
    }
}

/// The folders of the group that a line of `/proc/PID/cgroup` names, and of its ancestors, under `mount`.
fn lineage(mount: &MountInfo, line: &str) -> Option<Vec<PathBuf>> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let mounted =
        |name| ["memory", "pids"].contains(&name) && mount.super_options.contains_key(name);
    let matches = match mount.fs_type.as_str() {
        "cgroup2" => controllers.is_empty(),
        "cgroup" => controllers.split(',').any(mounted),
        _ => false,
    };
    let inside = Path::new(path).strip_prefix(&mount.root).ok().filter(|_| matches)?;
    Some(inside.ancestors().map(|group| mount.mount_point.join(group)).collect())
}

fn room(group: &Path, (limit, used, reclaimable): Meter) -> Option<u64> {
    let number = |file| fs::read_to_string(group.join(file)).ok()?.trim().parse::<u64>().ok();
    let limit = number(limit).filter(|&limit| limit < UNLIMITED)?;
    let cache = statistic(&group.join("memory.stat"), reclaimable).unwrap_or(0);
    Some(limit.saturating_sub(number(used)?.saturating_sub(cache)))
}

/// The sum of the named lines in a file of names and numbers.
fn statistic(file: &Path, names: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let values = text.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        names.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    });
    values.reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_counts_and_its_file_cache_does_not() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "900\n"),
            ("job/memory.stat", "anon 700\ninactive_file 150\nactive_file 50\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.current", "10\n"),
            ("job/step/pids.max", "8\n"),
            ("job/step/pids.current", "5\n"),
        ] {
            fs::write(root.path().join(file), text).unwrap();
        }
        let line = format!("1 0 0:1 /node {} rw - cgroup2 cgroup2 rw", root.path().display());
        let mount = MountInfo::from_line(&line).unwrap();
        assert_eq!(lineage(&mount, "4:memory:/node/job/step"), None);
        let headroom = Headroom(lineage(&mount, "0::/node/job/step").unwrap());
        assert_eq!((headroom.free(), headroom.free_tasks()), (300, 3));
    }
}
