//! Waits for tracees, with a time limit, and without taking a status that another thread is owed.
//!
//! A stop is only ever peeked at. Until it is collected the kernel remembers its signal, and delivers
//! it should the tracer die; resuming the thread clears the report.

use std::mem::zeroed;
use std::ptr;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};

use super::{PtraceError, Result};
use crate::sys::task_status::TaskStatus;

/// How long a thread may take to stop. Forking a very large process is the slowest thing waited for.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait looks up from `waitid`.
const TICK: Duration = Duration::from_millis(20);
/// A real-time signal that C libraries and runtimes leave free.
pub const ALARM_SIGNAL: i32 = 61;

/// Waits until `tid` stops, and returns the stop's code: its signal, plus its event times 256.
pub(super) fn stop_code(tid: Pid) -> Result<i32> {
    let start = Instant::now();
    loop {
        match peek(Some(tid), TICK).map_err(|errno| PtraceError::of("waitid", tid, errno))? {
            Some(Report { stop: Some(code), .. }) => return Ok(code),
            Some(_) => break,
            // A dead main thread is not reported for as long as another thread remains.
            None if TaskStatus::of_living(tid).is_none() => break,
            None if start.elapsed() > STOP_TIMEOUT => return Err(PtraceError::Unresponsive(tid)),
            None => {}
        }
    }
    if !is_own_child(tid) {
        // The real parent cannot see the death until the tracer has collected it.
        let _ = waitid(Some(tid), libc::WNOHANG);
    }
    Err(PtraceError::Gone(tid))
}

/// A tracee of this thread that has stopped or ended, or `None` if none does within `limit`.
///
/// The same one is named until it is resumed or let go. Call this only on a thread that has started
/// no processes, since their exits would be named too.
pub fn next_event(limit: Duration) -> Result<Option<Pid>> {
    let report = peek(None, limit).map_err(|errno| PtraceError::of("waitid", gettid(), errno))?;
    Ok(report.map(|report| report.tid))
}

/// Takes a stop's report, so that only the thread's death is reported from now on.
pub(super) fn collect_stop(tid: Pid) {
    if matches!(peek(Some(tid), Duration::ZERO), Ok(Some(Report { stop: Some(_), .. }))) {
        let _ = waitid(Some(tid), libc::WNOHANG);
    }
}

pub(super) fn until_dead(pid: Pid) {
    while let Ok(None | Some(Report { stop: Some(_), .. })) = waitid(Some(pid), libc::WNOWAIT) {
        collect_stop(pid);
    }
}

/// Ends a process that injection made. Unlike the program, it is ours to reap even as our own child.
pub(super) fn kill_and_reap(pid: Pid) {
    // While it is our tracee, its id cannot have passed to another process.
    if peek(Some(pid), Duration::ZERO).is_ok() && kill(pid, Signal::SIGKILL).is_ok() {
        until_dead(pid);
        let _ = waitid(Some(pid), libc::WNOHANG);
    }
}

fn is_own_child(tid: Pid) -> bool {
    TaskStatus::of(tid)
        .is_some_and(|task| task.pid("Tgid") == tid && task.pid("PPid") == Pid::this())
}

struct Report {
    tid: Pid,
    /// `None` when the thread has ended.
    stop: Option<i32>,
}

fn peek(tid: Option<Pid>, limit: Duration) -> nix::Result<Option<Report>> {
    // Setting the alarm costs more than a look.
    let ready = waitid(tid, libc::WNOWAIT | libc::WNOHANG)?;
    if ready.is_some() || limit.is_zero() {
        return Ok(ready);
    }
    interrupt_after(limit, || waitid(tid, libc::WNOWAIT))?
}

/// Runs `call`, whose blocking system call is interrupted once `limit` has passed.
pub(crate) fn interrupt_after<T>(limit: Duration, call: impl FnOnce() -> T) -> nix::Result<T> {
    ALARM.with(|alarm| {
        let alarm = alarm.as_ref().map_err(|errno| *errno)?;
        // It repeats, in case the first ring comes before the call has begun.
        alarm.set(limit, TICK);
        let result = call();
        alarm.set(Duration::ZERO, Duration::ZERO);
        Ok(result)
    })
}

fn waitid(tid: Option<Pid>, flags: i32) -> nix::Result<Option<Report>> {
    let (kind, id) = tid.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid.as_raw() as libc::id_t));
    let flags = flags | libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: `siginfo_t` is plain data, and `waitid` fills in the fields of a child's report.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        match Errno::result(libc::waitid(kind, id, &mut info, flags)) {
            Err(Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno),
            Ok(_) => Ok((info.si_pid() != 0).then(|| Report {
                tid: Pid::from_raw(info.si_pid()),
                stop: (info.si_code == libc::CLD_TRAPPED).then(|| info.si_status()),
            })),
        }
    }
}

thread_local! {
    static ALARM: nix::Result<Alarm> = Alarm::new();
}

/// A timer that interrupts this thread's `waitid`, which has no time limit of its own.
struct Alarm(i32);

impl Alarm {
    fn new() -> nix::Result<Self> {
        extern "C" fn wake(_signal: i32) {}
        let mut timer = 0i32;
        // SAFETY: the structures are plain data that outlive the calls, and the handler does nothing.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            action.sa_sigaction = wake as extern "C" fn(i32) as usize;
            libc::sigaddset(&mut action.sa_mask, ALARM_SIGNAL);
            Errno::result(libc::sigaction(ALARM_SIGNAL, &action, ptr::null_mut()))?;
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut());
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = ALARM_SIGNAL;
            event.sigev_notify_thread_id = gettid().as_raw();
            let clock = libc::CLOCK_MONOTONIC;
            Errno::result(libc::syscall(libc::SYS_timer_create, clock, &event, &mut timer))?;
        }
        Ok(Self(timer))
    }

    fn set(&self, first: Duration, then: Duration) {
        let setting = [then, first].map(|time| [time.as_secs(), time.subsec_nanos().into()]);
        // SAFETY: `setting` has the layout of `itimerspec`, and the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &setting, 0usize) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is not used again.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
