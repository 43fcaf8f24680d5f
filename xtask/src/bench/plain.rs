//! The workloads without Probe: shows that each runs here, for how long, and which machines can be made.

use anyhow::Result;

use super::Bench;
use super::machine::Machine;
use super::table::{Table, Unit};

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(&["workload", "group", "elapsed", "CPU", "peak memory"]);
    for job in bench.jobs()? {
        let timing = job.check(Machine::Origin.time(job.command()?)?);
        let mut row = vec![job.name().to_string(), job.workload.group.to_string()];
        match timing.and_then(|timing| job.output().map(|_| timing)) {
            Ok(timing) => row.extend([
                Unit::Seconds.show(timing.seconds),
                Unit::Seconds.show(timing.cpu_seconds),
                Unit::Megabytes.show(timing.peak_bytes as f64),
            ]),
            Err(error) => row.push(format!("failed: {error:#}")),
        }
        eprintln!("{}", row.join("  "));
        table.row(row);
    }
    bench.report(table)?;
    let machines: Vec<_> = bench.machines()?.iter().map(Machine::to_string).collect();
    bench.report(format_args!("Other machines: {}.", machines.join(", ")))
}
