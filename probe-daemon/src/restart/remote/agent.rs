//! A child of this process that makes system calls in one of a job's namespaces, which a process with threads cannot enter.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::{Channel, EmptyTask, attempt, call};
use crate::restart::error::{Doing, Result};
use crate::restart::proc;
use crate::sys::launch::fork_held;
use crate::sys::sockets;

pub struct Agent {
    pub task: EmptyTask,
    /// It is dropped after the task has been killed.
    _child: Child,
}

struct Child(Pid);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = waitpid(self.0, None);
    }
}

impl Agent {
    /// Starts one in the namespace of this `kind` that `pid` is in.
    pub fn start(pid: Pid, kind: &str) -> Result<Self> {
        let (sender, receiver) = UnixDatagram::pair().doing("make a pair of sockets")?;
        let channel = Channel { sender: sender.into(), fd: receiver.as_raw_fd() };
        // The child waits at its gate, and would end at once if that opened.
        let (child, gate) = fork_held(&[c"/".into()], &[]).doing("start a process")?;
        let task = EmptyTask::seize(child, Some(channel));
        drop(gate);
        let child = Child(child);
        let mut agent = Self { task: task?, _child: child };
        if !proc::shares_namespace(pid, Pid::this(), kind) {
            let task = &mut agent.task;
            let path = task.put_text(format!("/proc/{pid}/ns/{kind}"))?;
            let wanted = call!(task, SYS_open, path, libc::O_RDONLY);
            // Without root, the right to enter comes with the user namespace that owns it.
            if let Ok(owner) = attempt!(task, SYS_ioctl, wanted, libc::NS_GET_USERNS) {
                let _ = attempt!(task, SYS_setns, owner, 0);
            }
            attempt!(task, SYS_setns, wanted, 0)
                .doing(format_args!("enter the job's {kind} namespace"))?;
        }
        Ok(agent)
    }

    /// A socket of this domain, type and protocol, in the network namespace of `pid`.
    pub fn socket_beside(pid: Pid, kind: [i32; 3]) -> Result<File> {
        if proc::shares_namespace(pid, Pid::this(), "net") {
            return sockets::new(kind).doing("make a socket");
        }
        let task = &mut Self::start(pid, "net")?.task;
        let fd = call!(task, SYS_socket, kind[0], kind[1], kind[2]);
        task.take_file(fd)
    }
}
