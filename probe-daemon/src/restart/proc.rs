//! Reads `/proc` as bytes, since the names of programs and files need not be text.

use std::ffi::OsString;
use std::fs;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::error::{Doing, Result};
use super::paths::FileId;
use crate::sys::ptrace::{PtraceError, threads_of};

pub fn read(pid: Pid, name: &str) -> Result<Vec<u8>> {
    match fs::read(format!("/proc/{pid}/{name}")) {
        Err(_) if !fs::exists(format!("/proc/{pid}")).unwrap_or(true) => {
            Err(PtraceError::Gone(pid).into())
        }
        result => result.doing(format_args!("read /proc/{pid}/{name}")),
    }
}

pub fn text(pid: Pid, name: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(pid, name)?).into_owned())
}

pub fn link(pid: Pid, name: &str) -> Result<OsString> {
    let path = format!("/proc/{pid}/{name}");
    Ok(fs::read_link(&path).doing(format_args!("read {path}"))?.into())
}

/// The path by which this process reaches what `pid` calls `path`.
pub fn in_root(pid: Pid, path: impl AsRef<Path>) -> PathBuf {
    let mut whole = OsString::from(format!("/proc/{pid}/root"));
    whole.push(path.as_ref());
    whole.into()
}

pub fn descriptor(pid: Pid, fd: RawFd) -> PathBuf {
    format!("/proc/{pid}/fd/{fd}").into()
}

/// What a process's three standard streams are. One that cannot be seen is all zeros.
pub fn streams(pid: Pid) -> [FileId; 3] {
    [0, 1, 2].map(|fd| descriptor(pid, fd).metadata().map(|it| FileId::of(&it)).unwrap_or_default())
}

/// A variable of the environment that a process started with.
pub fn variable(pid: Pid, name: &str) -> Option<OsString> {
    let environment = read(pid, "environ").ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    value.map(|value| OsString::from_vec(value.into()))
}

pub fn shares_namespace(a: Pid, b: Pid, kind: &str) -> bool {
    let [a, b] = [a, b].map(|pid| link(pid, &format!("ns/{kind}")).ok());
    a == b
}

pub fn name(tid: Pid) -> Result<OsString> {
    let mut name = read(tid, "comm")?;
    name.pop();
    Ok(OsString::from_vec(name))
}

/// The children of every thread, each thread's oldest first.
pub fn children(pid: Pid) -> Result<Vec<Pid>> {
    let mut children = Vec::new();
    for tid in threads_of(pid)? {
        let list = text(pid, &format!("task/{tid}/children")).unwrap_or_default();
        children
            .extend(list.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw));
    }
    Ok(children)
}

/// The entries of a folder whose names are numbers, in order.
pub fn numbers_in(folder: &str) -> Result<Vec<i32>> {
    let entries = fs::read_dir(folder).doing(format_args!("list {folder}"))?;
    let mut numbers: Vec<i32> =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Lines of the form `key: value`, as in `status` and `fdinfo`. A number that is missing reads as 0.
pub struct Fields(pub String);

impl Fields {
    pub fn status(tid: Pid) -> Result<Self> {
        text(tid, "status").map(Self)
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let value = move |line: &'a str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim());
        self.0.lines().filter_map(value)
    }

    pub fn get<'a>(&'a self, key: &'a str) -> &'a str {
        self.all(key).next().unwrap_or_default()
    }

    pub fn number(&self, key: &str, radix: u32) -> u64 {
        let word = self.get(key).split_whitespace().next().unwrap_or_default();
        u64::from_str_radix(word, radix).unwrap_or(0)
    }

    /// An id in each of the nested PID namespaces, ours first.
    pub fn ids(&self, key: &str) -> Vec<i32> {
        self.get(key).split_whitespace().filter_map(|id| id.parse().ok()).collect()
    }

    /// An id as the process itself sees it.
    pub fn own_id(&self, key: &str) -> i32 {
        self.ids(key).last().copied().unwrap_or(0)
    }
}

/// The fields of `stat`, by their numbers in proc(5).
pub struct Stat(Vec<String>);

impl Stat {
    pub const PARENT: usize = 4;
    pub const GROUP: usize = 5;
    pub const SESSION: usize = 6;
    pub const TERMINAL: usize = 7;
    pub const FOREGROUND_GROUP: usize = 8;
    pub const NICE: usize = 19;
    pub const THREADS: usize = 20;
    pub const START_TIME: usize = 22;
    pub const EXIT_SIGNAL: usize = 38;
    pub const REAL_TIME_PRIORITY: usize = 40;
    pub const POLICY: usize = 41;
    pub const EXIT_STATUS: usize = 52;
    const FIRST: usize = 3;

    pub fn of(pid: Pid) -> Result<Self> {
        let text = text(pid, &format!("task/{pid}/stat"))?;
        let after_name = text.rsplit_once(')').unwrap_or_default().1;
        Ok(Self(after_name.split_whitespace().map(String::from).collect()))
    }

    pub fn get(&self, field: usize) -> i64 {
        self.0.get(field - Self::FIRST).and_then(|word| word.parse().ok()).unwrap_or(0)
    }

    pub fn pid(&self, field: usize) -> Pid {
        Pid::from_raw(self.get(field) as i32)
    }

    pub fn is_suspended(&self) -> bool {
        self.0.first().is_some_and(|state| state == "T")
    }

    pub fn is_traced_and_stopped(&self) -> bool {
        self.0.first().is_some_and(|state| state == "t")
    }

    pub fn is_running(&self) -> bool {
        self.0.first().is_some_and(|state| state == "R")
    }

    pub fn is_zombie(&self) -> bool {
        self.0.first().is_some_and(|state| state == "Z")
    }
}
