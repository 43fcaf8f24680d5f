//! Drives `tests/ssh-hosts.sh`, which describes the hosts.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::LOOKUPS;
use crate::support::{PROBE, installed, is_root, repository, succeed, text};

pub const NEEDS: &str = "root, openssh-server and iproute2";

pub fn available() -> bool {
    is_root() && installed("ssh") && Path::new("/usr/sbin/sshd").exists() && installed("ip")
}

pub struct Hosts {
    holder: Child,
    pub folder: TempDir,
}

fn script(folder: &TempDir) -> Command {
    let mut command = Command::new(repository().join("tests/ssh-hosts.sh"));
    command.arg(folder.path());
    command
}

impl Hosts {
    pub fn start(names: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut up = script(&folder);
        let mut holder =
            up.arg("up").args(names).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let hosts = Self { holder, folder };
        assert_eq!(said.unwrap().unwrap(), "ready");
        hosts
    }

    pub fn control(&self, words: &[&str]) -> String {
        text(&succeed(script(&self.folder).args(words)).stdout)
    }

    /// The bytes that have crossed the link towards the gateway.
    pub fn sent(&self) -> u64 {
        self.control(&["sent"]).trim().parse().unwrap()
    }

    /// `probe`, on the machine that can reach the hosts, with a history of its own.
    pub fn probe(&self) -> Command {
        let mut command = script(&self.folder);
        command.args(["run", PROBE]).env("PROBE_HISTORY", self.folder.path().join("history.db"));
        command
    }

    /// A survey of `list` with the shared probe, patient enough for any load.
    pub fn survey(&self, list: &str) -> Command {
        self.survey_with_timeout(list, "5m")
    }

    pub fn survey_with_timeout(&self, list: &str, timeout: &str) -> Command {
        let mut command = self.probe();
        command.arg("survey").arg(&*LOOKUPS).args(["--budget", "10ms", "--ssh", list]);
        command
            .args(["--timeout", timeout, "--retry-for", "5m", "-F"])
            .arg(self.folder.path().join("config"));
        command
    }

    pub fn home(&self, host: &str) -> PathBuf {
        self.folder.path().join("homes").join(host)
    }

    /// The file in a host's cache whose name starts with `kind`.
    pub fn cached(&self, host: &str, kind: &str) -> Option<PathBuf> {
        let cache = std::fs::read_dir(self.home(host).join(".cache/probe-2001")).ok()?;
        let mut files = cache.flatten().filter(|entry| entry.path().is_file());
        files
            .find(|file| file.file_name().to_string_lossy().starts_with(kind))
            .map(|file| file.path())
    }

    pub fn cached_bytes(&self, host: &str, kind: &str) -> u64 {
        self.cached(host, kind).and_then(|path| path.metadata().ok()).map_or(0, |file| file.len())
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        // This closes its stdin, which ends the hosts.
        self.holder.wait().unwrap();
    }
}
