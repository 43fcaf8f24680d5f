//! A daemon that does many jobs, and one that is killed again and again.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::service::{Process, Service, eventually};
use crate::bench::Bench;
use crate::bench::table::{Figures, Unit};

/// A refused request would end the bench, and a job that is forgotten would count as lost.
const UNLIMITED: &str =
    "[limits]\nquota_per_user = '100G'\nrequests_per_second = 100000\nkept_jobs_per_user = 1000000";
/// So many jobs fill the daemon's bounded caches before the count starts.
const WARM_UP_JOBS: usize = 200;
/// The allocator and the kernel move resident memory by about this much either way.
const MEMORY_JITTER: f64 = 0.25e6;
const RECORDING: &str = "1500ms";
/// Kills fall anywhere up to well after a recording's end.
const LATEST_KILL_MILLISECONDS: u64 = 3000;

fn record(service: &Service, busy: &Process, duration: &str) -> Result<i64> {
    service.submit(
        &json!({"kind": "record", "pid": busy.pid().as_raw(), "options": {"duration": duration}}),
    )
}

fn finish(service: &Service, id: i64) -> Result<Value> {
    let job = service.wait(id)?;
    ensure!(job["state"] == "finished", "a {} job failed: {}", job["kind"], job["error"]);
    Ok(job)
}

fn first_probe(service: &Service, busy: &Process) -> Result<Value> {
    Ok(finish(service, record(service, busy, "5s")?)?["probe"].take())
}

fn reduce(service: &Service, probe: &Value) -> Result<i64> {
    service.submit(&json!({"kind": "reduce", "probe": probe, "options": {"quality": 50}}))
}

/// Takes turns among a job that loads eBPF, one that keeps a probe, one that is cancelled, and one that fails.
fn do_job(service: &Service, turn: usize, busy: &Process, probe: &Value) -> Result<()> {
    let (pid, output) = (busy.pid().as_raw(), service.path("p.bb"));
    let profile =
        json!({"kind": "profile", "pid": pid, "output": output, "options": {"duration": "50ms"}});
    let job = service.wait(match turn % 4 {
        0 => service.submit(&profile)?,
        1 => reduce(service, probe)?,
        2 => {
            let id = record(service, busy, "1h")?;
            service.bytes("POST", &format!("/v1/jobs/{id}/cancel"), b"").map(|_| id)?
        }
        _ => service.submit(&json!({"kind": "run", "input": service.path("absent")}))?,
    })?;
    if let Some(kept) = job["probe"].as_i64() {
        service.bytes("DELETE", &format!("/v1/probes/{kept}"), b"")?;
    }
    Ok(())
}

pub fn jobs_in_a_row(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let (warm_up, count) = if bench.quick { (8, 20) } else { (WARM_UP_JOBS, 1000) };
    eprintln!("Doing {count} jobs in a row");
    let service = Service::start(bench, UNLIMITED)?;
    let busy = service.busy()?;
    let probe = first_probe(&service, &busy)?;
    let after = |jobs: usize| -> Result<[f64; 3]> {
        (0..jobs).try_for_each(|turn| do_job(&service, turn, &busy, &probe))?;
        eventually(|| Ok((service.workers()? == 0).then_some(())))?;
        let descriptors = service.descriptors_at_rest()?;
        Ok([service.resident_bytes()?, descriptors as f64, service.ebpf_objects()? as f64])
    };
    let (first, last) = (after(warm_up)?, after(count)?);
    let figure = format!("{count} jobs in a row, after {warm_up}: growth in memory");
    let growth = last[0] - first[0];
    let (measured, target) = (format!("{:+.0} kB", growth / 1e3), "none, to within 250 kB");
    figures.custom(&figure, &measured, target, Some(growth <= MEMORY_JITTER));
    figures.at_most("… in descriptors", Unit::Count, last[1] - first[1], 0.0);
    figures.at_most("… in eBPF objects, with no worker left", Unit::Count, last[2] - first[2], 0.0);
    Ok(())
}

/// Keeps the daemon recording and reducing until it dies, and notes the size of each probe that it calls finished.
fn work(
    service: &Service,
    busy: &Process,
    probe: &Value,
    finished: &mut BTreeMap<i64, Value>,
) -> Result<()> {
    let recording = record(service, busy, RECORDING)?;
    loop {
        let reduced = service.wait(reduce(service, probe)?)?;
        for job in [reduced, service.get(&format!("/v1/jobs/{recording}"))?] {
            if let (Some(id), true) = (job["id"].as_i64(), job["state"] == "finished") {
                finished.insert(id, job["result"]["bytes"].clone());
            }
        }
    }
}

fn is_intact(bench: &Bench, service: &Service, id: i64, size: &Value) -> Result<bool> {
    let bytes = service.bytes("GET", &format!("/v1/jobs/{id}/probe"), b"")?;
    let file = service.path("fetched.probe");
    std::fs::write(&file, &bytes)?;
    let readable = bench.probe().arg("inspect").arg(file).output()?.status.success();
    Ok(readable
        && *size == bytes.len()
        && service.get(&format!("/v1/jobs/{id}"))?["state"] == "finished")
}

pub fn sigkills(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let kills = if bench.quick { 4 } else { 100 };
    eprintln!("Killing the daemon {kills} times");
    let mut service = Service::start(bench, UNLIMITED)?;
    let probe = first_probe(&service, &service.busy()?)?;
    let (mut finished, mut unharmed, mut tidy) = (BTreeMap::new(), 0, 0);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..kills {
        let mut busy = service.busy()?;
        let (daemon, delay) = (service.process.pid(), random.u64(..LATEST_KILL_MILLISECONDS));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(delay));
                kill(daemon, Signal::SIGKILL)
            });
            // It ends in the error of a daemon that has gone.
            let _ = work(&service, &busy, &probe, &mut finished);
        });
        service = service.restart(bench)?;
        tidy += usize::from(service.get("/v1/jobs?state=running")?["jobs"] == json!([]));
        unharmed += usize::from(busy.is_unharmed()?);
    }
    let intact = finished
        .iter()
        .filter(|(id, size)| is_intact(bench, &service, **id, size).unwrap_or(false));
    figures.all(&format!("{kills} SIGKILLs: programs unharmed"), unharmed, kills);
    figures.all("… finished probes intact", intact.count(), finished.len());
    figures.all("… restarts with no job left marked as running", tidy, kills);
    Ok(())
}
