//! Surveys through the real Slurm, Grid Engine and HTCondor, which `.ci/*-up.sh` start.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{LOOKUPS, failure, ranked, wait_until};
use crate::support::{PROBE, fail, installed, is_root, json, repository, succeed, text};

/// A running scheduler, and a folder of its test user's with `probe` and the shared probe in it.
struct Cluster {
    script: &'static str,
    flag: &'static str,
    folder: TempDir,
    _in_use: File,
}

impl Cluster {
    fn slurm() -> Self {
        Self::start(".ci/slurm-up.sh", "--slurm")
    }

    fn grid_engine() -> Self {
        Self::start(".ci/gridengine-up.sh", "--grid-engine")
    }

    fn start(script: &'static str, flag: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (from, to) in [(PROBE.as_ref(), "probe"), (LOOKUPS.as_path(), "lookups.probe")] {
            succeed(Command::new("cp").arg(from).arg(folder.path().join(to)));
        }
        // Other tests take the daemons down, under an exclusive lock.
        let in_use = File::create("/tmp/probe-schedulers.lock").unwrap();
        in_use.lock().unwrap();
        succeed(&mut Command::new(repository().join(script)));
        in_use.lock_shared().unwrap();
        let cluster = Self { script, flag, folder, _in_use: in_use };
        succeed(cluster.run("root", "chown -R job:").arg(cluster.folder.path()));
        cluster
    }

    /// A command of plain words, as `root` or as `user`, in the folder.
    fn run(&self, who: &str, words: &str) -> Command {
        let mut command = Command::new(repository().join(self.script));
        command.args([who, "env", "-C"]).arg(self.folder.path());
        command.arg(format!("HOME={}", self.folder.path().display())).args(words.split(' '));
        command
    }

    /// Its user has told Slurm's commands to pass over pending jobs.
    fn survey(&self, words: &str) -> Command {
        let survey = format!(
            "SQUEUE_STATES=running SCANCEL_STATE=running XDG_CACHE_HOME= \
             ./probe survey lookups.probe --json --budget 10ms --timeout 5m {} {words}",
            self.flag
        );
        self.run("user", &survey)
    }

    /// Interrupts a survey whose jobs cannot start, and checks that `queue` lists them before but not after.
    fn interrupt(&self, words: &str, queue: &str, jobs: usize) {
        let queued =
            || text(&succeed(&mut self.run("user", queue)).stdout).matches("on-hold").count();
        let survey =
            self.survey(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the jobs are queued", || queued() == jobs);
        let replies =
            succeed(&mut self.run("user", "find .cache -path */jobs-*/* -type f ! -name *.sh"));
        assert_eq!(text(&replies.stdout).lines().count(), jobs);
        kill(descendant_named_probe(survey.id()), Signal::SIGINT).unwrap();
        let output = survey.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
        assert_eq!(text(&output.stdout).matches("interrupted while queued").count(), jobs);
        assert_eq!(queued(), 0);
    }
}

fn descendant_named_probe(mut pid: u32) -> Pid {
    while fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() != "probe\n" {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        pid = children.trim().parse().unwrap();
    }
    Pid::from_raw(pid.cast_signed())
}

/// The results of the survey before are reused.
fn assert_prices_show(cluster: &Cluster) {
    let path = |name| cluster.folder.path().join(name);
    fs::write(path("prices.csv"), "node,price_per_hour\nn1,$3600\nn2,$0\n").unwrap();
    let printed = |words: &str| text(&succeed(&mut cluster.run("user", words)).stdout);
    let survey = |form| {
        printed(&format!(
            "./probe survey lookups.probe --slurm --prices prices.csv{form} -- --comment=a;b"
        ))
    };
    let document: serde_json::Value = serde_json::from_str(&survey(" --json")).unwrap();
    let nodes = document["probes"][0]["nodes"].as_array().unwrap();
    let dear = nodes.iter().find(|node| node["node"] == "n1").unwrap();
    let [cost, seconds] = ["cost", "predicted_seconds"].map(|key| dear[key].as_f64().unwrap());
    assert!((cost / seconds - 1.0).abs() < 1e-9, "{dear:#}");
    assert!(survey("").contains("cost of a run  $"));
    for (form, file) in [(" --json", "survey.json"), (" --csv", "survey.csv")] {
        fs::write(path(file), survey(form)).unwrap();
        let select = format!("./probe select {file} --cheapest --print slurm");
        let chosen = succeed(&mut cluster.run("user", &select));
        assert_eq!(text(&chosen.stdout), "n2\n");
        assert!(!text(&chosen.stderr).contains("ignoring"), "{}", text(&chosen.stderr));
    }
    printed("./probe report lookups.probe --no-run --prices prices.csv -o page.html");
    let page = fs::read_to_string(path("page.html")).unwrap();
    assert!(page.contains("<strong>$0.00</strong> on n2, the cheapest of 2"));
    assert!(page.contains("title=\"n1\" style=\"left:90.91%"));
}

