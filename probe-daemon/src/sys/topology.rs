//! Which cores share hardware, and how many of them a process can really use.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use nix::unistd::Pid;

use super::cgroups;

const CPU_FOLDER: &str = "/sys/devices/system/cpu";

/// `cores` in the order in which the scheduler fills an idle machine, from the first of them on: across the
/// last-level caches, then across the physical cores of each, and hyperthreads last.
pub(crate) fn spread(cores: &[usize]) -> Vec<usize> {
    spread_under(Path::new(CPU_FOLDER), cores)
}

fn spread_under(folder: &Path, cores: &[usize]) -> Vec<usize> {
    let (mut in_core, mut in_cache) = (HashMap::new(), HashMap::new());
    let mut ranked = Vec::new();
    for &core in cores {
        let read = |file| fs::read_to_string(folder.join(format!("cpu{core}/{file}"))).ok();
        let siblings = read("topology/thread_siblings_list").unwrap_or_else(|| core.to_string());
        let cache = read("cache/index3/shared_cpu_list").or(read("topology/physical_package_id"));
        let hyperthread: usize = *in_core.entry(siblings).and_modify(|n| *n += 1).or_default();
        let place: usize =
            *in_cache.entry((cache, hyperthread)).and_modify(|n| *n += 1).or_default();
        ranked.push(((hyperthread, place), core));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, core)| core).collect()
}

/// The cores' worth of CPU time that the cgroups of `pid` allow, if they limit it.
pub(crate) fn quota(pid: Pid) -> Option<f64> {
    cgroups::of(pid, &["cpu"]).iter().filter_map(|group| quota_of(group)).reduce(f64::min)
}

fn quota_of(group: &Path) -> Option<f64> {
    let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
    let text =
        String::from_iter(files.iter().flat_map(|file| fs::read_to_string(group.join(file))));
    // No limit is "max" in version 2, and -1 in version 1.
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores with two hyperthreads each, where `numbers` names those of a core.
    fn two_sockets(numbers: fn(usize) -> [usize; 2]) -> tempfile::TempDir {
        let tree = tempfile::tempdir().unwrap();
        for core in 0..4 {
            for cpu in numbers(core) {
                let folder = tree.path().join(format!("cpu{cpu}/topology"));
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join("thread_siblings_list"), format!("{:?}", numbers(core)))
                    .unwrap();
                fs::write(folder.join("physical_package_id"), (core / 2).to_string()).unwrap();
            }
        }
        tree
    }

    #[test]
    fn sockets_and_cores_fill_before_hyperthreads_however_they_are_numbered() {
        let all = Vec::from_iter(0..8);
        let apart = two_sockets(|core| [core, core + 4]);
        assert_eq!(spread_under(apart.path(), &all), [0, 2, 1, 3, 4, 6, 5, 7]);
        let together = two_sockets(|core| [2 * core, 2 * core + 1]);
        assert_eq!(spread_under(together.path(), &all), [0, 4, 2, 6, 1, 5, 3, 7]);
        assert_eq!(spread_under(together.path(), &[3, 0, 1, 2]), [3, 0, 1, 2]);
        assert_eq!(spread_under("/nonexistent".as_ref(), &[2, 0, 1]), [2, 0, 1]);
    }

    #[test]
    fn a_quota_is_read_in_both_versions() {
        let quota = |files: &[(&str, &str)]| {
            let group = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, text)| fs::write(group.path().join(name), text).unwrap());
            quota_of(group.path())
        };
        assert_eq!(quota(&[("cpu.max", "150000 100000\n")]), Some(1.5));
        assert_eq!(quota(&[("cpu.max", "max 100000\n")]), None);
        let period = ("cpu.cfs_period_us", "100000\n");
        assert_eq!(quota(&[("cpu.cfs_quota_us", "50000\n"), period]), Some(0.5));
        assert_eq!(quota(&[("cpu.cfs_quota_us", "-1\n"), period]), None);
    }
}
