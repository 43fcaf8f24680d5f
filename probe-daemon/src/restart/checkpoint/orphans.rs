//! Finds the processes that a job has started, and whose parents have ended.
//!
//! The kernel hands such a process to init or to a subreaper, and keeps no record of where it came from.
//! So it is known by what it still shares with the job.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::unistd::Pid;

use crate::restart::error::Result;
use crate::restart::marker::Marker;
use crate::restart::paths::FileId;
use crate::restart::proc::{self, Stat};
use crate::restart::state::open::Links;
use crate::sys::open_files::same_description;

/// The processes that are older than a job, and so need no second look.
#[derive(Default)]
pub struct Elders(HashSet<Pid>);

impl Elders {
    pub fn of(root: Pid) -> Self {
        let mut elders = Self::default();
        let _ = elders.others(root);
        elders
    }

    /// The living processes that are not older than `root`.
    fn others(&mut self, root: Pid) -> Result<Vec<(Pid, Stat)>> {
        let (started, mut others) = (proc::stat(root)?.starttime, Vec::new());
        for pid in proc::numbers_in("/proc")?.into_iter().map(Pid::from_raw) {
            match (!self.0.contains(&pid)).then(|| proc::stat(pid)) {
                Some(Ok(stat)) if stat.starttime < started => _ = self.0.insert(pid),
                Some(Ok(stat)) if stat.state != 'Z' => others.push((pid, stat)),
                _ => {}
            }
        }
        Ok(others)
    }
}

/// Whether it is a frozen copy that another Probe has made of some process.
pub fn is_snapshot(pid: Pid) -> bool {
    let blockable = !(1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1));
    proc::status(pid)
        .is_ok_and(|it| it.number("TracerPid", 10) != 0 && it.number("SigBlk", 16) == blockable)
}

/// A descriptor of a pipe, a socket or a regular file.
struct OpenFile {
    holder: (Pid, i32),
    id: FileId,
    is_anonymous_pipe: bool,
    writes: bool,
}

/// `None` if this user may not look.
fn open_files(pid: Pid) -> Option<Vec<OpenFile>> {
    let open_file = |fd| {
        let link = proc::descriptor(pid, fd);
        let (file, kind) = link.metadata().ok().map(|it| (FileId::of(&it), it.file_type()))?;
        (kind.is_file() || kind.is_fifo() || kind.is_socket()).then(|| OpenFile {
            holder: (pid, fd),
            id: file,
            is_anonymous_pipe: kind.is_fifo() && link.read_link().is_ok_and(|it| it.is_relative()),
            writes: link.symlink_metadata().is_ok_and(|it| it.mode() & libc::S_IWUSR != 0),
        })
    };
    Some(
        proc::numbers_in(&format!("/proc/{pid}/fd"))
            .ok()?
            .into_iter()
            .filter_map(open_file)
            .collect(),
    )
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kinship {
    None,
    /// Its launcher may as well have started it.
    Possible,
    Certain,
}

struct Job<'a> {
    pids: &'a HashSet<Pid>,
    root: Pid,
    launcher: Pid,
    /// The root's session and group, and those that have been founded within the job.
    ties: [Pid; 2],
    founded: [HashSet<Pid>; 2],
    files: HashMap<FileId, Vec<OpenFile>>,
    /// What the launcher holds, if that can be seen.
    of_launcher: Option<HashSet<FileId>>,
    streams: [FileId; 3],
}

fn ties(stat: &Stat) -> [Pid; 2] {
    [stat.session, stat.pgrp].map(Pid::from_raw)
}

impl<'a> Job<'a> {
    fn new(root: Pid, pids: &'a HashSet<Pid>) -> Result<Self> {
        let stat = proc::stat(root)?;
        let (launcher, own) = (Pid::from_raw(stat.ppid), ties(&stat));
        let all: Vec<_> =
            pids.iter().filter_map(|&pid| proc::stat(pid).ok()).map(|stat| ties(&stat)).collect();
        let founded = [0, 1].map(|tie| {
            all.iter().map(|it| it[tie]).filter(|id| *id != own[tie] || pids.contains(id)).collect()
        });
        let mut files: HashMap<FileId, Vec<OpenFile>> = HashMap::new();
        for file in pids.iter().filter_map(|&pid| open_files(pid)).flatten() {
            files.entry(file.id).or_default().push(file);
        }
        Ok(Self {
            pids,
            root,
            launcher,
            ties: own,
            founded,
            files,
            of_launcher: open_files(launcher)
                .map(|files| files.iter().map(|file| file.id).collect()),
            streams: proc::streams(root),
        })
    }

