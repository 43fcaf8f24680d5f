//! Reads `/proc` as bytes, since the names of programs and files need not be text.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::Pid;
use procfs::FromRead;
pub use procfs::process::Stat;

use super::error::{Doing, Result};
use super::paths::FileId;
pub(crate) use crate::sys::fields::Fields;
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

pub fn status(tid: Pid) -> Result<Fields> {
    text(tid, "status").map(Fields)
}

/// A thread's own `stat`, which takes no walk over the other threads.
pub fn stat(tid: Pid) -> Result<Stat> {
    let stat = Stat::from_read(text(tid, &format!("task/{tid}/stat"))?.as_bytes());
    stat.map_err(io::Error::other).doing(format_args!("understand /proc/{tid}/stat"))
}
