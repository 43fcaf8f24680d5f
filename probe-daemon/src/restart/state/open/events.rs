//! The descriptors that count events: eventfd, timerfd and signalfd.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};

use super::survey::Held;
use crate::restart::error::{Doing, Result};
use crate::sys::open_files::{signalfd, timerfd};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Counter {
        count: u64,
        semaphore: bool,
    },
    /// `setting` is the period, then the time left, each as seconds and nanoseconds.
    Timer {
        clock: i32,
        setting: [u64; 4],
        ticks: u64,
    },
    Signals {
        mask: u64,
    },
}

fn save_timer(held: &Held) -> Source {
    let text = [held.info.get("it_interval"), held.info.get("it_value")].concat();
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
    let mut setting = [(); 4].map(|()| numbers.next().unwrap_or(0));
    let ticks = held.info.number("ticks", 10);
    // A periodic timer that has rung is started again only when it is read.
    if ticks > 0 && setting[2..] == [0, 0] {
        setting.copy_within(..2, 2);
    }
    Source::Timer { clock: held.info.number("clockid", 10) as i32, setting, ticks }
}

impl Source {
    pub(super) fn save(held: &Held) -> Result<Self> {
        let info = &held.info;
        Ok(match held.object().unwrap_or_default() {
            "[eventfd]" => Self::Counter {
                count: info.number("eventfd-count", 16),
                semaphore: info.number("eventfd-semaphore", 10) != 0,
            },
            "[timerfd]" => save_timer(held),
            "[signalfd]" => Self::Signals { mask: info.number("sigmask", 16) },
            _ => return Err(held.refusal("a kernel object")),
        })
    }

    pub(super) fn restore(&self) -> Result<OwnedFd> {
        match *self {
            Self::Counter { count, semaphore } => counter(count, semaphore),
            Self::Timer { clock, setting, ticks } => timerfd(clock, setting, ticks),
            Self::Signals { mask } => signalfd(mask),
        }
        .doing("make an event descriptor")
    }
}

fn counter(count: u64, semaphore: bool) -> io::Result<OwnedFd> {
    let mut flags = EfdFlags::EFD_CLOEXEC;
    flags.set(EfdFlags::EFD_SEMAPHORE, semaphore);
    let counter = EventFd::from_flags(flags)?;
    counter.write(count)?;
    Ok(counter.into())
}
