//! Tells which of the terminals, pipes and sockets that lead out of a job are its standard streams, and which is which.
//!
//! Their numbers do not say: while a shell redirects a stream, it keeps the original under another.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, RawFd};

use nix::unistd::Pid;

use super::save::Within;
use super::survey::{Held, Survey};
use super::{Description, is_writable};
use crate::restart::error::{Doing, Result};
use crate::restart::marker::Marker;
use crate::restart::paths::FileId;
use crate::restart::proc;
use crate::restart::state::descriptors::Descriptor;
use crate::sys::namespace_init::is_keeper;
use crate::sys::open_files::same_description;

/// While a shell redirects a standard stream, it keeps the original from this number up.
const SHELL_SAVES_FROM: RawFd = 10;
const NAMES: [&str; 3] = ["input", "output", "error"];
/// The order in which a stream is taken to be each of the three.
const LIKELIEST: [usize; 3] = [1, 2, 0];

/// This process's own stream of that number.
pub(super) fn own(number: usize) -> Result<File> {
    let stream = match number {
        0 => std::io::stdin().as_fd().try_clone_to_owned(),
        1 => std::io::stdout().as_fd().try_clone_to_owned(),
        _ => std::io::stderr().as_fd().try_clone_to_owned(),
    };
    stream.map(File::from).doing("pass a standard stream to the job")
}

/// The streams that the job was started with, as far as `cr_run` has noted them or its launcher still has them.
fn launched_with(root: Pid) -> [FileId; 3] {
    let parent = |&pid: &Pid| proc::stat(pid).ok().map(|stat| Pid::from_raw(stat.ppid));
    let launcher = std::iter::successors(parent(&root), parent).find(|&pid| !is_keeper(pid));
    let marked = Marker::of(root).filter(|marker| marker.is_of(root));
    marked.map_or_else(|| launcher.map(proc::streams).unwrap_or_default(), |marker| marker.streams)
}

fn can_be(held: &Held, number: usize) -> bool {
    if number == 0 {
        held.flags & libc::O_ACCMODE != libc::O_WRONLY
    } else {
        is_writable(held.flags)
    }
}

/// The holder's parent, or this process, has the same description under the same number.
fn is_inherited(held: &Held) -> bool {
    let parent = proc::stat(held.pid).map_or(Pid::this(), |stat| Pid::from_raw(stat.ppid));
    let shares = |other| same_description((held.pid, held.fd), (other, held.fd)).unwrap_or(false);
    [parent, Pid::this()].into_iter().any(shares)
}

fn is_shell(pid: Pid) -> bool {
    proc::link(pid, "exe").is_ok_and(|program| program.as_encoded_bytes().ends_with(b"sh"))
}

/// The stream that each descriptor stands for, by its description and its number.
pub(super) struct Streams(HashMap<(usize, RawFd), usize>);

struct Finder<'a> {
    survey: &'a Survey,
    within: &'a [Within],
    launched: [FileId; 3],
    /// What the first process has as its standard streams, where they lead out of the job.
    of_root: [Option<FileId>; 3],
    /// The streams that were found set aside. What has their numbers now is only standing in.
    set_aside: HashMap<usize, FileId>,
}

