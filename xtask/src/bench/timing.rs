//! Times one command.

use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{shell, sys};

const RESET_PEAK: &str = "5";

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub status: ExitStatus,
    pub seconds: f64,
    /// User and kernel time, with that of the children that it waited for.
    pub cpu_seconds: f64,
    /// The peak resident memory of the command or of its largest child; at least the bench's own.
    pub peak_bytes: u64,
}

impl Timing {
    pub fn of((status, usage): (ExitStatus, libc::rusage), seconds: f64) -> Self {
        let in_seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Self {
            status,
            seconds,
            cpu_seconds: in_seconds(usage.ru_utime) + in_seconds(usage.ru_stime),
            peak_bytes: usage.ru_maxrss.unsigned_abs() * 1024,
        }
    }
}

/// A child's peak memory starts at its parent's, so ours is first lowered to what we hold now.
pub fn reset_peak() -> std::io::Result<()> {
    std::fs::write("/proc/self/clear_refs", RESET_PEAK)
}

/// The most that a living process has had resident, in bytes.
pub fn resident_peak(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// Runs a command to its end, whatever its status. Its output must not be piped.
pub fn time(command: &mut Command) -> Result<Timing> {
    time_watching(command, |_, _| None)
}

/// Like [`time`], but calls `look` with the process's id and age in seconds: at once, and again
/// after each pause that `look` asks for.
pub fn time_watching(
    command: &mut Command,
    mut look: impl FnMut(u32, f64) -> Option<Duration> + Send,
) -> Result<Timing> {
    reset_peak()?;
    let start = Instant::now();
    let child = command.spawn().with_context(|| shell::cannot_start(command))?;
    let pid = child.id();
    let (running, ended) = mpsc::channel::<()>();
    let (outcome, seconds) = std::thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(pause) = look(pid, start.elapsed().as_secs_f64())
                && ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
            {}
        });
        let outcome = (sys::wait_with_usage(child), start.elapsed().as_secs_f64());
        drop(running);
        outcome
    });
    Ok(Timing::of(outcome?, seconds))
}
