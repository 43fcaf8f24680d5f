//! Where a command's events go: to a terminal, or down a pipe to the daemon.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::output;
use crate::events::{Event, Subscriber};
use crate::sys::descriptor;

/// Work that ends sooner than this shows no progress bar.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn open(events_fd: Option<i32>) -> anyhow::Result<Box<dyn Subscriber>> {
    Ok(match events_fd {
        Some(fd) => Box::new(Pipe(Mutex::new(descriptor::adopt(fd)?.into()))),
        None => Box::new(Terminal::default()),
    })
}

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
                if total != Some(done) && self.started.elapsed() > PATIENCE =>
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
struct Pipe(Mutex<File>);

impl Subscriber for Pipe {
    fn emit(&self, event: Event) {
        if let Ok(line) = serde_json::to_string(&event) {
            // A closed pipe shows in `cancelled`.
            let _ = self
                .0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .write_all(format!("{line}\n").as_bytes());
        }
    }

    fn cancelled(&self) -> bool {
        let pipe = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}
