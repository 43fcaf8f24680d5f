//! Where a command's events go: to a terminal, or down a pipe to the daemon.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};

use super::output;
use crate::daemon::protocol::End;
use crate::events::{Event, Subscriber};

/// Work that ends sooner than this shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
/// A step's progress goes down a pipe no more often than this.
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
/// Events are dropped while this much waits for a reader that has stalled.
const LONGEST_BACKLOG: usize = 4 << 20;
/// How long the last events wait for the reader to take more.
const FLUSH_MILLISECONDS: u16 = 5000;

/// Shows notices on stderr, and progress too when stderr is a terminal.
pub struct Terminal {
    started: Instant,
    bar: Mutex<Option<ProgressBar>>,
}

impl Default for Terminal {
    fn default() -> Self {
        Self { started: Instant::now(), bar: Mutex::default() }
    }
}

impl Subscriber for Terminal {
    fn emit(&self, event: Event) {
        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Progress { step, done, total }
                if total != Some(done) && self.started.elapsed() > PROGRESS_DELAY =>
            {
                let template =
                    if total.is_some() { "{msg} {wide_bar} {percent}%" } else { "{spinner} {msg}" };
                let bar = bar.get_or_insert_with(ProgressBar::no_length);
                bar.set_style(
                    ProgressStyle::with_template(template)
                        .unwrap_or_else(|_| ProgressStyle::default_bar()),
                );
                bar.set_length(total.unwrap_or(u64::MAX));
                bar.set_position(done);
                bar.set_message(output::printable(&step));
            }
            Event::Interval { .. }
            | Event::PhaseChanged { .. }
            | Event::WindowCaptured { .. }
            | Event::WindowTimed { .. } => {}
            event => {
                if let Some(bar) = bar.take() {
                    bar.finish_and_clear();
                }
                if let Event::Notice { text } = event {
                    output::say(text);
                }
            }
        }
    }
}

/// Writes one JSON object a line, and is cancelled when the reader closes its end.
///
/// It never waits for the reader while the job works: the watched program might be paused meanwhile.
pub struct Pipe {
    file: File,
    backlog: Mutex<Vec<u8>>,
    /// The step whose progress was last written, and when.
    progress: Mutex<(String, Instant)>,
}

impl Pipe {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(&fd, FcntlArg::F_GETFL)?);
        fcntl(&fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let progress = (String::new(), Instant::now()).into();
        Ok(Self { file: fd.into(), backlog: Mutex::default(), progress })
    }

    /// Says how the command ended, and waits until the reader has had everything.
    pub fn finish(&self, end: &End) {
        let mut backlog = self.queue(end);
        while !backlog.is_empty() && self.is_ready(PollFlags::POLLOUT, FLUSH_MILLISECONDS.into()) {
            self.flush(&mut backlog);
        }
    }

    fn queue(&self, line: &impl serde::Serialize) -> MutexGuard<'_, Vec<u8>> {
        let mut backlog = self.backlog.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Ok(line), true) = (serde_json::to_vec(line), backlog.len() < LONGEST_BACKLOG) {
            backlog.extend(line);
            backlog.push(b'\n');
        }
        self.flush(&mut backlog);
        backlog
    }

    fn flush(&self, backlog: &mut Vec<u8>) {
        match (&self.file).write(backlog) {
            Ok(written) => drop(backlog.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // A closed pipe shows in `cancelled`.
            Err(_) => backlog.clear(),
        }
    }

    fn is_ready(&self, wanted: PollFlags, timeout: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.file.as_fd(), wanted)], timeout) == Ok(1)
    }
}

impl Subscriber for Pipe {
    fn emit(&self, event: Event) {
        if let Event::Progress { step, done, total } = &event {
            let mut last = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
            if last.0 == *step && *total != Some(*done) && last.1.elapsed() < PROGRESS_PERIOD {
                return;
            }
            *last = (step.clone(), Instant::now());
        }
        drop(self.queue(&event));
    }

    fn cancelled(&self) -> bool {
        self.is_ready(PollFlags::empty(), PollTimeout::ZERO)
    }
}

/// Shows events on the terminal and reports them to a daemon. It is cancelled only if the daemon says so, not if it dies.
pub struct Reporting {
    pub terminal: Terminal,
    pub daemon: Pipe,
}

impl Subscriber for Reporting {
    fn emit(&self, event: Event) {
        self.daemon.emit(event.clone());
        self.terminal.emit(event);
    }

    fn cancelled(&self) -> bool {
        recv(self.daemon.file.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) == Ok(1)
    }
}
