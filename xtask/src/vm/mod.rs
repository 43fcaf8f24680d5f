//! `cargo xtask vm`: Probe on another kernel and another CPU, in QEMU. It checks function, not accuracy.

mod guest;
mod kernel;
mod probes;
mod tests;
mod topology;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{dist, shell, workspace};
pub(crate) use guest::EXCHANGE;
use guest::Guest;
use kernel::Kernel;

const TIGHT: &str = include_str!("tight.sh");
const UBUNTU: &str = include_str!("ubuntu.sh");
const COUNTERS: &str = include_str!("counters.sh");

/// Run tests, and probes recorded here, inside QEMU
///
/// With no command: a few of the tests, `tight`, `ubuntu`, `counters` and `topology`, then probes on three guests: a
/// recent CPU, a Nehalem, and one that counts instructions.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cargo xtask vm\n  cargo xtask vm tests restart:: replay::\n  \
                        cargo xtask vm probes xz lua --cpu Nehalem"
)]
pub struct Options {
    #[command(subcommand)]
    task: Option<Task>,
    #[command(flatten)]
    guest: Guest,
    /// Record and run probes with this binary [default: a release build of this checkout]
    #[arg(long, global = true, value_name = "PATH")]
    probe: Option<PathBuf>,
    /// Boot the kernel in this Debian package [default: the one that apt offers]
    #[arg(long, global = true, value_name = "DEB")]
    kernel_package: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Run the end-to-end tests inside
    Tests {
        /// Only tests whose names contain one of these [default: all]
        filters: Vec<String>,
    },
    /// Record workloads of the bench here, and run their probes inside
    Probes {
        #[arg(default_values = probes::USUAL)]
        workloads: Vec<String>,
    },
    /// Record as a plain user under Yama, without perf, user namespaces or locked memory
    Tight,
    /// Try the doctor, cr_run and a checkpoint under restrictions like those of Ubuntu 24.04
    Ubuntu,
    /// Run the counters' self-test where time passes by instructions, on the task clock
    Counters,
    /// Predict for copies and for other cores in a guest with two sockets and eight hyperthreads
    Topology,
    /// Install the Debian package, and run the daemon under systemd
    Systemd {
        /// [default: the one that `cargo xtask dist` has built]
        #[arg(value_name = "DEB")]
        package: Option<PathBuf>,
    },
    /// Run a shell command inside
    Shell { command: String },
}

pub fn run(options: Options) -> Result<()> {
    let Options { task, guest, probe, kernel_package } = options;
    let kernel = Kernel::fetch(kernel_package.as_deref())?;
    let probe = || anyhow::Ok(probe.map_or_else(workspace::release_build, Ok)?.canonicalize()?);
    let counting = Guest { icount: true, ..guest.clone() };
    match task {
        Some(Task::Tests { filters }) => tests::run(&kernel, &guest, &filters),
        Some(Task::Probes { workloads }) => probes::run(&kernel, &[guest], &probe()?, &workloads),
        Some(Task::Tight) => try_as_user(&kernel, &guest, &probe()?, TIGHT),
        Some(Task::Ubuntu) => try_as_user(&kernel, &guest, &probe()?, UBUNTU),
        Some(Task::Counters) => try_as_user(&kernel, &counting, &probe()?, COUNTERS),
        Some(Task::Topology) => topology::run(&kernel, &guest, &probe()?),
        Some(Task::Systemd { package }) => systemd(&kernel, &guest, package),
        Some(Task::Shell { command }) => guest.run(&kernel, &command, tempfile::tempdir()?.path()),
        None => {
            let probe = probe()?;
            let tested = tests::run(&kernel, &guest, tests::USUAL)
                .and(try_as_user(&kernel, &guest, &probe, TIGHT))
                .and(try_as_user(&kernel, &guest, &probe, UBUNTU))
                .and(try_as_user(&kernel, &counting, &probe, COUNTERS))
                .and(topology::run(&kernel, &guest, &probe));
            let nehalem = Guest { cpu: "Nehalem".into(), ..guest.clone() };
            probes::run(&kernel, &[guest, nehalem, counting], &probe, probes::USUAL).and(tested)
        }
    }
}

/// Runs a script on a CPU with no optional instruction sets, whose checkpoints every other CPU accepts.
pub(crate) fn run_on_oldest_cpu(script: &str, exchange: &Path) -> Result<()> {
    let guest = Guest { cpu: "qemu64".into(), icount: false, minutes: 10, topology: None };
    guest.run(&Kernel::fetch(None)?, script, exchange)
}

/// The command line that runs a script which tries Probe as a plain user.
fn as_user(probe: &Path, script: &str) -> Result<String> {
    let script = [include_str!("expect.sh"), script].concat();
    Ok(shlex::try_join(["sh", "-c", &script, "script", &probe.display().to_string()])?)
}

fn try_as_user(kernel: &Kernel, guest: &Guest, probe: &Path, script: &str) -> Result<()> {
    guest.run(kernel, &as_user(probe, script)?, tempfile::tempdir()?.path())
}

fn systemd(kernel: &Kernel, guest: &Guest, package: Option<PathBuf>) -> Result<()> {
    let package = package.unwrap_or_else(dist::package_path);
    let exchange = tempfile::tempdir()?;
    fs::copy(&package, exchange.path().join("probe.deb"))
        .with_context(|| format!("cannot read {}; run `cargo xtask dist`", package.display()))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-o"]).arg(exchange.path().join("busy"));
    shell::run(compiler.arg(workspace::root().join("tests/programs/daemon/busy.c")))?;
    fs::write(exchange.path().join("init"), include_str!("systemd-init.sh"))?;
    guest.run(kernel, include_str!("systemd.sh"), exchange.path())
}
