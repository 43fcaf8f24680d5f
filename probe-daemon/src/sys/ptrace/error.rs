//! Why a process cannot be traced, in its user's terms.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};

use crate::sys::accounts;
use crate::sys::policy::Policy;
use crate::sys::task_status::TaskStatus;

const CAP_SYS_PTRACE: u64 = 1 << 19;

#[derive(Debug, thiserror::Error)]
pub enum PtraceError {
    #[error("PID {0} does not exist, or has ended")]
    Gone(Pid),
    #[error("cannot watch PID {pid}: it is already traced by {name} (PID {tracer})")]
    AlreadyTraced { pid: Pid, tracer: Pid, name: String },
    #[error("cannot watch PID {pid}: {why}")]
    Denied { pid: Pid, why: String },
    #[error("PID {0} did not stop: it is waiting in the kernel, perhaps for a disk or a server")]
    Unresponsive(Pid),
    #[error("{request} failed on PID {pid}: {}", errno.desc())]
    Request { request: &'static str, pid: Pid, errno: Errno },
}

impl PtraceError {
    pub(super) fn of(request: &'static str, pid: Pid, errno: Errno) -> Self {
        match errno {
            Errno::ESRCH | Errno::ECHILD => Self::Gone(pid),
            _ => Self::Request { request, pid, errno },
        }
    }

    /// Works out why the kernel refused access to `pid`, which it never says itself.
    pub fn refusal(pid: Pid) -> Self {
        let Some(status) = TaskStatus::of(pid).filter(|s| s.has_memory() || s.is_kernel_thread())
        else {
            return Self::Gone(pid);
        };
        if status.number("TracerPid") == 0 {
            return Self::Denied { pid, why: why_denied(pid, &status) };
        }
        let thread = status.pid("TracerPid");
        let tracer = TaskStatus::of(thread).map_or(thread, |status| status.pid("Tgid"));
        let name = TaskStatus::of(tracer).map_or("another process".into(), |status| {
            status.text("Name").escape_debug().to_string()
        });
        Self::AlreadyTraced { pid, tracer, name }
    }
}

fn why_denied(pid: Pid, target: &TaskStatus) -> String {
    const SCOPE: &str = "kernel.yama.ptrace_scope";
    let capable =
        TaskStatus::of(Pid::this()).is_some_and(|own| own.mask("CapEff") & CAP_SYS_PTRACE != 0);
    let own = geteuid().as_raw();
    let stranger = target.numbers("Uid").map(|uid| uid as u32).find(|&uid| uid != own);
    // The kernel gives the /proc files of a process that is not dumpable to root.
    let hidden = fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|file| file.uid() != own);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (stranger, scope.trim()) {
        _ if target.pid("Tgid") == Pid::this() => "it is Probe itself".into(),
        _ if target.is_kernel_thread() => "it is a kernel thread".into(),
        (_, "3") => format!("{SCOPE} is 3, which forbids all tracing until the next boot"),
        (Some(uid), _) if !capable => {
            let owner = accounts::local_name_of(uid).unwrap_or_else(|| format!("user {uid}"));
            format!("it belongs to {owner}; run Probe as that user or as root")
        }
        _ if hidden && !capable => {
            "it is set-id, or has made itself non-dumpable; run Probe as root".into()
        }
        (_, scope @ ("1" | "2")) if !capable => {
            let allowed = if scope == "1" { "only programs that Probe starts" } else { "nothing" };
            format!(
                "{SCOPE} is {scope}, which lets a user trace {allowed}; \
                 run Probe as root, or run `sysctl {SCOPE}=0`"
            )
        }
        _ if Policy::here().selinux_denies_ptrace() => {
            "SELinux forbids all tracing; run `setsebool -P deny_ptrace 0`".into()
        }
        _ => {
            "a security policy forbids ptrace; in a container, add the SYS_PTRACE capability".into()
        }
    }
}
