//! The program being watched: a command that we launch, or a live process.

use std::collections::HashSet;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, gettid};

use super::{Error, FAILURE_STATUS, admission, usage};
use crate::sys::launch::{self, Gate};
use crate::sys::process_handle::{Ending, ProcessHandle};
use crate::sys::relay;
use crate::sys::task_status::TaskStatus;

const OPEN_HANDLE: &str = "watch for the program's end";
const REAPING_PERIOD: Duration = Duration::from_millis(200);
/// How long a program gets to act on SIGTERM.
const TIME_TO_END: Duration = Duration::from_secs(5);

/// How the program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(i32),
    /// It was not our child, so its status went to its parent.
    Unknown,
}

impl Exit {
    /// The status as a shell shows it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
            Self::Unknown => 0,
        }
    }
}

/// A process may have one target in its life, since signal handlers and orphans belong to the whole process.
pub struct Target {
    pid: Pid,
    command: Vec<String>,
    launched: bool,
    handle: Arc<ProcessHandle>,
    gate: Mutex<Option<Gate>>,
    failed_to_launch: AtomicBool,
    was_ended: AtomicBool,
    ended_at: Arc<OnceLock<Instant>>,
    /// The thread that sets that.
    sentinel: Arc<OnceLock<Pid>>,
}

impl Target {
    /// Prepares to run `command` as if it had been run directly, and passes signals on to it from now on.
    ///
    /// It starts when an observer is ready for it, at the first [`wait`](Self::wait), or when this process ends.
    /// So [`Error::Launch`] comes from the observer.
    pub fn launch(command: &[OsString], extra_env: &[(OsString, OsString)]) -> Result<Self, Error> {
        if command.is_empty() {
            return Err(Error::NoCommand);
        }
        let inherited = std::env::vars_os()
            .filter(|(name, _)| extra_env.iter().all(|(extra, _)| extra != name));
        let environment = inherited
            .chain(extra_env.iter().cloned())
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let arguments = c_strings(command.iter().map(|word| word.as_bytes().to_vec()))?;
        let (pid, gate) = launch::fork_held(&arguments, &c_strings(environment)?)
            .map_err(Error::system("start a process"))?;
        relay::relay_to(pid);
        usage::adopt_orphans().map_err(Error::system("adopt the program's orphans"))?;
        let words = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let handle = ProcessHandle::open(pid).map_err(Error::system(OPEN_HANDLE))?;
        Self::new(pid, words, handle, Some(gate))
    }

    /// Takes hold of a live process. From now on Ctrl-C and SIGTERM only set [`interrupted`](Self::interrupted).
    pub fn attach(pid: i32) -> Result<Self, Error> {
        let pid = Pid::from_raw(pid);
        // Opened first, so that what is checked cannot be an earlier owner of the number.
        let handle = ProcessHandle::open(pid);
        let command = admission::check(pid).map_err(|why| Error::Refused { pid, why })?;
        relay::catch_requests_to_stop();
        Self::new(pid, command, handle.map_err(Error::system(OPEN_HANDLE))?, None)
    }

