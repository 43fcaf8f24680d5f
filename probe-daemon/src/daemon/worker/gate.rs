//! The first moments of a worker: it sheds the daemon's rights, and only then touches anything that the client named.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSliceMut, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{self, Gid, Pid, Uid};

use super::{Admission, Identity, Order, Surroundings, own_binary};
use crate::daemon::protocol::End;
use crate::daemon::refusal::Refusal;
use crate::sys::credentials::{self, CAP_PERFMON_AND_BPF};
use crate::sys::descriptor;
use crate::sys::process_handle::ProcessHandle;

/// Says what is wrong with a `probe` command's arguments.
pub type CheckArguments = fn(&[String]) -> Result<(), String>;

/// Takes an order on `events_fd` and becomes its command. Returns only if that does not happen.
pub fn pass(events_fd: RawFd, check: CheckArguments) -> io::Result<()> {
    let channel = File::from(descriptor::adopt(events_fd)?);
    let (mut orders, mut line) = (BufReader::new(&channel), String::new());
    let reply = |json: String| (&channel).write_all((json + "\n").as_bytes());
    orders.read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    let output = order.output_fd.map(descriptor::adopt).transpose()?;

    let mut command = command(&order, events_fd, output.as_ref());
    let admission = admit(&order, check, &mut command);
    reply(serde_json::to_string(&admission)?)?;
    if admission.is_ok() && orders.read_line(&mut line)? > 0 {
        let error = Some(format!("the worker did not start: {}", command.exec()));
        reply(serde_json::to_string(&End { exit_status: Some(1), error })?)?;
    }
    Ok(())
}

/// The first step on the far side of the gate: what was lent to this worker goes no further.
pub fn arrive() -> io::Result<()> {
    // It was executed as /proc/self/exe, and `top` would call it "exe".
    prctl::set_name(c"probe")?;
    credentials::clear_ambient()
}

fn command(order: &Order, events_fd: RawFd, output: Option<&OwnedFd>) -> Command {
    let mut command = own_binary(events_fd);
    if let Some(fd) = output.map(OwnedFd::as_raw_fd) {
        descriptor::pass(&mut command, fd);
        command.arg(format!("--output-fd={fd}"));
    }
    command.args(&order.arguments).envs(&order.environment);
    command
}

fn admit(
    order: &Order,
    check: CheckArguments,
    command: &mut Command,
) -> Result<Admission, Refusal> {
    let notices = enter_surroundings(order.surroundings.as_ref())?;
    let capabilities = take_identity(&order.identity, order.may_use_ebpf)
        .map_err(|error| Refusal::Internal(format!("the daemon cannot act as you: {error}")))?;

    if order
        .arguments
        .iter()
        .chain(order.environment.iter().flat_map(|(k, v)| [k, v]))
        .any(|text| text.contains('\0'))
    {
        return Err(Refusal::Invalid("arguments and variables cannot hold a NUL character".into()));
    }
    check(&order.arguments).map_err(Refusal::Invalid)?;
    if let Some((pid, pidfd)) = order.target {
        check_traceable(pid, &ProcessHandle::adopt(Pid::from_raw(pid), descriptor::adopt(pidfd)?))?;
    }
    if let Some(directory) = &order.directory {
        std::env::set_current_dir(directory).map_err(denied("enter", directory))?;
    }
    if let Some(path) = &order.log {
        // A file and not a pipe, since the program must outlive the daemon.
        let log = File::options().create(true).append(true).mode(0o600).open(path);
        let log = log.map_err(denied("write", path))?;
        command.stdout(log.try_clone()?).stderr(log);
    }
    credentials::raise_ambient(capabilities)?;
    let surroundings = Surroundings::of(unistd::getpid().as_raw()).map_err(io::Error::other)?;
    Ok(Admission { surroundings, notices })
}

/// Root's daemon must not lift a client's limits. Any other has none of its own to give away, and only says so.
fn enter_surroundings(surroundings: Option<&Surroundings>) -> Result<Vec<String>, Refusal> {
    // The daemon's terminal, if it has one, is no place for another user's program.
    unistd::setsid().map_err(io::Error::from)?;
    let problems = surroundings.map(Surroundings::enter).unwrap_or_default();
    let words = |problem: &dyn Display| format!("the worker cannot take on your {problem}");
    match problems.first() {
        Some(problem) if unistd::geteuid().is_root() => Err(Refusal::Forbidden(words(problem))),
        _ => {
            Ok(problems.iter().map(|problem| words(problem) + "; it keeps the daemon's").collect())
        }
    }
}

/// Returns the capabilities that it has kept for the worker. They are not in effect until the exec.
fn take_identity(identity: &Identity, may_use_ebpf: bool) -> io::Result<u64> {
    let held = credentials::own_capabilities();
    let kept = if may_use_ebpf { held & CAP_PERFMON_AND_BPF } else { 0 };
    // Nothing that the job executes may gain rights that the client could have been denied.
    prctl::set_no_new_privs()?;
    if unistd::geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
        unistd::setgroups(&identity.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setresgid(gid, gid, gid)?;
        if uid.is_root() {
            return Ok(0);
        }
        prctl::set_keepcaps(true)?;
        unistd::setresuid(uid, uid, uid)?;
    }
    credentials::set_capabilities(kept, 0)?;
    Ok(kept)
}

/// Asks the kernel, so that set-uid, non-dumpable, Yama and security modules all have their say.
fn check_traceable(pid: i32, process: &ProcessHandle) -> Result<(), Refusal> {
    // This call makes the test that ptrace's attach does, and then finds nothing at address 0.
    let nowhere = [RemoteIoVec { base: 0, len: 1 }];
    let tried = process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(&mut [0])], &nowhere);
    // That test counts the capabilities kept for the worker as the user's own. This one counts only those in effect.
    let holds_no_more = std::fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    match tried {
        _ if process.has_ended() => Err(Refusal::no_such_process(pid)),
        Ok(_) | Err(Errno::EFAULT) if holds_no_more => Ok(()),
        _ => Err(Refusal::Forbidden(format!(
            "cannot watch PID {pid}: you may not trace it. It is another user's, set-uid or \
             non-dumpable, or kernel.yama.ptrace_scope forbids attaching"
        ))),
    }
}

fn denied(action: &str, path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let text = format!("cannot {action} {}: {error}", path.display());
        match error.kind() {
            io::ErrorKind::PermissionDenied => Refusal::Forbidden(text),
            _ => Refusal::Invalid(text),
        }
    }
}
