//! Jobs of real runtimes, MPI among them, that move from node to node.
//!
//! Each node has its own `/tmp`, `/dev/shm` and IPC objects. Only the job's folder is shared.

use std::path::Path;
use std::process::Command;

use super::sandbox::{Job, Sandbox, assert_counted, eventually};
use crate::support::{installed, is_root, repository, succeed};

const MOVES: usize = 2;
const OPEN_MPI: &str = "mpirun.openmpi --oversubscribe -np 2";

fn sandbox_with(source: &str) -> Sandbox {
    let sandbox = Sandbox::under(Path::new("/var/tmp"), is_root().then_some(65534));
    let source = repository().join(source);
    sandbox.write(source.file_name().unwrap().to_str().unwrap(), std::fs::read(&source).unwrap());
    sandbox
}

fn sandbox_for(name: &str) -> Sandbox {
    sandbox_with(&format!("tests/e2e/restart/runtimes/{name}"))
}

fn on_a_new_node(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command("unshare --map-current-user --keep-caps --mount --ipc sh -c");
    command.env_remove("TMPDIR").env("HOME", sandbox.folder()).env("PATH", "/usr/bin:/bin");
    command.arg(format!(
        "mount -t tmpfs none /tmp && mount -t tmpfs none /dev/shm &&
         exec setpriv --inh-caps=-all --ambient-caps=-all {line}"
    ));
    command
}

fn start(sandbox: &Sandbox, line: &str) -> Job {
    sandbox.spawn(&mut on_a_new_node(sandbox, &format!("./cr_run {line}")))
}

/// Moves the job on whenever the file `growing` has grown.
fn move_about(sandbox: &Sandbox, mut job: Job, growing: &str) -> Job {
    for _ in 0..MOVES {
        let length = sandbox.read(growing).len();
        eventually("the job goes on", || sandbox.read(growing).len() > length || job.has_ended());
        assert!(!job.has_ended(), "{}{}", sandbox.read("said"), sandbox.read("err"));
        sandbox.checkpoint_and_kill(job, "image");
        let mut restart = on_a_new_node(sandbox, "./probe restart image");
        restart.stdout(sandbox.append_to("said")).stderr(sandbox.append_to("said"));
        job = Job(restart.spawn().unwrap()).resumed();
    }
    job
}

fn counts_on(sandbox: &Sandbox, line: &str) {
    let job = sandbox.when_ready(start(sandbox, line));
    assert_counted(&sandbox.finish(move_about(sandbox, job, "out")));
}

#[test]
fn ranks_of_open_mpi_and_of_mpich_go_on_talking() {
    for (compiler, launcher) in [("mpicc.openmpi", OPEN_MPI), ("mpicc.mpich", "mpirun.mpich -np 2")]
    {
        require!(installed(compiler), compiler);
        let sandbox = sandbox_for("ring.c");
        succeed(&mut sandbox.command(&format!("{compiler} -O2 -o ring ring.c")));
        counts_on(&sandbox, &format!("{launcher} ./ring"));
    }
}

#[test]
fn hpcc_passes_its_own_checks() {
    require!(installed("hpcc"), "hpcc");
    let sandbox = sandbox_with("xtask/workloads/hpccinf.txt");
    sandbox.write("hpccinf.txt", sandbox.read("hpccinf.txt").replace("@SIZE@", "2000"));
    let job = start(&sandbox, &format!("env OPENBLAS_NUM_THREADS=1 {OPEN_MPI} hpcc"));
    sandbox.finish(move_about(&sandbox, job, "hpccoutf.txt"));
    assert_eq!(sandbox.read("hpccoutf.txt").matches("\nSuccess=1\n").count(), 1);
}

#[test]
fn lammps_ends_with_the_same_energy() {
    require!(installed("lmp"), "lammps");
    let sandbox = sandbox_with("xtask/workloads/argon.lammps");
    sandbox.write("argon.lammps", sandbox.read("argon.lammps").replace("@SIZE@", "200"));
    let line = format!("{OPEN_MPI} lmp -log none -in argon.lammps");
    let job = start(&sandbox, &line);
    sandbox.finish(move_about(&sandbox, job, "out"));
    let output = sandbox.finish(start(&sandbox, &line));
    let energies = Vec::from_iter(output.lines().filter(|line| line.starts_with("energy")));
    assert!(matches!(energies[..], [moved, plain] if moved == plain), "{output}");
}

#[test]
fn pythons_pools_keep_their_workers() {
    let has_joblib = Command::new("/usr/bin/python3").args(["-c", "import joblib"]).output();
    require!(has_joblib.is_ok_and(|output| output.status.success()), "python3-joblib");
    for kind in ["fork", "spawn", "forkserver", "joblib"] {
        counts_on(&sandbox_for("pools.py"), &format!("python3 pools.py {kind}"));
    }
}

#[test]
fn a_cluster_of_r_keeps_its_workers() {
    require!(installed("Rscript"), "r-base-core");
    counts_on(&sandbox_for("cluster.R"), "Rscript cluster.R");
}

#[test]
fn go_keeps_its_child() {
    require!(installed("go"), "golang-go");
    let sandbox = sandbox_for("child.go");
    succeed(Command::new("go").args(["build", "child.go"]).current_dir(sandbox.folder()));
    counts_on(&sandbox, "./child");
}

#[test]
fn node_keeps_its_child() {
    require!(Path::new("/usr/bin/node").exists(), "nodejs");
    counts_on(&sandbox_for("child.js"), "node child.js");
}
