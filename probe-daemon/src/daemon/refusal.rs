//! Why the daemon does not do what a request asks. Each message is written for the client's user.

use std::io;

use serde::{Deserialize, Serialize};

use super::store;

#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "code", content = "error", rename_all = "snake_case")]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    /// Also the answer about what belongs to another user.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    WrongMethod(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    TooMany(String),
    #[error("{0}")]
    NoSpace(String),
    #[error("{0}")]
    Internal(String),
}

impl Refusal {
    fn disk_full() -> Self {
        Self::NoSpace("the daemon's disk is full; delete some probes, or tell its operator".into())
    }

    pub fn no_such_process(pid: i32) -> Self {
        Self::NotFound(format!("cannot watch PID {pid}: there is no such process"))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::disk_full(),
            _ => Self::Internal(format!("the daemon failed: {error}")),
        }
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        if error.is_disk_full() {
            return Self::disk_full();
        }
        Self::Internal(format!("the daemon's database failed: {error}"))
    }
}
