//! The daemon: its cost when idle, its event stream under load, leaks, and SIGKILL at random moments.

mod endurance;
mod fan_out;
mod service;

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::table::{Figures, Unit};
use service::Service;

/// Long enough to include one of the rules' reviews of every process.
const IDLE: Duration = Duration::from_secs(65);
const IDLE_QUICKLY: Duration = Duration::from_secs(10);
const SETTLING: Duration = Duration::from_secs(2);
const MOST_IDLE_CPU: f64 = 0.001;
const MOST_IDLE_BYTES: f64 = 20e6;

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    idle(bench, &mut figures)?;
    fan_out::run(bench, &mut figures)?;
    endurance::jobs_in_a_row(bench, &mut figures)?;
    endurance::sigkills(bench, &mut figures)?;
    bench.report(figures)
}

/// One daemon for each way of finding processes, side by side. Their rule matches nothing.
fn idle(bench: &Bench, figures: &mut Figures) -> Result<()> {
    eprintln!("Idling");
    let nowhere = tempfile::tempdir()?;
    let rule = format!(
        "[[watch.rule]]\nname = 'idle'\nafter = '5s'\nexecutable = {:?}",
        nowhere.path().join("x")
    );
    let start = |ebpf| Service::start(bench, &format!("[watch]\nebpf = {ebpf}\n{rule}"));
    let services = [start(true)?, start(false)?];
    std::thread::sleep(SETTLING);
    let (before, started) =
        ([services[0].cpu_seconds()?, services[1].cpu_seconds()?], Instant::now());
    std::thread::sleep(if bench.quick { IDLE_QUICKLY } else { IDLE });
    for (service, before) in services.iter().zip(before) {
        let how = if service.ebpf_objects()? > 0 { "eBPF tracepoints" } else { "scanning /proc" };
        let share = (service.cpu_seconds()? - before) / started.elapsed().as_secs_f64();
        let (figure, measured) =
            (format!("idle with rules, {how}: CPU"), format!("{:.3} %", share * 100.0));
        figures.custom(&figure, &measured, "at most 0.1 % of a core", Some(share <= MOST_IDLE_CPU));
        figures.at_most(
            "… and resident memory",
            Unit::Megabytes,
            service.resident_bytes()?,
            MOST_IDLE_BYTES,
        );
    }
    Ok(())
}
