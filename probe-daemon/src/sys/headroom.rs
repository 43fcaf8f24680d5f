//! How much more memory, and how many more processes, fit under the limits of the program and the recorder.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::cgroups;

/// The files in which a cgroup gives a limit on memory and its use: two of version 2, and two of version 1.
const MEMORY: [(&str, &str); 4] = [
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", VERSION_1_USE),
    ("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
];
const VERSION_1_USE: &str = "memory.usage_in_bytes";
/// Version 1 also gives the tightest limit of a group's ancestors, which a container does not see otherwise.
const INHERITED_LIMIT: &str = "hierarchical_memory_limit";
/// The statistics of the page cache, in either version,
const CACHE: [&[&str]; 2] =
    [&["total_inactive_file", "total_active_file"], &["inactive_file", "active_file"]];
/// and of the part of it that the kernel cannot drop before a disk has taken it.
const UNWRITTEN: [&[&str]; 2] =
    [&["total_dirty", "total_writeback"], &["file_dirty", "file_writeback"]];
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
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let machine = statistic(&meminfo, &["MemAvailable:"]).map(|kib| kib << 10);
        let groups = self.0.iter().map(|group| free_in(group));
        groups.chain([machine]).flatten().min().unwrap_or(u64::MAX)
    }

    pub fn free_tasks(&self) -> u64 {
        let room = |group: &PathBuf| {
            Some(number(group, "pids.max")?.saturating_sub(number(group, "pids.current")?))
        };
        self.0.iter().filter_map(room).min().unwrap_or(u64::MAX)
    }
}

/// Should memory run out, the kernel kills `pid` rather than the program.
pub fn be_killed_first(pid: Pid) {
    // It fails only where `/proc` is read-only.
    let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}

/// `None` if the file is missing, or says that there is no limit.
fn number(group: &Path, file: &str) -> Option<u64> {
    let text = fs::read_to_string(group.join(file)).ok()?;
    text.trim().parse().ok().filter(|&number| number < UNLIMITED)
}

/// The memory that one group's limits leave, if it has any.
fn free_in(group: &Path) -> Option<u64> {
    let mut limits: Vec<_> =
        MEMORY.iter().filter_map(|&(limit, used)| Some((number(group, limit)?, used))).collect();
    let is_version_1 = |group: &Path| group.join(VERSION_1_USE).exists();
    let is_topmost = is_version_1(group) && !group.parent().is_some_and(is_version_1);
    if limits.is_empty() && !is_topmost {
        return None;
    }
    let statistics = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
    let inherited = statistic(&statistics, &[INHERITED_LIMIT]).filter(|&limit| limit < UNLIMITED);
    limits.extend(inherited.map(|limit| (limit, VERSION_1_USE)));
    let sum = |versions: [&[&str]; 2]| {
        versions.iter().find_map(|names| statistic(&statistics, names)).unwrap_or(0)
    };
    let reclaimable = sum(CACHE).saturating_sub(sum(UNWRITTEN));
    let room = |(limit, used): (u64, &str)| {
        Some(limit.saturating_sub(number(group, used)?.saturating_sub(reclaimable)))
    };
    limits.into_iter().filter_map(room).min()
}

/// The sum of the named lines in a text of names and numbers.
fn statistic(text: &str, names: &[&str]) -> Option<u64> {
    let values = text.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        names.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    });
    values.reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The free memory and tasks of the group `job/step`, in a hierarchy of these files.
    fn room(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        files.iter().for_each(|(file, text)| fs::write(root.path().join(file), text).unwrap());
        let headroom =
            Headroom(["job/step", "job", ""].map(|group| root.path().join(group)).into());
        (headroom.free(), headroom.free_tasks())
    }

    #[test]
    fn the_tightest_ancestor_counts_and_its_clean_file_cache_does_not() {
        let files = [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "900\n"),
            ("job/memory.stat", "anon 700\ninactive_file 150\nactive_file 50\nfile_dirty 20\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.current", "10\n"),
            ("job/step/pids.max", "8\n"),
            ("job/step/pids.current", "5\n"),
        ];
        assert_eq!(room(&files), (280, 3));
        assert_eq!(room(&[&files[..], &[("job/step/memory.high", "50\n")]].concat()).0, 40);
    }

    #[test]
    fn version_1_counts_swap_and_the_ancestors_that_a_container_hides() {
        let with = |more: &[(&str, &str)]| {
            let files = [
                ("memory.limit_in_bytes", "9223372036854771712\n"),
                ("memory.usage_in_bytes", "600\n"),
                ("job/memory.limit_in_bytes", "1000\n"),
                ("job/memory.usage_in_bytes", "500\n"),
                ("job/memory.stat", "inactive_file 1\ntotal_inactive_file 90\ntotal_dirty 40\n"),
            ];
            room(&[&files, more].concat()).0
        };
        assert_eq!(with(&[]), 550);
        assert_eq!(with(&[("memory.stat", "hierarchical_memory_limit 700\n")]), 100);
        let swap = [
            ("job/memory.memsw.limit_in_bytes", "1100\n"),
            ("job/memory.memsw.usage_in_bytes", "950\n"),
        ];
        assert_eq!(with(&swap), 200);
    }
}
