//! Starts the blank processes that a job is rebuilt in, under keepers that outlast them.
//!
//! ```text
//! this process ── keeper (PID 1) ── keeper (the id of the job's old parent) ── the job's roots
//!                                └─ the job's orphans
//! ```
//!
//! The first keeper dies with the thread that started it, and the kernel then ends its whole PID namespace.
//! Everything here that runs after a fork makes plain system calls only: it never allocates or locks.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::null;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getegid, geteuid, pipe2};

use super::task_status::TaskStatus;

/// The name by which a later checkpoint tells keepers from the job.
const NAME: &CStr = c"probe-keeper";

const CLONE_NEWTIME: i32 = 0x80;
const CAP_SYS_ADMIN: u64 = 21;
const CAP_CHECKPOINT_RESTORE: u64 = 40;
pub const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// The namespaces that keep a job's process ids and clocks.
pub struct Namespaces {
    /// Also make a user namespace, which a caller without privileges needs for the others.
    pub user: bool,
    /// The contents of `timens_offsets`.
    pub clock_offsets: String,
}

pub struct Plan<'a> {
    /// Without them, the ids below are not kept.
    pub namespaces: Option<Namespaces>,
    pub parent: i32,
    /// The job ends when these have, with the status of the last in this list.
    pub roots: &'a [i32],
    pub orphans: &'a [i32],
    /// Descriptors that stay open in the blanks, even through an exec.
    pub inherited: &'a [RawFd],
}

/// The first keeper. Dropped before [`wait`](Self::wait) has returned, it is killed.
pub struct NamespaceInit {
    pid: Pid,
    status: File,
    finished: bool,
    /// The job has a `/proc` that agrees with its process ids. Some containers forbid one.
    pub has_own_proc: bool,
    /// The job has a time namespace, which came with Linux 5.6.
    pub(crate) has_own_clocks: bool,
}

pub fn is_keeper(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim_ascii_end() == NAME.to_bytes())
}

/// Whether the init of the process's PID namespace is a keeper, which reaps orphans and tells no one.
pub fn keeps(pid: Pid) -> bool {
    let lineage =
        std::iter::successors(TaskStatus::of(pid), |status| TaskStatus::of(status.pid("PPid")));
    let mut inits = lineage.filter(|status| status.numbers("NStgid").last() == Some(1));
    inits.next().is_some_and(|init| is_keeper(init.pid("Tgid")))
}

fn pipe() -> io::Result<(File, File)> {
    let (read, write) = pipe2(OFlag::O_CLOEXEC)?;
    Ok((read.into(), write.into()))
}

/// Maps this user and group to themselves in the new user namespace of `process`, a name under `/proc`.
pub(super) fn map_ids(process: &str, uid: u32, gid: u32) -> io::Result<()> {
    fs::write(format!("/proc/{process}/setgroups"), "deny")?;
    fs::write(format!("/proc/{process}/uid_map"), format!("{uid} {uid} 1"))?;
    fs::write(format!("/proc/{process}/gid_map"), format!("{gid} {gid} 1"))
}

/// Lets the same user's other processes trace this one and its descendants, in spite of Yama.
///
/// The caller must have one thread. Yama's own exception covers one process only, but whoever owns
/// a user namespace may trace all that is in it.
pub fn allow_tracing() -> io::Result<()> {
    // SAFETY: the call takes no pointers. It fails only where there is no Yama.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (uid, gid) = (geteuid(), getegid());
    if uid.is_root() || !matches!(scope.trim(), "1" | "2") {
        return Ok(());
    }
    // There is no way back out, and in a namespace that gives no rights, as under Ubuntu's AppArmor, no id can be mapped.
    if !super::features::has_user_namespaces() {
        return Err(io::Error::other(
            "user namespaces are denied; `probe doctor` says how to allow them",
        ));
    }
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUSER)?;
    map_ids("self", uid.as_raw(), gid.as_raw())
}

impl NamespaceInit {
    /// Returns once every blank exists. They sleep, with all signals blocked, until a tracer takes them.
    pub fn start(plan: &Plan) -> io::Result<Self> {
        Self::start_with(plan, 0)
    }

