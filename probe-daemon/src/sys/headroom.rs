//! How much more memory, and how many more processes, fit under the limits of the program and the recorder.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::cgroups;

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
        let of = |pid| cgroups::of(pid, &["memory", "pids"]);
        let mut groups = [of(pid), of(Pid::this())].concat();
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

/// Should memory run out, the kernel kills `pid` rather than the program.
pub fn be_killed_first(pid: Pid) {
    // It fails only where `/proc` is read-only.
    let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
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
        let headroom =
            Headroom(["job/step", "job", ""].map(|group| root.path().join(group)).into());
        assert_eq!((headroom.free(), headroom.free_tasks()), (300, 3));
    }
}
