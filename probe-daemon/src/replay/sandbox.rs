//! A confined process running the replay runtime, and the requests that it obeys.
//!
//! Once replayed code has run in it, nothing that it says is trusted.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use probe_common::replay as protocol;

use super::core::OneCore;
use super::{ReplayError, Result};
use crate::arch::REPLAY_RUNTIME;
use crate::arch::registers::Registers;
use crate::model::{Address, PAGE_BYTES, PAGE_SIZE, PageNumber, Span};
use crate::sys::cpu_clock::CpuClock;
use crate::sys::shortage;

/// Replayed code can block the runtime's timer. This is how long it then gets.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// Answers to this many requests fit the socket's buffer, so neither side blocks while the other writes.
const BATCH: usize = 2048;

static SPENT_MICROSECONDS: AtomicU64 = AtomicU64::new(0);

/// The CPU time of all the sandboxes that this process has ended.
pub fn sandbox_seconds() -> f64 {
    SPENT_MICROSECONDS.load(Relaxed) as f64 / 1e6
}

/// The signal that stopped the replayed code.
pub struct Stop {
    pub signal: i32,
    pub code: i32,
    pub address: Address,
    /// The CPU's page-fault error code.
    pub error: u64,
    /// CPU time since it was resumed, the cost of resuming and stopping included.
    pub seconds: f64,
}

pub struct Sandbox {
    child: Child,
    requests: BufWriter<UnixStream>,
    answers: BufReader<UnixStream>,
    has_userfaultfd: bool,
    _core: OneCore,
}

/// The runtime as a file that can be executed, without touching any file system.
fn runtime_file() -> io::Result<&'static File> {
    static FILE: OnceLock<File> = OnceLock::new();
    if let Some(file) = FILE.get() {
        return Ok(file);
    }
    let create = |flags| memfd_create(c"probe-replay", MFdFlags::MFD_CLOEXEC | flags);
    // Linux 6.3 wants to be told that it is for executing; older ones refuse the flag.
    let mut file = File::from(
        create(MFdFlags::from_bits_retain(libc::MFD_EXEC))
            .or_else(|_| create(MFdFlags::empty()))?,
    );
    file.write_all(REPLAY_RUNTIME)?;
    Ok(FILE.get_or_init(|| file))
}

impl Sandbox {
    /// Starts one that can map `address_space` bytes.
    pub fn start(address_space: u64, want_userfaultfd: bool) -> Result<Self> {
        let mut sandbox = Self::spawn().map_err(ReplayError::Sandbox)?;
        let confined = sandbox
            .request(
                protocol::CONFINE,
                Span::at(Address(0), address_space),
                want_userfaultfd.into(),
                &[],
            )
            .and_then(|()| sandbox.answer());
        sandbox.has_userfaultfd = match confined {
            Ok([has]) => has == 1,
            Err(ReplayError::Lost(cause)) if cause != shortage::REASON => {
                return Err(ReplayError::Sandbox(io::Error::other(cause)));
            }
            Err(error) => return Err(error),
        };
        Ok(sandbox)
    }

