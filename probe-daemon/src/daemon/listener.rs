//! Claims the daemon's socket, and tells the service manager how the daemon is doing.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;
use tokio::net::UnixListener;

use super::Error;

/// Where a daemon that root starts listens.
pub const SYSTEM_SOCKET: &str = "/run/probe/probe.sock";

/// A daemon that was just killed holds its locks until the kernel has torn it down.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// The right to a socket's path. Dropping it removes the socket.
pub struct SocketClaim {
    path: PathBuf,
    _lock: File,
}

impl Drop for SocketClaim {
    fn drop(&mut self) {
        // The next daemon replaces a socket that stays.
        let _ = fs::remove_file(&self.path);
    }
}

/// Locks `lock_file` until the result is dropped or the process dies. `flag` is how a user names `guarded`.
pub fn claim(lock_file: &Path, guarded: &Path, flag: &'static str) -> Result<File, Error> {
    let mut options = File::options();
    options.create(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(lock_file).map_err(Error::at(lock_file))?;
    for _ in 0..LOCK_ATTEMPTS {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(Error::at(lock_file)(error)),
        }
    }
    Err(Error::InUse { path: guarded.into(), flag })
}

/// Listens at `path`, replacing a socket that nobody answers. Only root's daemon is open to other users.
pub fn bind(path: &Path) -> Result<(UnixListener, SocketClaim), Error> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(Error::at(folder))?;
    }
    let lock = claim(&path.with_added_extension("lock"), path, "--socket")?;
    if let Ok(existing) = path.symlink_metadata() {
        if !existing.file_type().is_socket() {
            return Err(Error::NotASocket(path.into()));
        }
        if UnixStream::connect(path).is_ok() {
            return Err(Error::InUse { path: path.into(), flag: "--socket" });
        }
        fs::remove_file(path).map_err(Error::at(path))?;
    }
    // The umask sets the mode as the socket is made; a later chmod could be led through a link.
    let before = umask(Mode::from_bits_truncate(if geteuid().is_root() { 0o111 } else { 0o177 }));
    let listener = UnixListener::bind(path);
    umask(before);
    Ok((listener.map_err(Error::at(path))?, SocketClaim { path: path.into(), _lock: lock }))
}

/// Sends `state` by systemd's notification protocol, if the daemon runs under it.
pub fn tell_service_manager(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&name),
    };
    let send = |address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address);
    if let Err(error) = address.and_then(send) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}
