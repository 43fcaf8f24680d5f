//! inotify instances. The kernel names a watched file only by its inode, so a path to it is searched for.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use nix::sys::inotify::{self, AddWatchFlags, InitFlags};
use serde::{Deserialize, Serialize};

use super::survey::Held;
use super::with_flags;
use crate::restart::error::{Doing, Result};
use crate::restart::paths::FileId;
use crate::restart::proc;
use crate::restart::state::Context;
use crate::restart::state::contents::FileIndex;
use crate::sys::open_files::unread_bytes;

/// The events that reading a file for the image would cause.
const OF_READING: u64 = (libc::IN_ACCESS | libc::IN_OPEN | libc::IN_CLOSE_NOWRITE) as u64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Inotify {
    /// In the order of their numbers.
    watches: Vec<Watch>,
    flags: i32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Watch {
    number: u64,
    mask: u32,
    /// `None` for a file that has been removed, and is still open.
    path: Option<OsString>,
}

/// The number, file and mask of each watch, from lines such as `inotify wd:1 ino:61af sdev:800001 mask:2 …`.
fn listed(held: &Held) -> impl Iterator<Item = (u64, FileId, u64)> {
    held.info.0.lines().filter_map(|line| {
        let words = line.strip_prefix("inotify ")?.split(' ');
        let hex = |key| {
            u64::from_str_radix(words.clone().find_map(|word| word.strip_prefix(key))?, 16).ok()
        };
        let device = libc::makedev((hex("sdev:")? >> 20) as u32, (hex("sdev:")? & 0xfffff) as u32);
        Some((hex("wd:")?, FileId { device, inode: hex("ino:")? }, hex("mask:")?))
    })
}

pub(super) fn watched_for_reading(held: &Held) -> impl Iterator<Item = FileId> {
    listed(held).filter(|(.., mask)| mask & OF_READING != 0).map(|(_, file, _)| file)
}

impl Inotify {
    pub(super) fn save(held: &Held, index: &mut FileIndex) -> Result<Self> {
        if unread_bytes(&held.borrow()?).doing("examine an inotify instance")? > 0 {
            return Err(held.busy("an inotify instance with events that the job has yet to read"));
        }
        // What a program watches is often named on its command line.
        let (words, folder) = (proc::text(held.pid, "cmdline")?, proc::link(held.pid, "cwd")?);
        for word in words.split('\0').skip(1).filter(|word| word.contains('/')) {
            let path = std::path::Path::new(&folder).join(word);
            path.parent().into_iter().for_each(|above| index.note_folder(above));
        }
        let mut watches = Vec::new();
        for (number, file, mask) in listed(held) {
            let is_open = index.descriptor(file).is_some();
            let path =
                if is_open { index.names(file).first().cloned() } else { index.search(file) };
            if path.is_none() && !is_open {
                return Err(
                    held.refusal("an inotify instance that watches a file which Probe cannot find")
                );
            }
            watches.push(Watch { number, mask: mask as u32, path: path.map(OsString::from) });
        }
        watches.sort_by_key(|watch| watch.number);
        Ok(Self { watches, flags: held.flags })
    }

    pub(super) fn restore(&self, context: &Context) -> Result<File> {
        let instance =
            inotify::Inotify::init(InitFlags::IN_CLOEXEC).doing("make an inotify instance")?;
        let mut next = 1;
        for Watch { number, mask, path } in &self.watches {
            let Some(path) =
                path.as_ref().map(|path| context.place(path)).filter(|it| !context.would_make(it))
            else {
                continue;
            };
            let flags = AddWatchFlags::from_bits_retain(*mask) | AddWatchFlags::IN_DONT_FOLLOW;
            let action = format_args!("watch {} (if it has moved, use --relocate)", path.display());
            // The kernel counts watches upwards, so the ones before are made and removed.
            for _ in next..*number {
                instance
                    .add_watch(&path, flags)
                    .and_then(|watch| instance.rm_watch(watch))
                    .doing(action)?;
            }
            instance.add_watch(&path, flags).doing(action)?;
            next = number + 1;
        }
        with_flags(
            instance.as_fd().try_clone_to_owned().doing("make an inotify instance")?,
            self.flags,
        )
    }
}

/// Takes out the events that the restart itself has caused.
pub(super) fn discard_events(mut instance: &File) -> Result<()> {
    let mut events = vec![0; unread_bytes(instance).doing("examine an inotify instance")?];
    instance.read_exact(&mut events).doing("empty an inotify instance")
}
