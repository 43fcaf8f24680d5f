//! A memory cgroup for one test, inside the test's own where the hierarchy allows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::gettid;

pub struct Limited(PathBuf);

impl Limited {
    pub fn new(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (parent, file) = match own.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, path)) => {
                (Path::new("/sys/fs/cgroup/memory").join(path), "memory.limit_in_bytes")
            }
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let group = Self(parent.join(format!("probe-test-{}", gettid())));
        fs::create_dir(&group.0)
            .and_then(|()| fs::write(group.0.join(file), bytes.to_string()))
            .ok()?;
        Some(group)
    }

    /// `inner`, with the variables that it sets, as a command that runs in the group.
    pub fn around(&self, inner: &Command) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.0);
        command.arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// How many processes the kernel has killed for the limit.
    pub fn kills(&self) -> u64 {
        let events = ["memory.events", "memory.oom_control"].map(|file| self.0.join(file));
        let text = events.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap();
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")).unwrap().parse().unwrap()
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