    /// Also makes the `further` namespaces, given as flags of `clone`, if the plan has any.
    pub(crate) fn start_with(plan: &Plan, further: i32) -> io::Result<Self> {
        let (go, mut say_go) = pipe()?;
        let (mut reports, report) = pipe()?;
        let (status, tell_status) = pipe()?;
        let user = plan.namespaces.as_ref().is_some_and(|namespaces| namespaces.user);
        let mut flags = if user { libc::CLONE_NEWUSER } else { 0 };
        if plan.namespaces.is_some() {
            flags |= libc::CLONE_NEWPID | libc::CLONE_NEWNS | further;
        }
        let Some(pid) = fork(flags, None)? else {
            drop(say_go);
            Child { plan, report: &report, status: &tell_status }.first_keeper(&go)
        };
        drop((report, tell_status));
        let mut keeper =
            Self { pid, status, finished: false, has_own_proc: true, has_own_clocks: true };
        if user {
            map_ids(&pid.to_string(), geteuid().as_raw(), getegid().as_raw())?;
        }
        say_go.write_all(&[0])?;
        let mut errors = Vec::new();
        reports.read_to_end(&mut errors)?;
        keeper.has_own_proc = !errors.contains(&NO_OWN_PROC);
        keeper.has_own_clocks = plan.namespaces.is_some() && !errors.contains(&NO_OWN_CLOCKS);
        match errors.into_iter().find(|errno| ![NO_OWN_PROC, NO_OWN_CLOCKS].contains(errno)) {
            Some(errno) => Err(io::Error::from_raw_os_error(errno.into())),
            None => Ok(keeper),
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the job's roots end within `limit`. A signal ends the wait early.
    pub(crate) fn has_ended_within(&self, limit: Duration) -> bool {
        let mut status = [PollFd::new(self.status.as_fd(), PollFlags::POLLIN)];
        ppoll(&mut status, Some(limit.into()), None) == Ok(1)
    }

    /// Lets the job outlive this process.
    pub(crate) fn detach(mut self) {
        self.finished = true;
        super::relay::send(self.pid, libc::SIGRTMAX());
        // The answer is one byte. Should the roots end meanwhile, the four of their status come too.
        let mut bytes = [0; 8];
        while self.status.read(&mut bytes).is_ok_and(|count| count == 4) {}
    }

    /// Waits for the job's roots to end. Any other process of the job lives on, as it would have.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let mut bytes = Vec::new();
        self.status.read_to_end(&mut bytes)?;
        let status = bytes.first_chunk().map(|bytes| i32::from_ne_bytes(*bytes));
        self.finished = status.is_some();
        Ok(ExitStatus::from_raw(status.unwrap_or(libc::SIGKILL)))
    }
}

impl Drop for NamespaceInit {
    fn drop(&mut self) {
        if !self.finished {
            let _ = kill(self.pid, Signal::SIGKILL);
            // It lingers for as long as a process in its namespace has a tracer that has not seen it die.
            let _ = waitpid(self.pid, Some(WaitPidFlag::WNOHANG));
        }
    }
}

/// Forks, and gives the child the process id `id` if there is one. Returns `None` in the child.
fn fork(flags: i32, id: Option<i32>) -> nix::Result<Option<Pid>> {
    // SAFETY: the child gets a copy of memory, and only runs `Child`, which takes no locks.
    // `arguments` and the id that it points to outlive the call.
    let result = unsafe {
        match &id {
            None => libc::syscall(libc::SYS_clone, i64::from(flags | libc::SIGCHLD), 0, 0, 0, 0),
            Some(id) => {
                let mut arguments: libc::clone_args = std::mem::zeroed();
                arguments.flags = flags as u64;
                arguments.exit_signal = libc::SIGCHLD as u64;
                arguments.set_tid = std::ptr::from_ref(id) as u64;
                arguments.set_tid_size = 1;
                libc::syscall(libc::SYS_clone3, &arguments, size_of::<libc::clone_args>())
            }
        }
    };
    match (Errno::result(result), id) {
        // Before Linux 5.5, the way to choose an id is to say which was the last.
        (Err(Errno::ENOSYS | Errno::E2BIG), Some(id)) => {
            match set_last_id(id - 1).and_then(|()| fork(flags, None))? {
                Some(child) if child.as_raw() != id => Err(Errno::EEXIST),
                forked => Ok(forked),
            }
        }
        (result, _) => result.map(|pid| (pid != 0).then(|| Pid::from_raw(pid as i32))),
    }
}

/// Holds the last process id that was given out in the writer's PID namespace.
pub(crate) const LAST_ID_FILE: &CStr = c"/proc/sys/kernel/ns_last_pid";

fn set_last_id(id: i32) -> nix::Result<()> {
    let mut text = [b' '; 16];
    let _ = write!(&mut text[..], "{id}");
    nix::unistd::write(nix::fcntl::open(LAST_ID_FILE, OFlag::O_WRONLY, Mode::empty())?, &text)
        .map(drop)
}

// The reports that are not errnos.
const NO_OWN_PROC: u8 = 0;
const NO_OWN_CLOCKS: u8 = u8::MAX;

/// What runs after the fork.
struct Child<'a> {
    plan: &'a Plan<'a>,
    /// Takes one byte for each failure. When all have closed it, the blanks are ready.
    report: &'a File,
    status: &'a File,
}

