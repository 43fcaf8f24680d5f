//! Tells whether a process has fewer rights than a worker with its user and groups would, as in a container.

use std::os::unix::fs::MetadataExt;

use nix::unistd::Pid;

use crate::sys::task_status::TaskStatus;

/// A worker is born with the daemon's view of these.
const VIEWS: [(&str, &str); 5] = [
    ("ns/user", "user namespace"),
    ("ns/mnt", "mount namespace"),
    ("ns/pid", "PID namespace"),
    ("ns/net", "network namespace"),
    ("root", "root directory"),
];

/// What sets the process `pid`, whose status is `theirs`, apart from the daemon. What cannot be read counts as different.
pub fn of(pid: i32, theirs: &TaskStatus) -> Option<&'static str> {
    let pid = pid.to_string();
    let view = |pid: &str, name: &str| {
        let file = std::fs::metadata(format!("/proc/{pid}/{name}")).ok()?;
        Some((file.dev(), file.ino()))
    };
    // The mode, and the number of filters on kernels that tell it.
    let seccomp =
        |status: &TaskStatus| (status.number("Seccomp"), status.number("Seccomp_filters"));
    let Some(ours) = TaskStatus::of(Pid::this()) else { return Some("rights") };
    let is_root = theirs.numbers("Uid").nth(1) == Some(0);
    if let Some((_, what)) = VIEWS.iter().find(|(name, _)| view(&pid, name) != view("self", name)) {
        Some(what)
    } else if seccomp(theirs) > seccomp(&ours) {
        Some("seccomp filter")
    } else if is_root && ours.mask("CapEff") & !theirs.mask("CapEff") != 0 {
        Some("reduced capabilities")
    } else {
        None
    }
}