#[test]
fn slurm_runs_one_job_on_each_node_and_an_interrupt_removes_them() {
    require!(is_root() && installed("sbatch"), "root and Slurm");
    let cluster = Cluster::slurm();
    let survey = json(&mut cluster.survey("--partition main -- --comment=a;b"));
    assert_eq!(ranked(&survey), ["n1", "n2", "n3"], "{survey:#}");
    let select = "./probe select lookups.probe --tasks 3000 --print slurm";
    assert_eq!(text(&succeed(&mut cluster.run("user", select)).stdout), "n[1-3]\n");

    assert_prices_show(&cluster);

    let refused = cluster.survey("--nodes n2 -- --constraint=absent").output().unwrap();
    let refused = serde_json::from_slice(&refused.stdout).unwrap();
    assert!(failure(&refused, "n2").contains("Invalid feature"), "{refused:#}");
    assert!(fail(&mut cluster.survey("--partition absent"), 1).contains("no nodes in absent"));
    assert!(fail(&mut cluster.survey("--nodes n9"), 1).contains("n9 is not a node"));

    cluster.interrupt("-- --hold --job-name=on-hold", "squeue --format=%j", 3);
}

#[test]
fn grid_engine_runs_one_job_on_each_node_and_an_interrupt_removes_them() {
    require!(is_root() && installed("qsub"), "root and Grid Engine");
    let cluster = Cluster::grid_engine();
    let survey = json(&mut cluster.survey("--queue all.q -- -p -1"));
    assert_eq!(ranked(&survey), ["node1"], "{survey:#}");
    let select = "./probe select lookups.probe --tasks 10 --print grid-engine";
    let request = text(&succeed(&mut cluster.run("user", select)).stdout);
    let check = format!("qselect -l {}", request.trim());
    assert_eq!(text(&succeed(&mut cluster.run("user", &check)).stdout), "all.q@node1\n");
    assert!(fail(&mut cluster.survey("--queue absent.q"), 1).contains("no hosts in absent.q"));

    cluster.interrupt("-- -h -N on-hold", "qstat", 1);
}

#[test]
fn htcondor_sends_one_job_with_its_files_to_each_machine_and_an_interrupt_removes_them() {
    require!(is_root() && installed("patchelf"), "root and the pool of .ci/htcondor-up.sh");
    let cluster = Cluster::start(".ci/htcondor-up.sh", "--htcondor");
    let survey = json(&mut cluster.survey("--constraint Memory>0 -- request_memory=900"));
    assert_eq!(ranked(&survey), ["node1"], "{survey:#}");
    let odd_cache = json(&mut cluster.survey("--cache-dir a,$(b)"));
    assert_eq!(ranked(&odd_cache), ["node1"], "{odd_cache:#}");

    let held = cluster
        .survey("-- periodic_hold=true periodic_hold_reason=\"closed\" request_cpus=9")
        .output();
    let held = serde_json::from_slice(&held.unwrap().stdout).unwrap();
    assert!(failure(&held, "node1").contains("on hold: closed"), "{held:#}");
    for (words, complaint) in [
        ("--constraint Memory<0", "no machines with Memory<0"),
        ("--nodes n9", "n9 is not a node of the pool"),
        ("-- Requirements=true", "with --constraint"),
    ] {
        assert!(fail(&mut cluster.survey(words), 1).contains(complaint), "{words}");
    }

    let queue = "condor_q -constraint JobStatus==5 -autoformat JobBatchName";
    cluster.interrupt("-- hold=true batch_name=on-hold", queue, 1);
}