impl Child<'_> {
    fn first_keeper(&self, mut go: &File) -> ! {
        let _ = SigSet::all().thread_block();
        let _ = nix::sys::prctl::set_name(NAME);
        self.or_report(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL));
        if !matches!(go.read(&mut [0]), Ok(1)) {
            exit();
        }
        // SAFETY: neither call takes a pointer, and the default action needs no handler.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            for &fd in self.plan.inherited {
                libc::fcntl(fd, libc::F_SETFD, 0);
            }
        }
        if let Some(namespaces) = &self.plan.namespaces {
            self.or_report(self.furnish(namespaces));
        }
        let stand_in = self.plan.namespaces.is_some() && self.plan.parent > 1;
        // Before Linux 5.5 only one process at a time can choose an id, so the second keeper comes last.
        self.plan.orphans.iter().for_each(|&id| _ = self.blank(id));
        match stand_in.then(|| self.second_keeper()) {
            Some(pid) => {
                self.close_descriptors();
                self.heed_detach();
                while reap().is_some_and(|(ended, _)| ended != pid) {}
            }
            None => self.keep_roots(),
        }
        let _ = nix::sys::prctl::set_pdeathsig(None);
        close(self.status);
        while reap().is_some() {}
        exit()
    }

    fn second_keeper(&self) -> Pid {
        self.or_report(fork(0, Some(self.plan.parent))).unwrap_or_else(|| {
            self.keep_roots();
            exit()
        })
    }

    fn keep_roots(&self) {
        let last = self.plan.roots.iter().map(|&id| self.blank(id)).fold(None, |_, pid| Some(pid));
        self.close_descriptors();
        self.heed_detach();
        let mut left = self.plan.roots.len();
        while left > 0
            && let Some((pid, status)) = reap()
        {
            if Some(pid) == last {
                let _ = { self.status }.write(&status.to_ne_bytes());
            }
            left -= usize::from(Some(pid) == last || self.plan.roots.contains(&pid.as_raw()));
        }
    }

    fn furnish(&self, namespaces: &Namespaces) -> nix::Result<()> {
        // SAFETY: every pointer is null, a C string, or the start of as many bytes as the call is told.
        unsafe {
            // New mounts of the node, such as an automounter's, still arrive; ours stay here.
            let (root, flags) = (c"/".as_ptr(), libc::MS_REC | libc::MS_SLAVE);
            let private = libc::mount(null(), root, null(), flags, null()) == 0;
            let (kind, place) = (c"proc".as_ptr(), c"/proc".as_ptr());
            let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
            if !private || libc::mount(kind, place, kind, flags, null()) != 0 {
                let _ = { self.report }.write(&[NO_OWN_PROC]);
            }
            if libc::unshare(CLONE_NEWTIME) != 0 {
                let _ = { self.report }.write(&[NO_OWN_CLOCKS]);
                return Ok(());
            }
            let path = c"/proc/self/timens_offsets".as_ptr();
            let file = Errno::result(libc::open(path, libc::O_WRONLY | libc::O_CLOEXEC))?;
            let text = &namespaces.clock_offsets;
            Errno::result(libc::write(file, text.as_ptr().cast(), text.len())).map(drop)
        }
    }

    fn blank(&self, id: i32) -> Pid {
        let namespaces = self.plan.namespaces.as_ref();
        self.or_report(fork(0, namespaces.map(|_| id))).unwrap_or_else(|| {
            let _ = nix::sys::prctl::set_name(c"probe-blank");
            if namespaces.is_some_and(|namespaces| namespaces.user) {
                // The narrower of the two came with Linux 5.9.
                let kept = keep_capability(CAP_CHECKPOINT_RESTORE);
                self.or_report(kept.or_else(|_| keep_capability(CAP_SYS_ADMIN)));
            }
            close(self.report);
            loop {
                nix::unistd::pause();
            }
        })
    }

    /// From now on, answers [`NamespaceInit::detach`].
    fn heed_detach(&self) {
        static ANSWER_TO: AtomicI32 = AtomicI32::new(-1);
        extern "C" fn detach(_: libc::c_int) {
            let _ = nix::sys::prctl::set_pdeathsig(None);
            // SAFETY: one byte is read. This process opens nothing more, so the descriptor is the pipe or closed.
            unsafe { libc::write(ANSWER_TO.swap(-1, SeqCst), c"".as_ptr().cast(), 1) };
        }
        ANSWER_TO.store(self.status.as_raw_fd(), SeqCst);
        // SAFETY: the handler makes plain system calls, and the set is initialised before use.
        unsafe {
            libc::signal(libc::SIGRTMAX(), detach as *const () as usize);
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&raw mut set);
            libc::sigaddset(&raw mut set, libc::SIGRTMAX());
            libc::sigprocmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
        }
    }

    /// A keeper must not hold the job's pipes open.
    fn close_descriptors(&self) {
        let keep = self.status.as_raw_fd();
        // SAFETY: this process ends by `_exit`, so the descriptors' owners are never dropped.
        unsafe {
            libc::syscall(libc::SYS_close_range, 0, keep - 1, 0);
            if libc::syscall(libc::SYS_close_range, keep + 1, u32::MAX, 0) < 0 {
                let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as RawFd);
                (0..limit).filter(|&fd| fd != keep).for_each(|fd| _ = libc::close(fd));
            }
        }
    }

    fn or_report<T>(&self, result: nix::Result<T>) -> T {
        result.unwrap_or_else(|errno| {
            let _ = { self.report }.write(&[errno as u8]);
            exit()
        })
    }
}

