//! Shows a folder at a second path, in a mount namespace that this process makes for itself and its children.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{AccessFlags, ForkResult, access, fork, getegid, geteuid, pivot_root};

use super::namespace_init::map_ids;

const NONE: Option<&str> = None;

/// A folder's second path. Folders that had to be made for it are removed when it is dropped.
pub(crate) struct Alias {
    path: PathBuf,
    /// The deepest first.
    made: Vec<PathBuf>,
}

fn bind(from: &Path, to: &Path) -> io::Result<()> {
    Ok(mount(Some(from), to, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

fn change(path: &Path, flags: MsFlags) -> io::Result<()> {
    Ok(mount(NONE, path, NONE, flags, NONE)?)
}

fn enter_namespace() -> io::Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let enter = || unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS);
        // The process must have one thread, and one that has been joined lingers for a moment.
        let attempts = (0..1000).map(|_| enter()).find(|outcome| {
            let is_early = *outcome == Err(Errno::EINVAL);
            std::thread::sleep(Duration::from_millis(is_early.into()));
            !is_early
        });
        attempts.unwrap_or(Err(Errno::EINVAL))?;
        map_ids("self", uid.as_raw(), gid.as_raw())?;
    }
    // New mounts of the node, such as an automounter's, still arrive; ours stay here.
    change("/".as_ref(), MsFlags::MS_REC | MsFlags::MS_SLAVE)
}

/// Whether this process could mount in a namespace. AppArmor may let it make one, in which it can then do nothing,
/// and which it cannot leave. So a child tries.
fn try_namespace() -> io::Result<()> {
    // SAFETY: the caller has no other thread at work, and the child ends by `_exit`.
    match unsafe { fork() }? {
        ForkResult::Child => {
            let errno = enter_namespace().err().map(|it| it.raw_os_error().unwrap_or(libc::EIO));
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(errno.unwrap_or(0)) }
        }
        ForkResult::Parent { child } => match waitpid(child, None)? {
            WaitStatus::Exited(_, 0) => Ok(()),
            WaitStatus::Exited(_, errno) => Err(io::Error::from_raw_os_error(errno)),
            _ => Err(Errno::EPERM.into()),
        },
    }
}

/// Covers `parent`, which this user cannot write, with a read-only likeness that also has the folder `path` in it.
/// The likeness is put together at `stage`, and shows the way to that even if `parent` cannot be listed.
fn cover(parent: &Path, path: &Path, stage: &Path) -> io::Result<()> {
    let step = |to: &Path| Some(to.strip_prefix(parent).ok()?.iter().next()?.to_owned());
    mount(Some("tmpfs"), stage, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
    change(stage, MsFlags::MS_UNBINDABLE)?;
    let listed = fs::read_dir(parent).into_iter().flatten().flatten().map(|it| it.file_name());
    for name in listed.chain(step(stage)).filter(|name| Some(name) != step(path).as_ref()) {
        let (from, to) = (parent.join(&name), stage.join(&name));
        // Other jobs' folders come and go, and some are closed to this user.
        let _ = from.symlink_metadata().and_then(|entry| match entry.file_type() {
            kind if kind.is_symlink() => symlink(from.read_link()?, &to),
            kind if kind.is_dir() => fs::create_dir(&to).and_then(|()| bind(&from, &to)),
            _ => File::create_new(&to).and_then(|_| bind(&from, &to)),
        });
    }
    fs::create_dir_all(stage.join(path.strip_prefix(parent).map_err(io::Error::other)?))?;
    change(stage, MsFlags::MS_PRIVATE)?;
    change(stage, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY)?;
    if parent != Path::new("/") {
        return Ok(mount(Some(stage), parent, NONE, MsFlags::MS_MOVE, NONE)?);
    }
    std::env::set_current_dir(stage)?;
    pivot_root(".", ".")?;
    Ok(umount2(".", MntFlags::MNT_DETACH)?)
}

impl Alias {
    /// Makes `path` lead to `folder`, whatever is there now. Both must be absolute and free of links, and `spare`
    /// a folder of this user's. No other thread may be at work.
    pub fn new(folder: &Path, path: &Path, spare: &Path) -> io::Result<Self> {
        if folder.starts_with(path) || spare.starts_with(path) || path.starts_with(folder) {
            return Err(io::Error::other("one of the two paths lies within the other"));
        }
        try_namespace()?;
        let parent = path.ancestors().skip(1).find(|it| it.is_dir()).unwrap_or("/".as_ref());
        let is_writable = access(parent, AccessFlags::W_OK).is_ok();
        let missing = path.ancestors().take_while(|it| is_writable && !it.exists());
        let alias = Self { path: path.into(), made: missing.map(PathBuf::from).collect() };
        enter_namespace()?;
        if is_writable {
            fs::create_dir_all(path)?;
        } else {
            let stage = tempfile::tempdir_in(spare)?;
            cover(parent, path, stage.path())?;
        }
        bind(folder, path).map(|()| alias)
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        if !self.made.is_empty() {
            let _ = umount2(&self.path, MntFlags::MNT_DETACH);
            self.made.iter().for_each(|folder| _ = fs::remove_dir(folder));
        }
    }
}
