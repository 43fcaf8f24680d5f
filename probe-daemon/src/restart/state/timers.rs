//! Interval timers and POSIX timers. Each goes on with the time that it had left.

use std::collections::HashMap;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::restart::error::{JobError, Result};
use crate::restart::proc::{self, Fields};
use crate::restart::remote::{EmptyTask, Remote, attempt, call};

/// Since Linux 6.15, lets `timer_create` be told the id.
const PR_TIMER_CREATE_RESTORE_IDS: i32 = 77;

/// The period, then the time left, each as seconds and a fraction.
type Setting = [u64; 4];

#[derive(Debug, Serialize, Deserialize)]
pub struct Timers {
    /// `ITIMER_REAL`, `ITIMER_VIRTUAL` and `ITIMER_PROF`.
    interval: [Setting; 3],
    /// In the order of their ids.
    posix: Vec<Timer>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Timer {
    id: u32,
    clock: i32,
    signal: u32,
    value: u64,
    silent: bool,
    /// The one thread that it signals.
    thread: Option<i32>,
    setting: Setting,
}

impl Timer {
    /// Reads one entry of `/proc/PID/timers`, from after its `ID:`.
    fn parse(entry: &str) -> Option<Self> {
        let fields = Fields(format!("ID:{entry}"));
        let (signal, value) = fields.get("signal").split_once('/')?;
        let (manner, target) = fields.get("notify").split_once('/')?;
        let thread = target.strip_prefix("tid.").and_then(|tid| tid.parse().ok());
        let thread = thread.map(|tid| proc::status(Pid::from_raw(tid)).ok());
        Some(Self {
            id: fields.get("ID").parse().ok()?,
            clock: fields.get("ClockID").parse().ok()?,
            signal: signal.parse().ok()?,
            value: u64::from_str_radix(value, 16).ok()?,
            silent: manner == "none" || matches!(thread, Some(None)),
            thread: thread.flatten().map(|status| status.own_id("NSpid")),
            setting: Setting::default(),
        })
    }

    /// The timer's `sigevent`. `tid` is the id that its thread has now.
    fn event(&self, tid: u32) -> [u32; 16] {
        let manner = match self.thread {
            _ if self.silent => libc::SIGEV_NONE,
            Some(_) => libc::SIGEV_THREAD_ID,
            None => libc::SIGEV_SIGNAL,
        };
        let mut event = [0; 16];
        let (low, high) = (self.value as u32, (self.value >> 32) as u32);
        event[..5].copy_from_slice(&[low, high, self.signal, manner as u32, tid]);
        event
    }

    fn create(&self, thread: &mut EmptyTask) -> Result<()> {
        let tid = call!(thread, SYS_gettid) as u32;
        // An older kernel counts ids upwards, so the ones before are made and deleted.
        loop {
            thread.poke(thread.scratch(), &[self.id])?;
            let event = thread.put(&self.event(tid))?;
            call!(thread, SYS_timer_create, self.clock, event, thread.scratch());
            match thread.answer::<1>()?[0] as u32 {
                id if id == self.id => return Ok(()),
                id if id < self.id => call!(thread, SYS_timer_delete, id),
                _ => return Err(JobError::Unfit("this kernel cannot give a timer its id".into())),
            };
        }
    }
}

impl Timers {
    pub fn save(pid: Pid, thread: &mut impl Remote) -> Result<Self> {
        let mut interval = [Setting::default(); 3];
        for (which, setting) in interval.iter_mut().enumerate() {
            call!(thread, SYS_getitimer, which, thread.scratch());
            *setting = thread.answer()?;
            // A periodic timer that has rung is started again only when its signal is taken.
            if setting[2..] == [0, 0] && which == libc::ITIMER_REAL as usize {
                setting.copy_within(..2, 2);
            }
        }
        let mut posix = Vec::new();
        for entry in format!("\n{}", proc::text(pid, "timers")?).split("\nID:").skip(1) {
            let unknown = || JobError::unsupported(pid, "it has a timer of an unknown kind");
            let timer = Timer::parse(entry).ok_or_else(unknown)?;
            call!(thread, SYS_timer_gettime, timer.id, thread.scratch());
            posix.push(Timer { setting: thread.answer()?, ..timer });
        }
        posix.sort_by_key(|timer| timer.id);
        Ok(Self { interval, posix })
    }

    /// `threads` are the process's, each with its saved id, the main thread first.
    pub fn restore(&self, threads: &mut [(i32, &mut EmptyTask)]) -> Result<()> {
        let places: HashMap<i32, usize> = threads.iter().map(|(tid, _)| *tid).zip(0..).collect();
        let _ = attempt!(threads[0].1, SYS_prctl, PR_TIMER_CREATE_RESTORE_IDS, 1);
        for timer in &self.posix {
            // A clock of "this thread's CPU time" belongs to the thread that makes the timer.
            let owner = timer.thread.and_then(|tid| places.get(&tid).copied());
            let thread = &mut *threads[owner.unwrap_or(0)].1;
            timer.create(thread)?;
            call!(thread, SYS_timer_settime, timer.id, 0, thread.put(&timer.setting)?, 0);
        }
        let main = &mut *threads[0].1;
        let _ = attempt!(main, SYS_prctl, PR_TIMER_CREATE_RESTORE_IDS, 0);
        for (which, setting) in self.interval.iter().enumerate().filter(|(_, it)| **it != [0; 4]) {
            call!(main, SYS_setitimer, which, main.put(setting)?, 0);
        }
        Ok(())
    }
}
