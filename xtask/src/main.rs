//! `cargo xtask`: the project's own tasks.

use clap::Parser;
use xtask::{bench, build_ebpf, compat, dist, shell, vm, workspace};

/// Build, packaging and benchmark tasks for Probe
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Bench(bench::Options),
    BuildEbpf(build_ebpf::Options),
    Compat(compat::Options),
    Dist(dist::Options),
    /// Fit the model's constants to the stored cases; `-- --help` lists the options
    Fit {
        #[arg(allow_hyphen_values = true, hide = true)]
        arguments: Vec<String>,
    },
    Vm(vm::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(options),
        Task::BuildEbpf(options) => build_ebpf::run(&options),
        Task::Compat(options) => compat::run(options),
        Task::Dist(options) => dist::run(options),
        Task::Fit { arguments } => {
            let mut cargo = workspace::cargo();
            cargo.current_dir(".").args(["run", "--release", "--package=xtask-fit", "--"]);
            shell::run(cargo.args(arguments))
        }
        Task::Vm(options) => vm::run(options),
    }
}
