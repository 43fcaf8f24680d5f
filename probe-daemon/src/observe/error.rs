//! Why a program cannot be started or watched.

use std::io;

use nix::unistd::{Pid, Uid};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no command was given; put one after `--`")]
    NoCommand,
    #[error("cannot run {program}: {cause}")]
    Launch { program: String, cause: String },
    #[error("cannot watch PID {pid}: {why}")]
    Refused { pid: Pid, why: Refusal },
    #[error("{variable} is `{value}`; it can be {choices}")]
    Setting { variable: &'static str, value: String, choices: &'static str },
    #[error("cannot sample by {tier}: {cause}; `probe doctor` says what this machine allows")]
    Sampling { tier: super::Tier, cause: String },
    #[error(
        "this machine has no instruction counter that counts; give the interval as a time, such as 50ms"
    )]
    NoCounter,
    #[error(
        "nothing was sampled in the program's {user_seconds:.2} s of user CPU time: it ended too soon, only waited, or is set-uid"
    )]
    NoSamples { user_seconds: f64 },
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error("cannot {what}: {cause}")]
    System { what: &'static str, cause: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such process")]
    Missing,
    #[error("it is a thread; watch its process, PID {0}")]
    Thread(Pid),
    #[error("it is a kernel thread, which runs no program")]
    KernelThread,
    #[error("it has already ended, and is a zombie")]
    Zombie,
    #[error("it is Probe itself")]
    Ourselves,
    #[error("it is already traced by {name} (PID {pid}); detach that first")]
    Traced { name: String, pid: Pid },
    #[error("it belongs to another user (uid {0}); run Probe as that user or as root")]
    Foreign(Uid),
    #[error("it is set-uid, has capabilities or is not dumpable; run Probe as root")]
    Protected,
}

impl Error {
    pub(super) fn system<E: Into<io::Error>>(what: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { what, cause: cause.into() }
    }
}
