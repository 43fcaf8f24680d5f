//! Binds Unix sockets to their old names.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{self, UnixAddr};

use super::SocketFile;
use super::name::Name;
use crate::files::{folder_of, path_of};
use crate::restart::paths::check_access;
use crate::restart::state::Context;
use crate::restart::state::contents::make_folders;
use crate::restart::state::open::files;

/// A way to a bound socket, which works even once its file is removed.
pub(super) struct Route {
    pub name: Name,
    _file: Option<File>,
}

impl Route {
    pub fn by(name: Name) -> Self {
        Self { name, _file: None }
    }
}

/// Whether `path` is the file of a socket that has been closed. A datagram socket can ask without being noticed.
fn is_stale(path: &Path) -> bool {
    let refuses = |file: File| {
        let connected = UnixDatagram::unbound().and_then(|socket| socket.connect(path_of(&file)));
        connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
        && files::open(path, libc::O_PATH).is_ok_and(refuses)
}

/// Binds a relative name, on a thread that has a working directory of its own.
fn bind_in(folder: &Path, name: &Name, socket: &File) -> io::Result<()> {
    let bind = || {
        unshare(CloneFlags::CLONE_FS)?;
        std::env::set_current_dir(folder).and_then(|()| name.bind(socket))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, bind)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Binds to a name that the kernel makes up.
fn bind_anywhere(socket: &File) -> io::Result<Route> {
    socket::bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
    Name::bound_to(socket).map(Route::by).ok_or(io::ErrorKind::AddrNotAvailable.into())
}

pub(super) fn bind(
    socket: &File,
    name: &Name,
    file: Option<&SocketFile>,
    context: &Context,
) -> io::Result<Route> {
    let Some((given, file)) = name.path().zip(file) else {
        return if context.trial {
            bind_anywhere(socket)
        } else {
            name.bind(socket).map(|()| Route::by(name.clone()))
        };
    };
    let folder = context.place(&file.folder);
    let path = if given.is_relative() { folder.join(given) } else { context.place(given) };
    if context.trial {
        let above =
            path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(folder_of(&path));
        file.mode.map_or(Ok(()), |_| check_access(above, libc::O_WRONLY))?;
        return bind_anywhere(socket);
    }
    match file.mode {
        // Its file had been removed, and something else has that place now.
        None if path.symlink_metadata().is_ok()
            || check_access(folder_of(&path), libc::O_WRONLY).is_err() =>
        {
            return bind_anywhere(socket);
        }
        Some(_) if is_stale(&path) => fs::remove_file(&path)?,
        _ => make_folders(&path)?,
    }
    if given.is_relative() {
        bind_in(&folder, name, socket)
    } else {
        Name::from(&*path).bind(socket)
    }?;
    let handle = files::open(&path, libc::O_PATH)?;
    match file.mode {
        Some(mode) => fs::set_permissions(&path, Permissions::from_mode(mode))?,
        None => fs::remove_file(&path)?,
    }
    Ok(Route { name: Name::from(&*path_of(&handle)), _file: Some(handle) })
}