/// Has a capability survive exec.
fn keep_capability(capability: u64) -> nix::Result<()> {
    let mut header = [CAPABILITY_VERSION, 0];
    // Effective, permitted and inheritable, for each half of the 64 capabilities.
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: the arrays have the layout of the kernel's structures.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_capget, &mut header, &mut sets))?;
        sets[capability as usize / 32][2] |= 1 << (capability % 32);
        Errno::result(libc::syscall(libc::SYS_capset, &mut header, &sets))?;
        let raise = libc::PR_CAP_AMBIENT_RAISE as u64;
        Errno::result(libc::prctl(libc::PR_CAP_AMBIENT, raise, capability, 0u64, 0u64)).map(drop)
    }
}

/// The next child to end, and its wait status; `None` when there are no children.
fn reap() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: the call stores one int. The one signal that is not blocked restarts it.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) };
    (pid > 0).then(|| (Pid::from_raw(pid), status))
}

fn close(file: &File) {
    // SAFETY: this process ends by `_exit` or exec, so `file` is neither used again nor dropped.
    unsafe { libc::close(file.as_raw_fd()) };
}

fn exit() -> ! {
    // SAFETY: ends the process without running the parent's destructors.
    unsafe { libc::_exit(0) }
}

#[doc(hidden)]
#[deprecated = "use `NamespaceInit`"]
pub type Keeper = NamespaceInit;
