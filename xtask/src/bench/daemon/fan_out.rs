//! Many recordings and many subscribers, one of which never reads.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use serde::Deserialize;
use serde_json::json;

use super::service::Service;
use crate::bench::Bench;
use crate::bench::table::{Figures, Unit};

const PROCESSES: usize = 50;
const PROCESSES_QUICKLY: usize = 4;
/// There are more programs than cores, and they leave the daemon the share that a large machine would.
const NICENESS: &str = "19";
const SUBSCRIBERS: usize = 200;
const MOST_DELAY: f64 = 0.05;
/// Subscribers that hear nothing for this long have lost the rest.
const SILENCE_MILLISECONDS: u16 = 60_000;

#[derive(Deserialize)]
struct Event<'a> {
    seq: u64,
    time: f64,
    kind: &'a str,
}

struct Subscriber {
    stream: BufReader<UnixStream>,
    line: String,
    heard: u64,
    last_seq: u64,
    ended_jobs: usize,
}

impl Subscriber {
    /// Takes what has come, and notes each event's delay since the daemon stamped it.
    fn read(&mut self, delays: &mut Vec<f64>) -> Result<()> {
        while let Ok(length) = self.stream.read_line(&mut self.line) {
            anyhow::ensure!(length > 0, "the daemon hung up on a subscriber");
            let event: Event = serde_json::from_str(&self.line)?;
            delays.push(UNIX_EPOCH.elapsed()?.as_secs_f64() - event.time);
            self.heard += u64::from(event.kind != "missed" && event.seq > self.last_seq);
            self.last_seq = event.seq;
            self.ended_jobs += usize::from(matches!(event.kind, "job_finished" | "job_failed"));
            self.line.clear();
        }
        Ok(())
    }
}

fn listen(subscribers: &mut [Subscriber], jobs: usize) -> Result<Vec<f64>> {
    let mut delays = Vec::new();
    while subscribers.iter().any(|subscriber| subscriber.ended_jobs < jobs) {
        let streams = subscribers.iter().map(|subscriber| subscriber.stream.get_ref().as_fd());
        let mut fds: Vec<_> = streams.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if poll(&mut fds, SILENCE_MILLISECONDS)? == 0 {
            break;
        }
        let ready: Vec<_> = fds.iter().map(|fd| fd.any() == Some(true)).collect();
        for (subscriber, _) in subscribers.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            subscriber.read(&mut delays)?;
        }
    }
    Ok(delays)
}

pub fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let processes = if bench.quick { PROCESSES_QUICKLY } else { PROCESSES };
    eprintln!("Recording {processes} processes for {SUBSCRIBERS} subscribers");
    let service = Service::start(bench, "")?;
    let mut programs = service.busy_crowd(processes, NICENESS)?;
    let _stalled = service.open("GET", "/v1/events", b"")?;
    let subscribe = |_| {
        let stream = service.open("GET", "/v1/events", b"")?;
        stream.get_ref().set_nonblocking(true)?;
        Ok(Subscriber { stream, line: String::new(), heard: 0, last_seq: 0, ended_jobs: 0 })
    };
    let mut subscribers = (1..SUBSCRIBERS).map(subscribe).collect::<Result<Vec<_>>>()?;

    let mut delays = std::thread::scope(|scope| {
        let listener = scope.spawn(|| listen(&mut subscribers, processes));
        let record = |pid: i32| service.submit(&json!({"kind": "record", "pid": pid}));
        let jobs: Vec<_> = programs.iter().map(|program| record(program.pid().as_raw())).collect();
        std::thread::sleep(Duration::from_secs(if bench.quick { 10 } else { 60 }));
        for job in jobs {
            service.bytes("POST", &format!("/v1/jobs/{}/cancel", job?), b"")?;
        }
        listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;

    let published = service.open("GET", "/v1/events?follow=false", b"")?.lines().count() as u64;
    let complete = subscribers.iter().filter(|subscriber| subscriber.heard == published).count();
    let figure = format!(
        "{processes} recordings, one stalled subscriber: others with all {published} events"
    );
    figures.all(&figure, complete, subscribers.len());
    delays.sort_by(f64::total_cmp);
    let percentile = |share: f64| {
        delays.get((delays.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
    };
    figures.at_most(
        "… 99th percentile of delivery",
        Unit::Milliseconds,
        percentile(0.99),
        MOST_DELAY,
    );
    figures.note("… median", Unit::Milliseconds, percentile(0.5));
    let unharmed =
        programs.iter_mut().filter_map(|program| program.is_unharmed().ok()).filter(|&well| well);
    figures.all("… programs unharmed", unharmed.count(), processes);
    Ok(())
}
