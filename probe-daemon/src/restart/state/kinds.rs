//! The one table of the kinds of kernel state, and of what a restart does with each.
//!
//! The manual's lists are checked against it, and each row names the program that tests it. Whatever `/proc` shows
//! of a job that no row knows is refused.

/// How a kind of state shows in `/proc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcMarker<'a> {
    /// A word of a mapping's `VmFlags`.
    Flag(&'a str),
    /// The bracketed name of a mapping, up to any colon.
    Area(&'a str),
    /// The name of a descriptor that has no path.
    Object(&'a str),
}

use ProcMarker::{Area, Flag, Object};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Restored,
    Refused,
}

#[cfg_attr(
    not(test),
    expect(dead_code, reason = "only the check of the manual reads `how` and `test`")
)]
struct Kind {
    fate: Fate,
    name: &'static str,
    how: &'static str,
    /// A program in `tests/programs/restart`, or for a refusal in its folder `refused`.
    test: &'static str,
    signs: &'static [ProcMarker<'static>],
}

const fn restored(name: &'static str, test: &'static str, how: &'static str) -> Kind {
    Kind { fate: Fate::Restored, name, how, test, signs: &[] }
}

const fn refused(name: &'static str, test: &'static str, how: &'static str) -> Kind {
    Kind { fate: Fate::Refused, name, how, test, signs: &[] }
}

impl Kind {
    const fn shown_by(self, signs: &'static [ProcMarker<'static>]) -> Self {
        Self { signs, ..self }
    }
}

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    restored("memory and registers", "memory", "Every mapping comes back at its address, with its protection and its advice. Reserved huge pages come back as ordinary ones.")
        .shown_by(&[
            Flag(""), Flag("rd"), Flag("wr"), Flag("ex"), Flag("sh"), Flag("mr"), Flag("mw"), Flag("me"), Flag("ms"),
            Flag("gd"), Flag("nr"), Flag("ac"), Flag("sd"), Flag("de"), Flag("dw"), Flag("mm"), Flag("sf"), Flag("ht"),
            Flag("hg"), Flag("nh"), Flag("dc"), Flag("wf"), Flag("dd"), Flag("mg"), Flag("sr"), Flag("rr"),
            Area("heap"), Area("stack"), Area("anon"), Area("anon_shmem"),
        ]),
    restored("pages shared by fork", "forked_memory", "They are saved once, and a process shares them again with its parent or with the sibling before it."),
    restored("guard pages", "guard_pages", "They fault as before.").shown_by(&[Flag("gu")]),
    restored("locked and sealed memory", "locked_memory", "`mlock`, `mlockall` and `mseal` hold as before.").shown_by(&[Flag("lo"), Flag("lf"), Flag("sl")]),
    restored("droppable memory", "droppable", "It comes back empty, so two restarts never draw the same random numbers.").shown_by(&[Flag("dp")]),
    restored("a large stack", "large_stack", "It may be as large as the hard limit of the restart allows."),
    restored("the program and its libraries", "program", "They are in the image, so they may be upgraded or removed. `/proc/self/exe` still runs the old program."),
    restored("threads", "threads", "They keep their ids, names, rseq areas and robust mutexes."),
    restored("signals", "signals", "Handlers, masks, alternate stacks and pending signals come back, with their values."),
    restored("timers and clocks", "timers", "Timers keep the time that they had left. `CLOCK_MONOTONIC` and `CLOCK_BOOTTIME` go on from the checkpoint, and the date is the real one."),
    restored("timers that start threads", "thread_timer", "They may ring at any time, even during the restart."),
    restored("CPU-time clocks", "cpu_time", "`clock_gettime` and `clock` go on from the checkpoint. `getrusage` and `times` start from zero."),
    restored("calls that wait", "waits", "They go on. A relative wait that does not report its time left, such as `poll` or `usleep`, begins again."),
    restored("reads and writes under way", "transfers", "They go on, and return their whole count."),
    restored("parents and children", "family", "Children that are stopped, or have not been waited for, come back too."),
    restored("sessions and process groups", "sessions", "They come back even if their leaders have ended. One that was led from outside the job becomes that of the restart."),
    restored("orphans", "orphans", "A process whose parent has ended is saved with the job that started it."),
    restored("shared descriptor tables and working directories", "shared_tables", "Processes made with `CLONE_FILES` or `CLONE_FS` share them again."),
    restored("settings", "attributes", "The working directory, umask, niceness, scheduling policy and the settings of `prctl` come back. Limits do, up to the hard limits of the restart."),
    restored("memory barriers", "membarrier", "The registration with `membarrier` comes back."),
    restored("a removed working directory", "removed_directory", "It comes back removed, as does a removed directory that is open."),
    restored("named files", "files", "They are opened again by path, with their offsets, flags, sharing and locks. **Output files are cut back to their length at the checkpoint**, even if others have written to them since. An input file of up to 1 MiB has a copy in the image, which stands in if it has changed or gone."),
    restored("a file under several names", "links", "It stays one file, even if the name that it was opened by is gone."),
    restored("deleted files, memfds and shared memory", "deleted_mappings", "They come back from the image, holes and all."),
    restored("files on the node's own storage", "scratch", "What the job writes or has made under `/tmp`, `/var/tmp`, `/dev/shm`, `/run/user` or `$TMPDIR` is made again if it is missing. The mapped part of a shared, writable file is put back as it was, wherever that file is."),
    restored("leases and signal-driven I/O", "leases", "`F_SETLEASE`, `F_SETOWN`, `F_SETSIG` and `O_ASYNC` hold as before."),
    restored("files under `/proc`", "proc_files", "They lead to the same process or thread, or to one that has ended."),
    restored("pidfds", "pidfds", "They lead to the same process of the job, or to one that has ended.").shown_by(&[Object("[pidfd]"), Object("pidfd")]),
    restored("pipes and FIFOs", "pipes", "They keep their unread bytes."),
    restored("Unix sockets", "unix_sockets", "Streams, datagrams, seqpackets and listeners keep their names, options and unread messages. `SO_PEERCRED` no longer names a process."),
    restored("descriptors on their way through a socket", "passed_descriptors", "They arrive with the message that carried them."),
    restored("TCP and UDP sockets", "inet_sockets", "Listeners, and connections within the job, keep their ports, options and unread bytes. Multicast memberships are lost."),
    restored("terminals that the job made", "terminals", "They keep their names, settings, queued bytes, sessions and foreground groups."),
    restored("eventfd, timerfd and signalfd", "events", "They keep their counts and settings.").shown_by(&[Object("[eventfd]"), Object("[timerfd]"), Object("[signalfd]")]),
    restored("epoll", "epoll", "It watches the same files, even under numbers that have been closed.").shown_by(&[Object("[eventpoll]")]),
    restored("inotify", "inotify", "It watches the same paths under the same numbers. What happened between the checkpoint and the restart gives no events.").shown_by(&[Object("inotify")]),
    restored("an idle io_uring", "io_uring", "It comes back with its rings.").shown_by(&[Object("[io_uring]")]),
    restored("an idle AIO context", "aio", "It comes back under its old id."),
    restored("System V memory, semaphores and queues", "system_v", "They keep their ids and keys, in an IPC namespace of the job's own. The kernel does not show what `SEM_UNDO` would undo, so that is lost."),
    restored("POSIX message queues", "message_queues", "They keep their names and messages, in that same namespace."),

    refused("a connection that leaves the job", "connection", "An idle one to a service on the same machine comes back closed, with a warning. `--close-connections` does the same for any."),
    refused("a pipe that leaves the job", "pipe", "The standard streams are the exception. So is a descriptor numbered 10 or more that the launcher leaked, which is named in a warning."),
    refused("a socket of another family, or with a BPF filter", "filtered_socket", "This covers raw, packet and SCTP sockets."),
    refused("a device", "device", "This covers GPUs and InfiniBand. `/dev/null`, `zero`, `full`, `random` and `urandom` are restored.").shown_by(&[Flag("io"), Flag("pf")]),
    refused("memory that userfaultfd manages", "userfaultfd", "Its handler could not be given the faults again.")
        .shown_by(&[Flag("um"), Flag("uw"), Flag("ui"), Object("[userfaultfd]")]),
    refused("any other kernel object or kind of mapping", "namespace_file", "This covers fanotify, performance events, BPF, shadow stacks, protection keys, and whatever a later kernel adds."),
    refused("work in flight", "busy_ring", "This covers io_uring and AIO requests, unread inotify events, and bytes sent to a connection that has not been accepted. The checkpoint first lets the job run, and tries again for about a second."),
    refused("a seccomp filter", "seccomp", "One is accepted only if `probe` inherited the same filters from a common ancestor, and they allow a fork. `docker exec` gives no common ancestor."),
    refused("a namespace or root directory of a process's own", "namespace", "All the job's processes must share their PID, mount, network, IPC and host-name namespaces."),
    refused("a thread with a descriptor table, directory or privileges of its own", "unshared_thread", "A restart gives all the threads of a process the same."),
    refused("a process whose main thread has ended", "ended_main_thread", "The same goes for one that is traced, is 32-bit, shares all its memory with its parent, or is the first of a container."),
];