    fn new(
        pid: Pid,
        command: Vec<String>,
        handle: ProcessHandle,
        gate: Option<Gate>,
    ) -> Result<Self, Error> {
        let (handle, ended_at) = (Arc::new(handle), Arc::new(OnceLock::new()));
        let (watched, stamp) = (Arc::clone(&handle), Arc::clone(&ended_at));
        let sentinel = Arc::new(OnceLock::new());
        let name = Arc::clone(&sentinel);
        // The caller may be busy with a snapshot when the program ends, and that time is not the program's.
        let stamp_the_end = move || {
            name.get_or_init(gettid);
            while !watched.has_ended_within(None) {}
            stamp.get_or_init(Instant::now);
            relay::stop_relaying();
        };
        std::thread::Builder::new()
            .spawn(stamp_the_end)
            .map_err(Error::system("start a thread"))?;
        Ok(Self {
            pid,
            command,
            launched: gate.is_some(),
            handle,
            gate: gate.into(),
            failed_to_launch: false.into(),
            was_ended: false.into(),
            ended_at,
            sentinel,
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn command(&self) -> &[String] {
        &self.command
    }

    /// False for a live process that we attached to.
    pub fn is_launched(&self) -> bool {
        self.launched
    }

    /// True if the command could not be run. Its exit status is then 126 or 127, as from `env`.
    pub fn failed_to_launch(&self) -> bool {
        self.failed_to_launch.load(Ordering::Relaxed)
    }

    /// True once Ctrl-C or SIGTERM has asked us to stop. While a launched program lives, those go to it instead.
    pub fn interrupted(&self) -> bool {
        relay::asked_to_stop()
    }

    /// Sleeps for at most `timeout`, and wakes at once when the program ends. May be called again after that.
    pub fn wait(&self, timeout: Duration) -> Option<Exit> {
        // A failed launch shows in the status.
        let _ = self.release();
        self.handle.has_ended_within(Some(timeout)).then(|| self.exit())
    }

    pub fn has_ended(&self) -> bool {
        self.handle.has_ended()
    }

    /// For when no observer is left, so it reaps the program's orphans meanwhile.
    pub fn wait_to_end(&self) -> Exit {
        let mut tree = usage::Tree::new(self.pid, self.launched);
        loop {
            match self.wait(REAPING_PERIOD) {
                Some(exit) => return exit,
                None => drop(tree.scan()),
            }
        }
    }

    /// Ends a launched program and all that it started: by SIGTERM, and what outlasts that by SIGKILL.
    /// One that has ended by itself is left as it is.
    pub(crate) fn end(&self) {
        if !self.launched || self.wait(Duration::ZERO).is_some() {
            return;
        }
        self.was_ended.store(true, Ordering::Relaxed);
        let (mut tree, asked) = (usage::Tree::new(self.pid, self.launched), Instant::now());
        let mut warned = HashSet::new();
        while asked.elapsed() < 2 * TIME_TO_END && !tree.processes().is_empty() {
            for pid in tree.processes().iter().map(|process| Pid::from_raw(process.pid)) {
                if asked.elapsed() >= TIME_TO_END {
                    relay::send(pid, libc::SIGKILL);
                } else if warned.insert(pid) {
                    relay::send(pid, libc::SIGTERM);
                }
            }
            std::thread::sleep(REAPING_PERIOD / 10);
            tree.scan();
        }
    }

    /// Whether [`end`](Self::end) has ended it, so that its status says nothing.
    pub(crate) fn was_ended(&self) -> bool {
        self.was_ended.load(Ordering::Relaxed)
    }

    fn exit(&self) -> Exit {
        if !self.launched {
            return Exit::Unknown;
        }
        let status =
            self.ending().map(|ending| ending.status).or_else(|| self.handle.remembered_status());
        match status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => Exit::Code(code as u8),
            Some((_, Some(signal))) => Exit::Signal(signal),
            _ => Exit::Code(FAILURE_STATUS),
        }
    }

    /// Lets a launched program start, if it has not.
    pub(super) fn release(&self) -> Result<(), Error> {
        let gate = self.gate.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(Err(error)) = gate.map(Gate::open) else { return Ok(()) };
        self.failed_to_launch.store(true, Ordering::Relaxed);
        Err(Error::Launch {
            program: self.command[0].clone(),
            cause: match error.kind() {
                io::ErrorKind::NotFound => {
                    "it, or its interpreter, was not found; check its name and PATH".into()
                }
                io::ErrorKind::PermissionDenied => {
                    "permission denied; check that it is an executable file".into()
                }
                _ => error.to_string(),
            },
        })
    }

    pub(super) fn is_held(&self) -> bool {
        self.gate.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.launched.then(|| self.handle.ending()).flatten()
    }

    /// How often the thread that waits for the program's end has gone to sleep: once, and again after each stop of this process.
    pub(super) fn stirrings(&self) -> u64 {
        let status = self.sentinel.get().and_then(|&thread| TaskStatus::of(thread));
        status.map_or(0, |status| status.number("voluntary_ctxt_switches"))
    }

    /// The present, or the moment at which the program ended.
    pub(super) fn now(&self) -> Instant {
        self.ended_at.get().copied().unwrap_or_else(Instant::now)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        relay::stop_relaying();
        if self.ending().is_some() {
            // Reaping adds the program's times to ours, for a parent such as `time`.
            let _ = waitpid(self.pid, Some(WaitPidFlag::WNOHANG));
        }
    }
}

fn c_strings(strings: impl Iterator<Item = Vec<u8>>) -> Result<Vec<CString>, Error> {
    strings.map(CString::new).collect::<Result<_, _>>().map_err(Error::system("pass the command"))
}
