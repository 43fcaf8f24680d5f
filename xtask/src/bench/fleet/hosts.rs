//! A host with a real sshd on one of the bench's machines, behind a link of its own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::bench::Bench;
use crate::bench::machine::{Machine, Running};
use crate::{shell, workspace};

/// The host of `ssh-hosts.sh` whose link can be limited, and its address there.
const HOST: &str = "gw";
const ADDRESS: &str = "HostName=10.1.0.2";

/// The part of a survey's row that the suite reads.
#[derive(Debug, Clone, Deserialize)]
pub struct Ranked {
    pub node: String,
    pub rank: usize,
    pub predicted_seconds: f64,
    pub quality: f64,
    pub partial: bool,
}

pub fn check() -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "network namespaces need root");
    ensure!(Path::new("/usr/sbin/sshd").exists(), "they need Debian's openssh-server");
    Ok(())
}

/// The rows of the first probe in the output of `probe survey --json`.
pub fn ranked(survey: &serde_json::Value) -> Result<Vec<Ranked>> {
    Ok(Vec::deserialize(&survey["probes"][0]["nodes"])?)
}

pub struct Host {
    /// Its keys and its home, which a later host in the same folder inherits.
    folder: PathBuf,
    holder: Child,
    _machine: Running,
}

impl Host {
    /// Starts sshd on `machine`, kept to `core` if one is given.
    pub fn start(folder: &Path, machine: Machine, core: Option<usize>) -> Result<Self> {
        let mut up = core.map_or_else(|| Command::new("env"), on_core);
        up.arg(script())
            .arg(folder)
            .args(["up", HOST])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let running = machine.wrap(&mut up)?;
        let mut host = Self { folder: folder.into(), holder: up.spawn()?, _machine: running };
        let said = host.holder.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        said.context("the ssh hosts did not start")??;
        Ok(host)
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(script());
        command.arg(&self.folder).arg(verb);
        command
    }

    pub fn shape(&self, rate: &str) -> Result<()> {
        shell::run(self.command("shape").arg(rate))
    }

    pub fn cut(&self) -> Result<()> {
        shell::run(&mut self.command("cut"))
    }

    /// The bytes that have crossed its link, with all headers.
    pub fn sent(&self) -> Result<f64> {
        Ok(shell::output(&mut self.command("sent"))?.trim().parse()?)
    }

    /// A survey that knows this host by each of the names in `nodes`.
    pub fn survey(&self, bench: &Bench, probe: &Path, nodes: &str, history: &Path) -> Command {
        let mut survey = self.command("run");
        survey.arg(bench.probe_path()).arg("survey").arg(probe).args(["--json", "--ssh", nodes]);
        survey.args(["-o", ADDRESS, "-F"]).arg(self.folder.join("config"));
        survey.arg("--history").arg(history);
        survey
    }

    pub fn ssh(&self, remote_command: &str) -> Command {
        let mut ssh = self.command("run");
        ssh.args(["ssh", "-F"]).arg(self.folder.join("config")).args([HOST, remote_command]);
        ssh
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its stdin, which ends the host.
        let _ = self.holder.wait();
    }
}

/// A command that runs its further arguments on one core.
pub fn on_core(core: usize) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.args(["--cpu-list", &core.to_string()]);
    taskset
}

fn script() -> PathBuf {
    workspace::root().join("tests/ssh-hosts.sh")
}
