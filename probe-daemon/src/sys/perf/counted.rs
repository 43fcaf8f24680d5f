//! Counts one thread's work, and signals it when a set amount is done.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use perf_event::events::Software;
use perf_event::{Builder, Counter};

use super::cores;
use super::self_test::Feature;
pub use crate::model::CountedEvent;
use crate::sys::affinity;

const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
/// `_IO('$', 2)`: enables the event for so many overflows.
const PERF_EVENT_IOC_REFRESH: libc::Ioctl = 0x2402;

impl CountedEvent {
    /// The event that `PROBE_COUNTED_EVENT` names (`task-clock`, or `none`), else instructions if they count here.
    pub fn here() -> Option<Self> {
        match std::env::var("PROBE_COUNTED_EVENT").as_deref() {
            Ok("task-clock") => Some(Self::TaskClock),
            Ok("none") => None,
            _ => {
                (instructions_count_here() && cores_are_alike() && Feature::OverflowSignal.works())
                    .then_some(Self::Instructions)
            }
        }
    }

    fn builder(self) -> Builder<'static> {
        match self {
            Self::Instructions => cores::instructions(nix::sched::sched_getcpu().unwrap_or(0)),
            Self::TaskClock => Builder::new(Software::TASK_CLOCK),
        }
    }
}

/// One counter cannot follow a thread from one kind of core to another.
fn cores_are_alike() -> bool {
    let units: Vec<_> = affinity::allowed().into_iter().map(cores::hybrid_unit).collect();
    units.windows(2).all(|pair| pair[0] == pair[1])
}

/// Whether an instruction counter opens, and counts a loop of known length correctly.
pub fn instructions_count_here() -> bool {
    Feature::InstructionCount.works()
}

/// A counter on one thread, which sends that thread one signal when it overflows, and counts on.
///
/// The signal comes a little late. [`count`](Self::count), read at the stop, says how late.
pub struct Overflow {
    counter: Counter,
    /// Disables itself at the overflow, so the count comes from its twin.
    _alarm: Counter,
}

impl Overflow {
    /// Counts from now, and sends `signal` to `thread` after `amount` events. Best called while it is stopped.
    pub fn arm(event: CountedEvent, thread: Pid, amount: u64, signal: Signal) -> io::Result<Self> {
        let mut builder = event.builder();
        builder.observe_pid(thread.as_raw());
        let alarm = builder.clone().sample_period(amount.max(1)).wakeup_events(1).build()?;
        let (fd, owner) = (alarm.as_raw_fd(), [F_OWNER_TID, thread.as_raw()]);
        let counter = builder.enabled(true).build()?;
        // SAFETY: `owner` has the layout of `f_owner_ex`, and the other calls take no pointers.
        unsafe {
            Errno::result(libc::fcntl(fd, F_SETOWN_EX, &raw const owner))?;
            Errno::result(libc::fcntl(fd, F_SETSIG, signal as c_int))?;
            Errno::result(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
            Errno::result(libc::ioctl(fd, PERF_EVENT_IOC_REFRESH, 1))?;
        }
        Ok(Self { counter, _alarm: alarm })
    }

    /// Events so far. Fails if the counter missed some of the thread's time.
    pub fn count(&mut self) -> io::Result<u64> {
        let reading = self.counter.read_count_and_time()?;
        if reading.time_running < reading.time_enabled {
            return Err(io::Error::other(
                "the counter missed part of the run: another program holds the counters, or the thread moved to another kind of core",
            ));
        }
        Ok(reading.count)
    }
}

/// Counts one thread's user-mode cycles.
pub struct Cycles(Counter);

impl Cycles {
    /// Counts from now, where the hardware can.
    pub fn of(thread: Pid) -> Option<Self> {
        let mut builder = Builder::new(perf_event::events::Hardware::CPU_CYCLES);
        builder.observe_pid(thread.as_raw()).enabled(true).build().ok().map(Self)
    }

    /// `None` if the counter missed some of the thread's time, or does not count.
    pub fn count(&mut self) -> Option<u64> {
        let reading = self.0.read_count_and_time().ok()?;
        (reading.time_running == reading.time_enabled && reading.count > 0).then_some(reading.count)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn an_overflow_signals_the_thread_once_its_work_is_done() {
        if Builder::new(Software::TASK_CLOCK).build().is_err() {
            assert!(std::env::var_os("CI").is_none(), "CI must provide performance events");
            // Written past the harness's capture, so that it shows in a passing run.
            let line = b"SKIPPED the overflow of a counter: needs performance events\n";
            return io::Write::write_all(&mut io::stderr(), line).unwrap();
        }
        let hardware = CountedEvent::here();
        for event in [CountedEvent::TaskClock].into_iter().chain(hardware) {
            const AMOUNT: u64 = 20_000_000;
            let mut child = Command::new("sh")
                .args(["-c", "read go; while :; do :; done"])
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            let pid = Pid::from_raw(child.id() as i32);
            let mut overflow = Overflow::arm(event, pid, AMOUNT, Signal::SIGUSR1).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGUSR1));
            let count = overflow.count().unwrap();
            assert!(count >= AMOUNT * 9 / 10, "{event:?} overflowed at {count}");
        }
    }
}
