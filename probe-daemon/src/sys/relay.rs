//! What this process does with signals while it watches a program: pass them on, or note a wish to stop.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Pid, getpid, getsid};

use super::cpu_clock::monotonic_nanoseconds;
use super::ptrace::ALARM_SIGNAL;
use super::witness;

const STOPPING: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
const ALSO_RELAYED: [c_int; 7] = [
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
    libc::SIGXCPU,
    libc::SIGPWR,
];
/// A second request to stop is an order only after this long, since `timeout` sends its signal twice.
const GRACE: Duration = Duration::from_secs(1);

/// The process that signals go to, or 0.
static RECIPIENT: AtomicI32 = AtomicI32::new(0);
static LEADS_SESSION: AtomicBool = AtomicBool::new(false);
/// When the first request to stop came, or 0.
static ASKED_TO_STOP_AT: AtomicU64 = AtomicU64::new(0);

/// Passes signals on to `child`, which must stay unreaped until [`stop_relaying`].
pub fn relay_to(child: Pid) {
    RECIPIENT.store(child.as_raw(), SeqCst);
    LEADS_SESSION.store(getsid(None) == Ok(getpid()), SeqCst);
    let real_time = (libc::SIGRTMIN()..=libc::SIGRTMAX()).filter(|&signal| signal != ALARM_SIGNAL);
    witness::start(child);
    STOPPING.into_iter().chain(ALSO_RELAYED).chain(real_time).for_each(handle);
    // With SIGCHLD ignored, the kernel would discard the child's exit status.
    set_disposition(libc::SIGCHLD, libc::SIG_DFL);
    // Past `ulimit -f`, our write must fail rather than kill the program's parent.
    set_disposition(libc::SIGXFSZ, libc::SIG_IGN);
}

/// The recipient is in another process `group`, so that gets whatever a terminal or anyone else sends to this one's.
pub(crate) fn relay_to_group(group: Pid) {
    witness::dismiss();
    witness::start_for_group(Pid::from_raw(RECIPIENT.load(SeqCst)), group);
}

/// From now on, Ctrl-C and SIGTERM only set [`asked_to_stop`].
pub fn stop_relaying() {
    RECIPIENT.store(0, SeqCst);
    witness::dismiss();
}

/// Makes Ctrl-C, SIGTERM and, but for `nohup`, SIGHUP set [`asked_to_stop`].
pub fn catch_requests_to_stop() {
    STOPPING
        .into_iter()
        .filter(|&signal| signal != libc::SIGHUP || !is_ignored(signal))
        .for_each(handle);
}

pub fn asked_to_stop() -> bool {
    ASKED_TO_STOP_AT.load(SeqCst) != 0
}

/// Ends this process by `signal`, without a core file. Returns only if that signal does not kill.
pub fn die_by(signal: c_int) {
    // Either failure only risks a core file.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = nix::sys::prctl::set_dumpable(false);
    set_disposition(signal, libc::SIG_DFL);
    // SAFETY: the set is initialised before use, and these calls touch no other memory.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
        libc::raise(signal);
    }
}

/// Sends any signal, real-time ones included. A process that has ended needs none.
pub fn send(pid: Pid, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Has this process, and any program that it becomes, ignore `signal`.
pub fn ignore(signal: c_int) {
    set_disposition(signal, libc::SIG_IGN);
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only queries.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

fn set_disposition(signal: c_int, disposition: libc::sighandler_t) {
    // SAFETY: callers pass SIG_DFL or SIG_IGN, which run no code.
    unsafe { libc::signal(signal, disposition) };
}

fn handle(signal: c_int) {
    // SAFETY: all zeroes is a valid `sigaction`, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &raw const action, std::ptr::null_mut());
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = nix::errno::Errno::last_raw();
    // SAFETY: the kernel passes a whole `siginfo_t` to an SA_SIGINFO handler.
    let (code, sender) = unsafe { ((*info).si_code, (*info).si_pid()) };
    match RECIPIENT.load(SeqCst) {
        0 if STOPPING.contains(&signal) => note_request(signal),
        0 => {}
        child => {
            // A terminal signals the whole group, which holds the child. But a hang-up goes to the
            // session's leader alone, and an alarm set before our `exec` to us alone.
            let from_kernel_for_us =
                signal == libc::SIGALRM || (signal == libc::SIGHUP && LEADS_SESSION.load(SeqCst));
            let relay = if code == libc::SI_KERNEL { from_kernel_for_us } else { sender != child };
            if !witness::tell(signal, relay) && relay {
                // SAFETY: `kill` touches no memory.
                unsafe { libc::kill(child, signal) };
            }
        }
    }
    nix::errno::Errno::set_raw(errno);
}

fn note_request(signal: c_int) {
    let now = monotonic_nanoseconds();
    if let Err(first) = ASKED_TO_STOP_AT.compare_exchange(0, now, SeqCst, SeqCst)
        && Duration::from_nanos(now.saturating_sub(first)) > GRACE
    {
        die_by(signal);
    }
}
