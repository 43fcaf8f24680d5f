//! Decides which process a restart clones each from, so that what they shared is shared again.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use crate::model::{Address, PAGE_BYTES, PAGE_SIZE};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::ids::Ids;
use crate::restart::job::Member;
use crate::restart::proc;
use crate::restart::state::identity::{Cloning, Role};
use crate::restart::state::layout::Layout;
use crate::sys::open_files::compare_resource;
use crate::sys::ptrace::RemoteMemory;

/// So many pages are compared to choose between two templates.
const SAMPLES: u64 = 32;

/// For each process, an earlier one whose descriptor table or working directory it shares: its parent, if that does.
pub fn find_sharing(pids: &[Pid], ids: &Ids) -> Result<Vec<Cloning>> {
    // The last process seen with each table or directory, in the kernel's order.
    let mut classes = [libc::CLONE_FILES, libc::CLONE_FS].map(|flag| (flag, Vec::<Pid>::new()));
    let cloning = |&pid: &Pid| {
        let stat = proc::stat(pid)?;
        let (parent, signal) = (Pid::from_raw(stat.ppid), stat.exit_signal.unwrap_or(0));
        let mut cloning = Cloning {
            exit_signal: Some(signal).filter(|&it| it != libc::SIGCHLD),
            ..Cloning::default()
        };
        for (flag, class) in &mut classes {
            let order =
                |other: Pid| compare_resource(*flag, other, pid).doing("compare two processes");
            let place =
                class.partition_point(|&other| order(other).is_ok_and(|order| order.is_lt()));
            if place == class.len() || order(class[place])?.is_ne() {
                class.insert(place, pid);
                continue;
            }
            let last = std::mem::replace(&mut class[place], pid);
            let is_of_parent = ids.of_task(parent).is_some() && order(parent)?.is_eq();
            let source = ids.of_task(if is_of_parent { parent } else { last });
            if cloning.source.is_some_and(|other| Some(other) != source) {
                return Err(JobError::unsupported(
                    pid,
                    "it shares its descriptors with one process and its working directory with another",
                ));
            }
            (cloning.source, cloning.shared) = (source, cloning.shared | *flag);
        }
        Ok(cloning)
    };
    pids.iter().map(cloning).collect()
}

/// Pages spread evenly over the mappings, by how much each holds.
fn samples(layout: &Layout) -> Vec<Address> {
    let total: u64 = layout.mappings.iter().map(|mapping| mapping.anonymous_bytes).sum();
    let spread =
        layout.mappings.iter().filter(|mapping| mapping.backing.is_private()).flat_map(|mapping| {
            let count = (mapping.anonymous_bytes * SAMPLES + total / 2) / total.max(1);
            (0..count).map(move |nth| {
                (mapping.span.start
                    + mapping.span.len() / count * nth
                    + mapping.span.len() / count / 2)
                    .page()
                    .address()
            })
        });
    spread.collect()
}

/// Of the `candidates`, the one that has the most pages in common with `pid`, and of equals the first.
fn closest(pid: Pid, layout: &Layout, candidates: &[(usize, Pid)]) -> Option<usize> {
    if candidates.len() < 2 {
        return candidates.first().map(|only| only.0);
    }
    let addresses = samples(layout);
    let pages = |pid| {
        let (memory, mut pages) = (RemoteMemory::open(pid), vec![0; addresses.len() * PAGE_SIZE]);
        let spans: Vec<_> =
            addresses.iter().map(|&address| crate::model::Span::at(address, PAGE_BYTES)).collect();
        memory.iter().for_each(|memory| memory.read_shared_runs(&spans, &mut pages));
        pages
    };
    let own = pages(pid);
    let differences = |other| {
        pages(other).chunks(PAGE_SIZE).zip(own.chunks(PAGE_SIZE)).filter(|(a, b)| a != b).count()
    };
    candidates.iter().min_by_key(|candidate| differences(candidate.1)).map(|best| best.0)
}

/// Gives each process that was forked, and has run no other program since, a template: its parent or the sibling before it.
/// `pids` are those of the living members.
pub fn choose_templates(members: &mut [Member], pids: &[Pid]) -> Result<()> {
    let living: Vec<(usize, Pid)> = (0..members.len())
        .filter(|&at| members[at].process().is_some())
        .zip(pids.iter().copied())
        .collect();
    let by_id: HashMap<i32, (usize, Pid)> =
        living.iter().map(|&it| (members[it.0].identity.pid, it)).collect();
    let origin = |member: &Member| {
        member.process().map(|process| (process.layout.origin(), process.attributes.program_file))
    };
    let parents: HashSet<i32> = members.iter().map(|member| member.identity.parent).collect();
    // The last process of each origin: among the children of each parent, and among all.
    let mut last = HashMap::new();
    for &(index, pid) in &living {
        let (earlier, [member, ..]) = members.split_at_mut(index) else { continue };
        let (identity, cloning, own) = (member.identity, member.cloning, origin(member));
        let parent = Some(identity.parent).filter(|_| identity.role == Role::Child);
        let sibling = last.insert((own, parent), (index, pid));
        last.insert((own, None), (index, pid));
        let forced = cloning
            .source
            .or(parent.filter(|_| cloning.exit_signal.is_some()))
            .and_then(|id| by_id.get(&id).copied());
        let mut candidates: Vec<_> = match forced {
            Some(forced) => vec![forced],
            None => {
                parent.and_then(|id| by_id.get(&id).copied()).into_iter().chain(sibling).collect()
            }
        };
        candidates.retain(|&(other, _)| {
            let theirs = earlier[other].identity;
            let can_give = identity.role == Role::Orphan
                || Some(theirs.pid) == parent
                || (Some(theirs.parent) == parent && theirs.role == Role::Child);
            // A leader's children may need it to start in the session of its parent.
            let in_session = identity.session == theirs.session
                || identity.session == identity.pid
                    && (Some(theirs.pid) == parent || !parents.contains(&identity.pid));
            can_give
                && in_session
                && origin(&earlier[other]) == own
                && (forced.is_some() || earlier[other].cloning.exit_signal.is_none())
        });
        let Some(process) = member.process_mut() else { continue };
        match closest(pid, &process.layout, &candidates).map(|template| &earlier[template]) {
            Some(template) => {
                template
                    .process()
                    .into_iter()
                    .for_each(|template| process.layout.build_on(&template.layout));
                member.cloning =
                    Cloning { source: Some(template.identity.pid), keeps_memory: true, ..cloning };
            }
            None if cloning.shared == 0
                || (cloning.shared == libc::CLONE_FS && cloning.source == parent) => {}
            None => {
                return Err(JobError::unsupported(
                    pid,
                    "it shares its descriptors or working directory with a process that is no close relative",
                ));
            }
        }
    }
    Ok(())
}
