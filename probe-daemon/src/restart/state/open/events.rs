//! The descriptors that event loops are made of: eventfd, timerfd, signalfd and epoll.

use std::fs;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};

use super::Description;
use super::survey::Held;
use crate::restart::error::{Doing, Result};
use crate::restart::inside::attempt;
use crate::restart::rebuild::Blank;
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

/// One descriptor that an epoll instance watches.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    fd: RawFd,
    events: u32,
    data: u64,
}

pub(super) fn save(held: &Held) -> Result<Description> {
    let (info, flags) = (&held.info, held.flags);
    let source = match held.path.to_str().unwrap_or_default() {
        "anon_inode:[eventfd]" => Source::Counter {
            count: info.number("eventfd-count", 16),
            semaphore: info.number("eventfd-semaphore", 10) != 0,
        },
        "anon_inode:[timerfd]" => save_timer(held),
        "anon_inode:[signalfd]" => Source::Signals { mask: info.number("sigmask", 16) },
        "anon_inode:[eventpoll]" => {
            let stale = || held.refusal("an epoll instance that watches a closed descriptor");
            let watches = info.all("tfd").map(|line| save_watch(held, line).ok_or_else(stale));
            return Ok(Description::Epoll { watches: watches.collect::<Result<_>>()?, flags });
        }
        _ => return Err(held.refusal("a kernel object")),
    };
    Ok(Description::Event { source, flags })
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

/// Reads a line such as `5 events: 19 data: 7f00 pos:0 ino:61af sdev:7`.
fn save_watch(held: &Held, line: &str) -> Option<Watch> {
    let hex =
        |key| u64::from_str_radix(line.split_once(key)?.1.split_whitespace().next()?, 16).ok();
    let fd = line.split_whitespace().next()?.parse().ok()?;
    let watched = fs::metadata(format!("/proc/{}/fd/{fd}", held.pid)).ok()?;
    let watch = Watch { fd, events: hex("events:")? as u32, data: hex("data:")? };
    (watched.ino() == hex("ino:")?).then_some(watch)
}

impl Source {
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

pub(super) fn new_epoll() -> Result<OwnedFd> {
    Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(|epoll| epoll.0).doing("make an epoll instance")
}

/// A watch is known by its descriptor's number, so it is added from inside the process.
pub fn restore_watches(blank: &mut Blank, epoll: RawFd, watches: &[Watch]) -> Result<()> {
    for &Watch { fd, events, data } in watches {
        let event = blank.put(&[events, data as u32, (data >> 32) as u32])?;
        attempt!(blank, SYS_epoll_ctl, epoll, libc::EPOLL_CTL_ADD, fd, event)
            .map_err(|errno| match errno {
                Errno::EPERM => io::Error::other("it is a file now; give the restart a pipe there"),
                errno => errno.into(),
            })
            .doing(format_args!("have the job wait for its descriptor {fd}"))?;
    }
    Ok(())
}