    fn spawn() -> io::Result<Self> {
        let core = OneCore::stay();
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(SILENCE_LIMIT))?;
        ours.set_write_timeout(Some(SILENCE_LIMIT))?;
        let answers = BufReader::new(ours.try_clone()?);
        let child = Command::new(format!("/proc/self/fd/{}", runtime_file()?.as_raw_fd()))
            .arg0("probe-replay")
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            // Out of reach of the terminal's Ctrl-C, which is meant for the watched program.
            .process_group(0)
            .spawn()?;
        let requests = BufWriter::with_capacity(SEND_BUFFER_BYTES, ours);
        Ok(Self { child, requests, answers, has_userfaultfd: false, _core: core })
    }

    /// Gives it up sooner, should it stop answering.
    pub(crate) fn limit_silence(&mut self, limit: Duration) -> io::Result<()> {
        let socket = self.requests.get_ref();
        socket.set_read_timeout(Some(limit)).and_then(|()| socket.set_write_timeout(Some(limit)))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Waits until every request so far has been obeyed.
    pub fn settle(&mut self) -> Result<()> {
        self.count_resident(&[Span::default()]).map(drop)
    }

    pub fn has_userfaultfd(&self) -> bool {
        self.has_userfaultfd
    }

    fn lost(&mut self, error: &io::Error) -> ReplayError {
        if error.kind() == io::ErrorKind::WouldBlock {
            return ReplayError::Lost("it stopped answering".into());
        }
        // A process that has closed its socket is already exiting, and keeps its own status.
        let _ = self.child.kill();
        ReplayError::Lost(match self.child.wait() {
            Ok(status) => status.code().map_or(status.to_string(), |errno| {
                io::Error::from_raw_os_error(errno).to_string()
            }),
            Err(_) => error.to_string(),
        })
    }

    /// Queues a request. A failure may show only at the next answer.
    fn request(&mut self, operation: u64, span: Span, value: u64, data: &[u8]) -> Result<()> {
        shortage::check().map_err(|error| ReplayError::Lost(error.to_string()))?;
        let header = [operation, span.start.0, span.len(), value];
        let sent = self
            .requests
            .write_all(bytemuck::bytes_of(&header))
            .and_then(|()| self.requests.write_all(data));
        sent.map_err(|error| self.lost(&error))
    }

    fn receive(&mut self, into: &mut [u8]) -> Result<()> {
        self.requests
            .flush()
            .and_then(|()| self.answers.read_exact(into))
            .map_err(|error| self.lost(&error))
    }

    fn answer<const N: usize>(&mut self) -> Result<[u64; N]> {
        let mut words = [0; N];
        self.receive(bytemuck::cast_slice_mut(&mut words))?;
        Ok(words)
    }

    /// Makes one request for each span, and collects their one-word answers.
    fn ask_each(&mut self, operation: u64, spans: &[Span]) -> Result<Vec<u64>> {
        let mut words = vec![0; spans.len()];
        for (spans, words) in spans.chunks(BATCH).zip(words.chunks_mut(BATCH)) {
            spans.iter().try_for_each(|&span| self.request(operation, span, 0, &[]))?;
            self.receive(bytemuck::cast_slice_mut(words))?;
        }
        Ok(words)
    }

    /// `kind` is one of the protocol's `MAP_` constants.
    pub fn map(&mut self, span: Span, kind: u64) -> Result<()> {
        self.request(protocol::MAP, span, kind, &[])
    }

    pub fn protect(&mut self, page: PageNumber, accessible: bool) -> Result<()> {
        self.request(protocol::PROTECT, page.span(), accessible.into(), &[])
    }

    pub fn supply(&mut self, page: PageNumber, contents: &[u8; PAGE_SIZE]) -> Result<()> {
        self.request(protocol::SUPPLY, page.span(), 0, contents)
    }

    pub fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.request(protocol::WRITE, Span::at(address, bytes.len() as u64), 0, bytes)
    }

    pub fn write_cold(&mut self, page: PageNumber, contents: &[u8; PAGE_SIZE]) -> Result<()> {
        self.request(protocol::WRITE_COLD, page.span(), 0, contents)
    }

    pub fn zero(&mut self, page: PageNumber) -> Result<()> {
        self.request(protocol::ZERO, Span::at(page.address(), PAGE_BYTES), 0, &[])
    }

    pub fn read(&mut self, span: Span) -> Result<Vec<u8>> {
        self.request(protocol::READ, span, 0, &[])?;
        let mut bytes = vec![0; span.len() as usize];
        self.receive(&mut bytes)?;
        Ok(bytes)
    }

    pub fn hash_pages(&mut self, pages: &[PageNumber]) -> Result<Vec<u64>> {
        self.ask_each(
            protocol::HASH_PAGE,
            &pages.iter().map(|page| page.span()).collect::<Vec<_>>(),
        )
    }

    pub fn count_resident(&mut self, spans: &[Span]) -> Result<u64> {
        Ok(self.ask_each(protocol::COUNT_RESIDENT, spans)?.into_iter().fold(0, u64::saturating_add))
    }

    /// The running thread's vector registers, as the kernel lays them out.
    pub fn vector_area(&mut self) -> Result<Vec<u8>> {
        self.request(protocol::GET_VECTOR, Span::default(), 0, &[])?;
        let [length] = self.answer()?;
        let mut area = vec![0; (length as usize).min(protocol::MAX_VECTOR_BYTES)];
        self.receive(&mut area)?;
        Ok(area)
    }

    /// Loads what [`resume`](Self::resume) does not: a thread's vector registers and segment bases.
    pub fn switch_to(&mut self, registers: &Registers, vector_area: &[u8]) -> Result<()> {
        self.request(
            protocol::SET_VECTOR,
            Span::at(Address(0), vector_area.len() as u64),
            0,
            vector_area,
        )?;
        let [first, second] = registers.bases();
        self.request(protocol::SET_BASES, Span::at(Address(first), 0), second, &[])
    }

    pub fn trap_time_stamps(&mut self, trap: bool) -> Result<()> {
        self.request(protocol::TRAP_TSC, Span::default(), trap.into(), &[])
    }

    /// Runs from `registers` until a signal, and updates them. `timer` replaces any that is still running.
    pub fn resume(&mut self, registers: &mut Registers, timer: Option<Duration>) -> Result<Stop> {
        let words: [u64; protocol::REGISTERS] = registers.words();
        let microseconds = timer.map_or(0, |timer| (timer.as_micros() as u64).max(1));
        self.request(protocol::RESUME, Span::default(), microseconds, bytemuck::bytes_of(&words))?;

        let [signal, code, address, error, nanoseconds] =
            self.answer::<{ protocol::STOP_HEADER }>()?;
        registers.set_words(self.answer()?);
        let seconds = Duration::from_nanos(nanoseconds).as_secs_f64();
        Ok(Stop {
            signal: signal as i32,
            code: code as i32,
            address: Address(address),
            error,
            seconds,
        })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let seconds = CpuClock::Exact.read(self.pid()).unwrap_or(0.0);
        SPENT_MICROSECONDS.fetch_add((seconds * 1e6) as u64, Relaxed);
        // Both fail only if it has been reaped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