    /// To take a stranger for the job's own would get it killed. And anything that the root holds may have come
    /// from its launcher, who may have given it to others too.
    fn by_file(&self, theirs: &OpenFile, is_sibling: bool, is_beside: bool) -> Kinship {
        let Some(ours) = self.files.get(&theirs.id) else { return Kinship::None };
        let launcher_holds = self.of_launcher.as_ref().map(|files| files.contains(&theirs.id));
        let root_holds = ours.iter().any(|file| file.holder.0 == self.root);
        if theirs.is_anonymous_pipe
            && launcher_holds != Some(true)
            && !self.streams.contains(&theirs.id)
        {
            let is_other_end = ours.iter().all(|file| file.writes != theirs.writes);
            let feeds_job = theirs.writes && ours.iter().any(|file| !file.writes);
            if (!root_holds && (!is_sibling || feeds_job)) || (is_other_end && !is_sibling) {
                return Kinship::Certain;
            }
        }
        let is_same =
            |file: &OpenFile| same_description(theirs.holder, file.holder).unwrap_or(false);
        match !is_sibling && is_beside && ours.iter().any(is_same) {
            true if launcher_holds == Some(false) && !theirs.is_anonymous_pipe => Kinship::Certain,
            true => Kinship::Possible,
            false => Kinship::None,
        }
    }

    fn kinship(&self, pid: Pid, stat: &Stat, links: &mut Links) -> Kinship {
        // A shell puts the other commands of the job's pipeline in its group, and connects them to its streams.
        let (is_sibling, [session, group]) =
            (Pid::from_raw(stat.ppid) == self.launcher, ties(stat));
        let is_marked = |marker: Marker| {
            self.pids.contains(&marker.process.0) && marker.is_of(marker.process.0)
        };
        if self.founded[0].contains(&session)
            || self.founded[1].contains(&group) && !(is_sibling && group == self.ties[1])
            || Marker::of(pid).is_some_and(is_marked)
        {
            return Kinship::Certain;
        }
        let is_beside = [session, group] == self.ties;
        let theirs = open_files(pid).unwrap_or_default();
        let by_files = theirs
            .iter()
            .map(|file| self.by_file(file, is_sibling, is_beside))
            .max()
            .unwrap_or(Kinship::None);
        if is_beside && !is_sibling {
            let theirs = links.of(pid);
            if !theirs.is_empty()
                && self.pids.iter().any(|&member| !links.of(member).is_disjoint(&theirs))
            {
                return Kinship::Certain;
            }
        }
        // Under `cr_run`, the job's own processes have its mark unless they have cleared their environment.
        let is_run_marked = Marker::of(self.root).is_some_and(|marker| marker.is_of(self.root));
        if by_files == Kinship::Possible && is_run_marked { Kinship::None } else { by_files }
    }
}

/// The orphans of the job whose first process is `root`, and whose processes so far are `pids`.
/// Those that may or may not be its own are put in `uncertain`.
pub fn find(
    root: Pid,
    pids: &HashSet<Pid>,
    elders: &mut Elders,
    uncertain: &mut Vec<Pid>,
) -> Result<Vec<Pid>> {
    let parent = |&pid: &Pid| proc::stat(pid).ok().map(|stat| Pid::from_raw(stat.ppid));
    let reapers: HashSet<Pid> =
        std::iter::successors(parent(&root), parent).chain([Pid::from_raw(1)]).collect();
    let mut candidates = elders.others(root)?;
    candidates.retain(|(pid, stat)| {
        !pids.contains(pid)
            && !reapers.contains(pid)
            && *pid != Pid::this()
            && reapers.contains(&Pid::from_raw(stat.ppid))
    });
    // Only the job's user, or root, may look at what they hold.
    candidates.retain(|&(pid, _)| proc::link(pid, "cwd").is_ok() && !is_snapshot(pid));
    uncertain.clear();
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let (job, mut links, mut orphans) = (Job::new(root, pids)?, Links::default(), Vec::new());
    for (pid, stat) in candidates {
        match job.kinship(pid, &stat, &mut links) {
            Kinship::Certain => orphans.push(pid),
            Kinship::Possible => uncertain.push(pid),
            Kinship::None => {}
        }
    }
    Ok(orphans)
}