impl Finder<'_> {
    fn outside<'t>(&self, table: &'t [Descriptor]) -> impl Iterator<Item = &'t Descriptor> {
        table.iter().filter(|descriptor| self.within[descriptor.description].is_err())
    }

    fn slots(&self, table: &[Descriptor]) -> [Option<FileId>; 3] {
        let at =
            |fd| self.outside(&table[..table.len().min(3)]).find(|descriptor| descriptor.fd == fd);
        [0, 1, 2].map(|fd| at(fd).map(|descriptor| self.survey.held[descriptor.description].id()))
    }

    /// The streams that something is known to be, likeliest first.
    fn known_as(&self, held: &Held) -> Vec<usize> {
        let id = held.id();
        let is = |&number: &usize| {
            let holder = self.set_aside.get(&number).copied().or(self.of_root[number]);
            can_be(held, number) && (holder == Some(id) || self.launched[number] == id)
        };
        LIKELIEST.into_iter().filter(is).collect()
    }

    /// For a descriptor above the standard three. `vacant` are the numbers that its process has redirected.
    fn of_copy(
        &mut self,
        descriptor: &Descriptor,
        vacant: &[usize],
        warnings: &mut Vec<String>,
    ) -> Option<usize> {
        let held = &self.survey.held[descriptor.description];
        let is_saved_by_shell = descriptor.close_on_exec && descriptor.fd >= SHELL_SAVES_FROM;
        let known = self.known_as(held);
        let is_terminal = !held.is_pipe() && !held.is_socket();
        let fits =
            |number: &usize| can_be(held, *number) && (known.is_empty() || known.contains(number));
        let first_vacant = vacant.iter().copied().find(fits);
        let number = if !known.is_empty() {
            first_vacant.unwrap_or(known[0])
        } else if is_terminal {
            usize::from(is_writable(held.flags))
        } else if let Some(number) = held.standard {
            number
        } else if is_saved_by_shell && held.is_pipe()
            || is_shell(held.pid) && first_vacant.is_some() && !is_inherited(held)
        {
            // With none vacant, one stream has been redirected to the other, as by `2>&1`.
            let number = first_vacant.unwrap_or(if is_writable(held.flags) { 2 } else { 0 });
            if !is_saved_by_shell || vacant.iter().copied().filter(fits).count() != 1 {
                warnings.push(format!(
                    "descriptor {} of PID {} is taken to be the job's standard {}; a job that is started \
                     under cr_run needs no such guess",
                    descriptor.fd, held.pid, NAMES[number]
                ));
            }
            number
        } else {
            return None;
        };
        if !self.of_root.contains(&Some(held.id())) && !is_terminal {
            self.set_aside.entry(number).or_insert(held.id());
        }
        Some(number)
    }
}

impl Streams {
    pub fn find(
        survey: &Survey,
        within: &[Within],
        pids: &[Pid],
        tables: &[Vec<Descriptor>],
        warnings: &mut Vec<String>,
    ) -> Self {
        let (launched, set_aside) = (launched_with(pids[0]), HashMap::new());
        let mut finder = Finder { survey, within, launched, of_root: [None; 3], set_aside };
        finder.of_root = finder.slots(&tables[0]);
        let (mut streams, mut seen) = (HashMap::new(), HashSet::new());
        for table in tables {
            let slots = finder.slots(table);
            let mut vacant: Vec<usize> =
                LIKELIEST.into_iter().filter(|&it| slots[it].is_none()).collect();
            let (standard, copies): (Vec<_>, Vec<_>) =
                finder.outside(table).partition(|descriptor| descriptor.fd <= libc::STDERR_FILENO);
            for descriptor in copies.into_iter().chain(standard) {
                let (key, held) =
                    ((descriptor.description, descriptor.fd), &survey.held[descriptor.description]);
                if !seen.insert(key) {
                    continue;
                }
                let number = if descriptor.fd > libc::STDERR_FILENO {
                    finder.of_copy(descriptor, &vacant, warnings)
                } else {
                    let (known, own) = (finder.known_as(held), descriptor.fd as usize);
                    known.first().copied().filter(|_| !known.contains(&own)).or(Some(own))
                };
                vacant.retain(|&other| Some(other) != number);
                streams.extend(number.map(|number| (key, number)));
            }
        }
        Self(streams)
    }

    /// What a description that leads out of the job is, if it is a stream or its launcher merely leaked it.
    pub fn description(&self, index: usize, held: &Held) -> Option<Description> {
        let number = self.0.get(&(index, held.fd)).copied().or(held.standard);
        let is_stray = || held.fd >= SHELL_SAVES_FROM && is_inherited(held);
        number
            .map(Description::Stream)
            .or_else(|| is_stray().then_some(Description::Stray(held.fd)))
    }

    /// On a terminal, all three streams are one description. The restart's may be three, so each gets its own.
    pub fn part(&self, descriptions: &mut Vec<Description>, tables: &mut [Vec<Descriptor>]) {
        let mut added = HashMap::new();
        for descriptor in tables.iter_mut().flatten() {
            if let Some(&number) = self.0.get(&(descriptor.description, descriptor.fd))
                && !matches!(descriptions[descriptor.description], Description::Stream(it) if it == number)
            {
                descriptor.description = *added.entry(number).or_insert_with(|| {
                    descriptions.push(Description::Stream(number));
                    descriptions.len() - 1
                });
            }
        }
    }
}
