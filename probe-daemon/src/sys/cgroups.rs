//! Finds the folders of a process's cgroups, in either version.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use procfs::process::MountInfo;

/// The groups that hold `pid` for any of `controllers`, with all their ancestors.
pub fn of(pid: Pid, controllers: &[&str]) -> Vec<PathBuf> {
    // Line by line, so that one mount with an odd name hides no other.
    let mountinfo = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mounts: Vec<_> = (String::from_utf8_lossy(&mountinfo).lines())
        .filter_map(|line| MountInfo::from_line(line).ok())
        .collect();
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let pairs = mounts.iter().flat_map(|mount| text.lines().map(move |line| (mount, line)));
    pairs.filter_map(|(mount, line)| lineage(mount, line, controllers)).flatten().collect()
}

/// The folders of the group that a line of `/proc/PID/cgroup` names, and of its ancestors, under `mount`.
fn lineage(mount: &MountInfo, line: &str, wanted: &[&str]) -> Option<Vec<PathBuf>> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let mounted = |name| wanted.contains(&name) && mount.super_options.contains_key(name);
    let matches = match mount.fs_type.as_str() {
        "cgroup2" => controllers.is_empty(),
        "cgroup" => controllers.split(',').any(mounted),
        _ => false,
    };
    let inside = Path::new(path).strip_prefix(&mount.root).ok().filter(|_| matches)?;
    Some(inside.ancestors().map(|group| mount.mount_point.join(group)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_below_the_root_of_its_own_mount() {
        let mount = MountInfo::from_line("1 0 0:1 /node /cg rw - cgroup2 cgroup2 rw").unwrap();
        assert_eq!(lineage(&mount, "4:memory:/node/job/step", &["memory"]), None);
        let expected = ["/cg/job/step", "/cg/job", "/cg"].map(PathBuf::from);
        assert_eq!(lineage(&mount, "0::/node/job/step", &["memory"]).unwrap(), expected);
    }
}
