//! Proves, before a job is killed, that its image will restart for its user on this machine.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::process::{Command, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Gid, Pid, Uid, setgroups, setresgid, setresuid};

use super::describe::Described;
use crate::events::{Event, Subscriber};
use crate::restart::destination::Destination;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{Lineage, Reader, write_header};
use crate::restart::job::Job;
use crate::restart::{Extent, Leadership, RestartOptions, check};
use crate::sys::headroom::Headroom;

/// What the kernel takes for a task of the trial, with its page tables and workspace.
const TASK_BYTES: u64 = 192 << 10;

/// Passes on what a restart would warn of.
struct Foreseen<'a>(&'a dyn Subscriber);

impl Subscriber for Foreseen<'_> {
    fn emit(&self, event: Event) {
        if let Event::Notice { text } = event {
            self.0.notice(format!("on a restart: {text}"));
        }
    }
}

fn unproved(root: Pid, why: impl std::fmt::Display) -> JobError {
    JobError::unsupported(
        root,
        format_args!("it is not killed, since its image would not restart ({why})"),
    )
}

/// A device takes an image and keeps none. A closed standard output has become `/dev/null` by now.
pub fn check_destination(destination: &Destination) -> Result<()> {
    // That one fails by itself, and says why.
    const FULL: u64 = libc::makedev(1, 7);
    match destination
        .handle()
        .metadata()
        .is_ok_and(|it| it.file_type().is_char_device() && it.rdev() != FULL)
    {
        true => Err(io::Error::other(
            "the output is closed, or is a device that keeps nothing; give -o a file",
        ))
        .doing("write the image"),
        false => Ok(()),
    }
}

/// Has this process, which must be root's, become the user whose job is in the image.
pub(crate) fn become_owner(image: &Reader) -> Result<()> {
    let job = Job::of(image)?;
    let owner =
        job.processes().next().and_then(|(_, root)| root.attributes.privileges.of_another_user());
    let Some((owner, [user, group])) =
        owner.and_then(|it| Some((it, [*it.users.get(1)?, *it.groups.get(1)?])))
    else {
        return Ok(());
    };
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    setgroups(&owner.supplementary.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
        .and_then(|()| setresgid(group, group, group))
        .and_then(|()| setresuid(user, user, user))
        .and_then(|()| nix::sys::prctl::set_dumpable(true))
        .doing(format_args!("become user {user}"))
}

/// Root has a process of the job's user make the trial.
fn as_owner(description: File, events: &dyn Subscriber) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.args(["restart", "--check", "--as-owner", "-"]).env_clear().current_dir("/");
    let output = command.stdin(description).stdout(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let mut lines: Vec<&str> =
        said.lines().map(|line| line.trim_start_matches("probe: ")).collect();
    let failure = (!output.status.success()).then(|| lines.pop().unwrap_or("the trial was killed"));
    lines.into_iter().for_each(|line| events.notice(line.into()));
    failure.map_or(Ok(()), |why| Err(io::Error::other(why)))
}

/// Rebuilds the job from its description, as that will be written. This comes before any of the image is,
/// so that a reader at the other end of a pipe gets none unless the job is then killed.
pub fn try_restart(described: &Described, events: &dyn Subscriber) -> Result<()> {
    let (job, root, events) = (&described.job, described.pids[0], &Foreseen(events));
    let tasks: usize = job.processes().map(|(_, process)| 1 + process.threads.len() / 4).sum();
    if Headroom::of(Pid::this()).free() < tasks as u64 * TASK_BYTES + super::output::LEAST_BYTES {
        return Err(JobError::unsupported(
            root,
            "there is too little memory to prove that its image restarts",
        ));
    }
    let describe = || {
        let mut file = File::from(memfd_create("description", MFdFlags::MFD_CLOEXEC)?);
        write_header(&mut file, &Lineage::default(), job)?;
        file.rewind().map(|()| file)
    };
    let description = describe().doing("describe the job")?;
    if job
        .processes()
        .next()
        .is_some_and(|(_, root)| root.attributes.privileges.of_another_user().is_some())
    {
        return as_owner(description, events).map_err(|why| unproved(root, why));
    }
    let options = RestartOptions {
        leadership: Leadership { group: true, session: true },
        ..RestartOptions::default()
    };
    check(Reader::from_stream(description)?, Extent::Description, &options, events)
        .map_err(|why| unproved(root, why))
}

/// A restart shares pages only between a process and its template, and so may need more memory than the job has.
pub fn check_memory(described: &Described, needed: u64) -> Result<()> {
    let available = Headroom::of(described.pids[0]).free().saturating_add(described.own_bytes);
    if needed <= available {
        return Ok(());
    }
    let [needed, available] = [needed, available].map(crate::image::Size);
    Err(unproved(
        described.pids[0],
        format_args!("it would need {needed} of memory, and its limit leaves {available}"),
    ))
}