/// Fails, with what to call it, unless this is a sign of something that is restored.
pub fn judge(sign: ProcMarker) -> Result<(), String> {
    match KINDS.iter().find(|kind| kind.signs.contains(&sign)) {
        Some(Kind { fate: Fate::Restored, .. }) => Ok(()),
        Some(kind) => Err(kind.name.into()),
        None => Err(match sign {
            Flag(flag) => format!("memory with the flag `{flag}`"),
            Area(_) => "a special kind of memory".into(),
            Object(_) => "a kernel object".into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn repository() -> &'static Path {
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
    }

    #[test]
    fn the_manual_has_both_lists_as_the_table_does() {
        let manual =
            std::fs::read_to_string(repository().join("docs/checkpoint-state.md")).unwrap();
        for fate in [Fate::Restored, Fate::Refused] {
            let rows = KINDS
                .iter()
                .filter(|kind| kind.fate == fate)
                .map(|kind| format!("| {} | {} |\n", kind.name, kind.how));
            let table = format!("|---|---|\n{}\n", rows.collect::<String>());
            assert!(manual.contains(&table), "the manual should have this table:\n{table}");
        }
    }

    #[test]
    fn every_kind_has_its_test_program() {
        for kind in KINDS {
            let folder = if kind.fate == Fate::Refused { "restart/refused" } else { "restart" };
            let source = repository().join(format!("tests/programs/{folder}/{}.c", kind.test));
            assert!(source.exists(), "{} lacks {}", kind.name, source.display());
        }
    }

    #[test]
    fn what_the_table_does_not_know_is_refused() {
        assert_eq!(judge(Flag("lo")), Ok(()));
        assert_eq!(judge(Flag("pf")).unwrap_err(), "a device");
        assert_eq!(judge(Flag("zz")).unwrap_err(), "memory with the flag `zz`");
        assert_eq!(judge(Object("[landlock-ruleset]")).unwrap_err(), "a kernel object");
    }
}
